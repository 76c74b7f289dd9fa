//! Optical flow by [`Tvl1`], or by [`Raft`], full and small (Teed and Deng, *Recurrent All-Pairs Field Transforms
//! for Optical Flow*, ECCV 2020).

mod encoder;
mod tvl1;
mod update;
mod variant;

use burn::prelude::*;
use burn::tensor::activation::{relu, softmax};
use drft_nn::file::{Checkpoint, ModuleLoader};
use drft_nn::ops;
use drft_nn::vision::{Activation, Conv, PixelAlignment, resize_frames, sample_correlation};

use self::encoder::ResidualEncoder;
pub use self::tvl1::Tvl1;
use self::update::{RecurrentState, UpdateBlock};
use self::variant::{NormKind, RaftVariant};
use crate::ActivationHook;
use crate::conv_builder::{ConvBuilder, apply_layers};
use crate::error::Result;

/// The width and height in pixels of one cell of the network's low-resolution grid.
const CELL_SIZE_PIXELS: usize = 8;
const PYRAMID_LEVEL_COUNT: usize = 4;
/// The minimum padded width and height, at which the coarsest pyramid level is 2 cells wide.
const MIN_IMAGE_SIZE_PIXELS: usize = 128;

/// Estimates optical flow between consecutive frames.
#[derive(Debug)]
pub struct Raft {
    feature_encoder: ResidualEncoder,
    context_encoder: ResidualEncoder,
    update_block: UpdateBlock,
    /// Predicts the weights of convex upsampling. The small variant has none.
    mask_head: Option<[Conv; 2]>,
    hidden_channel_count: usize,
    correlation_radius: usize,
    /// The number of refinement iterations.
    pub iteration_count: usize,
}

impl Raft {
    /// Loads the full or the small variant, whichever `checkpoint` contains.
    pub fn load(checkpoint: &dyn Checkpoint, iteration_count: usize, device: &Device) -> Result<Self> {
        let root_loader = ModuleLoader::new(checkpoint, device);
        let update_loader = root_loader.select_child("update_block");
        let is_small = update_loader.get_shape("gru.convz.weight").is_some();
        let variant = if is_small { RaftVariant::SMALL_VARIANT } else { RaftVariant::FULL_VARIANT };
        let feature_encoder = ResidualEncoder::load(
            &root_loader.select_child("fnet"),
            &variant,
            NormKind::Instance,
            variant.feature_channel_count,
        )?;
        let context_encoder = ResidualEncoder::load(
            &root_loader.select_child("cnet"),
            &variant,
            variant.context_norm_kind,
            variant.hidden_channel_count + variant.context_channel_count,
        )?;
        let update_block = UpdateBlock::load(&update_loader, &variant)?;
        let mask_head = if is_small {
            None
        } else {
            Some([
                ConvBuilder::load(&update_loader, "mask.0", 128, 256, &[3, 3])?.build_layer(Activation::Relu),
                ConvBuilder::load(&update_loader, "mask.2", 256, 576, &[1, 1])?.build_layer(Activation::None),
            ])
        };
        Ok(Self {
            feature_encoder,
            context_encoder,
            update_block,
            mask_head,
            hidden_channel_count: variant.hidden_channel_count,
            correlation_radius: variant.correlation_radius,
            iteration_count,
        })
    }

    /// Returns the flow in pixels, rightwards and downwards, from each of `frames` to the next. The frames are
    /// RGB from -1 to 1, and each is encoded once.
    ///
    /// # Shapes
    ///
    /// - frames: `[N + 1, H, W, 3]`, for any `H` and `W`
    /// - output: `[N, H, W, 2]`
    pub fn forward(&self, frames: Tensor<4>, activation_hook: ActivationHook<'_>) -> Tensor<4> {
        let [frame_count, height, width, _] = frames.dims();
        let pair_count = frame_count - 1;
        let (frames, top_padding) = pad_axis(frames, 1);
        let (frames, left_padding) = pad_axis(frames, 2);
        let features = self.feature_encoder.forward(frames.clone(), "fnet", activation_hook);
        let context = self.context_encoder.forward(frames.narrow(0, 0, pair_count), "cnet", activation_hook);
        let [_, grid_height, grid_width, channel_count] = context.dims();
        let hidden_state = context.clone().narrow(3, 0, self.hidden_channel_count).tanh();
        let context =
            relu(context.narrow(3, self.hidden_channel_count, channel_count - self.hidden_channel_count));
        let context = self.update_block.project_context(context);

        let pyramid = build_correlation_pyramid(features);
        let flow = Tensor::zeros([pair_count, grid_height, grid_width, 2], &hidden_state.device());
        let mut state = RecurrentState { hidden_state, flow };
        for iteration_number in 1..=self.iteration_count {
            let iteration_hook: ActivationHook<'_> = &mut |activation_name, activation| {
                activation_hook(&format!("iter{iteration_number}.{activation_name}"), activation)
            };
            let correlation = sample_correlation(state.flow.clone(), &pyramid, self.correlation_radius);
            iteration_hook("corr", &correlation);
            state = self.update_block.forward(state, &context, correlation, iteration_hook);
        }
        activation_hook("flow_low", &state.flow);
        let coarse_flow = state.flow * CELL_SIZE_PIXELS as f64;
        let flow = match &self.mask_head {
            Some(layers) => {
                let mask = apply_layers(layers, state.hidden_state) * 0.25;
                activation_hook("mask", &mask);
                upsample_flow_convex(coarse_flow, mask)
            }
            None => resize_frames(
                coarse_flow,
                [CELL_SIZE_PIXELS * grid_height, CELL_SIZE_PIXELS * grid_width],
                PixelAlignment::Corners,
            ),
        };
        flow.narrow(1, top_padding, height).narrow(2, left_padding, width)
    }
}

