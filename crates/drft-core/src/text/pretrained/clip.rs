//! CLIP's text transformer (Radford et al., ICML 2021) for inference: a pre-norm transformer with causal attention.

use burn::prelude::*;
use burn::tensor::activation::{sigmoid, softmax};
use burn::tensor::module::embedding;
use drft_base::Features;
use drft_nn::check_range;
use drft_nn::file::{Checkpoint, NamedTensor};
use drft_nn::ops::{build_tensor, copy_to_host};
use drft_nn::transformer::{LayerNorm, Linear};
use serde::{Deserialize, Serialize};

use super::byte_pair::BytePairTokenizer;
use super::check_token_ids;
use super::layer_builder::{LayerBuilder, read_pytorch_tensor, translate_tensor_name};
use crate::{EncoderError, Result};

/// The `model_type` of CLIP's text transformer.
pub(super) const CLIP_TEXT_MODEL_TYPE: &str = "clip_text_model";
const ACTIVATION_NAME: &str = "quick_gelu";
/// The constant `k` of the activation `x * sigmoid(k * x)`.
const QUICK_GELU_SLOPE: f64 = 1.702;

/// Maps the components of a tensor name in a drft model file to those in a Hugging Face checkpoint.
const HUGGING_FACE_NAME_PAIRS: [(&str, &str); 14] = [
    ("token_embeddings", "embeddings.token_embedding.weight"),
    ("position_embeddings", "embeddings.position_embedding.weight"),
    ("final_norm", "final_layer_norm"),
    ("layers", "encoder.layers"),
    ("query", "self_attn.q_proj"),
    ("key", "self_attn.k_proj"),
    ("value", "self_attn.v_proj"),
    ("out", "self_attn.out_proj"),
    ("norm1", "layer_norm1"),
    ("up", "mlp.fc1"),
    ("down", "mlp.fc2"),
    ("norm2", "layer_norm2"),
    ("gamma", "weight"),
    ("beta", "bias"),
];

/// The fields of the `text_config` in a Hugging Face CLIP `config.json` that inference uses. The defaults are those of
/// ViT-B/32, which a file may omit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct ClipTextConfig {
    pub model_type: String,
    pub hidden_act: String,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layer_norm_eps: f64,
    pub max_position_embeddings: usize,
    pub num_attention_heads: usize,
    pub num_hidden_layers: usize,
    pub vocab_size: usize,
}

impl Default for ClipTextConfig {
    fn default() -> Self {
        Self {
            model_type: CLIP_TEXT_MODEL_TYPE.into(),
            hidden_act: ACTIVATION_NAME.into(),
            hidden_size: 512,
            intermediate_size: 2048,
            layer_norm_eps: 1e-5,
            max_position_embeddings: 77,
            num_attention_heads: 8,
            num_hidden_layers: 12,
            vocab_size: 49_408,
        }
    }
}

impl ClipTextConfig {
    /// Returns an error if the architecture is not supported or a dimension is out of range.
    pub fn validate(&self) -> Result<()> {
        if self.model_type != CLIP_TEXT_MODEL_TYPE || self.hidden_act != ACTIVATION_NAME {
            let model_type = self.model_type.clone();
            let hidden_act = self.hidden_act.clone();
            return Err(EncoderError::UnsupportedArchitecture { model_type, hidden_act }.into());
        }
        let hidden_size = self.hidden_size;
        let head_count = self.num_attention_heads;
        if !hidden_size.is_multiple_of(head_count) {
            return Err(EncoderError::IndivisibleWidth { hidden_size, head_count }.into());
        }
        check_range("hidden_size", hidden_size, 1..=4096)?;
        check_range("intermediate_size", self.intermediate_size, 1..=65_536)?;
        check_range("num_hidden_layers", self.num_hidden_layers, 1..=48)?;
        check_range("max_position_embeddings", self.max_position_embeddings, 3..=4096)?;
        check_range("vocab_size", self.vocab_size, 1..=1 << 24)?;
        Ok(())
    }
}

/// CLIP's text transformer with its tokenizer.
pub(super) struct ClipEncoder {
    config: ClipTextConfig,
    tokenizer: BytePairTokenizer,
    token_embeddings: Tensor<2>,
    position_embeddings: Tensor<2>,
    blocks: Vec<ClipBlock>,
    final_norm: LayerNorm,
}

struct ClipBlock {
    attention_norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    mlp_norm: LayerNorm,
    hidden_layer: Linear,
    output_layer: Linear,
}

