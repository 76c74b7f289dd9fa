//! Collates preprocessed videos and tokenized queries into padded batches.

use std::ops::RangeBounds;

use burn::prelude::*;
use drft_base::{SamplingPlan, Segments, Tokens};
use rayon::prelude::*;

use crate::ops;

/// A batch of preprocessed videos.
#[derive(Clone, Debug)]
pub struct VideoBatch {
    /// The segment features of each stream, `[B, T, dim]`. Padding is zero.
    pub features: Vec<Tensor<3>>,
    /// The segment mask, `[B, T]`.
    pub mask: Tensor<2>,
    /// The context vectors of each stream, `[B, dim]`: the per-video means that centering subtracted.
    pub context_vectors: Vec<Tensor<2>>,
    /// The video durations in seconds, `[B, 1]`.
    pub durations: Tensor<2>,
}

/// A batch of tokenized queries.
#[derive(Clone, Debug)]
pub struct QueryBatch {
    /// The token ids, `[B, L]`. Padding is zero.
    pub token_ids: Tensor<2, Int>,
    /// The word embeddings from a pretrained encoder, `[B, L, dim]`.
    pub word_embeddings: Option<Tensor<3>>,
    /// The word mask, `[B, L]`.
    pub mask: Tensor<2>,
    /// The batch index of each query's video, if it is not the query's own batch index. Only the span map
    /// head reads it.
    pub video_indices: Option<Vec<usize>>,
}

/// The unpadded size of one video in a batch.
struct VideoSize {
    segment_count: usize,
    duration_seconds: f64,
}

/// Builds a `[ranges.len(), row_length]` mask in which each row is 1 at the indices in its range.
pub(crate) fn build_mask(
    ranges: impl ExactSizeIterator<Item = impl RangeBounds<usize>>,
    row_length: usize,
    device: &Device,
) -> Tensor<2> {
    ops::build_tensor([ranges.len(), row_length], device, |buffer| {
        for (row, range) in buffer.chunks_exact_mut(row_length).zip(ranges) {
            for (column_index, value) in row.iter_mut().enumerate() {
                *value = range.contains(&column_index).into();
            }
        }
    })
}

/// Stacks `rows` into a `[rows.len(), row_length]` tensor, padding each row with zeros.
pub(crate) fn stack_padded_rows<'a>(
    rows: impl ExactSizeIterator<Item = &'a [f32]>,
    row_length: usize,
    device: &Device,
) -> Tensor<2> {
    ops::build_tensor([rows.len(), row_length], device, |buffer| {
        buffer.fill(0.0);
        for (destination, row) in buffer.chunks_exact_mut(row_length).zip(rows) {
            destination[..row.len()].copy_from_slice(row);
        }
    })
}

/// Builds a `[values.len(), 1]` tensor.
pub(crate) fn build_column(values: impl ExactSizeIterator<Item = f32>, device: &Device) -> Tensor<2> {
    ops::build_tensor([values.len(), 1], device, |buffer| {
        for (destination, value) in buffer.iter_mut().zip(values) {
            *destination = value;
        }
    })
}

/// Builds an index tensor from `indices`.
pub(crate) fn build_indices(indices: impl IntoIterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let indices: Vec<i32> = indices.into_iter().map(|index| index as i32).collect();
    Tensor::from_data(&indices[..], device)
}

impl VideoBatch {
    /// Stacks `videos`, which must not be empty, padding each to `padded_length` segments.
    ///
    /// In training, `padded_length` must equal the model's segment count, because the batch normalization
    /// statistics include the padding.
    pub fn new(videos: &[Segments], padded_length: usize, device: &Device) -> Self {
        let video_sizes: Vec<_> = videos
            .iter()
            .map(|video| VideoSize {
                segment_count: video.segment_count,
                duration_seconds: video.duration_seconds,
            })
            .collect();
        let stream_dims = videos[0].context_vectors.iter().map(Vec::len);
        Self::collate_videos(
            &video_sizes,
            stream_dims,
            padded_length,
            device,
            |video_index, stream_index, destination| {
                let video = &videos[video_index];
                destination.copy_from_slice(&video.values_by_stream[stream_index]);
                video.context_vectors[stream_index].clone()
            },
        )
    }

