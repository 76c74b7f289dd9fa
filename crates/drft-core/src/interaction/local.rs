use burn::prelude::*;

use crate::nn::{BatchNormRelu, ForwardMode, Init, Linear, TemporalConv};
use crate::ops;

/// LGI's local interaction for one phrase: an element-wise product of the phrase and each segment, followed by a
/// residual block of temporal convolutions.
#[derive(Module, Debug)]
pub struct LocalBranch {
    /// The projection of the segment features.
    video: Linear,
    /// The projection of the phrase features.
    phrase: Linear,
    /// The projection of the element-wise product.
    mix: Linear,
    conv1: TemporalConv,
    norm1: BatchNormRelu,
    conv2: TemporalConv,
    norm2: BatchNormRelu,
}

impl LocalBranch {
    /// Creates a branch with `width` channels and convolutions of `kernel_size`.
    pub fn new(width: usize, kernel_size: usize, initializer: &mut Init) -> Self {
        Self {
            video: Linear::new(width, width, initializer),
            phrase: Linear::new(width, width, initializer),
            mix: Linear::new(width, width, initializer),
            conv1: TemporalConv::new(width, kernel_size, initializer),
            conv2: TemporalConv::new(width, kernel_size, initializer),
            norm1: BatchNormRelu::new(width, initializer),
            norm2: BatchNormRelu::new(width, initializer),
        }
    }

    /// Applies the query-independent projection to `segment_features`, `[B, T, C]`, preserving their shape.
    pub fn project_segments(&self, segment_features: Tensor<3>) -> Tensor<3> {
        self.video.relu(segment_features)
    }

    /// Conditions `segment_features`, the output of [`project_segments`](Self::project_segments), on
    /// `phrase_features`.
    ///
    /// # Shapes
    ///
    /// - `segment_features`: `[B or 1, T, C]`
    /// - `phrase_features`: `[B, C]`
    /// - output: `[B, T, C]`
    pub fn forward(
        &self,
        segment_features: Tensor<3>,
        phrase_features: Tensor<2>,
        mode: &ForwardMode,
    ) -> Tensor<3> {
        let fused_features = self.mix.relu(ops::apply_scale_and_skip(
            segment_features,
            self.phrase.relu(phrase_features),
            None,
        ));
        let hidden_features = self.norm1.forward(self.conv1.forward(fused_features.clone()), None, mode);
        self.norm2.forward(self.conv2.forward(hidden_features), Some(fused_features), mode)
    }
}
