//! The loss weights, and the weighted sum of the loss terms.

use burn::prelude::*;
use drft_nn::check_range;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// The weights and hyperparameters of the losses. A weight of 0 disables its loss. The defaults are the paper's
/// values for Charades-STA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LossConfig {
    /// The weight of the span loss: smooth L1 for the regression head, generalized IoU for the dense head.
    #[serde(rename = "regression")]
    pub regression_weight: f64,
    /// The weight of the cross-entropy on the temporal attention, or on the dense head's proposal weights.
    #[serde(rename = "guidance")]
    pub guidance_weight: f64,
    /// The weight of the distinct query attention loss.
    #[serde(rename = "distinct")]
    pub attention_diversity_weight: f64,
    /// The weight of the contrastive loss between moments.
    #[serde(rename = "contrastive")]
    pub contrastive_weight: f64,
    /// The attention diversity loss's λ: the target value of the diagonal of the word attention's Gram matrix.
    #[serde(rename = "overlap")]
    pub gram_diagonal_target: f64,
    /// The contrastive loss's temperature.
    pub temperature: f64,
}

impl Default for LossConfig {
    fn default() -> Self {
        Self {
            regression_weight: 1.0,
            guidance_weight: 1.0,
            attention_diversity_weight: 1.0,
            contrastive_weight: 1.0,
            gram_diagonal_target: 0.3,
            temperature: 0.1,
        }
    }
}

impl LossConfig {
    /// Returns an error if a loss weight, `gram_diagonal_target` or `temperature` is out of range.
    pub fn validate(&self) -> Result<()> {
        check_range("loss.regression", self.regression_weight, 1e-6..=1e6)?;
        check_range("loss.guidance", self.guidance_weight, 0.0..=1e6)?;
        check_range("loss.distinct", self.attention_diversity_weight, 0.0..=1e6)?;
        check_range("loss.contrastive", self.contrastive_weight, 0.0..=1e6)?;
        check_range("loss.overlap", self.gram_diagonal_target, 0.0..=1.0)?;
        check_range("loss.temperature", self.temperature, 1e-3..=1e3)?;
        Ok(())
    }
}

/// The two unweighted losses that every type of head has.
pub(crate) struct HeadLosses {
    pub regression_loss: Tensor<1>,
    pub guidance_loss: Tensor<1>,
}

/// The losses of one batch.
#[derive(Clone, Debug)]
pub struct Losses {
    /// The weighted sum of the terms.
    pub total: Tensor<1>,
    /// The name and unweighted value of each enabled term.
    pub terms: Vec<(&'static str, Tensor<1>)>,
}

impl Losses {
    /// Adds the sum of the tensors from `compute_summands` as the term `term_name`.
    ///
    /// The term is omitted if it has no summands. If `weight` is 0, `compute_summands` is not called.
    pub(crate) fn add_term<I: IntoIterator<Item = Tensor<1>>>(
        &mut self,
        term_name: &'static str,
        weight: f64,
        compute_summands: impl FnOnce() -> I,
    ) {
        if weight > 0.0
            && let Some(term_loss) = compute_summands().into_iter().reduce(Tensor::add)
        {
            self.total = self.total.clone() + term_loss.clone() * weight;
            self.terms.push((term_name, term_loss));
        }
    }
}