    /// Executes `sampling_plans`, which must not be empty, directly into a batch of `padded_length` segments
    /// per video.
    ///
    /// This avoids the intermediate copy that [`new`](Self::new) requires.
    pub fn from_plans(sampling_plans: &[SamplingPlan<'_>], padded_length: usize, device: &Device) -> Self {
        let video_sizes: Vec<_> = sampling_plans
            .iter()
            .map(|sampling_plan| VideoSize {
                segment_count: sampling_plan.segment_count(),
                duration_seconds: sampling_plan.video_window.window.length(),
            })
            .collect();
        let stream_dims = sampling_plans[0].stream_features.iter().map(|(_, features)| features.dim());
        Self::collate_videos(
            &video_sizes,
            stream_dims,
            padded_length,
            device,
            |video_index, stream_index, destination| {
                sampling_plans[video_index].write_segments(stream_index, destination)
            },
        )
    }

    /// Builds a batch with one stream for each dimension in `stream_dims`.
    ///
    /// `write_features(video_index, stream_index, destination)` writes the unpadded features of one stream of one
    /// video, and returns their context vector.
    fn collate_videos(
        video_sizes: &[VideoSize],
        stream_dims: impl Iterator<Item = usize>,
        padded_length: usize,
        device: &Device,
        write_features: impl Fn(usize, usize, &mut [f32]) -> Vec<f32> + Sync,
    ) -> Self {
        let collate_stream = |(stream_index, dim): (usize, usize)| {
            let write_video_features = |(video_index, buffer): (usize, &mut [f32])| {
                let (destination, padding) =
                    buffer.split_at_mut(video_sizes[video_index].segment_count * dim);
                padding.fill(0.0);
                write_features(video_index, stream_index, destination)
            };
            let mut context_vectors = Vec::new();
            let features = ops::build_tensor([video_sizes.len(), padded_length, dim], device, |buffer| {
                context_vectors = buffer
                    .par_chunks_mut(padded_length * dim)
                    .enumerate()
                    .map(write_video_features)
                    .collect();
            });
            (features, stack_padded_rows(context_vectors.iter().map(Vec::as_slice), dim, device))
        };
        let (features, context_vectors) = stream_dims.enumerate().map(collate_stream).unzip();
        Self {
            features,
            context_vectors,
            durations: build_column(
                video_sizes.iter().map(|video_size| video_size.duration_seconds as f32),
                device,
            ),
            mask: build_mask(
                video_sizes.iter().map(|video_size| ..video_size.segment_count),
                padded_length,
                device,
            ),
        }
    }
}

impl QueryBatch {
    /// Stacks `tokenized_queries`, padding each to the maximum token count.
    ///
    /// There must be at least one query, and each must have at least one token.
    pub fn new(tokenized_queries: &[Tokens], device: &Device) -> Self {
        let batch_size = tokenized_queries.len();
        let max_word_count = tokenized_queries.iter().map(|tokens| tokens.ids.len()).max().unwrap_or(0);
        let padded_token_ids: Vec<i32> = tokenized_queries
            .iter()
            .flat_map(|tokens| {
                (0..max_word_count)
                    .map(|word_index| tokens.ids.get(word_index).map_or(0, |&token_id| token_id as i32))
            })
            .collect();
        let dim = tokenized_queries[0].vectors.len() / tokenized_queries[0].ids.len();
        let word_embeddings = (dim > 0).then(|| {
            let rows = tokenized_queries.iter().map(|tokens| &tokens.vectors[..]);
            stack_padded_rows(rows, max_word_count * dim, device).reshape([batch_size, max_word_count, dim])
        });
        Self {
            word_embeddings,
            video_indices: None,
            token_ids: Tensor::from_data(
                TensorData::new(padded_token_ids, [batch_size, max_word_count]),
                device,
            ),
            mask: build_mask(
                tokenized_queries.iter().map(|tokens| ..tokens.ids.len()),
                max_word_count,
                device,
            ),
        }
    }

    /// Gathers the queries at `row_indices` along the batch dimension.
    pub(crate) fn select_batch_rows(self, row_indices: Tensor<1, Int>) -> Self {
        Self {
            token_ids: self.token_ids.select(0, row_indices.clone()),
            word_embeddings: self.word_embeddings.map(|embeddings| embeddings.select(0, row_indices.clone())),
            video_indices: None,
            mask: self.mask.select(0, row_indices),
        }
    }
}
