//! The DRFT network (Chen, Tsai and Yang, NeurIPS 2021).

use burn::prelude::*;

use crate::card::ModelCard;
use crate::config::HeadKind;
use crate::error::{ConfigError, Result};
use crate::fusion::StreamFusion;
use crate::head::{Head, HeadOutput, MatcherOutput, SegmentMatcher, SpanPrior};
use crate::input::{QueryBatch, VideoBatch};
use crate::interaction::{EncodedStream, StreamInteraction, StreamOutput};
use crate::loss::ContrastiveHead;
use crate::nn::{ForwardMode, Init};
use crate::text::{EncodedText, TextEncoder};

/// The network. It conditions each stream on the query, fuses the streams, and predicts spans with a head.
#[derive(Module, Debug)]
pub struct Drft {
    /// The text encoder, which all streams share.
    pub text: TextEncoder,
    /// The video-text interaction of each stream, in the order of the card's streams.
    pub streams: Vec<StreamInteraction>,
    /// The multi-stream fusion. `None` if there is only one stream.
    pub fusion: Option<StreamFusion>,
    /// The segment-query matcher. `None` for the regression head.
    pub matcher: Option<SegmentMatcher>,
    /// The span prior. Present only for the dense head with `config.uses_span_prior` enabled.
    pub outline: Option<SpanPrior>,
    /// The prediction head.
    pub head: Head,
    /// The projection head of each stream. Only the contrastive loss uses them.
    pub projections: Vec<ContrastiveHead>,
}

/// The query-independent activations of a batch of videos, as returned by [`Drft::encode_videos`].
#[derive(Clone, Debug)]
pub struct VideoEncoding {
    encoded_streams: Vec<EncodedStream>,
    mask: Tensor<2>,
    durations: Tensor<2>,
    matcher_embeddings: Option<Tensor<3>>,
    span_prior_embeddings: Option<Tensor<3>>,
}

impl VideoEncoding {
    /// Concatenates `encodings` along the batch dimension. They must have the same segment count.
    pub fn concatenate_batches(encodings: &[&Self]) -> Self {
        let concatenate_stream = |stream_index: usize| {
            let encoded_streams: Vec<_> =
                encodings.iter().map(|encoding| &encoding.encoded_streams[stream_index]).collect();
            EncodedStream::concatenate_batches(&encoded_streams)
        };
        let concatenate_optional_field = |get_field: fn(&Self) -> Option<Tensor<3>>| {
            let tensors: Option<Vec<_>> = encodings.iter().map(|encoding| get_field(encoding)).collect();
            tensors.map(|tensors| Tensor::cat(tensors, 0))
        };
        Self {
            encoded_streams: (0..encodings[0].encoded_streams.len()).map(concatenate_stream).collect(),
            mask: Tensor::cat(encodings.iter().map(|encoding| encoding.mask.clone()).collect(), 0),
            matcher_embeddings: concatenate_optional_field(|encoding| encoding.matcher_embeddings.clone()),
            span_prior_embeddings: concatenate_optional_field(|encoding| {
                encoding.span_prior_embeddings.clone()
            }),
            durations: Tensor::cat(encodings.iter().map(|encoding| encoding.durations.clone()).collect(), 0),
        }
    }
}

/// The output of each stage of the network for a batch of queries.
#[derive(Clone, Debug)]
pub struct NetworkOutput {
    /// The word and sentence features.
    pub encoded_text: EncodedText,
    /// The output of each stream before fusion.
    pub stream_outputs: Vec<StreamOutput>,
    /// The fused segment features, `[B, T, C]`.
    pub fused_features: Tensor<3>,
    /// The fusion weights, `[B, branch_count]`, in the order of [`StreamFusion::list_branches`]. `None` if
    /// there is one stream.
    pub fusion_weights: Option<Tensor<2>>,
    /// The matcher's embeddings, if the network has a matcher.
    pub matcher_output: Option<MatcherOutput>,
    /// The log-probabilities of the `S` segment-aligned spans, `[B, S]`, if the network has a span prior.
    pub span_log_priors: Option<Tensor<2>>,
    /// The prediction head's output.
    pub head_output: HeadOutput,
}

