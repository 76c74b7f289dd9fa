//! Maps this crate's tensor names to the tensor names in an LGI checkpoint.

/// Pairs of a layer's name in this crate and its name in LGI. `#` is a placeholder for an index.
const LAYER_NAME_PAIRS: [(&str, &str); 22] = [
    ("text.embedding", "query_enc.embedding.weight"),
    ("streams.0.embedding.position", "video_enc.pos_emb_fn.0.weight"),
    ("streams.0.embedding.features", "video_enc.vid_emb_fn.0"),
    ("streams.0.phrases.steps.#", "sqan.global_emb_fn.#"),
    ("streams.0.phrases.guide", "sqan.guide_emb_fn.0"),
    ("streams.0.phrases.key", "sqan.att_fn.key2att"),
    ("streams.0.phrases.word", "sqan.att_fn.feat2att"),
    ("streams.0.phrases.score", "sqan.att_fn.to_alpha"),
    ("streams.0.branches.#.video", "vti_fn.fusion_fn.#.fc_1"),
    ("streams.0.branches.#.phrase", "vti_fn.fusion_fn.#.fc_2"),
    ("streams.0.branches.#.mix", "vti_fn.fusion_fn.#.fc_3"),
    ("streams.0.branches.#.conv1", "vti_fn.local_fn.#.blocks.0.0"),
    ("streams.0.branches.#.norm1", "vti_fn.local_fn.#.blocks.0.1"),
    ("streams.0.branches.#.conv2", "vti_fn.local_fn.#.blocks.0.3"),
    ("streams.0.branches.#.norm2", "vti_fn.local_fn.#.blocks.0.4"),
    ("streams.0.phrase_scorer.hidden", "vti_fn.satt_fn.feat2att"),
    ("streams.0.phrase_scorer.score", "vti_fn.satt_fn.to_alpha"),
    ("head.scorer.hidden", "ta_reg_fn.tatt.feat2att"),
    ("head.scorer.score", "ta_reg_fn.tatt.to_alpha"),
    ("head.embed", "ta_reg_fn.tatt.fc"),
    ("head.hidden", "ta_reg_fn.MLP_reg.0"),
    ("head.span", "ta_reg_fn.MLP_reg.2"),
];

/// The location of a tensor in the checkpoint: one of `chunk_count` equal chunks along the first axis of the
/// stored tensor `tensor_name`.
pub(super) struct TensorSource {
    pub tensor_name: String,
    pub chunk_index: usize,
    pub chunk_count: usize,
    pub is_embedding_table: bool,
}

impl TensorSource {
    /// Creates a source that covers all of the stored tensor `tensor_name`.
    fn new(tensor_name: String) -> Self {
        Self { tensor_name, chunk_index: 0, chunk_count: 1, is_embedding_table: false }
    }
}

/// Returns the source of the tensor `tensor_name`, or `None` for the contrastive head, which LGI does not have.
pub(super) fn map_tensor_name(tensor_name: &str) -> Option<TensorSource> {
    let name_components: Vec<_> = tensor_name.split('.').collect();
    let tensor_source = match name_components[..] {
        ["projections", ..] => return None,
        ["text", "layers", layer_index, direction_name, parameter_name] => {
            let name_suffix = if direction_name == "reverse" { "_reverse" } else { "" };
            TensorSource::new(format!("query_enc.rnn.{parameter_name}_l{layer_index}{name_suffix}"))
        }
        ["streams", _, "blocks", block_index, projection_name, parameter_name] => {
            // `v_lin` is the query projection. `c_lin` concatenates the key and value projections.
            let query_tensor_name = format!("vti_fn.global_fn.{block_index}.v_lin.{parameter_name}");
            let key_value_tensor_name = format!("vti_fn.global_fn.{block_index}.c_lin.{parameter_name}");
            match projection_name {
                "query" => TensorSource::new(query_tensor_name),
                "key" => TensorSource {
                    chunk_index: 0,
                    chunk_count: 2,
                    ..TensorSource::new(key_value_tensor_name)
                },
                _ => TensorSource {
                    chunk_index: 1,
                    chunk_count: 2,
                    ..TensorSource::new(key_value_tensor_name)
                },
            }
        }
        // An unmapped name is returned unchanged, and is then reported as a missing tensor.
        _ => look_up_layer_name(tensor_name).unwrap_or_else(|| TensorSource::new(tensor_name.into())),
    };
    Some(tensor_source)
}

fn look_up_layer_name(tensor_name: &str) -> Option<TensorSource> {
    let layer_index =
        tensor_name.rsplit('.').find(|component| component.parse::<usize>().is_ok()).unwrap_or_default();
    LAYER_NAME_PAIRS.iter().find_map(|(layer_name, lgi_layer_name)| {
        let name_suffix = tensor_name
            .strip_prefix(&layer_name.replace('#', layer_index))?
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias");
        let lgi_tensor_name = lgi_layer_name.replace('#', layer_index) + &name_suffix;
        Some(TensorSource {
            is_embedding_table: name_suffix.is_empty(),
            ..TensorSource::new(lgi_tensor_name)
        })
    })
}
