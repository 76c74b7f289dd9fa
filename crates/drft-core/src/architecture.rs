//! Dispatches to the network architecture that a model's head selects.

use burn::prelude::*;
use drft_base::Tokens;

use crate::card::ModelCard;
use crate::config::HeadKind;
use crate::error::Result;
use crate::input::{QueryBatch, VideoBatch, build_indices};
use crate::loss::{LossConfig, Losses, Targets};
use crate::network::{Drft, NetworkOutput, VideoEncoding};
use crate::nn::{ForwardMode, Init};
use crate::prediction::{Prediction, decode_predictions};
use crate::span_map::{SpanMapEncoding, SpanMapNetwork};

/// The trainable network of a [`Model`](crate::Model).
#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Network {
    /// The paper's network, with the regression head or the dense head.
    Drft(Drft),
    /// The network of the span map head.
    SpanMap(SpanMapNetwork),
}

/// The query-independent activations of a [`Network`] for a batch of videos.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant)]
pub(crate) enum NetworkEncoding {
    Drft(VideoEncoding),
    SpanMap(SpanMapEncoding),
}

impl NetworkEncoding {
    pub fn as_drft(&self) -> &VideoEncoding {
        let Self::Drft(encoding) = self else { unreachable!("a network receives only its own encodings") };
        encoding
    }

    fn as_span_map(&self) -> &SpanMapEncoding {
        let Self::SpanMap(encoding) = self else { unreachable!("a network receives only its own encodings") };
        encoding
    }

    /// Concatenates `encodings`, which one network produced, along the batch dimension.
    pub fn concatenate_batches(encodings: &[&Self]) -> Self {
        match encodings[0] {
            Self::Drft(_) => {
                let encodings: Vec<_> = encodings.iter().map(|encoding| encoding.as_drft()).collect();
                Self::Drft(VideoEncoding::concatenate_batches(&encodings))
            }
            Self::SpanMap(_) => {
                let encodings: Vec<_> = encodings.iter().map(|encoding| encoding.as_span_map()).collect();
                Self::SpanMap(SpanMapEncoding::concatenate_batches(&encodings))
            }
        }
    }
}

impl Network {
    /// Validates `card` and creates the network that it describes, with weights drawn from `initializer`.
    pub fn new(card: &ModelCard, initializer: &mut Init) -> Result<Self> {
        Ok(match card.config.head {
            HeadKind::Regression | HeadKind::Dense => Self::Drft(Drft::new(card, initializer)?),
            HeadKind::SpanMap => Self::SpanMap(SpanMapNetwork::new(card, initializer)?),
        })
    }

    /// Returns the paper's network, or `None` for the span map head.
    pub fn as_drft(&self) -> Option<&Drft> {
        if let Self::Drft(network) = self { Some(network) } else { None }
    }

    /// Runs the network on `videos` and `queries`, and returns its losses against `targets`.
    pub fn compute_losses(
        &self,
        videos: &VideoBatch,
        queries: &QueryBatch,
        targets: &Targets,
        loss_config: &LossConfig,
        mode: &mut ForwardMode,
    ) -> Losses {
        match self {
            Self::Drft(network) => {
                network.compute_losses(&network.forward(videos, queries, mode), targets, loss_config)
            }
            Self::SpanMap(network) => {
                network.forward(videos, queries, mode).compute_losses(targets, loss_config)
            }
        }
    }

    pub(crate) fn encode_videos(&self, videos: &VideoBatch) -> NetworkEncoding {
        let mode = &mut ForwardMode::new_inference();
        match self {
            Self::Drft(network) => NetworkEncoding::Drft(network.encode_videos(videos, mode)),
            Self::SpanMap(network) => NetworkEncoding::SpanMap(network.encode_videos(videos, mode)),
        }
    }

    /// Returns the prediction for `tokenized_queries[query_indices[i]]` at each batch index `i` of `encoding`.
    /// `query_indices` must be sorted. An `encoding` of one video is broadcast to all queries.
    pub(crate) fn predict_batch(
        &self,
        card: &ModelCard,
        encoding: &NetworkEncoding,
        tokenized_queries: &[Tokens],
        query_indices: &[usize],
        device: &Device,
    ) -> Result<Vec<Prediction>> {
        let first_query_index = query_indices[0];
        let distinct_queries = &tokenized_queries[first_query_index..=query_indices[query_indices.len() - 1]];
        let queries = QueryBatch::new(distinct_queries, device);
        let row_indices = (distinct_queries.len() < query_indices.len()).then(|| {
            build_indices(query_indices.iter().map(|query_index| query_index - first_query_index), device)
        });
        match self {
            Self::Drft(network) => {
                let output = ground_repeated_queries(network, encoding.as_drft(), queries, row_indices);
                decode_predictions(&output, card.resolve_scoring())
            }
            Self::SpanMap(network) => {
                let mode = &mut ForwardMode::new_inference();
                let mut encoded_queries = network.encode_queries(&queries, mode);
                if let Some(row_indices) = row_indices {
                    encoded_queries = encoded_queries.select_batch_rows(row_indices);
                }
                network
                    .ground_queries(encoding.as_span_map(), encoded_queries, None, mode)
                    .decode_predictions(card.streams.len())
            }
        }
    }
}

/// Grounds the rows `row_indices` of `queries`, or all rows if it is `None`. The text encoder runs once per query.
fn ground_repeated_queries(
    network: &Drft,
    encoding: &VideoEncoding,
    mut queries: QueryBatch,
    row_indices: Option<Tensor<1, Int>>,
) -> NetworkOutput {
    let mode = &mut ForwardMode::new_inference();
    let mut encoded_text = network.text.forward(&queries, mode);
    if let Some(row_indices) = row_indices {
        queries = queries.select_batch_rows(row_indices.clone());
        encoded_text = encoded_text.select_batch_rows(row_indices);
    }
    network.ground_encoded_queries(encoding, &queries, encoded_text, mode)
}
