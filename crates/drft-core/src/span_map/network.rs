use burn::module::Param;
use burn::prelude::*;

use super::block::ConvolutionBlock;
use super::head::{SpanMap, SpanMapHead};
use super::modulation::{QueryModulation, VideoAssignment, attenuate_gradient};
use super::query_encoder::{EncodedQueries, QueryEncoder};
use super::stream_encoder::StreamEncoder;
use crate::card::ModelCard;
use crate::error::Result;
use crate::fusion::StreamFusion;
use crate::head::compute_log_duration;
use crate::input::{QueryBatch, VideoBatch};
use crate::nn::{ForwardMode, Init, Linear, ResidualLayerNorm};

/// The bound of the uniform distribution that initializes the position embeddings.
const POSITION_INITIALIZATION_BOUND: f32 = 0.035;
/// The dropout probability of the sentence embedding that is added to every segment.
const SENTENCE_DROPOUT_RATE: f64 = 0.3;
/// The number of blocks between the modulation and the head.
const BLOCK_COUNT: usize = 2;

/// The network of the span map head.
#[derive(Module, Debug)]
pub struct SpanMapNetwork {
    text: QueryEncoder,
    streams: Vec<StreamEncoder>,
    /// One modulation per stream with co-attention or learned weights, and otherwise one for the sum of the streams.
    modulations: Vec<QueryModulation>,
    /// The paper's fusion, if there are several streams and co-attention is enabled.
    pub(crate) fusion: Option<StreamFusion>,
    /// The position embeddings, `[T, C]`.
    positions: Param<Tensor<2>>,
    /// The projection of the video's log duration.
    duration: Linear,
    /// The projection of the sentence embedding that is added to every segment.
    sentence: Linear,
    blocks: Vec<ConvolutionBlock>,
    norm: ResidualLayerNorm,
    head: SpanMapHead,
}

/// The query-independent activations of a batch of videos, as returned by [`SpanMapNetwork::encode_videos`].
#[derive(Clone, Debug)]
pub struct SpanMapEncoding {
    /// The input of each modulation, `[V, T, C]`.
    segments: Vec<Tensor<3>>,
    /// The embeddings of each segment's position, its similarities to its neighbors and its video's duration,
    /// `[V, T, C]`.
    structure_embeddings: Tensor<3>,
}

/// The output of a [`SpanMapNetwork`] for a batch of queries.
#[derive(Clone, Debug)]
pub struct SpanMapOutput {
    /// The distribution over spans, given that the query occurs.
    pub span_map: SpanMap,
    /// The logit that each query describes each segment of its video, `[B, T]`.
    pub match_logits: Tensor<2>,
    /// The match logits of each query in every video of the batch, `[B, V, T]`.
    pub batch_match_logits: Tensor<3>,
    /// The pooling weights of the words, `[B, L]`.
    pub word_attention: Tensor<2>,
    /// The weight of each co-attention branch or, without co-attention, each stream's fraction of the squared gains,
    /// `[B, branch_count]`.
    pub fusion_weights: Tensor<2>,
}

impl SpanMapEncoding {
    /// Concatenates `encodings` along the batch dimension.
    pub fn concatenate_batches(encodings: &[&Self]) -> Self {
        let concatenate_segments = |input_index: usize| {
            Tensor::cat(encodings.iter().map(|encoding| encoding.segments[input_index].clone()).collect(), 0)
        };
        let structure_embeddings = encodings.iter().map(|encoding| encoding.structure_embeddings.clone());
        Self {
            segments: (0..encodings[0].segments.len()).map(concatenate_segments).collect(),
            structure_embeddings: Tensor::cat(structure_embeddings.collect(), 0),
        }
    }
}

impl SpanMapNetwork {
    /// The maximum segment count. The number of spans is quadratic in the segment count.
    pub const MAX_SEGMENT_COUNT: usize = 128;

    /// Validates `card` and creates the network that it describes, with weights drawn from `initializer`.
    pub fn new(card: &ModelCard, initializer: &mut Init) -> Result<Self> {
        card.validate()?;
        let config = &card.config;
        let width = config.width;
        let segment_count = card.preparation.segment_count;
        let stream_count = card.streams.len();
        let has_fusion = stream_count > 1 && config.uses_co_attention;
        let modulation_count = if has_fusion || config.learns_fusion_weights { stream_count } else { 1 };
        let anchor_index = card.find_anchor_index().unwrap_or(0);
        Ok(Self {
            text: QueryEncoder::new(config, card.select_word_source(), initializer),
            streams: card
                .streams
                .iter()
                .map(|stream| StreamEncoder::new(config, stream.dim, initializer))
                .collect(),
            modulations: (0..modulation_count).map(|_| QueryModulation::new(width, initializer)).collect(),
            fusion: has_fusion.then(|| StreamFusion::new(config, stream_count, anchor_index, initializer)),
            positions: initializer
                .create_bounded_uniform_parameter([segment_count, width], POSITION_INITIALIZATION_BOUND),
            duration: Linear::new(1, width, initializer),
            sentence: Linear::new(width, width, initializer),
            blocks: (0..BLOCK_COUNT).map(|_| ConvolutionBlock::new(config, initializer)).collect(),
            norm: ResidualLayerNorm::new(width, initializer),
            head: SpanMapHead::new(width, segment_count, initializer),
        })
    }

