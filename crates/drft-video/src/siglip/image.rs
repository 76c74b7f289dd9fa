//! SigLIP's image tower.

use burn::prelude::*;
use burn::tensor::activation::softmax;
use drft_nn::file::ModuleLoader;
use drft_nn::ops::{self, Activation};
use drft_nn::transformer::{Encoder, EncoderConfig, LayerNorm, Linear, Mlp};
use rayon::prelude::*;

use super::config::TowerConfig;
use super::embedding::embed_inputs_in_batches;
use crate::error::Result;
use crate::pixels::normalize_pixels;

/// A vision transformer with attention pooling.
pub struct ImageTower {
    image_size: usize,
    patch_size: usize,
    /// `[patch_size * patch_size * 3, C]`. It is never quantized, because that reduces accuracy for a negligible
    /// speedup.
    patch_weight: Tensor<2>,
    /// The position embeddings plus the patch embedding's bias, `[1, T, C]`.
    position_embeddings: Tensor<3>,
    encoder: Encoder,
    final_norm: LayerNorm,
    attention_pooling: AttentionPooling,
    device: Device,
}

/// Multi-head attention from one learned query to all patches, followed by an MLP.
struct AttentionPooling {
    /// `[C, head_count]`. Projects a patch to its attention logit for each head.
    logit_weight: Tensor<2>,
    value_projection: Linear,
    output_projection: Linear,
    norm: LayerNorm,
    mlp: Mlp,
}

impl ImageTower {
    pub(super) fn load(loader: &ModuleLoader<'_>, config: &TowerConfig) -> Result<Self> {
        let &TowerConfig { image_size, patch_size, hidden_size: width, .. } = config;
        let encoder_config = config.to_encoder_config();
        let patch_count = (image_size / patch_size).pow(2);
        let embeddings_loader = loader.select_child("embeddings");
        let patch_weight =
            embeddings_loader.read_tensor("patch_embedding.weight", [width, 3, patch_size, patch_size])?;
        let position_weights =
            embeddings_loader.read_tensor("position_embedding.weight", [patch_count, width])?;
        let patch_bias = embeddings_loader.read_tensor("patch_embedding.bias", [width])?;
        Ok(Self {
            image_size,
            patch_size,
            patch_weight: patch_weight.permute([2, 3, 1, 0]).reshape([patch_size * patch_size * 3, width]),
            position_embeddings: (position_weights + patch_bias.unsqueeze::<2>()).unsqueeze(),
            encoder: Encoder::load(&loader.select_child("encoder"), &encoder_config)?,
            final_norm: LayerNorm::load(
                &loader.select_child("post_layernorm"),
                width,
                encoder_config.epsilon,
            )?,
            attention_pooling: AttentionPooling::load(&loader.select_child("head"), &encoder_config)?,
            device: loader.device().clone(),
        })
    }

    /// Computes unnormalized embeddings of `images`, whose values are from -1 to 1.
    ///
    /// # Shapes
    ///
    /// - images: `[B, image_size, image_size, 3]`
    /// - output: `[B, C]`
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let [batch_size, _, _, _] = images.dims();
        let patch_size = self.patch_size;
        let grid_size = self.image_size / patch_size;
        let patches = images
            .narrow(1, 0, grid_size * patch_size)
            .narrow(2, 0, grid_size * patch_size)
            .reshape([batch_size * grid_size, patch_size, grid_size, patch_size * 3])
            .swap_dims(1, 2)
            .reshape([batch_size, grid_size * grid_size, patch_size * patch_size * 3]);
        let tokens = ops::apply_linear(patches, self.patch_weight.clone(), None, Activation::None)
            + self.position_embeddings.clone();
        self.attention_pooling.forward(self.final_norm.forward(self.encoder.forward(tokens, 0)))
    }

    /// Returns the L2-normalized embedding of each of `images`, which are row-major 8-bit RGB.
    ///
    /// # Panics
    ///
    /// Panics if an image does not have `image_size * image_size * 3` bytes.
    pub fn embed_images(&self, images: &[impl AsRef<[u8]> + Sync]) -> Vec<Vec<f32>> {
        let image_byte_count = self.image_size * self.image_size * 3;
        assert!(
            images.iter().all(|image| image.as_ref().len() == image_byte_count),
            "each image must have {image_byte_count} bytes"
        );
        embed_inputs_in_batches(images, &self.device, |batch| {
            let dims = [batch.len(), self.image_size, self.image_size, 3];
            self.forward(ops::build_tensor(dims, &self.device, |values| {
                let output_image_pairs = values.par_chunks_exact_mut(image_byte_count).zip(batch);
                output_image_pairs.for_each(|(output, image)| normalize_pixels(image.as_ref(), output));
            }))
        })
    }
}

impl AttentionPooling {
    fn load(loader: &ModuleLoader<'_>, config: &EncoderConfig) -> Result<Self> {
        let &EncoderConfig { width, hidden_width, head_count, epsilon, .. } = config;
        let head_width = width / head_count;
        let attention_loader = loader.select_child("attention");
        let weight = attention_loader.read_tensor("in_proj_weight", [3 * width, width])?;
        let bias = attention_loader.read_tensor("in_proj_bias", [3 * width])?;
        let [query_weight, key_weight, value_weight] =
            [0, 1, 2].map(|projection_index| weight.clone().narrow(0, projection_index * width, width));
        let [query_bias, _, value_bias] =
            [0, 1, 2].map(|projection_index| bias.clone().narrow(0, projection_index * width, width));
        let probe = loader.read_tensor("probe", [1, 1, width])?.reshape([width, 1]);
        let query = query_weight.matmul(probe) + query_bias.reshape([width, 1]);
        // The constant query is folded into the key weights. The key bias adds the same value to every logit,
        // so softmax cancels it.
        let logit_weight = (key_weight * query).reshape([head_count, head_width, width]).sum_dim(1)
            / (head_width as f64).sqrt();
        Ok(Self {
            logit_weight: logit_weight.reshape([head_count, width]).transpose(),
            value_projection: Linear::from_values(
                &ops::copy_to_host(value_weight),
                &ops::copy_to_host(value_bias),
                loader,
            ),
            output_projection: Linear::load(&attention_loader.select_child("out_proj"), width, width)?,
            norm: LayerNorm::load(&loader.select_child("layernorm"), width, epsilon)?,
            mlp: Mlp::load(&loader.select_child("mlp"), width, hidden_width)?,
        })
    }

    /// Pools `patches` into one vector for each image.
    ///
    /// # Shapes
    ///
    /// - patches: `[B, T, C]`
    /// - output: `[B, C]`
    fn forward(&self, patches: Tensor<3>) -> Tensor<2> {
        let [batch_size, _, width] = patches.dims();
        let [_, head_count] = self.logit_weight.dims();
        let head_width = width / head_count;
        let logits = ops::apply_linear(patches.clone(), self.logit_weight.clone(), None, Activation::None);
        let attention_weights = softmax(logits.swap_dims(1, 2), 2);
        // Pooling before the linear value projection reduces its input from `T` rows to `head_count` rows.
        let values = self.value_projection.forward(attention_weights.matmul(patches));
        let select_head = |head_index: usize| {
            values.clone().narrow(1, head_index, 1).narrow(2, head_index * head_width, head_width)
        };
        let pooled_features =
            self.output_projection.forward(Tensor::cat((0..head_count).map(select_head).collect(), 2));
        self.mlp.forward_pre_norm(&self.norm, pooled_features).reshape([batch_size, width])
    }
}
