//! Collates ground-truth labels into target tensors.

use std::ops::RangeInclusive;

use burn::prelude::*;
use drft_base::Span;

use super::contrastive::{ContrastivePairs, ContrastiveSample};
use crate::input::{build_column, build_mask, stack_padded_rows};
use crate::ops;

/// The ground truth for one query.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// The moment's start and end, as fractions of the video.
    pub span: Span,
    /// The indices of the segments that the moment covers.
    pub segment_range: RangeInclusive<usize>,
    /// For each video of the batch, 1 if this query is known not to occur in it, and otherwise 0.
    pub absent_mask: Vec<f32>,
    /// Whether the video was cropped around the moment.
    pub is_cropped: bool,
    /// The index that identifies the query's video.
    pub video_index: usize,
    /// The index of the query's action category, if known.
    pub category_index: Option<usize>,
}

/// The ground truth for a batch.
#[derive(Clone, Debug)]
pub struct Targets {
    /// The moments' starts and ends as fractions of the video, `[B, 2]`.
    pub spans: Tensor<2>,
    /// A `[B, T]` mask that is 1 for the segments inside the moment.
    pub foreground_mask: Tensor<2>,
    /// A `[B, video_count]` mask that is 1 where the row's query does not occur in the column's video.
    pub absent_mask: Tensor<2>,
    /// A `[B, 1]` mask that is 1 where the video was cropped.
    pub cropped_mask: Tensor<2>,
    /// The pairs that the contrastive loss compares.
    pub contrastive_pairs: ContrastivePairs,
}

impl Targets {
    /// Stacks `labels`, which must not be empty, for a model with `segment_count` segments.
    pub fn new(labels: &[Label], segment_count: usize, device: &Device) -> Self {
        let spans = ops::build_tensor([labels.len(), 2], device, |buffer| {
            let (rows, _) = buffer.as_chunks_mut::<2>();
            for (row, label) in rows.iter_mut().zip(labels) {
                *row = [label.span.start as f32, label.span.end as f32];
            }
        });
        let segment_ranges = labels.iter().map(|label| label.segment_range.clone());
        let absent_rows = labels.iter().map(|label| &label.absent_mask[..]);
        let contrastive_samples: Vec<_> = labels
            .iter()
            .map(|label| ContrastiveSample {
                video_index: label.video_index,
                category_index: label.category_index,
            })
            .collect();
        Self {
            spans,
            foreground_mask: build_mask(segment_ranges, segment_count, device),
            absent_mask: stack_padded_rows(absent_rows, labels[0].absent_mask.len(), device),
            cropped_mask: build_column(labels.iter().map(|label| label.is_cropped.into()), device),
            contrastive_pairs: ContrastivePairs::new(&contrastive_samples, device),
        }
    }
}
