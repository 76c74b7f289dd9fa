//! Indexing jobs: indexing all videos for a newly loaded model, and re-indexing videos that have changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drft_base::{CancellationToken, FileSignature, get_cache_directory};
use drft_search::{Error, Library, Options, ProgressEvent, TuningReport};

use super::JobEngine;
use super::model_file::{get_legacy_model_path, get_model_path, move_model};
use super::state::{IndexingProgress, TrainingPhase};
use crate::mutex::lock_mutex;

/// The minimum time between two scans of all videos for changes.
const STALE_SCAN_INTERVAL: Duration = Duration::from_secs(5);

/// A fine-tuned model's file and its training report.
pub(super) struct TunedModel {
    pub model_path: PathBuf,
    pub tuning_report: TuningReport,
}

/// A guard that increments `indexing_job_count` on creation and decrements it on drop.
pub(super) struct IndexingJobGuard {
    engine: Arc<JobEngine>,
}

impl IndexingJobGuard {
    pub fn new(engine: &Arc<JobEngine>) -> Self {
        lock_mutex(&engine.state).indexing_job_count += 1;
        Self { engine: engine.clone() }
    }
}

impl Drop for IndexingJobGuard {
    fn drop(&mut self) {
        let mut state = lock_mutex(&self.engine.state);
        state.indexing_job_count -= 1;
        state.revision += 1;
        if state.indexing_job_count == 0 {
            state.indexing_progress = IndexingProgress::default();
        }
    }
}

fn read_file_signature(path: &Path) -> Option<FileSignature> {
    FileSignature::from_path(path).ok()
}

impl JobEngine {
    /// Starts indexing with `search_options.model` if it is set, else with the saved fine-tuned model, else with the pretrained model.
    pub fn start_indexing_job(self: &Arc<Self>) {
        let job_guard = IndexingJobGuard::new(self);
        let engine = self.clone();
        std::thread::spawn(move || engine.activate_model(engine.find_saved_model(), job_guard));
    }

    fn find_saved_model(&self) -> Option<TunedModel> {
        let model_path = self.migrate_legacy_model();
        if self.search_options.model.is_some() || !self.label_table_path.exists() || !model_path.exists() {
            return None;
        }
        match TuningReport::from_model_file(&model_path) {
            Ok(tuning_report) => tuning_report
                .filter(|tuning_report| tuning_report.has_significant_gain)
                .map(|tuning_report| TunedModel { model_path, tuning_report }),
            Err(error) => {
                self.report_model_load_error(&model_path, &error);
                None
            }
        }
    }

    /// Moves a model from the cache directory to the label table's directory. Returns the path from which to load it.
    fn migrate_legacy_model(&self) -> PathBuf {
        let model_path = get_model_path(&self.label_table_path);
        let weight_files = &self.search_options.weight_files;
        let Some(cache_directory) =
            weight_files.cache_directory.clone().or_else(|| get_cache_directory().ok())
        else {
            return model_path;
        };
        let legacy_model_path = get_legacy_model_path(
            &cache_directory,
            &self.label_table_path,
            weight_files.pretrained.as_deref(),
        );
        if model_path.exists() || !legacy_model_path.is_file() {
            return model_path;
        }
        let move_description =
            format!("fine-tuned model {} to {}", legacy_model_path.display(), model_path.display());
        match move_model(&legacy_model_path, &model_path) {
            Ok(()) => {
                self.notify_observer(ProgressEvent::UserMessage(&format!("moved {move_description}")));
                model_path
            }
            Err(error) => {
                self.notify_observer(ProgressEvent::UserMessage(&format!(
                    "cannot move {move_description}: {error}"
                )));
                legacy_model_path
            }
        }
    }

    fn report_model_load_error(&self, model_path: &Path, error: &Error) {
        let error_message = format!("cannot use fine-tuned model {}: {error}", model_path.display());
        self.notify_observer(ProgressEvent::UserMessage(&error_message));
        lock_mutex(&self.state).set_training_phase(TrainingPhase::Failed { error_message });
    }

