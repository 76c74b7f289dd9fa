//! Saves and loads checkpoints. Weights, optimizer state and metrics are in one file, which is replaced atomically.

use std::ops::Range;
use std::path::Path;

use drft_core::file::{self, FileFormat, StoragePrecision, TensorFile};
use drft_core::{Device, Model};
use serde::{Deserialize, Serialize};

use crate::adam::Adam;
use crate::training_loop::MeanLosses;
use crate::weight_average::WeightAverage;
use crate::{Config, EpochMetrics, Result, Trainer};

const CHECKPOINT_FORMAT: FileFormat = FileFormat { metadata_key: "drft.checkpoint", version: 1 };

/// The state from which training starts or resumes.
pub(crate) struct TrainingState {
    pub trainer: Trainer,
    /// The metrics of the completed epochs.
    pub epoch_metrics: Vec<EpochMetrics>,
    /// The mean losses over the completed steps of the current epoch.
    pub mean_losses: MeanLosses,
}

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    #[serde(rename = "steps")]
    step_count: u64,
    #[serde(rename = "epochs")]
    epoch_metrics: Vec<EpochMetrics>,
    mean_losses: MeanLosses,
}

/// Writes the state of `trainer`, `epoch_metrics` and the current epoch's `mean_losses` to `checkpoint_path`.
pub(crate) fn save_checkpoint(
    checkpoint_path: &Path,
    trainer: &Trainer,
    epoch_metrics: &[EpochMetrics],
    mean_losses: MeanLosses,
) -> Result<()> {
    let header = CheckpointHeader {
        step_count: trainer.step_count(),
        epoch_metrics: epoch_metrics.to_vec(),
        mean_losses,
    };
    Ok(file::write_tensors(
        checkpoint_path,
        CHECKPOINT_FORMAT,
        &header,
        &trainer.collect_tensors(),
        StoragePrecision::F32,
    )?)
}

/// Loads the checkpoint at `checkpoint_path` into `initial_model`.
///
/// `schedule_step_range` is the range of steps that the learning rate schedule spans.
pub(crate) fn load_checkpoint(
    checkpoint_path: &Path,
    initial_model: Model,
    config: &Config,
    schedule_step_range: Range<u64>,
    device: &Device,
) -> Result<TrainingState> {
    let (tensor_file, CheckpointHeader { step_count, epoch_metrics, mean_losses }) =
        TensorFile::open(checkpoint_path, CHECKPOINT_FORMAT)?;
    let network = tensor_file.load_module(initial_model.network)?;
    let optimizer = Adam::from_checkpoint(
        &tensor_file,
        &network,
        step_count.saturating_sub(schedule_step_range.start),
        device,
    )?;
    let weight_average = WeightAverage::from_checkpoint(&tensor_file, &network, device)?;
    let trainer =
        Trainer::from_state(Model { network, ..initial_model }, config, schedule_step_range, optimizer)
            .with_weight_average(weight_average);
    Ok(TrainingState { trainer, epoch_metrics, mean_losses })
}
