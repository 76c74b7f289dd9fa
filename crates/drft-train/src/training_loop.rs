//! The training loop. Validation, checkpoints and cancellation are added through [`TrainingHooks`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use burn::Tensor;
use drft_core::Device;
use drft_core::loss::Losses;

use crate::batches::BatchLoader;
use crate::{EpochMetrics, Error, Result, Trainer};

/// The number of batches that are prefetched.
const PREFETCH_BATCH_COUNT: usize = 2;
/// The interval between checkpoints within an epoch.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);
/// The interval between transfers of the losses to the host. A transfer in every step would stall a GPU's queue.
const LOSS_READBACK_INTERVAL: Duration = Duration::from_millis(200);

/// The mean of each loss term over the completed steps of an epoch, by name.
pub(crate) type MeanLosses = BTreeMap<String, f64>;

/// The callbacks of [`run_training_loop`], in the order in which it calls them. Each does nothing by default.
pub(crate) trait TrainingHooks {
    /// Runs after every step. Returning `Break` cancels training.
    fn on_step(&mut self, _completed_step_count: u64) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Runs after the pending losses are read from the device. `mean_loss` is the current epoch's mean total loss.
    fn on_loss_readback(&mut self, _completed_step_count: u64, _mean_loss: f64) {}

    /// Runs after the last step of each epoch.
    fn on_epoch_end(&mut self, _trainer: &Trainer, _mean_losses: MeanLosses) -> Result<()> {
        Ok(())
    }

    /// Runs when a checkpoint is due: after each epoch except the last, and periodically within an epoch.
    fn on_checkpoint(&mut self, _trainer: &Trainer, _mean_losses: MeanLosses) -> Result<()> {
        Ok(())
    }
}

/// Steps `trainer` on the batches of `batch_loader`, from its current step to the end of the run.
///
/// `mean_losses` holds the means over the completed steps of the current epoch, and is empty at the start of an
/// epoch. Returns `Break` if `hooks` cancels training, and [`Error::Diverged`] for a non-finite loss.
pub(crate) fn run_training_loop(
    trainer: &mut Trainer,
    batch_loader: &BatchLoader<'_>,
    mean_losses: MeanLosses,
    device: &Device,
    hooks: &mut impl TrainingHooks,
) -> Result<ControlFlow<()>> {
    let initial_step_count = trainer.step_count();
    let epoch_step_count = batch_loader.count_steps_per_epoch();
    let total_step_count = batch_loader.count_total_steps();
    let segment_count = batch_loader.model_card.preparation.segment_count;
    let autodiff_device = device.clone().autodiff();
    let mut loss_accumulator =
        LossAccumulator::from_means(mean_losses, initial_step_count % epoch_step_count);
    let mut last_readback_time = Instant::now();
    let mut last_checkpoint_time = Instant::now();

    std::thread::scope(|scope| {
        let (batch_sender, batch_receiver) = sync_channel(PREFETCH_BATCH_COUNT);
        // An early return drops `batch_receiver`, so the next send fails and the prefetch thread exits.
        scope.spawn(move || {
            batch_loader
                .iter_remaining_batches(initial_step_count)
                .try_for_each(|batch| batch_sender.send(batch).ok())
        });
        for batch in batch_receiver {
            let losses = trainer.run_step(batch?.into_device_batch(segment_count, &autodiff_device));
            loss_accumulator.pending_losses.push(losses);
            let completed_step_count = trainer.step_count();
            if hooks.on_step(completed_step_count).is_break() {
                return Ok(ControlFlow::Break(()));
            }

            let is_epoch_end = completed_step_count.is_multiple_of(epoch_step_count);
            let is_checkpoint_due = is_epoch_end || last_checkpoint_time.elapsed() > CHECKPOINT_INTERVAL;
            if is_checkpoint_due || last_readback_time.elapsed() > LOSS_READBACK_INTERVAL {
                loss_accumulator
                    .read_pending_losses(completed_step_count.div_ceil(epoch_step_count) as usize)?;
                hooks.on_loss_readback(
                    completed_step_count,
                    loss_accumulator.compute_means()[EpochMetrics::TOTAL_LOSS_KEY],
                );
                last_readback_time = Instant::now();
            }
            if is_epoch_end {
                hooks.on_epoch_end(trainer, loss_accumulator.compute_means())?;
                loss_accumulator.sums_by_term.clear();
            }
            // The checkpoint is written after the epoch's models and metrics. After a crash between these writes, the
            // resumed run repeats the epoch and writes identical files.
            if is_checkpoint_due && completed_step_count < total_step_count {
                hooks.on_checkpoint(trainer, loss_accumulator.compute_means())?;
                last_checkpoint_time = Instant::now();
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Sums each loss term over the steps of the current epoch.
struct LossAccumulator {
    /// The losses that are still on the device, and not yet in `sums_by_term`.
    pending_losses: Vec<Losses>,
    sums_by_term: BTreeMap<String, LossSum>,
}

#[derive(Default)]
struct LossSum {
    total: f64,
    step_count: u64,
}

impl LossAccumulator {
    fn from_means(mean_losses: MeanLosses, step_count: u64) -> Self {
        let sums_by_term = mean_losses
            .into_iter()
            .map(|(term_name, mean)| (term_name, LossSum { total: mean * step_count as f64, step_count }))
            .collect();
        Self { pending_losses: Vec::new(), sums_by_term }
    }

    /// Reads `pending_losses` from the device in one transfer, and adds them to `sums_by_term`. Returns
    /// [`Error::Diverged`] with `epoch_number` if a loss is NaN or infinite.
    fn read_pending_losses(&mut self, epoch_number: usize) -> Result<()> {
        let (term_names, loss_tensors): (Vec<_>, Vec<_>) = self
            .pending_losses
            .drain(..)
            .flat_map(|losses| losses.terms.into_iter().chain([(EpochMetrics::TOTAL_LOSS_KEY, losses.total)]))
            .unzip();
        for (term_name, loss_value) in
            term_names.into_iter().zip(Tensor::cat(loss_tensors, 0).into_data().iter::<f64>())
        {
            if !loss_value.is_finite() {
                return Err(Error::Diverged { epoch_number });
            }
            let sum = self.sums_by_term.entry(term_name.into()).or_default();
            sum.total += loss_value;
            sum.step_count += 1;
        }
        Ok(())
    }

    fn compute_means(&self) -> MeanLosses {
        self.sums_by_term
            .iter()
            .map(|(term_name, sum)| (term_name.clone(), sum.total / sum.step_count as f64))
            .collect()
    }
}
