//! Converts LGI's `config.yml` into a model card.

use std::path::Path;

use drft_base::{Preparation, Protocol, Stream};
use drft_nn::FileError;
use yaml_rust2::{Yaml, YamlLoader};

use super::checkpoint::CheckpointDims;
use crate::card::ModelCard;
use crate::config::{ModelConfig, OutputActivation};
use crate::error::{ImportError, Result};

/// The keys that select LGI's ablations, with the values of the full model.
const FULL_MODEL_SETTINGS: [(&str, &str); 9] = [
    ("lgi_fusion_method", "mul"),
    ("lgi_local_type", "res_block"),
    ("lgi_local_num_res_blocks", "1"),
    ("lgi_local_do_downsample", "false"),
    ("lgi_global_type", "nl"),
    ("lgi_global_nl_use_local_mask", "false"),
    ("query_enc_rnn_type", "LSTM"),
    ("query_enc_rnn_nlayer", "2"),
    ("use_video_encoder", "false"),
];

/// Returns a card with an empty vocabulary, from the YAML file at `config_path` and `checkpoint_dims`.
pub(super) fn read_card(config_path: &Path, checkpoint_dims: &CheckpointDims) -> Result<ModelCard> {
    let yaml_text =
        std::fs::read_to_string(config_path).map_err(|error| FileError::Io(error).with_path(config_path))?;
    parse_card(&yaml_text, checkpoint_dims).map_err(|cause| cause.with_path(config_path))
}

fn parse_card(yaml_text: &str, checkpoint_dims: &CheckpointDims) -> Result<ModelCard, ImportError> {
    let yaml_documents = YamlLoader::load_from_str(yaml_text.trim_start_matches('\u{feff}'))
        .map_err(ImportError::InvalidYaml)?;
    let root_node = yaml_documents.first().unwrap_or(&Yaml::Null);
    for (key, expected_value) in FULL_MODEL_SETTINGS {
        let actual_value = &root_node["model"][key];
        if !actual_value.is_badvalue() && *actual_value != Yaml::from_str(expected_value) {
            return Err(ImportError::UnsupportedAblation { key, expected_value });
        }
    }
    let read_integer = |section: &'static str, key: &'static str| {
        let parsed_integer =
            root_node[section][key].as_i64().and_then(|integer| usize::try_from(integer).ok());
        parsed_integer.ok_or(ImportError::MissingInteger { section, key })
    };
    let dataset_name =
        root_node["model"]["dataset"].as_str().or(root_node["train_loader"]["dataset"].as_str());
    let output_activation = match dataset_name.ok_or(ImportError::MissingDataset)? {
        "charades" => OutputActivation::Relu,
        _ => OutputActivation::Sigmoid,
    };
    let config = ModelConfig {
        width: checkpoint_dims.width,
        word_dim: checkpoint_dims.word_dim,
        phrase_count: read_integer("model", "num_semantic_entity")?,
        kernel_size: read_integer("model", "lgi_local_res_block_1d_ksize")?,
        global_block_count: read_integer("model", "lgi_global_num_nl_block")?,
        global_head_count: read_integer("model", "lgi_global_nl_nheads")?,
        // A single-stream model has no co-attention, but validation requires a divisor of the width.
        co_attention_head_count: [8, 4, 2]
            .into_iter()
            .find(|head_count| checkpoint_dims.width.is_multiple_of(*head_count))
            .unwrap_or(1),
        output: output_activation,
        ..ModelConfig::default()
    };
    let preparation = Preparation {
        max_word_count: read_integer("test_loader", "max_length")?,
        segment_count: read_integer("test_loader", "num_segment")?,
        ..Preparation::default()
    };
    Ok(ModelCard {
        config,
        preparation,
        streams: vec![Stream::new("rgb", checkpoint_dims.feature_dim)],
        protocol: Protocol::AsAnnotated,
        ..ModelCard::default()
    })
}
