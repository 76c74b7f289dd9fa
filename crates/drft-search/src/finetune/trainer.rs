//! Cross-validates an adapter over the clips, and trains it on all clips if the mIoU gain is significant.

use std::ops::ControlFlow;

use drft_base::Stream;
use drft_core::{Device, Grounder};
use drft_train::{Config, InMemoryDataset};

use super::cross_validation::CrossValidationResult;
use super::held_out::compute_held_out_signals;
use super::ridge::fit_matcher;
use super::training_set::{FOLD_COUNT, LabeledClip, TrainingSet};
use crate::adapter::Adapter;
use crate::adapter::network::{create_stream_features, create_word_vector};
use crate::error::{Error, Result};
use crate::localize::weights::TunedWeights;
use crate::tuned_model::TuningReport;

/// The number of held-out queries after which no further fold is trained.
const TARGET_HELD_OUT_QUERY_COUNT: usize = 1000;
/// The maximum sum, over all held-out queries, of the row counts of their clips.
const MAX_HELD_OUT_ROW_COUNT: usize = 1_000_000;

/// The settings of DRFT's network.
pub struct NetworkSettings<'a> {
    pub stream_names: Vec<String>,
    pub config: &'a Config,
    pub device: &'a Device,
}

pub struct AdapterTrainer<'a> {
    pub training_set: &'a TrainingSet,
    /// The settings of the network. If `None`, only the matcher is trained.
    pub network_settings: Option<NetworkSettings<'a>>,
}

pub struct TrainingOutcome {
    pub adapter: Adapter,
    pub weights: TunedWeights,
    pub report: TuningReport,
}

/// Returns the number of folds, at most `fold_count`, that are required to hold out `TARGET_HELD_OUT_QUERY_COUNT` of
/// `query_count` queries, and at least one of `clip_count` clips for each weight fold.
fn count_evaluated_folds(fold_count: usize, query_count: usize, clip_count: usize) -> usize {
    let query_fold_count = (TARGET_HELD_OUT_QUERY_COUNT * fold_count).div_ceil(query_count);
    let clip_fold_count = (FOLD_COUNT * fold_count).div_ceil(clip_count);
    query_fold_count.max(clip_fold_count).clamp(1, fold_count)
}

