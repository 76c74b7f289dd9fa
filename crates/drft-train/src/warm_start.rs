//! Initializes a model from the weights of a source model, which may have fewer streams and words.

use std::collections::HashMap;

use burn::prelude::*;
use drft_core::base::Stream;
use drft_core::file::{self, NamedTensor};
use drft_core::{HeadKind, Model};

use crate::{Error, Result};

/// The names of the tensors that have one row for each vocabulary entry.
const WORD_EMBEDDING_TENSOR_NAMES: [&str; 3] = ["text.embedding", "matcher.words", "outline.words"];
/// The minimum number of channels for a reliable correlation of channel means.
const MIN_CHANNEL_COUNT: usize = 32;
/// The minimum variance of the channel means, relative to that of the rows. Smaller differences are sampling noise.
const MIN_RELATIVE_VARIANCE: f32 = 0.1;
/// The minimum correlation between the channel means of two datasets from the same feature extractor.
const MIN_CORRELATION: f32 = 0.3;

/// Copies each weight of `source_model` that has a corresponding tensor in `target_model`, and adds a summary to
/// `note_messages`.
///
/// Streams are matched by name. The vocabulary of `target_model` must start with that of `source_model`.
pub(crate) fn transfer_weights(
    target_model: Model,
    source_model: &Model,
    note_messages: &mut Vec<String>,
) -> Result<Model> {
    let Model { mut card, network, encoder } = target_model;
    if (card.config.head == HeadKind::SpanMap) != (source_model.card.config.head == HeadKind::SpanMap) {
        return Err(Error::InitialArchitectureMismatch);
    }
    let source_stream_names = source_model.card.stream_names();
    let target_stream_names = card.stream_names();
    let name_mapping = TensorNameMapping {
        source_stream_indices: target_stream_names
            .iter()
            .map(|stream_name| source_stream_names.iter().position(|source_name| source_name == stream_name))
            .collect(),
        has_stream_modulations: card.config.uses_co_attention || card.config.learns_fusion_weights,
        has_compatible_fusion: target_stream_names.starts_with(&source_stream_names)
            && card.config.anchor_stream_name == source_model.card.config.anchor_stream_name,
    };
    if source_model.card.preparation.should_center {
        // The copied weights were trained with the source's normalization statistics.
        for (stream, &source_stream_index) in card.streams.iter_mut().zip(&name_mapping.source_stream_indices)
        {
            if let Some(source_stream_index) = source_stream_index {
                stream.clone_from(&source_model.card.streams[source_stream_index]);
            }
        }
    }

    let source_tensors_by_name: HashMap<_, _> = file::collect_tensors(&source_model.network)
        .into_iter()
        .map(|tensor| (tensor.name.clone(), tensor))
        .collect();
    let target_embeddings_by_name: HashMap<_, _> = file::collect_tensors(&network)
        .into_iter()
        .filter(|tensor| WORD_EMBEDDING_TENSOR_NAMES.contains(&tensor.name.as_str()))
        .map(|tensor| (tensor.name, tensor.values))
        .collect();
    let mut copied_tensor_count = 0;
    let mut tensor_count = 0;
    let network = file::replace_tensors(network, |tensor_name, dims, _| {
        tensor_count += 1;
        let source_tensor = name_mapping
            .find_source_name(tensor_name)
            .and_then(|source_name| source_tensors_by_name.get(&source_name));
        let Some(NamedTensor { dims: source_dims, values, .. }) = source_tensor else { return Ok(None) };
        copied_tensor_count += 1;
        if let Some(embeddings) =
            target_embeddings_by_name.get(tensor_name).filter(|_| source_dims[1] == dims[1])
        {
            // The embedding rows of words that `source_model` lacks retain their random initialization.
            Ok(Some(embeddings.clone().slice_assign(s![..values.dims()[0]], values.clone())))
        } else if source_dims == dims {
            Ok(Some(values.clone()))
        } else {
            Err(Error::InitialShapeMismatch {
                tensor_name: tensor_name.into(),
                expected_shape: dims.to_vec(),
                actual_shape: source_dims.clone(),
            })
        }
    })?;

    let new_stream_names: Vec<_> =
        target_stream_names.iter().filter(|stream_name| !source_stream_names.contains(stream_name)).collect();
    let new_word_count = card.vocabulary.count_token_ids() - source_model.card.vocabulary.count_token_ids();
    note_messages.push(format!(
        "{copied_tensor_count} of {tensor_count} tensors are copied from the initial model; {new_word_count} new words; \
         new streams: {new_stream_names:?}"
    ));
    Ok(Model { card, network, encoder })
}

