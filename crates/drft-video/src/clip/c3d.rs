//! C3D (Tran et al., *Learning Spatiotemporal Features with 3D Convolutional Networks*, ICCV 2015), with the
//! tensor names of DavideA/c3d-pytorch.

use burn::prelude::*;
use burn::tensor::activation::relu;
use drft_nn::file::{Checkpoint, ModuleLoader};
use drft_nn::vision::{Activation, Conv, Kernel, Padding, apply_max_pooling};

use crate::ActivationHook;
use crate::conv_builder::{ConvBuilder, apply_layers};
use crate::error::Result;

/// The layer names and the number of output channels of each stage.
const STAGE_SPECS: [(&[&str], usize); 5] = [
    (&["conv1"], 64),
    (&["conv2"], 128),
    (&["conv3a", "conv3b"], 256),
    (&["conv4a", "conv4b"], 512),
    (&["conv5a", "conv5b"], 512),
];
const BACKBONE_OUTPUT_DIM: usize = 8192;
const FEATURE_DIM: usize = 4096;
const CLASS_COUNT: usize = 487;

/// C3D up to the layer `fc6`, whose output is the standard feature vector.
#[derive(Debug)]
pub struct C3d {
    stages: Vec<Vec<Conv>>,
    fc6: Conv,
}

/// The classification layers after `fc6`, which feature extraction does not use.
#[derive(Debug)]
pub struct C3dClassifier {
    fc7: Conv,
    fc8: Conv,
}

impl C3d {
    /// The number of frames in an input clip.
    pub const FRAME_COUNT: usize = 16;
    /// The width and height of an input frame, in pixels.
    pub const IMAGE_SIZE: usize = 112;

    /// Loads the network from a checkpoint with the layout of `c3d.pickle`.
    pub fn load(checkpoint: &dyn Checkpoint, device: &Device) -> Result<Self> {
        let loader = ModuleLoader::new(checkpoint, device);
        let mut input_channel_count = 3;
        let mut stages = Vec::new();
        for (layer_names, output_channel_count) in STAGE_SPECS {
            let mut layers = Vec::new();
            for layer_name in layer_names {
                layers.push(
                    ConvBuilder::load(
                        &loader,
                        layer_name,
                        input_channel_count,
                        output_channel_count,
                        &[3; 3],
                    )?
                    .build_layer(Activation::Relu),
                );
                input_channel_count = output_channel_count;
            }
            stages.push(layers);
        }
        let fc6 = ConvBuilder::load(&loader, "fc6", BACKBONE_OUTPUT_DIM, FEATURE_DIM, &[])?
            .build_layer(Activation::None);
        Ok(Self { stages, fc6 })
    }

    /// Applies the convolution and pooling stages to `clip`, which is mean-subtracted BGR on a scale of 0 to 255.
    ///
    /// # Shapes
    ///
    /// - clip: `[T, H, W, 3]`
    /// - output: `[T / 16, H / 32 + 1, W / 32 + 1, 512]`
    pub fn forward_backbone(&self, clip: Tensor<4>, activation_hook: ActivationHook<'_>) -> Tensor<4> {
        let mut hidden_state = clip;
        for (stage_number, layers) in (1usize..).zip(&self.stages) {
            let pool_size = if stage_number == 1 { [1, 2, 2] } else { [2, 2, 2] };
            let padding = Padding::Fixed(if stage_number == STAGE_SPECS.len() { [0, 1, 1] } else { [0; 3] });
            hidden_state = apply_max_pooling(
                apply_layers(layers, hidden_state),
                Kernel { size: pool_size, stride: pool_size, padding },
            );
            activation_hook(&format!("pool{stage_number}"), &hidden_state);
        }
        hidden_state
    }

    /// Returns the output of `fc6` after its ReLU.
    ///
    /// # Shapes
    ///
    /// - clip: `[FRAME_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3]`
    /// - output: `[1, 1, 1, 4096]`
    pub fn forward(&self, clip: Tensor<4>, activation_hook: ActivationHook<'_>) -> Tensor<4> {
        let flattened_features =
            self.forward_backbone(clip, activation_hook).permute([3, 0, 1, 2]).reshape([1, 1, 1, -1]);
        let features = self.fc6.forward(flattened_features);
        activation_hook("fc6", &features);
        relu(features)
    }
}

impl C3dClassifier {
    /// Loads `fc7` and `fc8` from a checkpoint with the layout of `c3d.pickle`.
    pub fn load(checkpoint: &dyn Checkpoint, device: &Device) -> Result<Self> {
        let loader = ModuleLoader::new(checkpoint, device);
        Ok(Self {
            fc7: ConvBuilder::load(&loader, "fc7", FEATURE_DIM, FEATURE_DIM, &[])?
                .build_layer(Activation::None),
            fc8: ConvBuilder::load(&loader, "fc8", FEATURE_DIM, CLASS_COUNT, &[])?
                .build_layer(Activation::None),
        })
    }

    /// Returns the logits of the Sports-1M classes for `features` from [`C3d::forward`].
    ///
    /// # Shapes
    ///
    /// - features: `[1, 1, 1, 4096]`
    /// - output: `[1, 1, 1, 487]`
    pub fn forward(&self, features: Tensor<4>, activation_hook: ActivationHook<'_>) -> Tensor<4> {
        let hidden_state = self.fc7.forward(features);
        activation_hook("fc7", &hidden_state);
        self.fc8.forward(relu(hidden_state))
    }
}
