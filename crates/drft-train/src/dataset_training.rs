//! Training on a dataset, with validation, a run directory and optional MPI.

use std::ops::Range;
use std::path::{Path, PathBuf};

use drft_core::ops::release_memory;
use drft_core::{Device, Grounder, Model};
use drft_data::{Corpus, Dataset, Query, Scores};

use crate::adam::Adam;
use crate::batches::{BatchLoader, load_features};
use crate::checkpoint::{TrainingState, load_checkpoint, save_checkpoint};
use crate::run_directory::RunWriter;
use crate::run_files::{BEST_MODEL_FILE_NAME, CHECKPOINT_FILE_NAME, LAST_MODEL_FILE_NAME, METRICS_FILE_NAME};
use crate::setup::TrainingSetup;
use crate::training_loop::{MeanLosses, TrainingHooks, run_training_loop};
use crate::word_input::tokenize_query;
use crate::{Config, EpochMetrics, Error, Evaluator, Event, Result, RunManifest, Trainer, World};

/// The result of a finished run.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingOutcome {
    /// The epoch that [`EpochMetrics::find_best_epoch`] selects.
    pub best: EpochMetrics,
    /// The path of the best epoch's model file.
    pub model: PathBuf,
}

/// Trains a model on `dataset` in `run_directory`, and passes progress events to `on_event`.
///
/// An unfinished run in `run_directory` is resumed, with the same result as an uninterrupted run. A finished run
/// is extended if `config` has more epochs, and is otherwise unchanged.
pub fn train(
    dataset: &Dataset,
    config: &Config,
    run_directory: &Path,
    device: &Device,
    on_event: impl FnMut(Event<'_>),
) -> Result<TrainingOutcome> {
    let outcome = train_distributed(World::SINGLE_PROCESS, dataset, config, run_directory, device, on_event)?;
    Ok(outcome.expect("train_distributed must return Some on rank 0, the only rank of World::SINGLE_PROCESS"))
}

/// Trains a model on `dataset` in `run_directory`, sharding each batch and the validation split across the ranks
/// of `world`.
///
/// Every rank must be able to read `run_directory`. Only rank 0 writes to it, calls `on_event` and returns `Some`.
pub fn train_distributed(
    world: World,
    dataset: &Dataset,
    config: &Config,
    run_directory: &Path,
    device: &Device,
    mut on_event: impl FnMut(Event<'_>),
) -> Result<Option<TrainingOutcome>> {
    let device = device.clone().without_autodiff();
    let is_root_rank = world.rank == 0;
    let mut emit_event = |event: Event<'_>| {
        if is_root_rank {
            on_event(event);
        }
    };

    let should_exclude_implied_splits =
        RunManifest::read(run_directory).is_ok_and(|manifest| !manifest.uses_implied_splits);
    let restricted_dataset = should_exclude_implied_splits.then(|| dataset.copy_declared_splits());
    let setup =
        TrainingSetup::new(restricted_dataset.as_ref().unwrap_or(dataset), config, &device, &mut emit_event)?;
    let batch_size = config.train.batch_size.min(setup.train_split.queries.len());
    if batch_size < world.size {
        return Err(Error::RankCountExceedsBatchSize { rank_count: world.size, batch_size });
    }
    let run_writer = if is_root_rank {
        Some(RunWriter::open(run_directory, config, dataset.canonical_path(), setup.compute_fingerprint()?)?)
    } else {
        None
    };

    let mut baseline_miou = None;
    let is_already_finished =
        world.broadcast_value(run_writer.as_ref().is_some_and(|run_writer| run_writer.manifest.is_finished));
    if is_already_finished {
        emit_event(Event::Note("this run is already finished; nothing was changed"));
    } else {
        for note in &setup.note_messages {
            emit_event(Event::Note(note));
        }
        if is_root_rank {
            baseline_miou = setup.compute_baseline_miou();
        }
        let context = RunContext { world, run_directory, run_writer: run_writer.as_ref(), device: &device };
        train_remaining_epochs(setup, context, &mut emit_event)?;
    }

    let Some(mut run_writer) = run_writer else { return Ok(None) };
    run_writer.mark_finished()?;
    let epoch_metrics = RunManifest::read_epoch_metrics(run_directory)?;
    let best_epoch = EpochMetrics::find_best_epoch(&epoch_metrics)
        .ok_or_else(|| Error::MissingMetrics { path: run_directory.join(METRICS_FILE_NAME) })?;
    if let Some(baseline_miou) = baseline_miou.filter(|&miou| best_epoch.validation.miou < miou) {
        emit_event(Event::Note(&format!(
            "validation mIoU {:.2} is worse than a constant span, which ignores the video and has mIoU {baseline_miou:.2}",
            best_epoch.validation.miou
        )));
    }
    Ok(Some(TrainingOutcome { best: best_epoch.clone(), model: run_directory.join(BEST_MODEL_FILE_NAME) }))
}

#[derive(Clone, Copy)]
struct RunContext<'a> {
    world: World,
    run_directory: &'a Path,
    /// `None` on every rank except rank 0.
    run_writer: Option<&'a RunWriter>,
    device: &'a Device,
}

