#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod catalog;
mod embeddings;
mod entry;
mod error;
mod files;
mod journal;
mod listing;
mod prune;
mod scan;
mod store;
mod table;
mod thumbnail_cleanup;
mod thumbnails;

pub use catalog::Index;
pub use embeddings::{EmbeddingColumns, QuantizedEmbeddings, QuantizedQuery};
pub use entry::{EntryHeader, IndexEntry};
pub use error::{Error, Result};
pub use journal::Journal;
pub use listing::{IndexedModel, IndexedVideo};
pub use prune::{PruneOptions, PruneReport};
pub use store::TrackStore;
pub use table::{ColumnElement, TrackTable};