    /// Loads `tuned_model`, or `search_options.model` if it is `None` or fails to load, and indexes all videos for it. The new library
    /// replaces the current library when it has loaded the videos that are already in the index.
    pub(super) fn activate_model(&self, tuned_model: Option<TunedModel>, _job_guard: IndexingJobGuard) {
        let cancellation_token = CancellationToken::default();
        let previous_cancellation_token =
            std::mem::replace(&mut lock_mutex(&self.state).cancellation_token, cancellation_token.clone());
        previous_cancellation_token.cancel();
        let _indexing_guard = lock_mutex(&self.indexing_lock);
        let load_library = |model_path: Option<PathBuf>| -> Result<Arc<Library>, Error> {
            let model_signature = model_path.as_deref().and_then(read_file_signature);
            let options = Options {
                model: model_path,
                cancel: cancellation_token.clone(),
                ..self.search_options.clone()
            };
            let library = Library::empty(options, &mut |event| self.handle_indexing_event(event))?;
            lock_mutex(&self.state).loaded_model_signature = model_signature;
            Ok(Arc::new(library))
        };

        let mut pending_tuning_report = None;
        let mut tuned_library = None;
        if let Some(TunedModel { model_path, tuning_report }) = tuned_model {
            match load_library(Some(model_path.clone())) {
                Ok(library) => {
                    self.notify_observer(ProgressEvent::UserMessage(&format!(
                        "using fine-tuned model {}",
                        model_path.display()
                    )));
                    tuned_library = Some(library);
                    pending_tuning_report = Some(tuning_report);
                }
                Err(error) => self.report_model_load_error(&model_path, &error),
            }
        }
        let library = match tuned_library.map_or_else(|| load_library(self.search_options.model.clone()), Ok)
        {
            Ok(library) => library,
            Err(error) => return self.report_indexing_error(&error),
        };

        let video_paths = self.catalog.video_paths();
        let file_signatures = video_paths.iter().map(|video_path| read_file_signature(video_path)).collect();
        let indexing_result = library.add_listing(&self.root_paths, &self.video_listing, &mut |event| {
            if let ProgressEvent::IndexingPlanned { .. } = event {
                self.install_library(library.clone(), pending_tuning_report.take());
            }
            self.handle_indexing_event(event);
        });
        if let (Err(error), Some(_)) = (&indexing_result, pending_tuning_report) {
            lock_mutex(&self.state)
                .set_training_phase(TrainingPhase::Failed { error_message: error.to_string() });
        }
        self.record_indexing_result(video_paths, file_signatures, indexing_result);
    }

    fn install_library(&self, library: Arc<Library>, tuning_report: Option<TuningReport>) {
        let mut state = lock_mutex(&self.state);
        state.library = Some(library);
        state.revision += 1;
        state.error_message = None;
        state.signature_by_failed_path.clear();
        state.interrupted_video_paths.clear();
        state.video_error_messages.clear();
        if let Some(tuning_report) = tuning_report {
            state.set_training_phase(TrainingPhase::Completed(Box::new(tuning_report)));
        }
    }

    /// Queues `video_paths` for re-indexing on a background thread. The status shows the job before this function returns.
    pub fn queue_reindexing(self: &Arc<Self>, video_paths: &[PathBuf]) {
        if video_paths.is_empty() {
            return;
        }
        let mut state = lock_mutex(&self.state);
        // A non-empty queue already has a job waiting for the indexing lock.
        let should_start_job = state.stale_video_paths.is_empty();
        for video_path in video_paths {
            state.signature_by_failed_path.remove(video_path);
            state.stale_video_paths.insert(video_path.clone());
        }
        drop(state);
        if should_start_job {
            let job_guard = IndexingJobGuard::new(self);
            let engine = self.clone();
            std::thread::spawn(move || engine.reindex_queued_videos(job_guard));
        }
    }

    fn reindex_queued_videos(&self, _job_guard: IndexingJobGuard) {
        let _indexing_guard = lock_mutex(&self.indexing_lock);
        let video_paths: Vec<_> =
            std::mem::take(&mut lock_mutex(&self.state).stale_video_paths).into_iter().collect();
        let Ok(library) = self.get_library() else { return };
        let file_signatures = video_paths.iter().map(|video_path| read_file_signature(video_path)).collect();
        let indexing_result = library.add(&video_paths, &mut |event| self.handle_indexing_event(event));
        self.record_indexing_result(&video_paths, file_signatures, indexing_result);
    }

    /// Starts a background scan for changed videos, unless indexing is running or a scan ended within `STALE_SCAN_INTERVAL`.
    pub fn schedule_stale_scan(self: &Arc<Self>) {
        let mut state = lock_mutex(&self.state);
        let is_scan_due =
            state.last_scan_time.is_none_or(|scan_time| scan_time.elapsed() >= STALE_SCAN_INTERVAL);
        if is_scan_due && !state.is_scanning && state.indexing_job_count == 0 {
            state.is_scanning = true;
            let engine = self.clone();
            std::thread::spawn(move || engine.queue_stale_videos());
        }
    }

