//! Locates, downloads, verifies and caches the networks' weight files.

mod files;
mod published;
mod siglip;

pub use files::{NETWORKS, WeightFiles};
pub use siglip::SiglipFiles;