fn train_remaining_epochs(
    setup: TrainingSetup,
    context: RunContext<'_>,
    on_event: &mut dyn FnMut(Event<'_>),
) -> Result<()> {
    let TrainingSetup { corpus, train_split, validation_split, config, model, .. } = setup;
    let world = context.world;
    let model_card = model.card.clone();
    let encoder = model.encoder.clone();
    let batch_loader = BatchLoader {
        queries: &train_split.queries,
        load_features: &|video_id| load_features(&corpus, video_id, model_card.control),
        tokenize_query: &|query| tokenize_query(&corpus, &model_card, encoder.as_deref(), query),
        absent_query_sampler: corpus.create_absent_query_sampler(&train_split.queries),
        model_card: &model_card,
        config: &config.train,
        world,
    };
    let total_step_count = batch_loader.count_total_steps();
    let epoch_count_before_extension = world.broadcast_value(
        context.run_writer.map_or(0, |run_writer| run_writer.manifest.epoch_count_before_extension),
    );
    let schedule_step_range =
        batch_loader.count_steps_per_epoch() * epoch_count_before_extension as u64..total_step_count;
    let TrainingState { trainer, epoch_metrics, mean_losses } =
        restore_state(model, &config, schedule_step_range, context)?;
    let mut trainer = trainer.with_world(world);

    let completed_step_count = trainer.step_count();
    let expected_step_count = world.broadcast_value(completed_step_count);
    if completed_step_count != expected_step_count {
        return Err(Error::CheckpointStepMismatch {
            rank: world.rank,
            completed_step_count,
            expected_step_count,
        });
    }
    on_event(Event::Started {
        completed_step_count,
        total_step_count,
        total_epoch_count: config.train.epoch_count,
    });

    let mut hooks = RunHooks {
        context,
        corpus: &corpus,
        validation_queries: validation_split.as_ref().map_or(&[], |split| &split.queries),
        epoch_metrics,
        on_event,
    };
    // `RunHooks` never cancels training.
    let _ = run_training_loop(&mut trainer, &batch_loader, mean_losses, context.device, &mut hooks)?;
    Ok(())
}

/// Returns the checkpoint's state if the run has one. Otherwise starts from the last model if the run is being
/// extended, and from `initial_model` if it is new.
fn restore_state(
    initial_model: Model,
    config: &Config,
    schedule_step_range: Range<u64>,
    context: RunContext<'_>,
) -> Result<TrainingState> {
    let checkpoint_path = context.run_directory.join(CHECKPOINT_FILE_NAME);
    if checkpoint_path.exists() {
        return load_checkpoint(&checkpoint_path, initial_model, config, schedule_step_range, context.device);
    }
    if schedule_step_range.start == 0 {
        let trainer = Trainer::new(initial_model, config, schedule_step_range.end);
        return Ok(TrainingState { trainer, epoch_metrics: Vec::new(), mean_losses: MeanLosses::new() });
    }
    let network = Model::load(context.run_directory.join(LAST_MODEL_FILE_NAME), context.device)?.network;
    let trainer =
        Trainer::from_state(Model { network, ..initial_model }, config, schedule_step_range, Adam::default());
    let epoch_metrics = RunManifest::read_epoch_metrics(context.run_directory)?;
    if context.run_writer.is_some() {
        // The next epoch overwrites `LAST_MODEL_FILE_NAME` and `METRICS_FILE_NAME`, so a resume requires a checkpoint.
        save_checkpoint(&checkpoint_path, &trainer, &epoch_metrics, MeanLosses::new())?;
    }
    Ok(TrainingState { trainer, epoch_metrics, mean_losses: MeanLosses::new() })
}

/// Validates after each epoch, writes the run directory and emits events.
struct RunHooks<'a> {
    context: RunContext<'a>,
    corpus: &'a Corpus,
    validation_queries: &'a [Query],
    /// The metrics of the completed epochs.
    epoch_metrics: Vec<EpochMetrics>,
    on_event: &'a mut dyn FnMut(Event<'_>),
}

