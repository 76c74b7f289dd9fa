//! A decoder for LZF, the compression filter of h5py.
//!
//! It is implemented here because the only crate that provides it is deprecated.

/// Decompresses `compressed_bytes`. Returns `None` if it is corrupt or expands to more than `max_byte_count`.
pub(super) fn decompress_chunk(mut compressed_bytes: &[u8], max_byte_count: usize) -> Option<Vec<u8>> {
    let mut decompressed_bytes: Vec<u8> = Vec::with_capacity(2 * compressed_bytes.len());
    while let Some(&control_byte) = compressed_bytes.split_off_first() {
        let length_code = usize::from(control_byte >> 5);
        let low_bits = usize::from(control_byte & 31);
        if length_code == 0 {
            decompressed_bytes.extend(compressed_bytes.split_off(..low_bits + 1)?);
        } else {
            let extra_length =
                if length_code == 7 { usize::from(*compressed_bytes.split_off_first()?) } else { 0 };
            let match_distance = (low_bits << 8) + usize::from(*compressed_bytes.split_off_first()?) + 1;
            let match_start_index = decompressed_bytes.len().checked_sub(match_distance)?;
            // Copy one byte at a time, because a back-reference may overlap its own output.
            (match_start_index..match_start_index + length_code + extra_length + 2)
                .for_each(|source_index| decompressed_bytes.push(decompressed_bytes[source_index]));
        }
        if decompressed_bytes.len() > max_byte_count {
            return None;
        }
    }
    Some(decompressed_bytes)
}
