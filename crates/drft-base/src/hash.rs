//! Hashes whose values are stored in files. The hashers in `std` may change between Rust releases.

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// Hashes `bytes` with FNV-1a followed by SplitMix64. The result is identical on every platform and in
/// every release.
pub fn stable_hash(bytes: impl AsRef<[u8]>) -> u64 {
    let hash_byte = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    derive_seed(bytes.as_ref().iter().fold(FNV_OFFSET_BASIS, hash_byte), 0)
}

/// Returns the output at `output_index` of a SplitMix64 generator initialized with `seed`.
pub fn derive_seed(seed: u64, output_index: u64) -> u64 {
    let mut state = seed.wrapping_add(output_index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}
