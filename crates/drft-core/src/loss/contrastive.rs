//! DRFT's intra-modal contrastive loss.

use burn::prelude::*;

use crate::nn::{Init, Linear, compute_masked_mean};
use crate::ops;

/// The projection head of the contrastive loss: a two-layer MLP over a moment's mean features.
#[derive(Module, Debug)]
pub struct ContrastiveHead {
    hidden: Linear,
    out: Linear,
}

impl ContrastiveHead {
    /// Creates a head whose layers have `width` channels.
    pub fn new(width: usize, initializer: &mut Init) -> Self {
        Self { hidden: Linear::new(width, width, initializer), out: Linear::new(width, width, initializer) }
    }

    /// Averages one stream's `features` over the segments in `foreground_mask`, and projects the result.
    ///
    /// # Shapes
    ///
    /// - `features`: `[B, T, C]`
    /// - `foreground_mask`: `[B, T]`
    /// - output: `[B, C]`
    pub fn forward(&self, features: Tensor<3>, foreground_mask: Tensor<2>) -> Tensor<2> {
        self.out.forward(self.hidden.relu(compute_masked_mean(features, foreground_mask)))
    }
}

/// The attributes of a batch item that determine its contrastive pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContrastiveSample {
    /// The index that identifies the sample's video.
    pub video_index: usize,
    /// The index of the sample's action category, if known.
    pub category_index: Option<usize>,
}

/// The pairs of batch items that the contrastive loss compares, as `[B, B]` masks.
#[derive(Clone, Debug)]
pub struct ContrastivePairs {
    /// 1 where the samples belong to different videos and both have a category.
    valid_mask: Tensor<2>,
    /// 1 where the pair is valid and the categories are equal.
    positive_mask: Tensor<2>,
}

impl ContrastivePairs {
    /// Builds the masks for `samples`. Pairs from the same video, and samples without a category, are excluded.
    pub fn new(samples: &[ContrastiveSample], device: &Device) -> Self {
        let is_valid_pair = |left: &ContrastiveSample, right: &ContrastiveSample| {
            left.video_index != right.video_index
                && left.category_index.is_some()
                && right.category_index.is_some()
        };
        Self {
            valid_mask: build_pair_mask(samples, is_valid_pair, device),
            positive_mask: build_pair_mask(
                samples,
                |left, right| is_valid_pair(left, right) && left.category_index == right.category_index,
                device,
            ),
        }
    }
}

/// Builds a `[B, B]` mask that is 1 for the pairs of `samples` that satisfy `is_selected_pair`.
fn build_pair_mask(
    samples: &[ContrastiveSample],
    is_selected_pair: impl Fn(&ContrastiveSample, &ContrastiveSample) -> bool,
    device: &Device,
) -> Tensor<2> {
    ops::build_tensor([samples.len(); 2], device, |mask| {
        let pairs = samples.iter().flat_map(|left| samples.iter().map(move |right| (left, right)));
        for (value, (left, right)) in mask.iter_mut().zip(pairs) {
            *value = is_selected_pair(left, right).into();
        }
    })
}

/// Computes the paper's equation 1 on `projections`, `[B, C]`, averaged over the samples that have a positive pair.
pub fn compute_contrastive_loss(
    projections: Tensor<2>,
    pairs: &ContrastivePairs,
    temperature: f64,
) -> Tensor<1> {
    let normalized_projections =
        projections.clone() / projections.square().sum_dim(1).clamp_min(1e-24).sqrt();
    let logits = normalized_projections.clone().matmul(normalized_projections.transpose()) / temperature;
    let compute_log_sum_exp = |mask: &Tensor<2>| {
        let logits = logits.clone().mask_fill(mask.clone().equal_elem(0.0), -1e9);
        let max_logits = logits.clone().detach().max_dim(1);
        (logits - max_logits.clone()).exp().sum_dim(1).log() + max_logits
    };
    let has_positive = pairs.positive_mask.clone().max_dim(1);
    let sample_losses = compute_log_sum_exp(&pairs.valid_mask) - compute_log_sum_exp(&pairs.positive_mask);
    (sample_losses * has_positive.clone()).sum() / has_positive.sum().clamp_min(1.0)
}
