//! A stack of self-attention blocks.

use burn::prelude::*;
use rayon::prelude::*;

use super::{LayerNorm, Linear, Mlp};
use crate::file::ModuleLoader;
use crate::ops::cpu::int8::InputTransform;
use crate::{Result, ops};

/// The dimensions of an [`Encoder`].
#[derive(Clone, Copy, Debug)]
pub struct EncoderConfig {
    /// The number of blocks.
    pub layer_count: usize,
    /// The number of channels of a token.
    pub width: usize,
    /// The number of channels in the hidden layer of each MLP.
    pub hidden_width: usize,
    /// The number of attention heads, which must divide `width`.
    pub head_count: usize,
    /// The constant that layer normalization adds to the variance.
    pub epsilon: f64,
}

/// The position of layer normalization relative to each sublayer `f` of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormPosition {
    /// `x + f(norm(x))`, as in SigLIP.
    Pre,
    /// `norm(x + f(x))`, as in BERT.
    Post,
}

/// The layers of one transformer block.
pub struct EncoderBlock {
    /// The query, key and value projections, in that order.
    pub query_key_value: [Linear; 3],
    /// The projection of the concatenated attention heads.
    pub attention_output: Linear,
    /// The normalization of the attention sublayer.
    pub attention_norm: LayerNorm,
    /// The feed-forward sublayer.
    pub mlp: Mlp,
    /// The normalization of the feed-forward sublayer.
    pub mlp_norm: LayerNorm,
}

impl EncoderBlock {
    fn load(loader: &ModuleLoader<'_>, config: &EncoderConfig) -> Result<Self> {
        let width = config.width;
        let attention_loader = loader.select_child("self_attn");
        let load_norm =
            |module_name: &str| LayerNorm::load(&loader.select_child(module_name), width, config.epsilon);
        let load_projection =
            |module_name: &str| Linear::load(&attention_loader.select_child(module_name), width, width);
        Ok(Self {
            attention_norm: load_norm("layer_norm1")?,
            mlp_norm: load_norm("layer_norm2")?,
            query_key_value: [
                load_projection("q_proj")?,
                load_projection("k_proj")?,
                load_projection("v_proj")?,
            ],
            attention_output: load_projection("out_proj")?,
            mlp: Mlp::load(&loader.select_child("mlp"), width, config.hidden_width)?,
        })
    }
}

/// A transformer encoder with unmasked self-attention.
pub struct Encoder {
    blocks: Vec<EncoderBlock>,
    head_count: usize,
    norm_position: NormPosition,
}

impl Encoder {
    /// Creates an encoder from `blocks`. `head_count` must divide their width.
    pub fn new(blocks: Vec<EncoderBlock>, head_count: usize, norm_position: NormPosition) -> Self {
        Self { blocks, head_count, norm_position }
    }

    /// Loads a pre-norm encoder from the submodules `layers.{block_index}`, with SigLIP's tensor names.
    pub fn load(loader: &ModuleLoader<'_>, config: &EncoderConfig) -> Result<Self> {
        let layers_loader = loader.select_child("layers");
        let load_block =
            |block_index: usize| EncoderBlock::load(&layers_loader.select_child(block_index), config);
        let blocks = (0..config.layer_count).into_par_iter().map(load_block).collect::<Result<_>>()?;
        Ok(Self::new(blocks, config.head_count, NormPosition::Pre))
    }

    /// Encodes `input` and returns the tokens starting at `first_token_index`. The last block skips its output
    /// projection and MLP for the earlier tokens.
    ///
    /// # Shapes
    ///
    /// - input: `[B, T, C]`
    /// - output: `[B, T - first_token_index, C]`
    pub fn forward(&self, input: Tensor<3>, first_token_index: usize) -> Tensor<3> {
        let [batch_size, token_count, _] = input.dims();
        let mask = Tensor::<2>::ones([batch_size, token_count], &input.device());
        let mut hidden_states = input;
        for (block_index, block) in self.blocks.iter().enumerate() {
            let transform = match self.norm_position {
                NormPosition::Pre => InputTransform::LayerNorm(&block.attention_norm),
                NormPosition::Post => InputTransform::Identity,
            };
            let [query, key, value] =
                Linear::forward_shared_input(&block.query_key_value, transform, hidden_states.clone());
            let mut attention_values =
                ops::compute_attention(query, key, value, mask.clone(), self.head_count);
            if first_token_index > 0 && block_index + 1 == self.blocks.len() {
                hidden_states = hidden_states.narrow(1, first_token_index, token_count - first_token_index);
                attention_values =
                    attention_values.narrow(1, first_token_index, token_count - first_token_index);
            }
            let projected_values = block.attention_output.forward(attention_values);
            hidden_states = match self.norm_position {
                NormPosition::Pre => {
                    block.mlp.forward_pre_norm(&block.mlp_norm, projected_values + hidden_states)
                }
                NormPosition::Post => {
                    let normalized_states =
                        block.attention_norm.forward_with_residual(projected_values, hidden_states);
                    block.mlp.forward_post_norm(&block.mlp_norm, normalized_states)
                }
            };
        }
        hidden_states
    }
}
