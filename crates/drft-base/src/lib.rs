//! Types and functions shared by all drft crates: time spans, tokenization, feature resampling and
//! atomic file writes. This crate does not depend on Burn.

#![forbid(unsafe_code)]

mod atomic_write;
mod cancellation;
mod digest;
mod features;
mod files;
mod hash;
mod preparation;
mod recipe;
mod span;
mod text;

pub use atomic_write::{
    TEMPORARY_FILE_PREFIX, rename_with_retry, sync_file, write_atomically, write_private_file_atomically,
};
pub use cancellation::{CancellationToken, Cancelled};
pub use digest::{DigestCache, FileDigest, FileSignature, FileStatus};
pub use features::{Features, FeaturesError, VideoFeatures};
pub use files::{
    create_private_directory, get_cache_directory, get_parent_directory, open_lock_file, read_text,
};
pub use hash::{derive_seed, stable_hash};
pub use preparation::{Control, Preparation, Sampling, SamplingPlan, Segments, Stream, VideoWindow};
pub use recipe::{ClipNetwork, FlowMethod, FlowQuantization, Framing, Placement, Recipe};
pub use span::{Protocol, Span};
pub use text::{Tokens, Vocabulary, normalize_query, normalize_unicode, stem_word, words};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
