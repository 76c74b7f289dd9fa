//! Seeded random mutations of a file's bytes.

use drft_base::derive_seed;

/// Delimiters and boundary values of the fuzzed formats.
const DICTIONARY_TOKENS: &[&str] = &[
    "0",
    "-1",
    "1e999",
    "NaN",
    "4294967296",
    "18446744073709551615",
    "99999",
    "\"",
    ",",
    ";",
    ":",
    ".",
    "\n",
    "##",
    "{",
    "}",
    "[",
    "]",
    "null",
    "é",
    "\u{feff}",
    "\0",
    "()",
    "1:60:60,5",
];
const MAX_MUTATION_COUNT: usize = 4;
/// The exclusive upper bound on the length of a replaced, duplicated or filled range.
const RANGE_LENGTH_LIMIT: usize = 12;
/// The upper bounds on a mutation's offset. Small offsets are sampled more often, because file headers are at offset 0.
const OFFSET_LIMITS: [usize; 3] = [128, 4096, usize::MAX];

struct SeededRng {
    seed: u64,
    draw_count: u64,
}

impl SeededRng {
    /// Returns a value in `0..upper_bound`, or 0 if `upper_bound` is 0.
    fn sample_below(&mut self, upper_bound: usize) -> usize {
        let random_value = derive_seed(self.seed, self.draw_count) as usize;
        self.draw_count += 1;
        random_value % upper_bound.max(1)
    }

    fn choose_item<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.sample_below(items.len())]
    }
}

/// Returns a copy of `original_bytes` with 1 to `MAX_MUTATION_COUNT` mutations, which depend only on `seed`.
pub fn mutate_bytes(original_bytes: &[u8], seed: u64) -> Vec<u8> {
    let mut rng = SeededRng { seed, draw_count: 0 };
    let mut bytes = original_bytes.to_vec();
    for _ in 0..=rng.sample_below(MAX_MUTATION_COUNT) {
        apply_mutation(&mut bytes, &mut rng);
    }
    bytes
}

/// Applies one mutation. Six of the nine mutation operators preserve the length of `bytes`, to pass a reader's size
/// checks.
fn apply_mutation(bytes: &mut Vec<u8>, rng: &mut SeededRng) {
    let offset_limit = rng.choose_item(&OFFSET_LIMITS).min(bytes.len());
    let start_offset = rng.sample_below(offset_limit);
    let token = rng.choose_item(DICTIONARY_TOKENS).as_bytes();
    let end_offset = bytes.len().min(start_offset + rng.sample_below(RANGE_LENGTH_LIMIT));
    let digit_offset = bytes[start_offset..].iter().position(u8::is_ascii_digit);
    match (rng.sample_below(9), digit_offset) {
        (0, _) => bytes.truncate(start_offset),
        (1, _) => {
            bytes.splice(start_offset..end_offset, token.iter().copied());
        }
        (2, _) => {
            let duplicated_bytes = bytes[start_offset..end_offset].to_vec();
            bytes.splice(start_offset..start_offset, duplicated_bytes);
        }
        (3, _) => bytes[start_offset..end_offset].fill(rng.choose_item(&[0, 0x7f, 0xff])),
        (4..7, Some(digit_offset)) => bytes[start_offset + digit_offset] = rng.choose_item(b"0123456789"),
        (7, _) => {
            for (byte, token_byte) in bytes[start_offset..].iter_mut().zip(token) {
                *byte = *token_byte;
            }
        }
        _ => {
            if let Some(byte) = bytes.get_mut(start_offset) {
                *byte ^= 1 << rng.sample_below(8);
            }
        }
    }
}
