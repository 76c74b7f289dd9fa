//! Background jobs: loading a model, indexing and re-indexing videos, and fine-tuning.

mod indexing;
mod model_file;
mod state;
mod training;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use drft_search::{Library, Listing, ModelKind, Options, ProgressEvent};
use serde_json::{Value, json};

use self::state::JobEngineState;
use crate::api_error::{ApiError, ApiResult};
use crate::catalog::VideoCatalog;
use crate::mutex::lock_mutex;

pub type BoxedObserver = Box<dyn FnMut(ProgressEvent<'_>) + Send>;

pub struct JobEngine {
    pub catalog: VideoCatalog,
    pub label_table_path: PathBuf,
    /// The paths that `video_listing` was discovered from.
    root_paths: Vec<PathBuf>,
    video_listing: Listing,
    search_options: Options,
    /// A random number that distinguishes this process's revisions from those before a restart.
    instance_id: u32,
    observer: Mutex<BoxedObserver>,
    state: Mutex<JobEngineState>,
    /// Serializes indexing jobs.
    indexing_lock: Mutex<()>,
}

impl JobEngine {
    pub fn new(
        root_paths: Vec<PathBuf>,
        video_listing: Listing,
        search_options: Options,
        label_table_path: PathBuf,
        observer: BoxedObserver,
    ) -> Self {
        Self {
            catalog: VideoCatalog::new(video_listing.video_paths.clone()),
            label_table_path,
            root_paths,
            video_listing,
            search_options,
            instance_id: rand::random(),
            observer: Mutex::new(observer),
            state: Mutex::default(),
            indexing_lock: Mutex::default(),
        }
    }

    /// Returns the current library, or status 503 if no model has loaded.
    pub fn get_library(&self) -> ApiResult<Arc<Library>> {
        let state = lock_mutex(&self.state);
        let error_message = state.error_message.as_deref().unwrap_or("the model is still loading");
        state.library.clone().ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error_message))
    }

    /// Returns an opaque string that changes whenever the searchable videos or the model change.
    pub fn get_revision(&self) -> String {
        self.format_revision(&lock_mutex(&self.state))
    }

    fn format_revision(&self, state: &JobEngineState) -> String {
        format!("{:08x}-{}", self.instance_id, state.revision)
    }

    /// Returns the paths of the videos that are currently searchable.
    pub fn list_indexed_video_paths(&self) -> HashSet<PathBuf> {
        let video_durations =
            self.get_library().map(|library| library.list_video_durations()).unwrap_or_default();
        video_durations.into_iter().map(|(video_path, _)| video_path).collect()
    }

    /// Returns the paths of the videos that failed to index and are not queued for another attempt.
    pub fn list_failed_video_paths(&self) -> HashSet<PathBuf> {
        lock_mutex(&self.state).signature_by_failed_path.keys().cloned().collect()
    }

    /// Returns the number of `video_paths` that failed to index and are not queued for another attempt.
    pub fn count_failed_videos(&self, video_paths: &[&Path]) -> usize {
        let state = lock_mutex(&self.state);
        video_paths
            .iter()
            .filter(|&&video_path| state.signature_by_failed_path.contains_key(video_path))
            .count()
    }

    /// Returns the body of `GET /api/status`.
    pub fn get_status(&self) -> Value {
        let state = lock_mutex(&self.state);
        let library_summary = state.library.as_ref().map(|library| library.summary()).unwrap_or_default();
        let model_kind =
            state.library.as_ref().map_or(ModelKind::Pretrained, |library| library.get_model_kind());
        let indexing_progress = (state.indexing_job_count > 0).then_some(&state.indexing_progress);
        json!({
            "videos": library_summary.video_count,
            "seconds": library_summary.duration_seconds,
            "indexing": indexing_progress,
            "failures": state.video_error_messages,
            "error": state.error_message,
            "model": model_kind,
            "revision": self.format_revision(&state),
            "training": state.training_status,
        })
    }

    pub fn notify_observer(&self, event: ProgressEvent<'_>) {
        lock_mutex(&self.observer)(event);
    }
}