impl AdapterTrainer<'_> {
    /// Cross-validates and trains an adapter on `self.training_set`. `report_progress` receives the completed
    /// fraction, and training stops if it returns an error.
    pub fn train_adapter(
        &self,
        report_progress: &mut dyn FnMut(f64) -> Result<()>,
    ) -> Result<TrainingOutcome> {
        let clips = &self.training_set.clips;
        let clip_indices: Vec<_> =
            (0..clips.len()).filter(|&clip_index| !clips[clip_index].queries.is_empty()).collect();
        if clip_indices.len() < 2 {
            return Err(Error::OverlappingLabels);
        }
        let queries = clips.iter().flat_map(|clip| &clip.queries);
        let fold_count = FOLD_COUNT.min(clip_indices.len());
        let evaluated_fold_count =
            count_evaluated_folds(fold_count, queries.clone().count(), clip_indices.len());
        // Each evaluated fold is one stage, and the final fit is the last.
        let mut fit_stage =
            |stage_index: usize, clip_indices: &[usize], network_settings: Option<&NetworkSettings<'_>>| {
                self.fit_adapter(clip_indices, network_settings, |fraction| {
                    report_progress((stage_index as f64 + fraction) / (evaluated_fold_count + 1) as f64)
                })
            };

        let mut held_out_queries = Vec::new();
        for fold_index in 0..evaluated_fold_count {
            let held_out_indices: Vec<_> =
                clip_indices.iter().copied().skip(fold_index).step_by(fold_count).collect();
            let training_indices: Vec<_> = clip_indices
                .iter()
                .copied()
                .filter(|clip_index| held_out_indices.binary_search(clip_index).is_err())
                .collect();
            let adapter = fit_stage(fold_index, &training_indices, self.network_settings.as_ref())?;
            let max_row_count = MAX_HELD_OUT_ROW_COUNT / evaluated_fold_count;
            held_out_queries.extend(compute_held_out_signals(
                self.training_set,
                &held_out_indices,
                max_row_count,
                &adapter,
            )?);
        }

        let zero_shot_result = CrossValidationResult::evaluate_zero_shot(&held_out_queries);
        let mut tuned_result = CrossValidationResult::fit_and_evaluate(&held_out_queries, false);
        let mut selected_network_settings = None;
        if let Some(network_settings) = &self.network_settings {
            let network_result = CrossValidationResult::fit_and_evaluate(&held_out_queries, true);
            if network_result.is_significantly_better(&tuned_result) {
                tuned_result = network_result;
                selected_network_settings = Some(network_settings);
            }
        }
        let has_significant_gain = tuned_result.is_significantly_better(&zero_shot_result)
            && tuned_result.is_significantly_above_random_baseline();
        let report = TuningReport {
            label_count: queries.map(|query| query.windows.len()).sum(),
            video_count: self.training_set.content_hashes.len(),
            held_out_query_count: held_out_queries.len(),
            pretrained_miou: zero_shot_result.compute_miou(),
            tuned_miou: tuned_result.compute_miou(),
            has_significant_gain,
            stream_names: selected_network_settings
                .filter(|_| has_significant_gain)
                .map_or_else(Vec::new, |network_settings| network_settings.stream_names.clone()),
        };
        if !has_significant_gain {
            let adapter = Adapter::create_empty(self.training_set.background.mean_embedding.len());
            return Ok(TrainingOutcome { adapter, weights: TunedWeights::ZERO, report });
        }
        let adapter = fit_stage(evaluated_fold_count, &clip_indices, selected_network_settings)?;
        Ok(TrainingOutcome { adapter, weights: tuned_result.weights, report })
    }

    /// Fits the matcher on the clips at `clip_indices`, and trains the network on them if `network_settings` is given.
    fn fit_adapter(
        &self,
        clip_indices: &[usize],
        network_settings: Option<&NetworkSettings<'_>>,
        mut report_progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<Adapter> {
        report_progress(0.0)?;
        let clips: Vec<_> =
            clip_indices.iter().map(|&clip_index| &self.training_set.clips[clip_index]).collect();
        Ok(Adapter {
            matcher: fit_matcher(self.training_set, &clips),
            network: network_settings
                .map(|settings| self.train_network(&clips, settings, report_progress))
                .transpose()?,
        })
    }

    fn train_network(
        &self,
        clips: &[&LabeledClip],
        settings: &NetworkSettings<'_>,
        mut report_progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<Grounder> {
        let create_features = |clip: &LabeledClip| -> drft_core::Result<Vec<_>> {
            settings
                .stream_names
                .iter()
                .map(|stream_name| create_stream_features(&clip.tracks, stream_name))
                .collect()
        };
        let named_features = settings.stream_names.iter().zip(create_features(clips[0])?);
        let dataset = InMemoryDataset {
            queries: &clips.iter().flat_map(|clip| clip.queries.clone()).collect::<Vec<_>>(),
            streams: &named_features
                .map(|(stream_name, features)| Stream::new(stream_name, features.dim()))
                .collect::<Vec<_>>(),
            load_features: &|video_name| {
                let clip_index: usize =
                    video_name.parse().expect("the video name of a training query is a clip index");
                Ok(create_features(&self.training_set.clips[clip_index])?)
            },
            word_dim: self.training_set.background.mean_embedding.len(),
            embed_words: &|sentence| {
                create_word_vector(&self.training_set.embeddings_by_sentence[sentence].centered_embedding)
            },
        };
        let handle_progress = |fraction| {
            if report_progress(fraction).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let model =
            dataset.train(settings.config, settings.device, handle_progress)?.ok_or(Error::Cancelled)?;
        Ok(Grounder::new(&model))
    }
}
