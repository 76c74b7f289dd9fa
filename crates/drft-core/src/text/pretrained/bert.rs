//! BERT (Devlin et al., NAACL 2019) for inference: embeddings followed by a post-norm transformer encoder.

use burn::prelude::*;
use burn::tensor::module::embedding;
use drft_nn::check_range;
use drft_nn::file::{Checkpoint, NamedTensor};
use drft_nn::transformer::{Encoder, EncoderBlock, GeluFormula, LayerNorm, Mlp, NormPosition};
use serde::{Deserialize, Serialize};

use super::layer_builder::{LayerBuilder, read_pytorch_tensor, translate_tensor_name};
use crate::EncoderError;
use crate::Result;

// The names of the embedding tables in a drft model file.
const TOKEN_EMBEDDINGS_NAME: &str = "pieces";
const POSITION_EMBEDDINGS_NAME: &str = "places";
const TOKEN_TYPE_EMBEDDINGS_NAME: &str = "kinds";

/// Maps the components of a tensor name in a drft model file to those in a Hugging Face checkpoint.
const HUGGING_FACE_NAME_PAIRS: [(&str, &str); 15] = [
    (TOKEN_EMBEDDINGS_NAME, "embeddings.word_embeddings.weight"),
    (POSITION_EMBEDDINGS_NAME, "embeddings.position_embeddings.weight"),
    (TOKEN_TYPE_EMBEDDINGS_NAME, "embeddings.token_type_embeddings.weight"),
    ("norm", "embeddings.LayerNorm"),
    ("layers", "encoder.layer"),
    ("query", "attention.self.query"),
    ("key", "attention.self.key"),
    ("value", "attention.self.value"),
    ("out", "attention.output.dense"),
    ("norm1", "attention.output.LayerNorm"),
    ("up", "intermediate.dense"),
    ("down", "output.dense"),
    ("norm2", "output.LayerNorm"),
    ("gamma", "weight"),
    ("beta", "bias"),
];

/// The fields of a Hugging Face BERT `config.json` that inference uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct BertConfig {
    pub model_type: String,
    pub hidden_act: String,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layer_norm_eps: f64,
    pub max_position_embeddings: usize,
    pub num_attention_heads: usize,
    pub num_hidden_layers: usize,
    pub type_vocab_size: usize,
    pub vocab_size: usize,
}

