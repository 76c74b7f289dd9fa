//! Trains and evaluates DRFT models.
//!
//! Training reports its progress as [`Event`]s passed to a callback, and produces no output of its own. A caller
//! that needs a plain-text log passes the events to a [`Reporter`].
//!
//! ```no_run
//! use drft_core::Backend;
//! use drft_data::Dataset;
//! use drft_train::{Config, Reporter, train};
//!
//! let dataset = Dataset::open("data/charades")?;
//! let config = Config::load("small")?.with("train.epochs=5")?;
//! let device = Backend::Cpu.device()?;
//! let mut reporter = Reporter::default();
//! let outcome = train(&dataset, &config, "runs/first".as_ref(), &device, |event| reporter.show(event))?;
//! println!("validation mIoU {:.1}", outcome.best.validation.miou);
//! # Ok::<(), drft_train::Error>(())
//! ```
#![forbid(unsafe_code)]

mod ablation;
mod adam;
mod augmentation;
mod batches;
mod checkpoint;
mod config;
mod dataset_training;
mod distributed;
mod epoch_metrics;
mod error;
mod evaluation;
mod event;
mod hub;
mod in_memory;
pub mod report;
mod reporter;
mod run_directory;
mod run_files;
mod setup;
mod trainer;
mod training_loop;
mod warm_start;
mod weight_average;
mod word_input;

pub use ablation::{AblationResult, SeedSweep, run_ablations};
pub use batches::FeatureLoader;
pub use config::{Config, DataConfig, TrainConfig, UnusedSetting};
pub use dataset_training::{TrainingOutcome, train, train_distributed};
pub use distributed::{CpuBindingWarning, World, check_cpu_binding};
pub use epoch_metrics::EpochMetrics;
pub use error::{ConfigError, Error, Result, SettingDifference};
pub use evaluation::{Evaluation, Evaluator, corpus_for};
pub use event::Event;
pub use in_memory::InMemoryDataset;
pub use reporter::Reporter;
pub use run_directory::RunManifest;
pub use run_files::resolve_model_path;
pub use trainer::{Batch, Trainer};
pub use word_input::requires_text_encoder;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
