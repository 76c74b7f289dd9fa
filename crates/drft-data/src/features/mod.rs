//! Readers for feature files, and stores that hold one stream of many videos.

mod array;
mod container;
mod format;
mod hdf5;
mod lzf;
mod numpy;
mod safetensors;
mod store;
mod torch;

use std::path::Path;

use drft_base::Features;

pub use self::array::{ArrayOptions, FeatureShape};
pub use self::format::is_feature_file;
pub use self::numpy::write_npy;
pub use self::store::FeatureStore;
pub(crate) use self::store::ID_PLACEHOLDER;
use crate::Result;

/// Reads one video's features from the NumPy, PyTorch, safetensors or HDF5 file at `path`.
pub fn read_features(path: &Path, options: &ArrayOptions) -> Result<Features> {
    store::ArraySource::File(path).read_features(options)
}
