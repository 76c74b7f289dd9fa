//! One optimization step: forward pass, backward pass, gradient averaging and Adam update.

use std::f64::consts::PI;
use std::ops::Range;

use burn::optim::GradientsParams;
use burn::prelude::*;
use drft_core::file::{self, NamedTensor};
use drft_core::loss::{Losses, Targets};
use drft_core::nn::ForwardMode;
use drft_core::{Model, QueryBatch, VideoBatch, ops};

use crate::adam::Adam;
use crate::weight_average::WeightAverage;
use crate::{Config, World};

/// The input of one training step, on a device with autodiff.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The video features of each example.
    pub videos: VideoBatch,
    /// The tokenized query of each example.
    pub queries: QueryBatch,
    /// The ground truth of each example.
    pub targets: Targets,
    /// The random seed for this step's dropout.
    pub seed: u64,
}

/// A model in training mode, with its optimizer and learning rate schedule.
pub struct Trainer {
    model: Model,
    config: Config,
    optimizer: Adam,
    weight_average: WeightAverage,
    /// The steps that the learning rate schedule spans. Extending a finished run starts a new schedule.
    schedule_step_range: Range<u64>,
    world: World,
    _memory_guard: ops::MemoryRetentionGuard,
}

impl Trainer {
    /// Creates a trainer for `model` with a learning rate schedule of `total_step_count` steps.
    ///
    /// It reads only the `[loss]` section of `config` and the optimizer's settings in its `[train]` section.
    pub fn new(model: Model, config: &Config, total_step_count: u64) -> Self {
        Self::from_state(model, config, 0..total_step_count, Adam::default())
    }

    pub(crate) fn from_state(
        model: Model,
        config: &Config,
        schedule_step_range: Range<u64>,
        optimizer: Adam,
    ) -> Self {
        Self {
            model: Model { network: model.network.train(), ..model },
            config: config.clone(),
            optimizer,
            weight_average: WeightAverage::default(),
            schedule_step_range,
            world: World::SINGLE_PROCESS,
            _memory_guard: Default::default(),
        }
    }

    pub(crate) fn with_weight_average(self, weight_average: WeightAverage) -> Self {
        Self { weight_average, ..self }
    }

    /// Enables gradient averaging over the ranks of `world`, which must all call [`run_step`](Self::run_step).
    pub fn with_world(self, world: World) -> Self {
        Self { world, ..self }
    }

    /// Runs one optimization step on `batch`, and returns the losses before the update, as device tensors.
    pub fn run_step(&mut self, batch: Batch) -> Losses {
        ops::run_on_device_thread(&batch.videos.mask.device(), || {
            let learning_rate = self.compute_learning_rate();
            let network = self.model.network.clone();
            let mode = &mut ForwardMode::new_training(batch.seed);
            let Losses { total, terms } = network.compute_losses(
                &batch.videos,
                &batch.queries,
                &batch.targets,
                &self.config.loss,
                mode,
            );
            let gradients = GradientsParams::from_grads(total.backward(), &network);
            let (network, gradients) = self.world.average_gradients(network, gradients);
            self.model.network = self.optimizer.update_parameters(
                network,
                gradients,
                learning_rate,
                self.config.train.weight_decay,
            );
            self.update_weight_average();
            let terms = terms
                .into_iter()
                .map(|(term_name, term_loss)| (term_name, term_loss.without_autodiff()))
                .collect();
            Losses { total: total.without_autodiff(), terms }
        })
    }

    fn update_weight_average(&mut self) {
        let schedule_step_count = self.schedule_step_range.end - self.schedule_step_range.start;
        let time_constant = self.config.train.averaging_fraction * schedule_step_count as f64;
        if time_constant > 0.0 {
            self.weight_average.add_weights(&self.model.network, self.optimizer.step_count, time_constant);
        }
    }

    /// Returns the next step's learning rate. It depends only on the step count, so it needs no stored state.
    fn compute_learning_rate(&self) -> f64 {
        let schedule_step_count = self.schedule_step_range.end - self.schedule_step_range.start;
        let schedule_fraction = (self.optimizer.step_count as f64 + 0.5) / schedule_step_count as f64;
        let train_config = &self.config.train;
        let warm_up_factor = (schedule_fraction / train_config.warm_up_fraction).min(1.0);
        let decay_factor =
            if train_config.uses_cosine_decay { 0.5 + 0.5 * (PI * schedule_fraction).cos() } else { 1.0 };
        train_config.learning_rate * warm_up_factor * decay_factor
    }

    /// Returns a copy of the current model, without autodiff. With `train.average`, it has the averaged weights.
    pub fn snapshot_model(&self) -> Model {
        Model {
            network: self.weight_average.apply_to_module(self.model.network.valid()),
            ..self.model.clone()
        }
    }

    /// Returns the number of completed steps, including those before the run was resumed or extended.
    pub fn step_count(&self) -> u64 {
        self.schedule_step_range.start + self.optimizer.step_count
    }

    /// Returns whether the learning rate follows a cosine schedule, of which at most half is complete.
    pub(crate) fn is_early_in_cosine_schedule(&self) -> bool {
        self.config.train.uses_cosine_decay
            && 2 * self.step_count() <= self.schedule_step_range.start + self.schedule_step_range.end
    }

    /// Returns the model's weights, their averages and the optimizer's moments, for a checkpoint.
    pub(crate) fn collect_tensors(&self) -> Vec<NamedTensor> {
        let network = self.model.network.valid();
        [
            file::collect_tensors(&network),
            self.optimizer.collect_tensors(&network),
            self.weight_average.collect_tensors(),
        ]
        .concat()
    }
}
