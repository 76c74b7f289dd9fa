//! Builds each stream's input clip from decoded frames.

use burn::Tensor;
use drft_base::FlowQuantization;

use super::frame_buffer::FrameBuffer;
use crate::networks::{ClipEncoder, Networks};

/// The magnitude to which each flow component is clamped, as in I3D's training data.
const MAX_FLOW_DISPLACEMENT_PIXELS: f32 = 20.0;

/// The frames, flow fields and depth maps of the current clip. Overlapping clips reuse them.
#[derive(Default)]
pub(super) struct StreamBuffers {
    pub rgb_frames: FrameBuffer,
    flow_fields: FrameBuffer,
    depth_maps: FrameBuffer,
}

/// The input of one stream's encoder for one row.
pub(super) struct StreamClip<'a> {
    pub stream_name: &'static str,
    /// `[T, H, W, C]`, with values from -1 to 1.
    pub frames: Tensor<4>,
    pub encoder: &'a dyn ClipEncoder,
}

impl StreamBuffers {
    /// Returns a clip of the frames at the sorted `frame_indices` for each stream of `networks`.
    ///
    /// `self.rgb_frames` must hold those frames, and the following frame if its index is below `frame_count`.
    pub fn build_clips<'a>(
        &mut self,
        networks: &'a Networks,
        flow_quantization: FlowQuantization,
        frame_indices: &[usize],
        frame_count: usize,
    ) -> Vec<StreamClip<'a>> {
        let required_range = frame_indices[0]..frame_indices[frame_indices.len() - 1] + 1;
        let mut clips = Vec::new();
        if let Some(encoder) = &networks.rgb {
            let frames = self.rgb_frames.stack_frames(frame_indices.iter().copied());
            clips.push(StreamClip { stream_name: "rgb", frames, encoder: &**encoder });
        }
        if let Some((estimator, encoder)) = &networks.flow {
            let missing_range = self.flow_fields.advance_window(required_range.clone());
            if !missing_range.is_empty() {
                let pair_frame_indices = (missing_range.start..=missing_range.end)
                    .map(|frame_index| frame_index.min(frame_count - 1));
                let flow = estimator.flow(self.rgb_frames.stack_frames(pair_frame_indices));
                self.flow_fields.append_frames(quantize_flow(flow, flow_quantization));
            }
            let frames = self.flow_fields.stack_frames(frame_indices.iter().copied());
            clips.push(StreamClip { stream_name: "flow", frames, encoder: &**encoder });
        }
        if let Some((estimator, encoder)) = &networks.depth {
            let missing_range = self.depth_maps.advance_window(required_range);
            if !missing_range.is_empty() {
                self.depth_maps.append_frames(estimator.depth(self.rgb_frames.stack_frames(missing_range)));
            }
            let frames = normalize_depth(self.depth_maps.stack_frames(frame_indices.iter().copied()));
            clips.push(StreamClip { stream_name: "depth", frames, encoder: &**encoder });
        }
        clips
    }
}

/// Maps `flow` in pixels to the range -1 to 1, rounded as `quantization` specifies.
fn quantize_flow(flow: Tensor<4>, quantization: FlowQuantization) -> Tensor<4> {
    let clamped_flow = flow.clamp(-MAX_FLOW_DISPLACEMENT_PIXELS, MAX_FLOW_DISPLACEMENT_PIXELS);
    let zero_level: f64 = match quantization {
        FlowQuantization::Symmetric => 127.5,
        FlowQuantization::Offset => 128.0,
        FlowQuantization::None => return clamped_flow / MAX_FLOW_DISPLACEMENT_PIXELS,
    };
    (clamped_flow * (127.5 / MAX_FLOW_DISPLACEMENT_PIXELS) + zero_level).round() / 127.5 - 1.0
}

/// Maps `depth` to three identical channels from -1 to 1. All frames use one scale, which prevents flicker.
fn normalize_depth(depth: Tensor<4>) -> Tensor<4> {
    let max_depth = depth.clone().max().unsqueeze::<4>();
    let min_depth = depth.clone().min().unsqueeze::<4>();
    let scaled_depth = (depth - min_depth.clone()) / ((max_depth - min_depth) / 2.0).clamp_min(1e-12) - 1.0;
    scaled_depth.repeat_dim(3, 3)
}

#[cfg(test)]
mod tests {
    use burn::prelude::*;
    use drft_nn::ops::copy_to_host;

    use super::{FlowQuantization, quantize_flow};

    #[test]
    fn flow_is_clamped_and_rounded_to_the_expected_levels() {
        let flow_values: [f32; 5] = [-19.99, -0.05, 0.05, 4.02, 30.0];
        let expected_levels_by_quantization: [(FlowQuantization, [f32; 5]); 3] = [
            (FlowQuantization::Symmetric, [0.0, 127.0, 128.0, 153.0, 255.0]),
            (FlowQuantization::Offset, [1.0, 128.0, 128.0, 154.0, 256.0]),
            (FlowQuantization::None, [0.064, 127.181, 127.819, 153.127, 255.0]),
        ];
        for (quantization, expected_levels) in expected_levels_by_quantization {
            let flow = Tensor::<1>::from_data(flow_values, &Device::flex()).unsqueeze::<4>();
            let actual_values = copy_to_host(quantize_flow(flow, quantization));
            for (value, expected_level) in actual_values.into_iter().zip(expected_levels) {
                let level = (value + 1.0) * 127.5;
                assert!(
                    (level - expected_level).abs() < 0.01,
                    "{quantization:?}: got {level}, expected {expected_level}"
                );
            }
        }
    }
}
