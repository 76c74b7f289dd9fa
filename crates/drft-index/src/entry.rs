//! An entry is one video's track, stored as a safetensors file with one `[rows, row_width]` tensor for each column.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use drft_base::{Features, write_private_file_atomically};
use safetensors::tensor::{Metadata, SafeTensors, TensorInfo, TensorView};
use serde::{Deserialize, Serialize};

use crate::{ColumnElement, Error, Result, TrackTable};

/// The key of the [`EntryHeader`] in the safetensors metadata.
const HEADER_METADATA_KEY: &str = "drft.index";
const MAX_HEADER_SIZE_BYTES: u64 = 1 << 20;
/// A safetensors file starts with the length of its JSON header, as a little-endian `u64`.
const LENGTH_PREFIX_SIZE_BYTES: usize = 8;

/// The metadata of an entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EntryHeader {
    /// The end time of the last row, in seconds.
    pub duration: f64,
    /// One message for each corruption detected in the video.
    #[serde(rename = "damage")]
    pub corruption_messages: Vec<String>,
    /// The probed container metadata, cached so that playback and clip export do not probe the video again.
    #[serde(default, rename = "container")]
    pub container_metadata: serde_json::Value,
    /// The version of the code that sampled the video and computed the rows. An entry without this key is version 1.
    #[serde(default = "get_first_extractor_version")]
    pub extractor_version: u32,
}

fn get_first_extractor_version() -> u32 {
    1
}

impl EntryHeader {
    fn from_metadata(metadata: &Metadata) -> Option<Self> {
        serde_json::from_str(metadata.metadata().as_ref()?.get(HEADER_METADATA_KEY)?).ok()
    }

    /// Reads only the header of the entry at `path`. Returns `None` if the entry is missing, invalid or truncated.
    pub fn read(path: &Path) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let mut length_prefix = [0; LENGTH_PREFIX_SIZE_BYTES];
        file.read_exact(&mut length_prefix).ok()?;
        let mut header_json = vec![0; u64::from_le_bytes(length_prefix).min(MAX_HEADER_SIZE_BYTES) as usize];
        file.read_exact(&mut header_json).ok()?;
        let metadata: Metadata = serde_json::from_slice(&header_json).ok()?;
        let expected_size =
            (LENGTH_PREFIX_SIZE_BYTES + header_json.len()).checked_add(metadata.data_len())?;
        let actual_size = file.metadata().ok()?.len();
        Self::from_metadata(&metadata).filter(|_| actual_size == expected_size as u64)
    }
}

/// Writes `table` and `header` atomically to `path`.
pub(crate) fn write_entry(path: &Path, header: &EntryHeader, table: &TrackTable) -> Result<()> {
    let write_content = |writer: &mut dyn io::Write| {
        let mut tensors = Vec::new();
        for (column_name, column) in &table.columns {
            let shape = vec![table.row_count(), column.row_width];
            tensors.push((
                column_name,
                TensorView::new(column.dtype, shape, &column.bytes).map_err(io::Error::other)?,
            ));
        }
        let metadata = [(HEADER_METADATA_KEY.into(), serde_json::to_string(header)?)].into();
        writer.write_all(&safetensors::serialize(tensors, Some(metadata)).map_err(io::Error::other)?)
    };
    write_private_file_atomically(path, write_content).map_err(Error::from_io(path))
}

/// An entry that has been read into a buffer.
pub struct IndexEntry<'a> {
    /// The entry's metadata.
    pub header: EntryHeader,
    pub(crate) path: &'a Path,
    metadata: Metadata,
    tensor_bytes: &'a [u8],
}

impl<'a> IndexEntry<'a> {
    /// Reads the entry at `path` into `buffer`. Reusing one buffer is faster than memory-mapping many small files.
    pub fn read(path: &'a Path, buffer: &'a mut Vec<u8>) -> Result<Self> {
        buffer.clear();
        File::open(path).and_then(|mut file| file.read_to_end(buffer)).map_err(Error::from_io(path))?;
        let create_corruption_error = || Error::CorruptEntry { path: path.into() };
        let (header_json_length, metadata) =
            SafeTensors::read_metadata(buffer).map_err(|_| create_corruption_error())?;
        Ok(Self {
            header: EntryHeader::from_metadata(&metadata).ok_or_else(create_corruption_error)?,
            path,
            metadata,
            tensor_bytes: &buffer[LENGTH_PREFIX_SIZE_BYTES + header_json_length..],
        })
    }

    /// Returns the names of the columns, in sorted order.
    pub fn list_column_names(&self) -> Vec<String> {
        let mut column_names: Vec<_> = self.metadata.tensors().into_keys().collect();
        column_names.sort();
        column_names
    }

    /// Returns whether the entry has the column `column_name`.
    pub fn has_column(&self, column_name: &str) -> bool {
        self.metadata.info(column_name).is_some()
    }

    fn get_tensor_bytes(&self, tensor_info: &TensorInfo) -> &'a [u8] {
        let (start_offset, end_offset) = tensor_info.data_offsets;
        &self.tensor_bytes[start_offset..end_offset]
    }

    pub(crate) fn create_column_error(&self, column_name: &str) -> Error {
        Error::InvalidColumn { path: self.path.into(), column_name: column_name.into() }
    }

    /// Returns the bytes of the column `column_name`, after checking its type, its `row_width` and its row count.
    pub(crate) fn get_column_bytes<T: ColumnElement>(
        &self,
        column_name: &str,
        row_width: usize,
    ) -> Result<&'a [u8]> {
        let tensors = self.metadata.tensors();
        let row_count =
            tensors.values().filter_map(|tensor_info| tensor_info.shape.first().copied()).max().unwrap_or(0);
        match self.metadata.info(column_name) {
            Some(tensor_info)
                if tensor_info.dtype == T::DTYPE
                    && row_count > 0
                    && tensor_info.shape == [row_count, row_width] =>
            {
                Ok(self.get_tensor_bytes(tensor_info))
            }
            _ => Err(self.create_column_error(column_name)),
        }
    }

    /// Returns a copy of the column `column_name`, which must have `row_width` finite elements in each row.
    pub fn read_column<T: ColumnElement>(&self, column_name: &str, row_width: usize) -> Result<Vec<T>> {
        let values: Vec<T> =
            bytemuck::pod_collect_to_vec(self.get_column_bytes::<T>(column_name, row_width)?);
        if !values.iter().all(|value| value.is_valid()) {
            return Err(self.create_column_error(column_name));
        }
        Ok(values)
    }

    /// Returns a copy of the `f32` column `column_name`, of any width.
    pub fn read_features(&self, column_name: &str) -> Result<Features> {
        let row_width = self
            .metadata
            .info(column_name)
            .and_then(|tensor_info| tensor_info.shape.last().copied())
            .unwrap_or(1);
        Features::new(self.read_column(column_name, row_width)?, row_width)
            .map_err(|_| self.create_column_error(column_name))
    }

    pub(crate) fn to_table(&self) -> TrackTable {
        let mut table = TrackTable::default();
        for (column_name, tensor_info) in self.metadata.tensors() {
            let row_width = tensor_info.shape.last().map_or(1, |&row_width| row_width.max(1));
            table.push_column_bytes(
                &column_name,
                tensor_info.dtype,
                row_width,
                self.get_tensor_bytes(tensor_info),
            );
        }
        table
    }
}
