//! The network of the span map head, which predicts one distribution over all segment-aligned spans.
//!
//! The streams are encoded once per video. The query then modulates the segments, and a span's logit combines its two
//! boundaries, its interior and its length.
//!
//! In shapes, `V` is the number of videos in a batch, and `S = T (T + 1) / 2` the number of spans.

mod block;
mod decoding;
mod head;
mod loss;
mod modulation;
mod network;
mod query_encoder;
mod stream_encoder;

pub use self::head::SpanMap;
pub use self::network::{SpanMapEncoding, SpanMapNetwork, SpanMapOutput};
pub use self::query_encoder::EncodedQueries;
