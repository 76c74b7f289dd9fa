//! End-to-end tests of the `drft` binary.

mod backward_compatibility;
mod datasets;
#[cfg(feature = "mpi")]
mod distributed_training;
mod evaluation;
mod extraction;
mod finetune;
mod index;
mod inspect;
mod lgi_import;
mod occurrences;
mod ranking_heads;
mod reports;
mod sandbox;
mod search;
#[cfg(unix)]
mod serve;
mod training;
mod unused_options;
mod video_fixtures;
mod word_features;
#[cfg(feature = "mpi")]
#[path = "../../benches/support/mod.rs"]
mod workload;
