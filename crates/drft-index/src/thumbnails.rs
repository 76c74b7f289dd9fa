//! A video's thumbnails are concatenated JPEG files in the directory of its entry. A column of the entry holds their lengths.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use crate::files::THUMBNAILS_EXTENSION;
use crate::{IndexEntry, TrackTable};

/// The byte length of each row's JPEG. A row with length 0 uses the previous row's thumbnail.
const LENGTH_COLUMN_NAME: &str = "thumbnail_bytes";
const JPEG_START_MARKER: &[u8] = b"\xff\xd8";
const JPEG_END_MARKER: &[u8] = b"\xff\xd9";

fn sum_lengths(lengths: &[u32]) -> u64 {
    lengths.iter().copied().map(u64::from).sum()
}

impl TrackTable {
    /// Appends the next row's thumbnail. If `jpeg_bytes` is empty, the row uses the previous row's thumbnail.
    pub fn push_thumbnail(&mut self, jpeg_bytes: &[u8]) {
        self.push_column_rows(LENGTH_COLUMN_NAME, 1, &[jpeg_bytes.len() as u32]);
        self.thumbnail_bytes.extend(jpeg_bytes);
    }

    /// Returns the total size of all rows' thumbnails, including those already written to disk.
    pub(crate) fn count_thumbnail_bytes(&self) -> u64 {
        sum_lengths(&self.read_column(LENGTH_COLUMN_NAME))
    }
}

impl IndexEntry<'_> {
    /// Returns the JPEG for `row_index`, or `None` if it is missing or truncated.
    pub fn read_thumbnail(&self, row_index: usize) -> Option<Vec<u8>> {
        let lengths: Vec<u32> = self.read_column(LENGTH_COLUMN_NAME, 1).ok()?;
        let source_row_index = lengths.get(..=row_index)?.iter().rposition(|&length| length > 0)?;
        let mut file = File::open(self.path.with_extension(THUMBNAILS_EXTENSION)).ok()?;
        file.seek(SeekFrom::Start(sum_lengths(&lengths[..source_row_index]))).ok()?;
        let mut jpeg_bytes = Vec::new();
        file.take(lengths[source_row_index].into()).read_to_end(&mut jpeg_bytes).ok()?;
        (jpeg_bytes.starts_with(JPEG_START_MARKER) && jpeg_bytes.ends_with(JPEG_END_MARKER))
            .then_some(jpeg_bytes)
    }
}
