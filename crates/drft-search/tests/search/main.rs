//! The crate's integration tests, in one binary so that they are linked once.

mod evaluation;
mod extraction;
mod feature_directory;
mod fuzz;
mod indexing;
mod pruning;
mod ranking;
mod regions;
mod stale_videos;
mod support;
mod thumbnails;
