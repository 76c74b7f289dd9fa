use burn::prelude::*;
use burn::tensor::activation::softmax;

use super::{GlobalBlock, LocalBranch, SegmentEmbedding};
use crate::config::ModelConfig;
use crate::nn::{AttentionScorer, ForwardMode, Init, compute_weighted_sum};
use crate::text::{EncodedText, PhraseAttention, PhraseAttentionOutput};

/// The video-text interaction for one stream: a local branch per phrase, an attention-weighted sum of the
/// branches, and a stack of global blocks. Its output is the paper's `M` for that stream.
#[derive(Module, Debug)]
pub struct StreamInteraction {
    embedding: SegmentEmbedding,
    phrases: PhraseAttention,
    branches: Vec<LocalBranch>,
    phrase_scorer: AttentionScorer,
    blocks: Vec<GlobalBlock>,
}

/// The query-independent activations of one stream, as returned by [`StreamInteraction::encode_segments`].
#[derive(Clone, Debug)]
pub struct EncodedStream {
    /// The projected segments of each local branch, `[B, T, C]`.
    branch_inputs: Vec<Tensor<3>>,
}

impl EncodedStream {
    /// Concatenates `encoded_streams` along the batch dimension.
    pub(crate) fn concatenate_batches(encoded_streams: &[&Self]) -> Self {
        let concatenate_branch = |branch_index: usize| {
            Tensor::cat(
                encoded_streams
                    .iter()
                    .map(|encoded_stream| encoded_stream.branch_inputs[branch_index].clone())
                    .collect(),
                0,
            )
        };
        Self { branch_inputs: (0..encoded_streams[0].branch_inputs.len()).map(concatenate_branch).collect() }
    }
}

/// The output of a [`StreamInteraction`] for a batch of queries.
#[derive(Clone, Debug)]
pub struct StreamOutput {
    /// The query-conditioned segment features, `[B, T, C]`.
    pub features: Tensor<3>,
    /// Each phrase's attention weights over the words, `[B, N, L]`.
    pub word_attention: Tensor<3>,
}

impl StreamInteraction {
    /// Creates the interaction for a stream of up to `max_segment_count` segments with `input_dim` feature channels.
    pub fn new(
        config: &ModelConfig,
        input_dim: usize,
        max_segment_count: usize,
        initializer: &mut Init,
    ) -> Self {
        let width = config.width;
        Self {
            embedding: SegmentEmbedding::new(config, input_dim, max_segment_count, initializer),
            phrases: PhraseAttention::new(width, config.phrase_count, initializer),
            branches: (0..config.phrase_count)
                .map(|_| LocalBranch::new(width, config.kernel_size, initializer))
                .collect(),
            phrase_scorer: AttentionScorer::new(width, initializer),
            blocks: (0..config.global_block_count)
                .map(|_| GlobalBlock::new(width, config.global_head_count, initializer))
                .collect(),
        }
    }

    /// Computes the query-independent activations of `features`, `[B, T, input_dim]`, with `mask`, `[B, T]`.
    pub fn encode_segments(
        &self,
        features: Tensor<3>,
        mask: Tensor<2>,
        mode: &mut ForwardMode,
    ) -> EncodedStream {
        let segment_embeddings = self.embedding.forward(features, mask, mode);
        let branch_inputs =
            self.branches.iter().map(|branch| branch.project_segments(segment_embeddings.clone())).collect();
        EncodedStream { branch_inputs }
    }

    /// Conditions `encoded_stream` on `encoded_text`.
    ///
    /// # Shapes
    ///
    /// - `encoded_stream`: batch size `B`, or 1 to run every query on the same video
    /// - `mask`: `[B, T]`
    /// - `encoded_text`: batch size `B`
    /// - output: see [`StreamOutput`]
    pub fn forward(
        &self,
        encoded_stream: &EncodedStream,
        mask: Tensor<2>,
        encoded_text: &EncodedText,
        mode: &ForwardMode,
    ) -> StreamOutput {
        let PhraseAttentionOutput { phrase_features, word_attention } = self.phrases.forward(encoded_text);
        let phrase_weights =
            softmax(self.phrase_scorer.forward(Tensor::stack(phrase_features.clone(), 1)), 1);
        let branch_outputs =
            self.branches.iter().zip(&encoded_stream.branch_inputs).zip(phrase_features).map(
                |((branch, segment_features), phrase_vector)| {
                    branch.forward(segment_features.clone(), phrase_vector, mode)
                },
            );
        let mut features = compute_weighted_sum(branch_outputs, phrase_weights);
        for block in &self.blocks {
            features = block.forward(features, mask.clone());
        }
        StreamOutput { features, word_attention }
    }
}
