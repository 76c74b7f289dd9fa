//! Compares a video with the fingerprint in a feature directory's record. A fingerprint is either the index's content
//! hash or, in directories of release 0.1.0, a hash of sampled blocks, which cannot be converted without the video.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use drft_base::stable_hash;
use drft_index::Index;

/// The number of hexadecimal digits in a sampled fingerprint.
const SAMPLED_FINGERPRINT_DIGIT_COUNT: usize = 16;
const SAMPLED_BLOCK_COUNT: u64 = 8;
const SAMPLED_BLOCK_BYTE_COUNT: u64 = 16 << 10;

/// Returns whether the file at `video_path` is readable and its content has the hash `fingerprint`.
pub fn matches_fingerprint(index: &Index, video_path: &Path, fingerprint: &str) -> bool {
    if fingerprint.len() == SAMPLED_FINGERPRINT_DIGIT_COUNT {
        compute_sampled_fingerprint(video_path)
            .is_ok_and(|actual_fingerprint| actual_fingerprint == fingerprint)
    } else {
        index.compute_digest(video_path).is_ok_and(|file_digest| file_digest.digest == fingerprint)
    }
}

/// Hashes the size of the file at `video_path`, and `SAMPLED_BLOCK_COUNT` evenly spaced blocks of its content.
fn compute_sampled_fingerprint(video_path: &Path) -> io::Result<String> {
    let mut file = File::open(video_path)?;
    let file_size = file.metadata()?.len();
    let mut sampled_bytes = file_size.to_le_bytes().to_vec();
    for block_index in 0..SAMPLED_BLOCK_COUNT {
        file.seek(SeekFrom::Start(file_size / SAMPLED_BLOCK_COUNT * block_index))?;
        file.by_ref().take(SAMPLED_BLOCK_BYTE_COUNT).read_to_end(&mut sampled_bytes)?;
    }
    Ok(format!("{:016x}", stable_hash(sampled_bytes)))
}
