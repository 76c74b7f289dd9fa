//! Tracks, and the extractors that compute them from videos.

pub mod frames;
pub mod recipe;

use std::path::Path;
use std::sync::Arc;

use drft_core::Device;
use drft_index::{EntryHeader, Index, TrackStore, TrackTable};
use drft_media::VideoFile;

use crate::error::Result;
use crate::event::Observer;

/// Receives consecutive rows of a track, and the end time of the last row in seconds. An empty table only reports
/// progress up to that time, and checks for cancellation.
pub type RowSink<'a> = &'a mut dyn FnMut(TrackTable, f64) -> Result<()>;

/// The input of [`TrackExtractor::extract_rows`].
pub struct ExtractionRequest<'a> {
    pub video: &'a VideoFile,
    /// The time at which to resume: 0, or the end time of rows that were passed to the [`RowSink`].
    pub start_time: f64,
    /// The output directory for the networks' input images, if the extractor
    /// [can write them](TrackExtractor::can_write_images).
    pub image_directory: Option<&'a Path>,
}

/// Computes one kind of track. The scheduler provides hashing, change detection, locking and resuming.
pub trait TrackExtractor: Send + Sync {
    /// Returns the name that `drft index --list` shows.
    fn describe_track(&self) -> String;

    /// Returns every setting that affects the rows. Extractors with different keys never share entries.
    fn create_store_key(&self) -> serde_json::Value;

    /// Decodes `request.video` from `request.start_time`, and passes the rows to `sink` in order. Returns descriptions
    /// of the decoding errors.
    fn extract_rows(&self, request: &ExtractionRequest<'_>, sink: RowSink<'_>) -> Result<Vec<String>>;

    /// Returns the version that is recorded in each entry. Increment it when a code change alters the rows. Entries of
    /// other versions remain valid, but their checkpoints are not resumed.
    fn get_version(&self) -> u32 {
        1
    }

    /// Loads the extractor's networks. It is called before each [`extract_rows`](Self::extract_rows).
    fn load_networks(&self, _observer: Observer<'_>) -> Result<()> {
        Ok(())
    }

    /// Adds or removes the columns of `_table` that depend on all of a video's rows.
    fn finalize_table(&self, _table: &mut TrackTable) {}

    /// Returns the entry for `_content_hash`, if its rows are available without decoding the video.
    fn import_entry(&self, _content_hash: &str) -> Option<(EntryHeader, TrackTable)> {
        None
    }

    /// Returns whether the extractor uses [`ExtractionRequest::image_directory`].
    fn can_write_images(&self) -> bool {
        false
    }
}

/// An extractor, and the store that contains its entries.
pub struct Track {
    pub extractor: Arc<dyn TrackExtractor>,
    pub store: TrackStore,
}

impl Track {
    pub fn open(index: &Index, extractor: Arc<dyn TrackExtractor>) -> Result<Self> {
        let store = index.open_store(extractor.describe_track(), extractor.create_store_key())?;
        Ok(Self { extractor, store })
    }

    /// Returns the header of the entry for `content_hash`, unless the entry is missing or truncated.
    pub fn read_header(&self, content_hash: &str) -> Option<EntryHeader> {
        EntryHeader::read(&self.store.get_entry_path(content_hash))
    }
}

/// Returns the name of the floating-point type that `device` computes in, such as `f32`.
pub fn get_float_dtype_name(device: &Device) -> &'static str {
    drft_nn::ops::build_tensor([1], device, |values| values.fill(0.0)).dtype().name()
}
