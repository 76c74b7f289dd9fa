//! A model and its safetensors file.

use std::path::Path;
use std::sync::Arc;

use burn::prelude::*;
use drft_nn::FileError;

use crate::architecture::Network;
use crate::card::ModelCard;
use crate::config::HeadKind;
use crate::error::{Error, Result};
use crate::file::{self, NamedTensor, StoragePrecision, TensorFile};
use crate::fusion::FusionBranch;

use crate::nn::Init;
use crate::text::SentenceEncoder;

/// The model file's safetensors metadata key and format version.
const FILE_FORMAT: file::FileFormat = file::FileFormat { metadata_key: "drft", version: 3 };
/// The prefix of the sentence encoder's tensor names.
const ENCODER_TENSOR_NAME_PREFIX: &str = "encoder.";

/// The contents of a model file.
#[derive(Clone, Debug)]
pub struct Model {
    /// The architecture, preprocessing and training metadata.
    pub card: ModelCard,
    /// The trainable network.
    pub network: Network,
    /// The frozen sentence encoder. Present if `card.encoder` is set.
    pub encoder: Option<Arc<SentenceEncoder>>,
}

impl Model {
    /// Creates a model without a sentence encoder, with weights initialized from `seed`.
    pub fn new(card: ModelCard, seed: u64, device: &Device) -> Result<Self> {
        Self::with_encoder(card, None, seed, device)
    }

    /// Creates a model with weights initialized from `seed`. If `encoder` is given, it embeds the queries.
    pub fn with_encoder(
        mut card: ModelCard,
        encoder: Option<Arc<SentenceEncoder>>,
        seed: u64,
        device: &Device,
    ) -> Result<Self> {
        card.encoder = encoder.as_ref().map(|encoder| encoder.card.clone());
        if card.config.head == HeadKind::Dense {
            // Store the weights explicitly, so that a saved model does not depend on the defaults.
            card.scoring = Some(card.resolve_scoring());
        }
        let network = Network::new(&card, &mut Init::new(seed, device))?;
        Ok(Self { card, network, encoder })
    }

    /// Returns true if `path` is a model file of any format version.
    pub fn is_model_file(path: &Path) -> bool {
        TensorFile::open_without_header(path).is_ok_and(|tensor_file| tensor_file.has_format(FILE_FORMAT))
    }

    /// Loads the model file at `path` onto `device`.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let path = path.as_ref();
        let (tensor_file, card): (_, ModelCard) = TensorFile::open(path, FILE_FORMAT)?;
        Self::from_tensor_file(&tensor_file, card, device).map_err(|error| match error {
            Error::InvalidConfig(error) => {
                FileError::MalformedContent(error.to_string()).with_path(path).into()
            }
            unmapped_error => unmapped_error,
        })
    }

    fn from_tensor_file(tensor_file: &TensorFile, card: ModelCard, device: &Device) -> Result<Self> {
        let read_encoder_tensor = |tensor_name: &str, dims: &[usize], device: &Device| {
            Ok(tensor_file.read_tensor(
                &format!("{ENCODER_TENSOR_NAME_PREFIX}{tensor_name}"),
                dims,
                device,
            )?)
        };
        let encoder = card
            .encoder
            .clone()
            .map(|encoder_card| SentenceEncoder::new(encoder_card, device, read_encoder_tensor))
            .transpose()?;
        let initial_model = Self::with_encoder(card, encoder.map(Arc::new), 0, device)?;
        Ok(Self { network: tensor_file.load_module(initial_model.network)?, ..initial_model })
    }

    /// Writes the model to `path` atomically, storing its weights in `precision`. The output is deterministic.
    pub fn save(&self, path: impl AsRef<Path>, precision: StoragePrecision) -> Result<()> {
        let mut tensors = file::collect_tensors(&self.network);
        if let Some(encoder) = &self.encoder {
            for tensor in encoder.tensors.iter().cloned() {
                tensors.push(NamedTensor {
                    name: format!("{ENCODER_TENSOR_NAME_PREFIX}{}", tensor.name),
                    ..tensor
                });
            }
        }
        Ok(file::write_tensors(path.as_ref(), FILE_FORMAT, &self.card, &tensors, precision)?)
    }

    /// Returns the number of trainable parameters, which excludes batch normalization's running statistics.
    pub fn count_parameters(&self) -> usize {
        file::collect_shapes(&self.network)
            .into_iter()
            .filter(|(tensor_name, _)| !tensor_name.contains(".running_"))
            .map(|(_, dims)| dims.iter().product::<usize>())
            .sum()
    }

    /// Returns the names of the fusion branches, or the stream's name if the model has only one stream.
    pub fn format_branch_names(&self) -> Vec<String> {
        let stream_names = self.card.stream_names();
        let fusion = match &self.network {
            Network::Drft(network) => &network.fusion,
            Network::SpanMap(network) => &network.fusion,
        };
        let Some(fusion) = fusion else { return stream_names };
        let format_branch_name =
            |FusionBranch { stream_index, context_stream_index }| match context_stream_index {
                Some(context_stream_index) => {
                    format!(
                        "{} attending to {}",
                        stream_names[stream_index], stream_names[context_stream_index]
                    )
                }
                None => stream_names[stream_index].clone(),
            };
        fusion.list_branches().into_iter().map(format_branch_name).collect()
    }
}
