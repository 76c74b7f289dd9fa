//! The training objective: applies each loss to the corresponding network output.

use crate::head::{HeadOutput, RegressionOutput};
use crate::loss::{
    HeadLosses, LossConfig, Losses, Targets, compute_attention_diversity_loss, compute_contrastive_loss,
    compute_dense_losses, compute_guidance_loss, compute_matching_loss, compute_regression_loss,
    compute_span_prior_loss,
};
use crate::network::{Drft, NetworkOutput};

impl Drft {
    /// Computes the losses of `output` against `targets`, weighted by `loss_config`.
    ///
    /// The `distinct` and `contrastive` terms are summed over the streams.
    pub fn compute_losses(
        &self,
        output: &NetworkOutput,
        targets: &Targets,
        loss_config: &LossConfig,
    ) -> Losses {
        let HeadLosses { regression_loss, guidance_loss } = match &output.head_output {
            HeadOutput::Regression(RegressionOutput { span, attention }) => HeadLosses {
                regression_loss: compute_regression_loss(span.clone(), targets.spans.clone()),
                guidance_loss: compute_guidance_loss(attention.clone(), targets.foreground_mask.clone()),
            },
            HeadOutput::Dense(proposals) => compute_dense_losses(proposals, targets),
        };
        let mut losses = Losses {
            total: regression_loss.clone() * loss_config.regression_weight,
            terms: vec![("regression", regression_loss)],
        };
        losses.add_term("guidance", loss_config.guidance_weight, || [guidance_loss]);
        losses.add_term("matching", 1.0, || {
            output.matcher_output.iter().map(|matcher_output| compute_matching_loss(matcher_output, targets))
        });
        losses.add_term("outline", 1.0, || {
            output.span_log_priors.clone().map(|log_priors| compute_span_prior_loss(log_priors, targets))
        });
        losses.add_term("distinct", loss_config.attention_diversity_weight, || {
            output.stream_outputs.iter().map(|stream_output| {
                compute_attention_diversity_loss(
                    stream_output.word_attention.clone(),
                    loss_config.gram_diagonal_target,
                )
            })
        });
        losses.add_term("contrastive", loss_config.contrastive_weight, || {
            output.stream_outputs.iter().zip(&self.projections).map(|(stream_output, projection_head)| {
                let projections =
                    projection_head.forward(stream_output.features.clone(), targets.foreground_mask.clone());
                compute_contrastive_loss(projections, &targets.contrastive_pairs, loss_config.temperature)
            })
        });
        losses
    }
}