    /// Grounds each of `queries` in its video of `videos`, which [`QueryBatch::video_indices`] selects.
    ///
    /// # Shapes
    ///
    /// - `videos`: batch size `V`, with exactly the model's segment count
    /// - `queries`: batch size `B`
    /// - output: see the fields of [`SpanMapOutput`]
    pub fn forward(
        &self,
        videos: &VideoBatch,
        queries: &QueryBatch,
        mode: &mut ForwardMode,
    ) -> SpanMapOutput {
        let encoding = self.encode_videos(videos, mode);
        self.ground_queries(
            &encoding,
            self.encode_queries(queries, mode),
            queries.video_indices.as_deref(),
            mode,
        )
    }

    /// Computes the query-independent activations of `videos`, which can be reused across queries.
    pub fn encode_videos(&self, videos: &VideoBatch, mode: &mut ForwardMode) -> SpanMapEncoding {
        let duration_embeddings = self.duration.forward(compute_log_duration(videos.durations.clone()));
        let mut structure_embeddings =
            self.positions.val().unsqueeze::<3>() + duration_embeddings.unsqueeze_dim(1);
        let mut segments = Vec::new();
        for ((encoder, features), context_vectors) in
            self.streams.iter().zip(&videos.features).zip(&videos.context_vectors)
        {
            structure_embeddings = structure_embeddings + encoder.embed_similarities(features.clone());
            segments.push(encoder.forward(features.clone(), context_vectors.clone(), mode));
        }
        if self.modulations.len() == 1 {
            segments = segments.into_iter().reduce(Tensor::add).into_iter().collect();
        }
        SpanMapEncoding { segments, structure_embeddings }
    }

    /// Computes the video-independent activations of `queries`.
    pub fn encode_queries(&self, queries: &QueryBatch, mode: &mut ForwardMode) -> EncodedQueries {
        self.text.forward(queries, mode)
    }

    /// Grounds each of `queries` in the video of `encoding` at its entry of `video_indices`. Without
    /// `video_indices`, a query has the video at its own batch index, or the only video.
    pub fn ground_queries(
        &self,
        encoding: &SpanMapEncoding,
        queries: EncodedQueries,
        video_indices: Option<&[usize]>,
        mode: &mut ForwardMode,
    ) -> SpanMapOutput {
        let EncodedQueries { sentence_embedding, word_attention } = queries;
        let [batch_size, _] = sentence_embedding.dims();
        let [video_count, segment_count, _] = encoding.structure_embeddings.dims();
        let device = sentence_embedding.device();
        let default_indices: Vec<_> = (0..batch_size).map(|batch_index| batch_index % video_count).collect();
        let assignment =
            VideoAssignment::new(video_indices.unwrap_or(&default_indices), video_count, &device);

        // The segments' content reaches the head only through the modulations, which limits overfitting.
        let sentence_shift =
            self.sentence.forward(mode.apply_dropout(sentence_embedding.clone(), SENTENCE_DROPOUT_RATE));
        let mut segments = assignment.gather_segments(encoding.structure_embeddings.clone())
            + sentence_shift.unsqueeze_dim(1);
        let mut branches = Vec::new();
        let mut batch_match_logits = Tensor::zeros([batch_size, video_count, segment_count], &device);
        let mut squared_gain_norms = Vec::new();
        for (modulation, input_segments) in self.modulations.iter().zip(&encoding.segments) {
            let output = modulation.forward(
                input_segments.clone(),
                sentence_embedding.clone(),
                &assignment,
                segments.clone(),
                mode,
            );
            if self.fusion.is_some() {
                branches.push(output.segments);
            } else {
                segments = output.segments;
            }
            batch_match_logits = batch_match_logits + output.batch_match_logits;
            squared_gain_norms.push(output.squared_gain_norm + f32::EPSILON);
        }
        let (segments, fusion_weights) = match &self.fusion {
            Some(fusion) => {
                fusion.forward(branches, Tensor::ones([batch_size, segment_count], &device), mode)
            }
            None => {
                let squared_gain_norms =
                    Tensor::cat(squared_gain_norms, 1).expand([batch_size, self.streams.len()]);
                (segments, squared_gain_norms.clone() / squared_gain_norms.sum_dim(1))
            }
        };

        let segments = self.blocks.iter().fold(segments, |segments, block| block.forward(segments, mode));
        let match_logits = assignment.gather_logits(batch_match_logits.clone());
        let span_map = self.head.forward(
            self.norm.forward_without_skip(segments),
            attenuate_gradient(match_logits.clone(), mode),
        );
        SpanMapOutput { span_map, match_logits, batch_match_logits, word_attention, fusion_weights }
    }
}
