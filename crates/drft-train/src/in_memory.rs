//! Training on data that the caller supplies, without validation or a run directory.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use drft_core::base::{Protocol, Stream};
use drft_core::{Device, Model, ModelCard};
use drft_data::{AbsentQuerySampler, DatasetMetadata, Query, standardize_streams};

use crate::batches::{BatchLoader, FeatureLoader};
use crate::setup::select_windows;
use crate::training_loop::{MeanLosses, TrainingHooks, run_training_loop};
use crate::{Config, Error, Result, Trainer, World};

/// Labeled queries, with callbacks that supply their video features and word vectors.
pub struct InMemoryDataset<'a> {
    /// The training queries. The slice must not be empty.
    pub queries: &'a [Query],
    /// The name and dimension of each stream that `load_features` returns.
    pub streams: &'a [Stream],
    /// Returns the features for a query's `video`.
    pub load_features: FeatureLoader<'a>,
    /// The dimension of a word vector.
    pub word_dim: usize,
    /// Returns the concatenated word vectors for a query's `sentence`.
    pub embed_words: &'a (dyn Fn(&str) -> Vec<f32> + Sync),
}

impl InMemoryDataset<'_> {
    /// Trains a model for `config.train.epoch_count` epochs, and returns it with the last epoch's weights.
    ///
    /// After each step, `on_progress` receives the completed fraction of the steps. If it returns `Break`,
    /// training stops and the result is `None`. A setting that requires a dataset directory is an error.
    pub fn train(
        &self,
        config: &Config,
        device: &Device,
        on_progress: impl FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Option<Model>> {
        self.check_config(config)?;
        let mut scaled_config = config.clone();
        scaled_config.scale_width(self.queries.len());
        let video_ids: BTreeSet<_> = self.queries.iter().map(|query| &*query.video).collect();
        let model_card = ModelCard {
            config: scaled_config.model,
            preparation: config.features.clone(),
            streams: standardize_streams(self.streams, video_ids, self.load_features)?,
            windows: select_windows(self.queries, config),
            query_embedding_dim: Some(self.word_dim),
            ..ModelCard::default()
        };
        let metadata = DatasetMetadata::default();
        let batch_loader = BatchLoader {
            queries: self.queries,
            load_features: self.load_features,
            tokenize_query: &|query| Ok(model_card.tokenize_embeddings(&(self.embed_words)(&query.sentence))?),
            absent_query_sampler: AbsentQuerySampler::new(self.queries, &metadata),
            model_card: &model_card,
            config: &config.train,
            world: World::SINGLE_PROCESS,
        };
        let total_step_count = batch_loader.count_total_steps();
        let model = Model::new(model_card.clone(), config.train.seed, device)?;
        let mut trainer = Trainer::new(model, config, total_step_count);
        let mut hooks = ProgressHooks { total_step_count, on_progress };
        let control_flow =
            run_training_loop(&mut trainer, &batch_loader, MeanLosses::new(), device, &mut hooks)?;
        Ok(control_flow.is_continue().then(|| trainer.snapshot_model()))
    }

    /// Returns an error if `config` is invalid, or has a setting that in-memory training cannot apply.
    fn check_config(&self, config: &Config) -> Result<()> {
        config.validate()?;
        if self.queries.is_empty() {
            return Err(Error::EmptyTrainingSet);
        }
        let Config { data: data_config, loss: loss_config, train: train_config, .. } = config;
        let has_categories = self.queries.iter().any(|query| query.category.is_some());
        if data_config.should_require_categories && loss_config.contrastive_weight > 0.0 && !has_categories {
            return Err(Error::MissingCategories);
        }
        let dataset_only_settings = [
            ("data.streams", !data_config.stream_names.is_empty()),
            ("data.protocol", data_config.protocol != Protocol::default()),
            ("data.control", data_config.control.is_some()),
            ("train.init", train_config.initial_model_path.is_some()),
            ("train.encoder", train_config.encoder_name.is_some()),
        ];
        match dataset_only_settings.into_iter().find(|&(_, is_set)| is_set) {
            Some((key, _)) => Err(Error::UnsupportedSetting { key }),
            None => Ok(()),
        }
    }
}

struct ProgressHooks<F> {
    total_step_count: u64,
    on_progress: F,
}

impl<F: FnMut(f64) -> ControlFlow<()>> TrainingHooks for ProgressHooks<F> {
    fn on_step(&mut self, completed_step_count: u64) -> ControlFlow<()> {
        (self.on_progress)(completed_step_count as f64 / self.total_step_count as f64)
    }
}
