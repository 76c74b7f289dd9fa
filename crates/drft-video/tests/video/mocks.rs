//! Mock networks that need no weights.

use std::sync::Arc;

use burn::prelude::*;
use drft_base::Recipe;
use drft_video::{ClipEncoder, DepthEstimator, Extractor, FlowEstimator, Networks, load_recipe};

/// Encodes each frame as the mean of its top half, so that a feature row depends on both frame order and rotation.
struct TopHalfEncoder;

/// Returns 10 times the absolute difference of consecutive frames as their flow.
struct FrameDifferenceFlowEstimator;

/// Returns thresholded brightness as depth, which makes the result insensitive to compression noise.
struct BrightnessDepthEstimator;

impl ClipEncoder for TopHalfEncoder {
    fn encode(&self, clip: Tensor<4>) -> Tensor<1> {
        let [frame_count, height, width, channel_count] = clip.dims();
        let top_half =
            clip.narrow(1, 0, height / 2).reshape([frame_count, height / 2 * width * channel_count]);
        top_half.mean_dim(1).reshape([frame_count])
    }
}

impl FlowEstimator for FrameDifferenceFlowEstimator {
    fn flow(&self, frames: Tensor<4>) -> Tensor<4> {
        let pair_count = frames.dims()[0] - 1;
        let difference = frames.clone().narrow(0, 1, pair_count) - frames.narrow(0, 0, pair_count);
        difference.narrow(3, 0, 2).abs() * 10.0
    }
}

impl DepthEstimator for BrightnessDepthEstimator {
    fn depth(&self, frames: Tensor<4>) -> Tensor<4> {
        (frames.narrow(3, 0, 1) * 1000.0).clamp(3.0, 7.0)
    }
}

/// Returns a recipe with 2 rows per second and 8 frames per row.
pub fn create_recipe() -> Recipe {
    Recipe { fps: 10.0, short_side: 32, crop: 32, window: 8, stride: 5, ..load_recipe("paper").unwrap() }
}

pub fn create_extractor(recipe: &Recipe) -> Extractor {
    let encoder: Arc<dyn ClipEncoder> = Arc::new(TopHalfEncoder);
    let flow_estimator: Arc<dyn FlowEstimator> = Arc::new(FrameDifferenceFlowEstimator);
    let depth_estimator: Arc<dyn DepthEstimator> = Arc::new(BrightnessDepthEstimator);
    let networks = Networks {
        rgb: Some(encoder.clone()),
        flow: Some((flow_estimator, encoder.clone())),
        depth: Some((depth_estimator, encoder)),
    };
    Extractor::with_networks(recipe, networks, &Device::flex()).unwrap()
}
