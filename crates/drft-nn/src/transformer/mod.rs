//! An inference-only transformer encoder, shared by SigLIP (pre-norm) and BERT (post-norm).
//!
//! Shapes: `B` is the batch size, `T` the number of tokens, and `C` the width.

mod encoder;
mod linear;
mod mlp;
mod norm;

pub use self::encoder::{Encoder, EncoderBlock, EncoderConfig, NormPosition};
pub use self::linear::Linear;
pub use self::mlp::{GeluFormula, Mlp};
pub use self::norm::LayerNorm;
