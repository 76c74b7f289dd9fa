//! EfficientNet-Lite3 without its classifier: the encoder of MiDaS small.

use burn::Tensor;
use drft_nn::file::ModuleLoader;
use drft_nn::vision::{Activation, Conv, Padding};

use crate::ActivationHook;
use crate::conv_builder::{Conv2dShape, ConvBuilder, apply_layers};
use crate::error::Result;

const BATCH_NORM_EPSILON: f32 = 1e-3;
const EXPANSION_RATIO: usize = 6;
const STEM_CHANNEL_COUNT: usize = 32;
const FIRST_STAGE_CHANNEL_COUNT: usize = 24;

struct StageSpec {
    module_name: &'static str,
    block_count: usize,
    kernel_size: usize,
    /// The stride of the stage's first block.
    stride: usize,
    output_channel_count: usize,
}

/// The stages that produce each level of the feature pyramid.
#[rustfmt::skip]
const LEVEL_SPECS: [&[StageSpec]; 4] = [
    &[StageSpec { module_name: "layer1.4", block_count: 3, kernel_size: 3, stride: 2, output_channel_count: 32 }],
    &[StageSpec { module_name: "layer2.0", block_count: 3, kernel_size: 5, stride: 2, output_channel_count: 48 }],
    &[
        StageSpec { module_name: "layer3.0", block_count: 5, kernel_size: 3, stride: 2, output_channel_count: 96 },
        StageSpec { module_name: "layer3.1", block_count: 5, kernel_size: 5, stride: 1, output_channel_count: 136 },
    ],
    &[
        StageSpec { module_name: "layer4.0", block_count: 6, kernel_size: 5, stride: 2, output_channel_count: 232 },
        StageSpec { module_name: "layer4.1", block_count: 1, kernel_size: 3, stride: 1, output_channel_count: 384 },
    ],
];

#[derive(Debug)]
pub(super) struct EfficientNetLite3 {
    stem: Conv,
    /// A depthwise convolution and a pointwise convolution.
    first_stage: [Conv; 2],
    blocks_by_level: Vec<Vec<InvertedResidualBlock>>,
}

#[derive(Debug)]
struct InvertedResidualBlock {
    expansion_conv: Conv,
    depthwise_conv: Conv,
    projection_conv: Conv,
    has_residual: bool,
}

/// Loads the convolution `conv_name`, with the batch norm `norm_name` folded into it.
fn load_conv(
    loader: &ModuleLoader<'_>,
    conv_name: &str,
    norm_name: &str,
    shape: Conv2dShape,
    activation: Activation,
) -> Result<Conv> {
    let Conv2dShape { input_channel_count, output_channel_count, kernel_size, stride } = shape;
    Ok(ConvBuilder::load_without_bias(
        loader,
        conv_name,
        input_channel_count,
        output_channel_count,
        &[kernel_size; 2],
    )?
    .with_stride([1, stride, stride], Padding::Same)
    .fold_batch_norm(norm_name, BATCH_NORM_EPSILON)?
    .build_layer(activation))
}

impl InvertedResidualBlock {
    fn load(loader: &ModuleLoader<'_>, shape: Conv2dShape, has_residual: bool) -> Result<Self> {
        let hidden_channel_count = EXPANSION_RATIO * shape.input_channel_count;
        let expansion_shape = Conv2dShape::new(shape.input_channel_count, hidden_channel_count, 1, 1);
        let depthwise_shape = Conv2dShape::new(1, hidden_channel_count, shape.kernel_size, shape.stride);
        let projection_shape = Conv2dShape::new(hidden_channel_count, shape.output_channel_count, 1, 1);
        Ok(Self {
            expansion_conv: load_conv(loader, "conv_pw", "bn1", expansion_shape, Activation::Relu6)?,
            depthwise_conv: load_conv(loader, "conv_dw", "bn2", depthwise_shape, Activation::Relu6)?,
            projection_conv: load_conv(loader, "conv_pwl", "bn3", projection_shape, Activation::None)?,
            has_residual,
        })
    }

    /// Applies the expansion, depthwise and projection convolutions to `input`, and adds `input` if `has_residual`.
    ///
    /// # Shapes
    ///
    /// - input: `[N, H, W, in]`
    /// - output: `[N, H / stride, W / stride, out]`
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let hidden_state = self.depthwise_conv.forward(self.expansion_conv.forward(input.clone()));
        if self.has_residual {
            self.projection_conv.forward_with_residual(hidden_state, input)
        } else {
            self.projection_conv.forward(hidden_state)
        }
    }
}

impl EfficientNetLite3 {
    /// The number of channels of each level that `forward` returns.
    pub const LEVEL_CHANNEL_COUNTS: [usize; 4] = [32, 48, 136, 384];

    pub fn load(loader: &ModuleLoader<'_>) -> Result<Self> {
        let mut input_channel_count = FIRST_STAGE_CHANNEL_COUNT;
        let mut blocks_by_level = Vec::new();
        for stage_specs in LEVEL_SPECS {
            let mut blocks = Vec::new();
            for stage_spec in stage_specs {
                for block_index in 0..stage_spec.block_count {
                    let stride = if block_index == 0 { stage_spec.stride } else { 1 };
                    let shape = Conv2dShape::new(
                        input_channel_count,
                        stage_spec.output_channel_count,
                        stage_spec.kernel_size,
                        stride,
                    );
                    let block_loader = loader.select_child(stage_spec.module_name).select_child(block_index);
                    blocks.push(InvertedResidualBlock::load(&block_loader, shape, block_index > 0)?);
                    input_channel_count = stage_spec.output_channel_count;
                }
            }
            blocks_by_level.push(blocks);
        }
        let stage_loader = loader.select_child("layer1.3.0");
        let depthwise_shape = Conv2dShape::new(1, STEM_CHANNEL_COUNT, 3, 1);
        let pointwise_shape = Conv2dShape::new(STEM_CHANNEL_COUNT, FIRST_STAGE_CHANNEL_COUNT, 1, 1);
        let first_stage = [
            load_conv(&stage_loader, "conv_dw", "bn1", depthwise_shape, Activation::Relu6)?,
            load_conv(&stage_loader, "conv_pw", "bn2", pointwise_shape, Activation::None)?,
        ];
        let stem_shape = Conv2dShape::new(3, STEM_CHANNEL_COUNT, 3, 2);
        let stem = load_conv(loader, "layer1.0", "layer1.1", stem_shape, Activation::Relu6)?;
        Ok(Self { stem, first_stage, blocks_by_level })
    }

    /// Returns the feature pyramid of `frames`.
    ///
    /// # Shapes
    ///
    /// - frames: `[N, H, W, 3]`
    /// - output: `[N, H / s, W / s, channels]` for each `s` in 4, 8, 16 and 32
    pub fn forward(&self, frames: Tensor<4>, activation_hook: ActivationHook<'_>) -> Vec<Tensor<4>> {
        let mut hidden_state = self.stem.forward(frames);
        activation_hook("stem", &hidden_state);
        hidden_state = apply_layers(&self.first_stage, hidden_state);
        activation_hook("stage0", &hidden_state);
        let mut pyramid = Vec::new();
        for (level_index, blocks) in self.blocks_by_level.iter().enumerate() {
            for block in blocks {
                hidden_state = block.forward(hidden_state);
            }
            activation_hook(&format!("layer{}", level_index + 1), &hidden_state);
            pyramid.push(hidden_state.clone());
        }
        pyramid
    }
}
