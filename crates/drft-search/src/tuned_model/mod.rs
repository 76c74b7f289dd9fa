//! Loads and saves the file of a fine-tuned model.

mod migration;

use std::collections::BTreeSet;
use std::path::Path;

use drft_base::Recipe;
use drft_core::{Device, FileError, Grounder, Model, ModelCard};
use drft_nn::file::{FileFormat, NamedTensor, StoragePrecision, TensorFile, collect_tensors, write_tensors};
use drft_nn::ops;
use serde::{Deserialize, Serialize};

use crate::adapter::Adapter;
use crate::adapter::matcher::{AnchorParameters, Matcher};
use crate::error::{Error, Result};
use crate::localize::weights::TunedWeights;

const FILE_FORMAT: FileFormat = FileFormat { metadata_key: "drft.tuned", version: 2 };
const ANCHORS_TENSOR_NAME: &str = "tuned.anchors";
const PARAMETERS_TENSOR_NAME: &str = "tuned.values";
const MAX_CHANNEL_COUNT: usize = 65_536;

/// The outcome of fine-tuning on a label file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TuningReport {
    /// The number of labeled moments that were used for fine-tuning.
    #[serde(rename = "labels")]
    pub label_count: usize,
    /// The number of distinct videos that contain labeled moments.
    #[serde(rename = "videos")]
    pub video_count: usize,
    /// The number of queries that were scored in cross-validation.
    #[serde(rename = "held_out")]
    pub held_out_query_count: usize,
    /// The pretrained model's mIoU on the held-out queries.
    #[serde(rename = "before")]
    pub pretrained_miou: f64,
    /// The fine-tuned model's mIoU on the held-out queries.
    #[serde(rename = "after")]
    pub tuned_miou: f64,
    /// Whether the mIoU gain is statistically significant. If false, the model returns the pretrained model's answers.
    #[serde(rename = "helped")]
    pub has_significant_gain: bool,
    /// The input streams of DRFT's network. Empty if the model has no network.
    #[serde(rename = "streams")]
    pub stream_names: Vec<String>,
}

/// The metadata of a fine-tuned model.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TunedCard {
    /// The SHA-256 of the SigLIP weights.
    #[serde(rename = "siglip")]
    pub siglip_digest: String,
    /// The recipe of the network's auxiliary streams.
    pub recipe: Option<Recipe>,
    pub weights: TunedWeights,
    pub report: TuningReport,
    /// The content hashes of the labeled videos, with which evaluation detects training data. `None` if unknown.
    #[serde(rename = "training_videos")]
    pub training_content_hashes: Option<BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
struct FileHeader {
    card: TunedCard,
    #[serde(rename = "dim")]
    channel_count: usize,
    #[serde(rename = "anchors")]
    anchor_count: usize,
    #[serde(rename = "network")]
    network_card: Option<ModelCard>,
}

pub(crate) struct TunedModel {
    pub card: TunedCard,
    pub adapter: Adapter,
}

impl TuningReport {
    /// Reads the report of the fine-tuned model at `model_path`. Returns `None` if `model_path` is not a fine-tuned
    /// model.
    pub fn from_model_file(model_path: &Path) -> Result<Option<Self>> {
        if !TunedModel::is_model_file(model_path) {
            return Ok(None);
        }
        Ok(Some(TunedModel::load(model_path)?.card.report))
    }
}

impl TunedModel {
    pub fn is_model_file(model_path: &Path) -> bool {
        TensorFile::open_without_header(model_path)
            .is_ok_and(|tensor_file| tensor_file.has_format(FILE_FORMAT))
    }

    /// Loads the model at `model_path` on the CPU.
    pub fn load(model_path: &Path) -> Result<Self> {
        let (tensor_file, mut header) = TensorFile::open(model_path, FILE_FORMAT)?;
        migration::migrate_header(&mut header);
        let FileHeader { card, channel_count, anchor_count, network_card } = serde_json::from_value(header)
            .map_err(|error| {
            FileError::MalformedContent(format!("invalid header: {error}")).with_path(model_path)
        })?;
        if !(1..=MAX_CHANNEL_COUNT).contains(&channel_count)
            || !card.siglip_digest.bytes().all(|digit| digit.is_ascii_hexdigit())
        {
            return Err(Error::InvalidTunedHeader {
                model_path: model_path.into(),
                channel_count,
                siglip_digest: card.siglip_digest,
            });
        }
        let device = Device::flex();
        let mut adapter = Adapter::create_empty(channel_count);
        if anchor_count > 0 {
            let read_matrix = |tensor_name, column_count| {
                tensor_file
                    .read_tensor(tensor_name, &[anchor_count, column_count], &device)
                    .map(ops::copy_to_host)
            };
            adapter.matcher.anchors = read_matrix(ANCHORS_TENSOR_NAME, channel_count)?;
            adapter.matcher.parameters =
                read_matrix(PARAMETERS_TENSOR_NAME, AnchorParameters::get_row_length(channel_count))?;
        }
        if let Some(network_card) = network_card {
            let untrained_model = Model::new(network_card, 0, &device)?;
            adapter.network = Some(Grounder::new(&Model {
                network: tensor_file.load_module(untrained_model.network)?,
                ..untrained_model
            }));
        }
        Ok(Self { card, adapter })
    }

    pub fn save(&self, model_path: &Path) -> Result<()> {
        let Matcher { channel_count, anchors, parameters } = &self.adapter.matcher;
        let anchor_count = self.adapter.matcher.count_anchors();
        let create_matrix = |tensor_name: &str, values: &[f32]| NamedTensor {
            name: tensor_name.into(),
            dims: vec![anchor_count, values.len() / anchor_count],
            values: ops::build_tensor([values.len()], &Device::flex(), |tensor_values| {
                tensor_values.copy_from_slice(values)
            }),
        };
        let mut tensors = Vec::new();
        if anchor_count > 0 {
            tensors.push(create_matrix(ANCHORS_TENSOR_NAME, anchors));
            tensors.push(create_matrix(PARAMETERS_TENSOR_NAME, parameters));
        }
        let network_model = self.adapter.network.as_ref().map(Grounder::model);
        if let Some(model) = network_model {
            tensors.extend(collect_tensors(&model.network));
        }
        let header = FileHeader {
            card: self.card.clone(),
            channel_count: *channel_count,
            anchor_count,
            network_card: network_model.map(|model| model.card.clone()),
        };
        Ok(write_tensors(model_path, FILE_FORMAT, &header, &tensors, StoragePrecision::F32)?)
    }
}