impl RunHooks<'_> {
    /// Returns the scores of `model` on this rank's shard of the validation split. Unless `is_early_epoch`, first fits
    /// the scoring weights of a dense head to the entire split.
    fn validate_model(&self, model: &mut Model, is_early_epoch: bool) -> Result<Scores> {
        if model.card.scoring.is_some() && !is_early_epoch {
            let evaluator = Evaluator::new(&Grounder::new(model), self.corpus);
            model.card.scoring = Some(evaluator.fit_scoring(self.validation_queries)?);
        }
        let evaluator = Evaluator::new(&Grounder::new(model), self.corpus);
        let query_shard = self.context.world.select_shard(self.validation_queries);
        Ok(evaluator.run(query_shard, |_| {})?.scores)
    }
}

impl TrainingHooks for RunHooks<'_> {
    fn on_loss_readback(&mut self, completed_step_count: u64, mean_loss: f64) {
        (self.on_event)(Event::StepCompleted { completed_step_count, mean_loss });
    }

    fn on_epoch_end(&mut self, trainer: &Trainer, mean_losses: MeanLosses) -> Result<()> {
        let epoch_number = self.epoch_metrics.len() + 1;
        let is_early_epoch = trainer.is_early_in_cosine_schedule();

        // Training and validation use different buffer sizes, so retaining both pools would raise peak memory.
        release_memory();
        let mut model = trainer.snapshot_model();
        let shard_scores = match self.validate_model(&mut model, is_early_epoch) {
            Err(Error::Model(drft_core::Error::NonFiniteOutput)) => {
                return Err(Error::Diverged { epoch_number });
            }
            result => result?,
        };
        release_memory();

        let validation_scores = Scores::from_shards(&self.context.world.all_gather(shard_scores));
        self.epoch_metrics.push(EpochMetrics {
            epoch_number,
            mean_losses,
            validation: validation_scores,
            is_early: is_early_epoch,
        });
        let is_best = EpochMetrics::find_best_epoch(&self.epoch_metrics)
            .is_some_and(|best_epoch| best_epoch.epoch_number == epoch_number);
        if let Some(run_writer) = self.context.run_writer {
            run_writer.write_epoch(&model, is_best, &self.epoch_metrics)?;
        }
        (self.on_event)(Event::EpochEnded { metrics: &self.epoch_metrics[epoch_number - 1], is_best });
        Ok(())
    }

    fn on_checkpoint(&mut self, trainer: &Trainer, mean_losses: MeanLosses) -> Result<()> {
        if self.context.run_writer.is_some() {
            save_checkpoint(
                &self.context.run_directory.join(CHECKPOINT_FILE_NAME),
                trainer,
                &self.epoch_metrics,
                mean_losses,
            )?;
        }
        Ok(())
    }
}
