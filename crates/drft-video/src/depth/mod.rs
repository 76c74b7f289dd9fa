//! MiDaS v2.1 small (Ranftl et al., *Towards Robust Monocular Depth Estimation*, TPAMI 2020).

mod efficientnet;

use burn::prelude::*;
use burn::tensor::activation::relu;
use drft_nn::file::{Checkpoint, ModuleLoader};
use drft_nn::vision::{Activation, Conv, PixelAlignment, resize_frames};

use self::efficientnet::EfficientNetLite3;
use crate::ActivationHook;
use crate::conv_builder::ConvBuilder;
use crate::error::Result;

/// Estimates relative inverse depth from a single image.
#[derive(Debug)]
pub struct Midas {
    encoder: EfficientNetLite3,
    /// One block for each level of the feature pyramid, from the highest resolution to the lowest.
    fusion_blocks: Vec<FusionBlock>,
    head_input_conv: Conv,
    head_hidden_conv: Conv,
    head_output_conv: Conv,
}

/// Combines one level of the encoder's features with the output of the next coarser level.
#[derive(Debug)]
struct FusionBlock {
    input_projection: Conv,
    /// Applied to the encoder's features before the sum. The coarsest level has none.
    skip_unit: Option<ResidualUnit>,
    refinement_unit: ResidualUnit,
    output_projection: Conv,
}

#[derive(Debug)]
struct ResidualUnit {
    conv1: Conv,
    conv2: Conv,
}

impl ResidualUnit {
    fn load(loader: &ModuleLoader<'_>, channel_count: usize) -> Result<Self> {
        Ok(Self {
            conv1: ConvBuilder::load(loader, "conv1", channel_count, channel_count, &[3, 3])?
                .build_layer(Activation::Relu),
            conv2: ConvBuilder::load(loader, "conv2", channel_count, channel_count, &[3, 3])?
                .build_layer(Activation::None),
        })
    }

    /// Returns `input + conv2(relu(conv1(relu(input))))`.
    ///
    /// # Shapes
    ///
    /// - input, output: `[N, H, W, C]`
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.conv2.forward_with_residual(self.conv1.forward(relu(input.clone())), input)
    }
}

impl FusionBlock {
    /// Loads the block for `level_number`, from 1 to 4, from the `scratch` module.
    fn load(
        scratch_loader: &ModuleLoader<'_>,
        level_number: usize,
        input_channel_count: usize,
    ) -> Result<Self> {
        let channel_count: usize = 32 << level_number;
        let output_channel_count = (channel_count / 2).max(64);
        let loader = scratch_loader.select_child(format!("refinenet{level_number}"));
        let input_projection = ConvBuilder::load_without_bias(
            scratch_loader,
            &format!("layer{level_number}_rn"),
            input_channel_count,
            channel_count,
            &[3, 3],
        )?;
        let is_coarsest = level_number == EfficientNetLite3::LEVEL_CHANNEL_COUNTS.len();
        let skip_unit = if is_coarsest {
            None
        } else {
            Some(ResidualUnit::load(&loader.select_child("resConfUnit1"), channel_count)?)
        };
        Ok(Self {
            input_projection: input_projection.build_layer(Activation::None),
            skip_unit,
            refinement_unit: ResidualUnit::load(&loader.select_child("resConfUnit2"), channel_count)?,
            output_projection: ConvBuilder::load(
                &loader,
                "out_conv",
                channel_count,
                output_channel_count,
                &[1, 1],
            )?
            .build_layer(Activation::None),
        })
    }

    /// Fuses the encoder's `features` with `coarser_output`, and doubles the resolution.
    ///
    /// # Shapes
    ///
    /// - features: `[N, H, W, in]`
    /// - coarser_output: `[N, H, W, channel_count]`
    /// - output: `[N, 2 * H, 2 * W, out]`
    fn forward(&self, features: Tensor<4>, coarser_output: Option<Tensor<4>>) -> Tensor<4> {
        let mut hidden_state = self.input_projection.forward(features);
        if let Some(skip_unit) = &self.skip_unit {
            hidden_state = skip_unit.forward(hidden_state);
        }
        if let Some(coarser_output) = coarser_output {
            hidden_state = Tensor::add(hidden_state, coarser_output);
        }
        // The reference implementation upsamples before `output_projection`. Both operations are linear, so projecting
        // first gives the same result with a quarter of the multiplications.
        double_resolution(
            self.output_projection.forward(self.refinement_unit.forward(hidden_state)),
            PixelAlignment::Corners,
        )
    }
}

fn double_resolution(input: Tensor<4>, alignment: PixelAlignment) -> Tensor<4> {
    let [_, height, width, _] = input.dims();
    resize_frames(input, [2 * height, 2 * width], alignment)
}

impl Midas {
    /// Loads the network from a checkpoint with the layout of `midas_v21_small_256.pt`.
    pub fn load(checkpoint: &dyn Checkpoint, device: &Device) -> Result<Self> {
        let root_loader = ModuleLoader::new(checkpoint, device);
        let scratch_loader = root_loader.select_child("scratch");
        let mut fusion_blocks = Vec::new();
        for (level_index, input_channel_count) in
            EfficientNetLite3::LEVEL_CHANNEL_COUNTS.into_iter().enumerate()
        {
            fusion_blocks.push(FusionBlock::load(&scratch_loader, level_index + 1, input_channel_count)?);
        }
        Ok(Self {
            encoder: EfficientNetLite3::load(&root_loader.select_child("pretrained"))?,
            fusion_blocks,
            head_input_conv: ConvBuilder::load(&scratch_loader, "output_conv.0", 64, 32, &[3, 3])?
                .build_layer(Activation::None),
            head_hidden_conv: ConvBuilder::load(&scratch_loader, "output_conv.2", 32, 32, &[3, 3])?
                .build_layer(Activation::Relu),
            head_output_conv: ConvBuilder::load(&scratch_loader, "output_conv.4", 32, 1, &[1, 1])?
                .build_layer(Activation::None),
        })
    }

    /// Returns the inverse depth of `frames`, which are RGB with ImageNet normalization. A larger value is
    /// a smaller distance. The scale and shift are arbitrary, and differ between frames.
    ///
    /// # Shapes
    ///
    /// - frames: `[N, H, W, 3]`, where `H` and `W` are multiples of 32
    /// - output: `[N, H, W, 1]`
    pub fn forward(&self, frames: Tensor<4>, activation_hook: ActivationHook<'_>) -> Tensor<4> {
        let pyramid = self.encoder.forward(frames, activation_hook);
        let mut fused_features = None;
        for (level_index, (block, features)) in self.fusion_blocks.iter().zip(pyramid).enumerate().rev() {
            let output = block.forward(features, fused_features);
            activation_hook(&format!("refinenet{}", level_index + 1), &output);
            fused_features = Some(output);
        }
        let fused_features = fused_features.expect("fusion_blocks and pyramid must each have 4 levels");
        let upsampled_features =
            double_resolution(self.head_input_conv.forward(fused_features), PixelAlignment::HalfPixel);
        activation_hook("head.up", &upsampled_features);
        let depth = self.head_output_conv.forward(self.head_hidden_conv.forward(upsampled_features));
        activation_hook("head.pre_relu", &depth);
        relu(depth)
    }
}