impl Drft {
    /// Validates `card` and creates the network that it describes, with weights drawn from `initializer`.
    pub fn new(card: &ModelCard, initializer: &mut Init) -> Result<Self> {
        card.validate()?;
        if card.config.head == HeadKind::SpanMap {
            return Err(ConfigError::SpanMapHeadInPaperNetwork.into());
        }
        let config = &card.config;
        let segment_count = card.preparation.segment_count;
        let stream_count = card.streams.len();
        let anchor_index = card.find_anchor_index().unwrap_or(0);
        // The order of construction determines which random values each layer receives.
        Ok(Self {
            text: TextEncoder::new(config, card.select_word_source(), initializer),
            streams: card
                .streams
                .iter()
                .map(|stream| StreamInteraction::new(config, stream.dim, segment_count, initializer))
                .collect(),
            fusion: (stream_count > 1)
                .then(|| StreamFusion::new(config, stream_count, anchor_index, initializer)),
            matcher: (config.head == HeadKind::Dense).then(|| {
                SegmentMatcher::new(&card.streams, card.select_word_source(), config.width, initializer)
            }),
            head: Head::new(config, segment_count, initializer),
            projections: (0..stream_count).map(|_| ContrastiveHead::new(config.width, initializer)).collect(),
            outline: config.has_span_prior().then(|| {
                SpanPrior::new(
                    stream_count,
                    segment_count,
                    card.select_word_source(),
                    config.width,
                    initializer,
                )
            }),
        })
    }

    /// Runs [`encode_videos`](Self::encode_videos) on `videos`, then
    /// [`ground_queries`](Self::ground_queries) on `queries`.
    ///
    /// # Shapes
    ///
    /// - `videos`: batch size `B`, or 1 to run every query on the same video
    /// - `queries`: batch size `B`
    /// - output: see the fields of [`NetworkOutput`]
    pub fn forward(
        &self,
        videos: &VideoBatch,
        queries: &QueryBatch,
        mode: &mut ForwardMode,
    ) -> NetworkOutput {
        self.ground_queries(&self.encode_videos(videos, mode), queries, mode)
    }

    /// Computes the query-independent activations of `videos`, which can be reused across queries.
    pub fn encode_videos(&self, videos: &VideoBatch, mode: &mut ForwardMode) -> VideoEncoding {
        let mask = videos.mask.clone();
        let encode_stream = |(interaction, features): (&StreamInteraction, &Tensor<3>)| {
            interaction.encode_segments(features.clone(), mask.clone(), mode)
        };
        VideoEncoding {
            encoded_streams: self.streams.iter().zip(&videos.features).map(encode_stream).collect(),
            mask,
            durations: videos.durations.clone(),
            matcher_embeddings: self.matcher.as_ref().map(|matcher| matcher.embed_segments(videos, mode)),
            span_prior_embeddings: self.outline.as_ref().map(|span_prior| span_prior.embed_segments(videos)),
        }
    }

    /// Grounds each of `queries` in the video at the same batch index. A batch of one video is broadcast to all
    /// queries.
    pub fn ground_queries(
        &self,
        video_encoding: &VideoEncoding,
        queries: &QueryBatch,
        mode: &mut ForwardMode,
    ) -> NetworkOutput {
        self.ground_encoded_queries(video_encoding, queries, self.text.forward(queries, mode), mode)
    }

    /// Grounds `queries` in `video_encoding`, given the text encoder's output `encoded_text` for those queries.
    pub(crate) fn ground_encoded_queries(
        &self,
        video_encoding: &VideoEncoding,
        queries: &QueryBatch,
        encoded_text: EncodedText,
        mode: &mut ForwardMode,
    ) -> NetworkOutput {
        let [batch_size, _] = queries.mask.dims();
        let [_, segment_count] = video_encoding.mask.dims();
        let mask = video_encoding.mask.clone().expand([batch_size, segment_count]);
        let mut stream_outputs = Vec::new();
        for (interaction, encoded_stream) in self.streams.iter().zip(&video_encoding.encoded_streams) {
            stream_outputs.push(interaction.forward(encoded_stream, mask.clone(), &encoded_text, mode));
        }
        let (fused_features, fusion_weights) = match &self.fusion {
            Some(fusion) => {
                let features =
                    stream_outputs.iter().map(|stream_output| stream_output.features.clone()).collect();
                let (fused_features, weights) = fusion.forward(features, mask.clone(), mode);
                (fused_features, Some(weights))
            }
            None => (stream_outputs[0].features.clone(), None),
        };
        let matcher_output = self
            .matcher
            .as_ref()
            .zip(video_encoding.matcher_embeddings.clone())
            .map(|(matcher, segment_embeddings)| matcher.forward(segment_embeddings, queries, mode));
        let span_log_priors = self.outline.as_ref().zip(video_encoding.span_prior_embeddings.clone()).map(
            |(span_prior, segment_embeddings)| {
                span_prior.forward(segment_embeddings, video_encoding.durations.clone(), queries, mode)
            },
        );
        let head_output = self.head.forward(
            fused_features.clone(),
            mask,
            video_encoding.durations.clone(),
            encoded_text.sentence_embedding.clone(),
        );
        NetworkOutput {
            encoded_text,
            stream_outputs,
            fused_features,
            fusion_weights,
            matcher_output,
            span_log_priors,
            head_output,
        }
    }
}
