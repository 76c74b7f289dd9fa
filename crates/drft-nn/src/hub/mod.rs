//! HTTP downloads, and files from the Hugging Face hub in the cache that its other clients use.
//!
//! [`Downloader`] transfers one URL to one file, with timeouts, retries, resumption and verification.
//! [`Repository`] uses it to populate the hub's cache. [`HubSettings`] lists the environment variables.

mod cache;
mod download;
mod error;
mod lock;
mod repository;
mod settings;
#[cfg(test)]
mod tests;

pub use download::{DownloadRequest, Downloader, compute_sha256, is_sha256};
pub use error::{DownloadError, Error};
pub use lock::DownloadLock;
pub use repository::Repository;
pub use settings::HubSettings;

/// A callback that receives a label, the number of bytes received, and the total size if it is known.
///
/// The label is the file's name. The first call with each label, and no later one, reports 0 bytes.
/// If another process is downloading the file, there is first one call whose label is the file's name
/// followed by `(waiting for another process)`.
pub type DownloadProgressCallback<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);
