//! DRFT's inter-modal learning: co-attention between the anchor and each other stream, then dynamic fusion.

mod co_attention;
mod dynamic;
mod streams;

pub use co_attention::CoAttention;
pub use dynamic::DynamicFusion;
pub use streams::{FusionBranch, StreamFusion};