/// Pads `axis` of `frames` by edge replication, to a multiple of `CELL_SIZE_PIXELS` and at least
/// `MIN_IMAGE_SIZE_PIXELS`. Also returns the amount of leading padding.
fn pad_axis(frames: Tensor<4>, axis: usize) -> (Tensor<4>, usize) {
    let length = frames.dims()[axis];
    let padded_length = length.next_multiple_of(CELL_SIZE_PIXELS).max(MIN_IMAGE_SIZE_PIXELS);
    if padded_length == length {
        return (frames, 0);
    }
    let leading_padding = (padded_length - length) / 2;
    let source_indices: Vec<i32> = (0..padded_length)
        .map(|padded_index| padded_index.saturating_sub(leading_padding).min(length - 1) as i32)
        .collect();
    let source_indices = Tensor::<1, Int>::from_data(source_indices.as_slice(), &frames.device());
    (frames.select(axis, source_indices), leading_padding)
}

/// Correlates each cell of a frame with every cell of the next frame, at each pyramid level.
///
/// Average pooling is linear, so it is applied to the next frame's features, which are smaller than the
/// correlation volume. `features` is `[N + 1, h, w, C]`, and level `l` is `[N * h * w, h >> l, w >> l]`.
fn build_correlation_pyramid(features: Tensor<4>) -> Vec<Tensor<3>> {
    let [frame_count, height, width, channel_count] = features.dims();
    let pair_count = frame_count - 1;
    let mut target_features = features.clone().narrow(0, 1, pair_count) / (channel_count as f64).sqrt();
    let mut pyramid = Vec::new();
    for level_index in 0..PYRAMID_LEVEL_COUNT {
        let level_height = height >> level_index;
        let level_width = width >> level_index;
        if level_index > 0 {
            let cropped_target_features =
                target_features.narrow(1, 0, 2 * level_height).narrow(2, 0, 2 * level_width);
            target_features = resize_frames(
                cropped_target_features,
                [level_height, level_width],
                PixelAlignment::HalfPixel,
            );
        }
        let correlate_pair = |pair_index: usize| {
            let source_cells =
                features.clone().narrow(0, pair_index, 1).reshape([height * width, channel_count]);
            let target_cells = target_features
                .clone()
                .narrow(0, pair_index, 1)
                .reshape([level_height * level_width, channel_count]);
            ops::apply_linear(source_cells, target_cells.transpose(), None, ops::Activation::None)
        };
        let correlation_volume = if pair_count == 1 {
            correlate_pair(0)
        } else {
            Tensor::cat((0..pair_count).map(correlate_pair).collect(), 0)
        };
        pyramid.push(correlation_volume.reshape([pair_count * height * width, level_height, level_width]));
    }
    pyramid
}

/// Upsamples `flow` by `CELL_SIZE_PIXELS`. Each pixel is a convex combination of the 3×3 cells around it, with weights
/// from the softmax of `mask`.
fn upsample_flow_convex(flow: Tensor<4>, mask: Tensor<4>) -> Tensor<4> {
    let [pair_count, height, width, _] = flow.dims();
    let padded_flow = Tensor::zeros([pair_count, height + 2, width + 2, 2], &flow.device())
        .slice_assign(s![.., 1..=height, 1..=width, ..], flow);
    let neighbor_flows = (0..9).map(|neighbor_index| {
        padded_flow
            .clone()
            .narrow(1, neighbor_index / 3, height)
            .narrow(2, neighbor_index % 3, width)
            .reshape([-1, 2])
    });
    let weights = softmax(mask.reshape([-1, 9, (CELL_SIZE_PIXELS * CELL_SIZE_PIXELS) as i64]).transpose(), 2);
    weights
        .matmul(Tensor::stack::<3>(neighbor_flows.collect(), 1))
        .reshape([pair_count * height, width, CELL_SIZE_PIXELS, CELL_SIZE_PIXELS * 2])
        .swap_dims(1, 2)
        .reshape([pair_count, CELL_SIZE_PIXELS * height, CELL_SIZE_PIXELS * width, 2])
}
