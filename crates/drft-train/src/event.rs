//! The progress events of training.

use crate::EpochMetrics;

/// A progress event that training passes to its callback.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event<'a> {
    /// An informational message about the data, the config or the model.
    Note(&'a str),
    /// `downloaded_byte_count` of the `total_byte_count` bytes of `file_name` have been downloaded.
    Downloading { file_name: &'a str, downloaded_byte_count: u64, total_byte_count: Option<u64> },
    /// Training starts or resumes after `completed_step_count` of `total_step_count` steps.
    Started { completed_step_count: u64, total_step_count: u64, total_epoch_count: usize },
    /// `completed_step_count` steps are complete, and `mean_loss` is the current epoch's mean total loss. Sent
    /// every 200 ms, and after each epoch.
    StepCompleted { completed_step_count: u64, mean_loss: f64 },
    /// The epoch that `metrics` describes has been validated, and its model has been saved.
    EpochEnded { metrics: &'a EpochMetrics, is_best: bool },
}
