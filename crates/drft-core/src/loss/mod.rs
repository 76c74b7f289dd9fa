//! The training losses. Each returns its mean over the batch, as a tensor of shape `[1]`.

mod attention_diversity;
mod contrastive;
mod dense;
mod matching;
mod regression;
mod targets;
mod terms;

pub(crate) use attention_diversity::compute_attention_diversity_loss;
pub(crate) use contrastive::compute_contrastive_loss;
pub use contrastive::{ContrastiveHead, ContrastivePairs, ContrastiveSample};
pub(crate) use dense::{
    compute_aligned_span_ious, compute_cell_targets, compute_dense_losses, compute_span_prior_loss,
};
pub(crate) use matching::compute_matching_loss;
pub(crate) use regression::{compute_guidance_loss, compute_regression_loss};
pub use targets::{Label, Targets};
pub(crate) use terms::HeadLosses;
pub use terms::{LossConfig, Losses};
