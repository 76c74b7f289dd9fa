//! A video that has been indexed, and the detection of later changes to its file.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use drft_base::FileSignature;
use drft_index::Index;

/// The maximum number of bytes that one search hashes to determine whether files with new timestamps have changed.
const MAX_REHASH_BYTE_COUNT: u64 = 256 << 20;

/// A video file that has an index entry in every track of a model.
#[derive(Clone, Debug)]
pub struct IndexedVideo {
    pub path: PathBuf,
    pub content_hash: String,
    pub duration: f64,
    /// The file's signature when it was hashed.
    pub signature: FileSignature,
}

/// Checks whether files still have the content that was indexed, and hashes at most `MAX_REHASH_BYTE_COUNT` bytes.
pub struct FreshnessChecker<'a> {
    index: &'a Index,
    remaining_byte_count: AtomicU64,
}

impl<'a> FreshnessChecker<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, remaining_byte_count: MAX_REHASH_BYTE_COUNT.into() }
    }

    /// Returns whether the file of `video` exists with the indexed content. If its size exceeds
    /// `remaining_byte_count`, the file is treated as changed if its modification time differs.
    pub fn is_fresh(&self, video: &IndexedVideo) -> bool {
        let Ok(current_signature) = FileSignature::from_path(&video.path) else { return false };
        if current_signature == video.signature {
            return true;
        }
        if current_signature.size() != video.signature.size() {
            return false;
        }
        if let Some(cached_digest) = self.index.get_cached_digest(&video.path) {
            return cached_digest.digest == video.content_hash;
        }
        let subtract_file_size = |byte_count: u64| byte_count.checked_sub(current_signature.size());
        if self
            .remaining_byte_count
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract_file_size)
            .is_ok()
        {
            return self
                .index
                .compute_digest(&video.path)
                .is_ok_and(|current_digest| current_digest.digest == video.content_hash);
        }
        current_signature.has_same_size_and_mtime(&video.signature)
    }
}
