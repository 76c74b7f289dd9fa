//! The fine-tuning job.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use drft_base::{FileSignature, get_parent_directory};
use drft_data::Annotations;
use drft_search::{Error, ModelKind, ProgressEvent, Tuning, TuningReport};

use super::JobEngine;
use super::indexing::{IndexingJobGuard, TunedModel};
use super::model_file::{get_model_path, move_model, rename_model_to_backup};
use super::state::{TrainingPhase, TrainingStatus};
use crate::api_error::{ApiError, ApiResult};
use crate::labels::LabelDescription;
use crate::mutex::lock_mutex;

/// The maximum number of skipped labels that an error message lists.
const MAX_LISTED_LABEL_COUNT: usize = 10;

fn describe_skipped_label(label: &LabelDescription) -> String {
    format!(
        "skipped line {}: {}",
        label.line_number,
        label.validation_error_message.as_deref().unwrap_or_default()
    )
}

impl JobEngine {
    /// Starts fine-tuning on the label table, whose rows are `labels`. Returns the rows that training skips.
    pub fn start_training(
        self: &Arc<Self>,
        labels: Vec<LabelDescription>,
    ) -> ApiResult<Vec<LabelDescription>> {
        if self.get_library()?.get_model_kind() == ModelKind::Trained {
            let error_message = "a model that was trained on a dataset cannot be fine-tuned; restart drft serve without the MODEL argument";
            return Err(ApiError::new_bad_request(error_message));
        }
        let mut annotations = if labels.is_empty() {
            Annotations::default()
        } else {
            Annotations::read_training_annotations(&self.label_table_path)?
        };
        let skipped_labels: Vec<_> = labels.into_iter().filter(|label| !label.is_trainable).collect();
        let unavailable_video_names: HashSet<_> = skipped_labels
            .iter()
            .filter(|label| label.is_video_unavailable)
            .map(|label| &label.video_name)
            .collect();
        annotations.queries.retain(|query| !unavailable_video_names.contains(&query.video));
        if let Err(error) = Tuning::count_labels(&annotations) {
            let mut error_messages = vec![error.to_string()];
            error_messages
                .extend(skipped_labels.iter().take(MAX_LISTED_LABEL_COUNT).map(describe_skipped_label));
            return Err(ApiError::new_bad_request(error_messages.join("; ")));
        }

        let mut state = lock_mutex(&self.state);
        if matches!(state.training_status, Some(TrainingStatus { phase: TrainingPhase::Running { .. }, .. }))
        {
            return Err(ApiError::new_conflict("training_running", "training is already running"));
        }
        let phase = TrainingPhase::Running {
            completed_fraction: 0.0,
            status_message: "reading the labeled videos".into(),
        };
        state.training_status = Some(TrainingStatus { phase, skipped_labels: skipped_labels.clone() });
        let engine = self.clone();
        std::thread::spawn(move || engine.run_training_job(&annotations));
        Ok(skipped_labels)
    }

    fn run_training_job(self: &Arc<Self>, annotations: &Annotations) {
        let phase = match self.train_model(annotations) {
            Ok(tuning_report) if tuning_report.has_significant_gain => {
                let tuned_model =
                    TunedModel { model_path: get_model_path(&self.label_table_path), tuning_report };
                return self.activate_model(Some(tuned_model), IndexingJobGuard::new(self));
            }
            Ok(tuning_report) => TrainingPhase::Completed(Box::new(tuning_report)),
            Err(error) => TrainingPhase::Failed { error_message: error.to_string() },
        };
        lock_mutex(&self.state).set_training_phase(phase);
    }

    /// Fine-tunes on `annotations`. The saved model is replaced only if the report's `has_significant_gain` is true.
    fn train_model(&self, annotations: &Annotations) -> Result<TuningReport, Error> {
        let mut tuning = Tuning { options: self.search_options.clone(), ..Tuning::default() };
        tuning.config.data.should_skip_missing = true;
        let output_directory =
            tempfile::tempdir().map_err(|cause| Error::Io { path: std::env::temp_dir(), cause })?;
        let output_path = output_directory.path().join("model.safetensors");
        let video_directory = get_parent_directory(&self.label_table_path);
        let tuning_report = tuning.run(annotations, video_directory, &output_path, &mut |event| {
            self.handle_training_event(event)
        })?;
        if tuning_report.has_significant_gain {
            let model_path = get_model_path(&self.label_table_path);
            let save_result = self.save_model(&output_path, &model_path);
            save_result.map_err(|cause| Error::Io { path: model_path, cause })?;
        }
        Ok(tuning_report)
    }

    /// Moves `source_path` to `model_path`. An existing file that this server has not loaded is first renamed to a backup.
    fn save_model(&self, source_path: &Path, model_path: &Path) -> io::Result<()> {
        let loaded_model_signature = lock_mutex(&self.state).loaded_model_signature;
        let is_model_loaded = loaded_model_signature.is_some()
            && FileSignature::from_path(model_path).ok() == loaded_model_signature;
        if !is_model_loaded && model_path.try_exists()? {
            let backup_path = rename_model_to_backup(model_path)?;
            self.notify_observer(ProgressEvent::UserMessage(&format!(
                "renamed {} to {} before saving the new model, because this server has not loaded that file",
                model_path.display(),
                backup_path.display()
            )));
        }
        move_model(source_path, model_path)
    }

    fn handle_training_event(&self, event: ProgressEvent<'_>) {
        let phase = match event {
            ProgressEvent::TuningProgress { fraction } => TrainingPhase::Running {
                completed_fraction: fraction,
                status_message: "fine-tuning and cross-validating".into(),
            },
            ProgressEvent::WaitingForLock { path: lock_path } => {
                let status_message = format!("waiting for the index lock on {}", lock_path.display());
                TrainingPhase::Running { completed_fraction: 0.0, status_message }
            }
            ProgressEvent::UserMessage(_) => return self.notify_observer(event),
            _ => return,
        };
        lock_mutex(&self.state).set_training_phase(phase);
    }
}
