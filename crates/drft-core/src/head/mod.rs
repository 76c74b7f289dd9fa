//! Prediction heads, which convert fused segment features into spans, and the dense head's scoring.

mod dense;
mod matcher;
mod ranking;
mod regression;
mod score_fusion;
mod span_distribution;
mod span_prior;

use burn::prelude::*;

pub use self::dense::{DenseHead, SpanProposals};
pub(crate) use self::dense::{build_span_row, compute_log_duration, enumerate_cells};
pub use self::matcher::{MatcherOutput, SegmentMatcher};
pub use self::ranking::{RankingExample, ScoredCandidate};
pub use self::regression::{RegressionHead, RegressionOutput};
pub use self::score_fusion::Scoring;
pub(crate) use self::score_fusion::{DISTINCT_IOU_THRESHOLD, QueryProposals, SpanCandidates};
pub(crate) use self::span_distribution::apply_soft_nms;
pub use self::span_distribution::{PredictedSpan, SpanDistribution};
pub use self::span_prior::SpanPrior;
pub(crate) use self::span_prior::{
    SIMILARITY_FEATURE_COUNT, compute_similarity_features, enumerate_aligned_spans, enumerate_segment_pairs,
};
use crate::config::{HeadKind, ModelConfig};
use crate::nn::Init;

/// The prediction head that [`ModelConfig::head`] selects.
#[derive(Module, Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Head {
    Regression(RegressionHead),
    Dense(DenseHead),
}

/// The output of a [`Head`].
#[derive(Clone, Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum HeadOutput {
    Regression(RegressionOutput),
    Dense(SpanProposals),
}

impl Head {
    /// Creates the head that `config` selects, for videos of `segment_count` segments.
    pub fn new(config: &ModelConfig, segment_count: usize, initializer: &mut Init) -> Self {
        match config.head {
            HeadKind::Regression => {
                Self::Regression(RegressionHead::new(config.width, config.output, initializer))
            }
            HeadKind::Dense | HeadKind::SpanMap => Self::Dense(DenseHead::new(
                config.width,
                segment_count,
                config.pyramid_level_count,
                initializer,
            )),
        }
    }

    /// Predicts spans from the fused segment `features`.
    ///
    /// # Shapes
    ///
    /// - `features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - `durations`: `[B or 1, 1]`, in seconds
    /// - `sentence_embedding`: `[B, C]`
    /// - output: see [`RegressionOutput`] and [`SpanProposals`]
    pub fn forward(
        &self,
        features: Tensor<3>,
        mask: Tensor<2>,
        durations: Tensor<2>,
        sentence_embedding: Tensor<2>,
    ) -> HeadOutput {
        match self {
            Self::Regression(head) => HeadOutput::Regression(head.forward(features, mask)),
            Self::Dense(head) => HeadOutput::Dense(head.forward(features, durations, sentence_embedding)),
        }
    }
}

impl HeadOutput {
    /// Returns the regression head's output, or `None` for the dense head.
    pub fn as_regression(&self) -> Option<&RegressionOutput> {
        if let Self::Regression(regression_output) = self { Some(regression_output) } else { None }
    }
}
