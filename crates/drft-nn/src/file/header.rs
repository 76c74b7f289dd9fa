//! The versioned JSON header that drft stores in a safetensors file's metadata.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The number of bytes that one parallel task adds to a checksum.
const CHECKSUM_CHUNK_BYTES: usize = 4 << 20;

/// Identifies one of drft's file formats.
#[derive(Clone, Copy, Debug)]
pub struct FileFormat {
    /// The safetensors metadata key that holds the header.
    pub metadata_key: &'static str,
    /// The version that is written, which is also the highest version that can be read.
    pub version: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FileHeader<T> {
    /// The format version.
    #[serde(rename = "format")]
    pub format_version: u64,
    pub content: T,
    /// The CRC-32 of the JSON of `content` followed by all tensor data. Absent in files of drft 0.1.0.
    #[serde(default)]
    pub crc32: Option<u32>,
}

/// Adds `bytes` to `checksum`, using all threads.
pub(super) fn update_checksum(checksum: &mut crc32fast::Hasher, bytes: &[u8]) {
    let hash_chunk = |chunk: &[u8]| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(chunk);
        hasher
    };
    let chunk_checksums: Vec<_> = bytes.par_chunks(CHECKSUM_CHUNK_BYTES).map(hash_chunk).collect();
    for chunk_checksum in &chunk_checksums {
        checksum.combine(chunk_checksum);
    }
}