impl ClipEncoder {
    /// Builds the encoder from `read_tensor`, which receives a tensor's name and shape in a drft model file.
    ///
    /// Also returns the tensors in the order in which a model file stores them. They share the network's memory.
    pub fn load(
        config: &ClipTextConfig,
        tokenizer_json: &str,
        read_tensor: impl Fn(&str, &[usize]) -> Result<Tensor<1>>,
    ) -> Result<(Self, Vec<NamedTensor>)> {
        config.validate()?;
        let tokenizer = BytePairTokenizer::from_json(tokenizer_json)?;
        let width = config.hidden_size;
        let hidden_width = config.intermediate_size;
        let mut layer_builder =
            LayerBuilder { read_tensor, width, epsilon: config.layer_norm_eps, tensors: Vec::new() };
        let token_embeddings = layer_builder.load_tensor("token_embeddings", [config.vocab_size, width])?;
        let position_embeddings =
            layer_builder.load_tensor("position_embeddings", [config.max_position_embeddings, width])?;
        let mut blocks = Vec::new();
        for block_index in 0..config.num_hidden_layers {
            let qualify_name = |layer_name: &str| format!("layers.{block_index}.{layer_name}");
            blocks.push(ClipBlock {
                attention_norm: layer_builder.load_norm(&qualify_name("norm1"))?,
                query: layer_builder.load_linear(&qualify_name("query"), width, width)?,
                key: layer_builder.load_linear(&qualify_name("key"), width, width)?,
                value: layer_builder.load_linear(&qualify_name("value"), width, width)?,
                attention_output: layer_builder.load_linear(&qualify_name("out"), width, width)?,
                mlp_norm: layer_builder.load_norm(&qualify_name("norm2"))?,
                hidden_layer: layer_builder.load_linear(&qualify_name("up"), width, hidden_width)?,
                output_layer: layer_builder.load_linear(&qualify_name("down"), hidden_width, width)?,
            });
        }
        let final_norm = layer_builder.load_norm("final_norm")?;
        let encoder = Self {
            config: config.clone(),
            tokenizer,
            token_embeddings,
            position_embeddings,
            blocks,
            final_norm,
        };
        Ok((encoder, layer_builder.tensors))
    }

    /// Returns the output of the final normalization for each token of `sentence`, including the start and end tokens.
    pub fn compute_token_features(&self, sentence: &str) -> Result<Features> {
        let token_ids = self.tokenizer.tokenize_sentence(sentence, self.config.max_position_embeddings)?;
        check_token_ids(&token_ids, self.config.vocab_size)?;
        let token_count = token_ids.len();
        let token_id_values: Vec<i32> = token_ids.iter().map(|&token_id| token_id as i32).collect();
        let device = self.token_embeddings.device();
        let token_id_tensor =
            Tensor::<2, Int>::from_data(TensorData::new(token_id_values, [1, token_count]), &device);
        let position_embeddings = self.position_embeddings.clone().narrow(0, 0, token_count).unsqueeze::<3>();
        let mut hidden_states =
            embedding(self.token_embeddings.clone(), token_id_tensor) + position_embeddings;
        for block in &self.blocks {
            hidden_states = block.forward(hidden_states, self.config.num_attention_heads);
        }
        Ok(Features::new(copy_to_host(self.final_norm.forward(hidden_states)), self.config.hidden_size)?)
    }
}

impl ClipBlock {
    /// Applies the attention and feed-forward sublayers, each with a residual connection.
    ///
    /// # Shapes
    ///
    /// - input: `[1, L, hidden_size]`
    /// - output: `[1, L, hidden_size]`
    fn forward(&self, input: Tensor<3>, head_count: usize) -> Tensor<3> {
        let normalized_input = self.attention_norm.forward(input.clone());
        let query = self.query.forward(normalized_input.clone());
        let key = self.key.forward(normalized_input.clone());
        let value = self.value.forward(normalized_input);
        let attention_values = compute_causal_attention(query, key, value, head_count);
        let attended_states = input + self.attention_output.forward(attention_values);

        let hidden_states = self.hidden_layer.forward(self.mlp_norm.forward(attended_states.clone()));
        let activations = hidden_states.clone() * sigmoid(hidden_states * QUICK_GELU_SLOPE);
        attended_states + self.output_layer.forward(activations)
    }
}

/// Computes scaled dot-product attention with `head_count` heads, in which a token attends to itself and earlier tokens.
///
/// # Shapes
///
/// - `query`, `key`, `value`: `[1, L, C]`
/// - output: `[1, L, C]`
fn compute_causal_attention(
    query: Tensor<3>,
    key: Tensor<3>,
    value: Tensor<3>,
    head_count: usize,
) -> Tensor<3> {
    let [_, token_count, width] = query.dims();
    let head_dim = width / head_count;
    let causal_mask = build_tensor([1, head_count, token_count, token_count], &query.device(), |values| {
        for (row_index, row) in values.chunks_mut(token_count).enumerate() {
            row.fill(0.0);
            row[..=row_index % token_count].fill(1.0);
        }
    });
    let split_heads =
        |tensor: Tensor<3>| tensor.reshape([1, token_count, head_count, head_dim]).swap_dims(1, 2);
    let logits = split_heads(query / (head_dim as f64).sqrt()).matmul(split_heads(key).transpose());
    let weights = softmax(logits.mask_fill(causal_mask.equal_elem(0.0), f32::NEG_INFINITY), 3);
    weights.matmul(split_heads(value)).swap_dims(1, 2).reshape([1, token_count, width])
}

/// Reads from the Hugging Face `checkpoint` the tensor that has `tensor_name` and the shape `dims` in a drft
/// model file.
pub(super) fn read_hugging_face_tensor(
    checkpoint: &dyn Checkpoint,
    tensor_name: &str,
    dims: &[usize],
    device: &Device,
) -> Result<Tensor<1>> {
    let mut stored_name = translate_tensor_name(tensor_name, &HUGGING_FACE_NAME_PAIRS);
    if checkpoint.get_shape(&stored_name).is_none() {
        stored_name.insert_str(0, "text_model.");
    }
    read_pytorch_tensor(checkpoint, &stored_name, tensor_name, dims, device)
}