impl BertConfig {
    /// Returns an error if the architecture is not supported or a dimension is out of range.
    pub fn validate(&self) -> Result<()> {
        if self.model_type != "bert" || self.hidden_act != "gelu" {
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
        check_range("max_position_embeddings", self.max_position_embeddings, 3..=65_536)?;
        check_range("type_vocab_size", self.type_vocab_size, 1..=65_536)?;
        check_range("vocab_size", self.vocab_size, 1..=1 << 24)?;
        Ok(())
    }
}

/// Computes a contextual embedding for each token.
pub(super) struct Bert {
    token_embeddings: Tensor<2>,
    position_embeddings: Tensor<2>,
    token_type_embeddings: Tensor<2>,
    embedding_norm: LayerNorm,
    encoder: Encoder,
}

fn load_block<F: Fn(&str, &[usize]) -> Result<Tensor<1>>>(
    layer_builder: &mut LayerBuilder<F>,
    config: &BertConfig,
    block_index: usize,
) -> Result<EncoderBlock> {
    let width = config.hidden_size;
    let hidden_width = config.intermediate_size;
    let qualify_name = |layer_name: &str| format!("layers.{block_index}.{layer_name}");
    let query = layer_builder.load_linear(&qualify_name("query"), width, width)?;
    let key = layer_builder.load_linear(&qualify_name("key"), width, width)?;
    let value = layer_builder.load_linear(&qualify_name("value"), width, width)?;
    let attention_output = layer_builder.load_linear(&qualify_name("out"), width, width)?;
    let attention_norm = layer_builder.load_norm(&qualify_name("norm1"))?;
    let hidden_layer = layer_builder.load_linear(&qualify_name("up"), width, hidden_width)?;
    let output_layer = layer_builder.load_linear(&qualify_name("down"), hidden_width, width)?;
    let mlp_norm = layer_builder.load_norm(&qualify_name("norm2"))?;
    let mlp = Mlp::new(hidden_layer, output_layer, GeluFormula::Exact);
    Ok(EncoderBlock { query_key_value: [query, key, value], attention_output, attention_norm, mlp, mlp_norm })
}

impl Bert {
    /// Builds the network from `read_tensor`, which receives a tensor's name and shape in a drft model file.
    ///
    /// Also returns the tensors in the order in which a model file stores them. They share the network's memory.
    pub fn load(
        config: &BertConfig,
        read_tensor: impl Fn(&str, &[usize]) -> Result<Tensor<1>>,
    ) -> Result<(Self, Vec<NamedTensor>)> {
        config.validate()?;
        let width = config.hidden_size;
        let mut layer_builder =
            LayerBuilder { read_tensor, width, epsilon: config.layer_norm_eps, tensors: Vec::new() };
        let token_embeddings =
            layer_builder.load_tensor(TOKEN_EMBEDDINGS_NAME, [config.vocab_size, width])?;
        let position_embeddings =
            layer_builder.load_tensor(POSITION_EMBEDDINGS_NAME, [config.max_position_embeddings, width])?;
        let token_type_embeddings =
            layer_builder.load_tensor(TOKEN_TYPE_EMBEDDINGS_NAME, [config.type_vocab_size, width])?;
        let embedding_norm = layer_builder.load_norm("norm")?;
        let blocks = (0..config.num_hidden_layers)
            .map(|block_index| load_block(&mut layer_builder, config, block_index))
            .collect::<Result<_>>()?;
        let encoder = Encoder::new(blocks, config.num_attention_heads, NormPosition::Post);
        let bert =
            Self { token_embeddings, position_embeddings, token_type_embeddings, embedding_norm, encoder };
        Ok((bert, layer_builder.tensors))
    }

    /// Encodes the `token_ids` of one sentence.
    ///
    /// # Shapes
    ///
    /// - `token_ids`: `[L]`, where `L` is at most `max_position_embeddings`
    /// - output: `[1, L, hidden_size]`
    pub fn forward(&self, token_ids: &[u32]) -> Tensor<3> {
        let token_count = token_ids.len();
        let token_id_values: Vec<i32> = token_ids.iter().map(|&token_id| token_id as i32).collect();
        let device = self.token_embeddings.device();
        let token_id_tensor =
            Tensor::<2, Int>::from_data(TensorData::new(token_id_values, [1, token_count]), &device);
        let token_embeddings = embedding(self.token_embeddings.clone(), token_id_tensor);
        let position_and_type_embeddings = self.position_embeddings.clone().narrow(0, 0, token_count)
            + self.token_type_embeddings.clone().narrow(0, 0, 1);
        let hidden_states = self
            .embedding_norm
            .forward_with_residual(position_and_type_embeddings.unsqueeze::<3>(), token_embeddings);
        self.encoder.forward(hidden_states, 0)
    }
}

/// Reads from the Hugging Face `checkpoint` the tensor that has `tensor_name` and the shape `dims` in a drft
/// model file.
pub(super) fn read_hugging_face_tensor(
    checkpoint: &dyn Checkpoint,
    tensor_name: &str,
    dims: &[usize],
    device: &Device,
) -> Result<Tensor<1>> {
    let standard_name = translate_tensor_name(tensor_name, &HUGGING_FACE_NAME_PAIRS);
    // Checkpoints converted from TensorFlow use gamma and beta, and those with a task head have a prefix.
    let tensorflow_name = standard_name
        .replace("LayerNorm.weight", "LayerNorm.gamma")
        .replace("LayerNorm.bias", "LayerNorm.beta");
    let stored_name = [&standard_name, &tensorflow_name]
        .into_iter()
        .flat_map(|candidate_name| [candidate_name.clone(), format!("bert.{candidate_name}")])
        .find(|candidate_name| checkpoint.get_shape(candidate_name).is_some())
        .unwrap_or_else(|| standard_name.clone());
    read_pytorch_tensor(checkpoint, &stored_name, tensor_name, dims, device)
}
