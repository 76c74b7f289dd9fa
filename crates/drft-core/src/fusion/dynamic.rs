use burn::prelude::*;
use burn::tensor::activation::softmax;

use crate::nn::{Init, Linear, compute_masked_mean, compute_weighted_sum};

/// A weighted sum of branches. The weights are a softmax over linear gates of the branches' mean features.
#[derive(Module, Debug)]
pub struct DynamicFusion {
    /// One gate per branch, or none for uniform weights.
    gates: Vec<Linear>,
}

impl DynamicFusion {
    /// Creates a fusion with a learned gate for each of `branch_count` branches of `width` channels.
    pub fn with_learned_weights(width: usize, branch_count: usize, initializer: &mut Init) -> Self {
        Self { gates: (0..branch_count).map(|_| Linear::new(width, 1, initializer)).collect() }
    }

    /// Creates a fusion that averages any number of branches.
    pub fn with_equal_weights() -> Self {
        Self { gates: Vec::new() }
    }

    /// Returns the weighted sum of `branch_features`, and the weights.
    ///
    /// # Shapes
    ///
    /// - each of `branch_features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - output: `[B, T, C]` and `[B, branch_features.len()]`
    pub fn forward(&self, branch_features: Vec<Tensor<3>>, mask: Tensor<2>) -> (Tensor<3>, Tensor<2>) {
        let compute_logit = |(gate, branch): (&Linear, &Tensor<3>)| {
            gate.forward(compute_masked_mean(branch.clone(), mask.clone()))
        };
        let gate_logits = if self.gates.is_empty() {
            Tensor::zeros([mask.dims()[0], branch_features.len()], &mask.device())
        } else {
            Tensor::cat(self.gates.iter().zip(&branch_features).map(compute_logit).collect(), 1)
        };
        let fusion_weights = softmax(gate_logits, 1);
        (compute_weighted_sum(branch_features, fusion_weights.clone()), fusion_weights)
    }
}
