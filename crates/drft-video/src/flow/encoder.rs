//! The residual network that RAFT uses as its feature encoder and as its context encoder.

use burn::Tensor;
use burn::tensor::activation::relu;
use drft_nn::file::ModuleLoader;
use drft_nn::vision::{Activation, Conv, Padding, apply_instance_norm};

use super::variant::{NormKind, RaftVariant};
use crate::ActivationHook;
use crate::conv_builder::{Conv2dShape, ConvBuilder};
use crate::error::Result;

const BATCH_NORM_EPSILON: f32 = 1e-5;

/// A convolution, followed by optional normalization and an optional ReLU.
#[derive(Debug)]
struct ConvNormLayer {
    conv: Conv,
    has_instance_norm: bool,
    has_relu: bool,
}

#[derive(Debug)]
struct ResidualBlock {
    layers: Vec<ConvNormLayer>,
    /// Projects the residual if the block changes the resolution.
    downsample_layer: Option<ConvNormLayer>,
}

#[derive(Debug)]
pub(super) struct ResidualEncoder {
    stem: ConvNormLayer,
    stages: Vec<[ResidualBlock; 2]>,
    output_projection: Conv,
}

impl ConvNormLayer {
    fn load(
        loader: &ModuleLoader<'_>,
        conv_name: &str,
        norm_name: &str,
        shape: Conv2dShape,
        norm_kind: NormKind,
        has_relu: bool,
    ) -> Result<Self> {
        let Conv2dShape { input_channel_count, output_channel_count, kernel_size, stride } = shape;
        let mut conv_builder = ConvBuilder::load(
            loader,
            conv_name,
            input_channel_count,
            output_channel_count,
            &[kernel_size; 2],
        )?
        .with_stride([1, stride, stride], Padding::Centered);
        if norm_kind == NormKind::Batch {
            conv_builder = conv_builder.fold_batch_norm(norm_name, BATCH_NORM_EPSILON)?;
        }
        let has_instance_norm = norm_kind == NormKind::Instance;
        // With instance norm, the ReLU is fused into the norm rather than the convolution.
        let activation = if has_relu && !has_instance_norm { Activation::Relu } else { Activation::None };
        Ok(Self { conv: conv_builder.build_layer(activation), has_instance_norm, has_relu })
    }

    /// Applies the convolution, normalization and ReLU to `input`.
    ///
    /// # Shapes
    ///
    /// - input: `[N, H, W, in]`
    /// - output: `[N, H / stride, W / stride, out]`
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let output = self.conv.forward(input);
        if self.has_instance_norm { apply_instance_norm(output, self.has_relu) } else { output }
    }
}

impl ResidualBlock {
    fn load(
        loader: &ModuleLoader<'_>,
        shape: Conv2dShape,
        norm_kind: NormKind,
        is_bottleneck: bool,
    ) -> Result<Self> {
        let Conv2dShape { input_channel_count, output_channel_count, kernel_size, stride } = shape;
        let layer_shapes = if is_bottleneck {
            let hidden_channel_count = output_channel_count / 4;
            vec![
                Conv2dShape::new(input_channel_count, hidden_channel_count, 1, 1),
                Conv2dShape::new(hidden_channel_count, hidden_channel_count, kernel_size, stride),
                Conv2dShape::new(hidden_channel_count, output_channel_count, 1, 1),
            ]
        } else {
            vec![shape, Conv2dShape::new(output_channel_count, output_channel_count, kernel_size, 1)]
        };
        let mut layers = Vec::new();
        for (layer_index, layer_shape) in layer_shapes.into_iter().enumerate() {
            let conv_name = format!("conv{}", layer_index + 1);
            let norm_name = format!("norm{}", layer_index + 1);
            layers.push(ConvNormLayer::load(loader, &conv_name, &norm_name, layer_shape, norm_kind, true)?);
        }
        let downsample_layer = if stride > 1 {
            let downsample_shape = Conv2dShape { kernel_size: 1, ..shape };
            Some(ConvNormLayer::load(
                loader,
                "downsample.0",
                "downsample.1",
                downsample_shape,
                norm_kind,
                false,
            )?)
        } else {
            None
        };
        Ok(Self { layers, downsample_layer })
    }

    /// Applies `layers` to `input`, adds the residual and applies a ReLU.
    ///
    /// # Shapes
    ///
    /// - input: `[N, H, W, in]`
    /// - output: `[N, H / stride, W / stride, out]`
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let output =
            self.layers.iter().fold(input.clone(), |hidden_state, layer| layer.forward(hidden_state));
        let residual = match &self.downsample_layer {
            Some(layer) => layer.forward(input),
            None => input,
        };
        relu(output + residual)
    }
}

impl ResidualEncoder {
    pub fn load(
        loader: &ModuleLoader<'_>,
        variant: &RaftVariant,
        norm_kind: NormKind,
        output_channel_count: usize,
    ) -> Result<Self> {
        let channel_counts = variant.encoder_channel_counts;
        let stem = ConvNormLayer::load(
            loader,
            "conv1",
            "norm1",
            Conv2dShape::new(3, channel_counts[0], 7, 2),
            norm_kind,
            true,
        )?;
        let mut stages = Vec::new();
        for stage_number in 1..channel_counts.len() {
            let stage_loader = loader.select_child(format!("layer{stage_number}"));
            let stride = if stage_number == 1 { 1 } else { 2 };
            let first_block_shape =
                Conv2dShape::new(channel_counts[stage_number - 1], channel_counts[stage_number], 3, stride);
            let second_block_shape =
                Conv2dShape::new(channel_counts[stage_number], channel_counts[stage_number], 3, 1);
            stages.push([
                ResidualBlock::load(
                    &stage_loader.select_child(0),
                    first_block_shape,
                    norm_kind,
                    variant.is_small,
                )?,
                ResidualBlock::load(
                    &stage_loader.select_child(1),
                    second_block_shape,
                    norm_kind,
                    variant.is_small,
                )?,
            ]);
        }
        let output_projection =
            ConvBuilder::load(loader, "conv2", channel_counts[3], output_channel_count, &[1, 1])?
                .build_layer(Activation::None);
        Ok(Self { stem, stages, output_projection })
    }

    /// Encodes `frames`. The names passed to `activation_hook` start with `hook_prefix`.
    ///
    /// # Shapes
    ///
    /// - frames: `[N, H, W, 3]`
    /// - output: `[N, H / 8, W / 8, output_channel_count]`
    pub fn forward(
        &self,
        frames: Tensor<4>,
        hook_prefix: &str,
        activation_hook: ActivationHook<'_>,
    ) -> Tensor<4> {
        let mut hidden_state = self.stem.forward(frames);
        activation_hook(&format!("{hook_prefix}.stem"), &hidden_state);
        for (stage_index, blocks) in self.stages.iter().enumerate() {
            for block in blocks {
                hidden_state = block.forward(hidden_state);
            }
            activation_hook(&format!("{hook_prefix}.layer{}", stage_index + 1), &hidden_state);
        }
        let output = self.output_projection.forward(hidden_state);
        activation_hook(hook_prefix, &output);
        output
    }
}
