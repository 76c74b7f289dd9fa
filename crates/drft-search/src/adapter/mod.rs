//! The adapter: the parameters that fine-tuning learns from labels, applied to one query at a time.

pub mod length_prior;
pub mod matcher;
pub mod network;

use drft_core::Grounder;
use drft_video::siglip::l2_normalize;

use self::matcher::{Matcher, QueryMatch};
use self::network::NetworkQuery;
use crate::vector_math::subtract_vectors;

pub struct Adapter {
    pub matcher: Matcher,
    /// DRFT's network, if it was trained on auxiliary streams and increased the cross-validated mIoU.
    pub network: Option<Grounder>,
}

/// The adapter's parameters for one sentence.
pub struct QueryAdaptation {
    pub matcher: QueryMatch,
    pub network: Option<NetworkQuery>,
}

/// Subtracts `background_embedding` from a sentence's `embedding`, and scales the result to unit length.
pub fn center_and_normalize(embedding: &[f32], background_embedding: &[f32]) -> Vec<f32> {
    l2_normalize(&subtract_vectors(embedding, background_embedding))
}

impl Adapter {
    /// Returns an adapter for embeddings of `channel_count` channels that has no anchors and no network.
    pub fn create_empty(channel_count: usize) -> Self {
        Self { matcher: Matcher::create_empty(channel_count), network: None }
    }

    /// Returns `None` if the sentence is not similar to any labeled sentence. `centered_embedding` is the result of
    /// [`center_and_normalize`].
    pub fn adapt_query(&self, centered_embedding: &[f32]) -> Option<QueryAdaptation> {
        Some(QueryAdaptation {
            matcher: self.matcher.match_query(centered_embedding)?,
            network: self.network.as_ref().map(|grounder| NetworkQuery::new(grounder, centered_embedding)),
        })
    }
}
