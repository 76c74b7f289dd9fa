//! Trainable layers with a channels-last layout. Where Burn and PyTorch differ in initialization or behavior,
//! these layers match PyTorch.

mod convolution;
mod forward_mode;
mod initializer;
mod linear;
mod masked_reduction;
mod norm;
mod scorer;

pub use convolution::TemporalConv;
pub use forward_mode::ForwardMode;
pub use initializer::Init;
pub use linear::Linear;
pub use masked_reduction::{compute_masked_mean, compute_masked_softmax, compute_weighted_sum};
pub use norm::{BatchNormRelu, ResidualLayerNorm};
pub use scorer::AttentionScorer;
