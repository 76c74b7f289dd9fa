//! Networks that encode a clip of frames as one vector.

mod c3d;
mod i3d;

pub use c3d::{C3d, C3dClassifier};
pub use i3d::I3d;
