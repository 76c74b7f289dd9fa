//! The local-global video-text interaction (LGI; Mun, Cho and Han, CVPR 2020) between a query and one stream.

mod embedding;
mod global;
mod local;
mod stream;

pub use embedding::SegmentEmbedding;
pub use global::GlobalBlock;
pub use local::LocalBranch;
pub use stream::{EncodedStream, StreamInteraction, StreamOutput};