    /// Queues the indexed videos that are stale, the interrupted videos, and the failed videos whose files have changed.
    fn queue_stale_videos(self: &Arc<Self>) {
        let mut video_paths =
            self.get_library().map(|library| library.find_stale_videos()).unwrap_or_default();
        video_paths.extend(lock_mutex(&self.state).interrupted_video_paths.iter().cloned());
        let signature_by_failed_path = lock_mutex(&self.state).signature_by_failed_path.clone();
        for (video_path, file_signature) in signature_by_failed_path {
            if read_file_signature(&video_path) != file_signature {
                video_paths.push(video_path);
            }
        }
        self.queue_reindexing(&video_paths);
        let mut state = lock_mutex(&self.state);
        state.is_scanning = false;
        state.last_scan_time = Some(Instant::now());
    }

    /// Records which of `video_paths` were not indexed. `file_signatures` holds their signatures from before the attempt.
    fn record_indexing_result(
        &self,
        video_paths: &[PathBuf],
        file_signatures: Vec<Option<FileSignature>>,
        indexing_result: Result<(), Error>,
    ) {
        match &indexing_result {
            // The job that cancelled this job indexes all videos again.
            Err(Error::Cancelled) => return,
            Err(error) => self.report_indexing_error(error),
            Ok(()) => {}
        }
        let indexed_video_paths = self.list_indexed_video_paths();
        let library_summary = self.get_library().map(|library| library.summary()).unwrap_or_default();
        let mut state = lock_mutex(&self.state);
        state.video_error_messages = library_summary.failures;
        state.last_scan_time = Some(Instant::now());
        for (video_path, file_signature) in video_paths.iter().zip(file_signatures) {
            state.signature_by_failed_path.remove(video_path);
            state.interrupted_video_paths.remove(video_path);
            if indexed_video_paths.contains(video_path) {
                continue;
            }
            if indexing_result.is_ok() {
                state.signature_by_failed_path.insert(video_path.clone(), file_signature);
            } else {
                state.interrupted_video_paths.insert(video_path.clone());
            }
        }
        if state.interrupted_video_paths.is_empty() {
            if indexing_result.is_ok() {
                state.error_message = None;
            } else {
                // The job failed after its last video. Re-indexing one cached video repeats the step that failed.
                state.interrupted_video_paths.extend(video_paths.first().cloned());
            }
        }
    }

    fn report_indexing_error(&self, error: &Error) {
        if matches!(error, Error::Cancelled) {
            return;
        }
        let error_message = error.to_string();
        let previous_error_message = lock_mutex(&self.state).error_message.replace(error_message.clone());
        // A periodic retry that fails with the same error is not reported again.
        if previous_error_message.as_ref() != Some(&error_message) {
            self.notify_observer(ProgressEvent::UserMessage(&format!("indexing stopped: {error_message}")));
        }
    }

    /// Forwards `event` to the observer, and updates the indexing progress.
    fn handle_indexing_event(&self, event: ProgressEvent<'_>) {
        self.notify_observer(event);
        let mut state_guard = lock_mutex(&self.state);
        let state = &mut *state_guard;
        let indexing_progress = &mut state.indexing_progress;
        if !matches!(event, ProgressEvent::UserMessage(_)) {
            indexing_progress.awaited_lock_path = None;
        }
        match event {
            ProgressEvent::IndexingPlanned { pending_video_count, stored_video_count } => {
                let total_video_count = pending_video_count + stored_video_count;
                *indexing_progress = IndexingProgress {
                    processed_video_count: stored_video_count,
                    total_video_count,
                    ..IndexingProgress::default()
                };
                state.revision += 1;
            }
            ProgressEvent::DownloadProgress { file_name, downloaded_byte_count, total_byte_count } => {
                indexing_progress.completed_fraction = total_byte_count.map_or(0.0, |total_byte_count| {
                    downloaded_byte_count as f64 / total_byte_count.max(1) as f64
                });
                indexing_progress.status_message = format!("downloading {file_name} (first run only)");
            }
            ProgressEvent::WaitingForLock { path: lock_path } => {
                indexing_progress.status_message =
                    format!("waiting for another process's lock on {}", lock_path.display());
                indexing_progress.awaited_lock_path = Some(lock_path.display().to_string());
            }
            ProgressEvent::VideoProgress { video_path, fraction } => {
                indexing_progress.completed_fraction = fraction;
                indexing_progress.status_message = self.catalog.format_video_name(video_path);
            }
            ProgressEvent::VideoFinished { .. } => {
                indexing_progress.processed_video_count += 1;
                state.revision += 1;
            }
            ProgressEvent::VideoFailed(error) => {
                indexing_progress.processed_video_count += 1;
                let error_message = error.to_string();
                if !state.video_error_messages.contains(&error_message) {
                    state.video_error_messages.push(error_message);
                }
            }
            _ => {}
        }
    }
}
