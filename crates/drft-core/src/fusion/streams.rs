use burn::prelude::*;

use super::{CoAttention, DynamicFusion};
use crate::config::ModelConfig;
use crate::nn::{ForwardMode, Init};

/// One input of the dynamic fusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FusionBranch {
    /// The index of the stream whose features the branch transforms.
    pub stream_index: usize,
    /// The index of the stream that supplies the co-attention's keys and values. `None` without co-attention.
    pub context_stream_index: Option<usize>,
}

/// Fuses two or more streams by co-attention with an anchor stream, followed by a weighted sum.
#[derive(Module, Debug)]
pub struct StreamFusion {
    /// The blocks in which the anchor attends to a non-anchor stream: one per stream pair, or a single shared block.
    anchors: Vec<CoAttention>,
    /// The block in which each non-anchor stream attends to the anchor. Empty without co-attention.
    others: Vec<CoAttention>,
    weights: DynamicFusion,
    stream_count: usize,
    anchor_index: usize,
}

impl StreamFusion {
    /// Creates a fusion of `stream_count` streams, which pairs the stream at `anchor_index` with each other stream.
    pub fn new(
        config: &ModelConfig,
        stream_count: usize,
        anchor_index: usize,
        initializer: &mut Init,
    ) -> Self {
        let pair_count = if config.uses_co_attention { stream_count - 1 } else { 0 };
        let anchor_block_count = if config.shares_anchor_block { pair_count.min(1) } else { pair_count };
        let mut create_blocks = |block_count: usize| -> Vec<_> {
            (0..block_count)
                .map(|_| {
                    CoAttention::new(
                        config.width,
                        config.co_attention_head_count,
                        config.co_attention_dropout,
                        initializer,
                    )
                })
                .collect()
        };
        let anchor_blocks = create_blocks(anchor_block_count);
        let non_anchor_blocks = create_blocks(pair_count);
        let mut fusion = Self {
            anchors: anchor_blocks,
            others: non_anchor_blocks,
            weights: DynamicFusion::with_equal_weights(),
            stream_count,
            anchor_index,
        };
        if config.learns_fusion_weights {
            fusion.weights =
                DynamicFusion::with_learned_weights(config.width, fusion.list_branches().len(), initializer);
        }
        fusion
    }

    /// Returns the branches in the order of the fusion weights.
    ///
    /// Each non-anchor stream contributes two branches: the anchor attending to that stream, then that stream
    /// attending to the anchor. Without co-attention, there is one branch per stream.
    pub fn list_branches(&self) -> Vec<FusionBranch> {
        if self.others.is_empty() {
            return (0..self.stream_count)
                .map(|stream_index| FusionBranch { stream_index, context_stream_index: None })
                .collect();
        }
        let mut branches = Vec::new();
        for stream_index in (0..self.stream_count).filter(|&stream_index| stream_index != self.anchor_index) {
            branches.push(FusionBranch {
                stream_index: self.anchor_index,
                context_stream_index: Some(stream_index),
            });
            branches.push(FusionBranch { stream_index, context_stream_index: Some(self.anchor_index) });
        }
        branches
    }

    /// Returns the fused features of `stream_features`, and the weight of each branch.
    ///
    /// # Shapes
    ///
    /// - each of `stream_features`: `[B, T, C]`
    /// - `mask`: `[B, T]`
    /// - output: `[B, T, C]` and `[B, branch_count]`
    pub fn forward(
        &self,
        mut stream_features: Vec<Tensor<3>>,
        mask: Tensor<2>,
        mode: &mut ForwardMode,
    ) -> (Tensor<3>, Tensor<2>) {
        if self.others.is_empty() {
            return self.weights.forward(stream_features, mask);
        }
        let anchor_features = stream_features.remove(self.anchor_index);
        let streams_per_block = stream_features.len() / self.anchors.len();
        let mut anchor_outputs = Vec::new();
        for (block, context_features) in self.anchors.iter().zip(stream_features.chunks(streams_per_block)) {
            anchor_outputs.extend(block.forward(
                anchor_features.clone(),
                context_features,
                mask.clone(),
                mode,
            ));
        }
        let mut branch_features = Vec::new();
        for ((block, non_anchor_features), anchor_output) in
            self.others.iter().zip(stream_features).zip(anchor_outputs)
        {
            branch_features.push(anchor_output);
            branch_features.extend(block.forward(
                non_anchor_features,
                std::slice::from_ref(&anchor_features),
                mask.clone(),
                mode,
            ));
        }
        self.weights.forward(branch_features, mask)
    }
}
