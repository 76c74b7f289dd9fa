//! The mutable state of the background jobs, and its JSON representation.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use drft_base::{CancellationToken, FileSignature};
use drft_search::{Library, TuningReport};
use serde::Serialize;

use crate::labels::LabelDescription;

#[derive(Default)]
pub struct JobEngineState {
    /// The library that serves search requests, or `None` until a model has loaded.
    pub library: Option<Arc<Library>>,
    /// Incremented whenever the searchable videos or the model change.
    pub revision: u64,
    /// Cancels the indexing of the most recently requested model.
    pub cancellation_token: CancellationToken,
    /// The number of indexing jobs that hold or await the indexing lock.
    pub indexing_job_count: usize,
    pub indexing_progress: IndexingProgress,
    /// Videos that are queued for re-indexing.
    pub stale_video_paths: BTreeSet<PathBuf>,
    /// Videos that could not be indexed, each with its signature before the attempt (`None` if it could not be read).
    pub signature_by_failed_path: HashMap<PathBuf, Option<FileSignature>>,
    pub video_error_messages: Vec<String>,
    /// Videos whose job stopped with an error that is not specific to one video, such as a full disk. Each scan retries them.
    pub interrupted_video_paths: BTreeSet<PathBuf>,
    /// The signature of the model file that was loaded last, or `None` for the pretrained model.
    pub loaded_model_signature: Option<FileSignature>,
    /// The error that stopped model loading or indexing.
    pub error_message: Option<String>,
    /// The time at which the last scan for stale videos ended.
    pub last_scan_time: Option<Instant>,
    pub is_scanning: bool,
    pub training_status: Option<TrainingStatus>,
}

#[derive(Default, Serialize)]
pub struct IndexingProgress {
    #[serde(rename = "done")]
    pub processed_video_count: usize,
    #[serde(rename = "total")]
    pub total_video_count: usize,
    /// The completed fraction of the current download or video, from 0 to 1.
    #[serde(rename = "fraction")]
    pub completed_fraction: f64,
    #[serde(rename = "message")]
    pub status_message: String,
    /// The path that another process has locked.
    #[serde(rename = "waiting_for_lock")]
    pub awaited_lock_path: Option<String>,
}

#[derive(Serialize)]
pub struct TrainingStatus {
    #[serde(flatten)]
    pub phase: TrainingPhase,
    pub skipped_labels: Vec<LabelDescription>,
}

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum TrainingPhase {
    Running {
        #[serde(rename = "fraction")]
        completed_fraction: f64,
        #[serde(rename = "message")]
        status_message: String,
    },
    #[serde(rename = "done")]
    Completed(Box<TuningReport>),
    Failed {
        #[serde(rename = "error")]
        error_message: String,
    },
}

impl JobEngineState {
    /// Sets the training phase, and preserves the current run's skipped labels.
    pub fn set_training_phase(&mut self, phase: TrainingPhase) {
        let skipped_labels = self
            .training_status
            .take()
            .map(|training_status| training_status.skipped_labels)
            .unwrap_or_default();
        self.training_status = Some(TrainingStatus { phase, skipped_labels });
    }
}