/// Maps the tensor names of the target model to those of the source model.
struct TensorNameMapping {
    /// For each target stream, the index of the source stream with the same name.
    source_stream_indices: Vec<Option<usize>>,
    /// Whether the fusion blocks, which are indexed by position, connect the same pairs of streams in both models.
    has_compatible_fusion: bool,
    /// Whether a span map network has one modulation for each stream.
    has_stream_modulations: bool,
}

impl TensorNameMapping {
    fn find_source_name(&self, target_name: &str) -> Option<String> {
        match target_name.split('.').collect::<Vec<_>>()[..] {
            ["modulations", ..] if !self.has_stream_modulations => Some(target_name.to_owned()),
            [module_name @ ("streams" | "projections" | "modulations"), index_text, ref name_suffix @ ..] => {
                Some(format!(
                    "{module_name}.{}.{}",
                    self.find_source_stream_index(index_text)?,
                    name_suffix.join(".")
                ))
            }
            [
                module_name @ ("matcher" | "outline"),
                field_name @ ("segments" | "contexts" | "likenesses"),
                index_text,
                name_suffix,
            ] => Some(format!(
                "{module_name}.{field_name}.{}.{name_suffix}",
                self.find_source_stream_index(index_text)?
            )),
            ["fusion", ..] if !self.has_compatible_fusion => None,
            _ => Some(target_name.to_owned()),
        }
    }

    fn find_source_stream_index(&self, target_index_text: &str) -> Option<usize> {
        self.source_stream_indices[target_index_text.parse::<usize>().ok()?]
    }
}

/// Returns an error if the channel means of a stream and of the source stream with the same name have a correlation
/// below `MIN_CORRELATION`, which indicates different feature extractors.
///
/// One extractor produces correlated channel means on any set of videos, and two extractors produce uncorrelated ones.
pub(crate) fn check_feature_statistics(streams: &[Stream], source_streams: &[Stream]) -> Result<()> {
    for stream in streams {
        let source_stream = source_streams.iter().find(|source_stream| source_stream.name == stream.name);
        let correlation =
            source_stream.and_then(|source_stream| correlate_channel_means(stream, source_stream));
        if let Some(correlation) = correlation.filter(|&correlation| correlation < MIN_CORRELATION) {
            return Err(Error::InitialFeatureMismatch {
                stream_name: stream.name.clone(),
                correlation,
                min_correlation: MIN_CORRELATION,
            });
        }
    }
    Ok(())
}

/// Returns the Pearson correlation of the channel means of two streams, or `None` if either stream has fewer than
/// `MIN_CHANNEL_COUNT` channels, or a relative variance of at most `MIN_RELATIVE_VARIANCE`.
fn correlate_channel_means(left_stream: &Stream, right_stream: &Stream) -> Option<f32> {
    let left_means = normalize_channel_means(left_stream)?;
    let right_means = normalize_channel_means(right_stream)?;
    let left_variance = compute_mean_product(&left_means, &left_means);
    let right_variance = compute_mean_product(&right_means, &right_means);
    let covariance = compute_mean_product(&left_means, &right_means);
    (left_variance > MIN_RELATIVE_VARIANCE && right_variance > MIN_RELATIVE_VARIANCE)
        .then(|| covariance / (left_variance * right_variance).sqrt())
}

/// Returns the channel means of `stream`, centered and divided by the average standard deviation of a channel.
fn normalize_channel_means(stream: &Stream) -> Option<Vec<f32>> {
    if stream.mean.len().min(stream.scale.len()) < MIN_CHANNEL_COUNT {
        return None;
    }
    let channel_count = stream.dim as f32;
    let average_mean = stream.mean.iter().sum::<f32>() / channel_count;
    let average_deviation = stream.scale.iter().map(|scale| scale.recip()).sum::<f32>() / channel_count;
    Some(stream.mean.iter().map(|mean| (mean - average_mean) / average_deviation).collect())
}

fn compute_mean_product(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum::<f32>() / left.len() as f32
}
