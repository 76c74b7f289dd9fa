//! Writes safetensors files with a drft header.

use std::io::{self, Write};
use std::path::Path;

use drft_base::write_atomically;
use half::f16;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::Serialize;

use super::NamedTensor;
use super::header::{FileFormat, FileHeader, update_checksum};
use crate::{FileError, Result};

/// The data type in which a file stores its values. Values are converted to f32 on load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoragePrecision {
    /// Single precision, which is lossless.
    F32,
    /// Half precision: half the size, with about three significant digits.
    F16,
}

/// Atomically writes `tensors` to a safetensors file, with `content` as its JSON header.
///
/// Returns an error if a value is not finite or overflows `precision`.
pub fn write_tensors(
    path: &Path,
    format: FileFormat,
    content: &impl Serialize,
    tensors: &[NamedTensor],
    precision: StoragePrecision,
) -> Result<()> {
    let write_file = |writer: &mut dyn Write| {
        let content = serde_json::value::to_raw_value(content)?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(content.get().as_bytes());
        // Each tensor is encoded twice, so that only one encoded tensor is in memory at a time.
        for tensor in tensors {
            update_checksum(&mut checksum, &encode_tensor(tensor, precision)?);
        }
        let header = FileHeader { format_version: format.version, content, crc32: Some(checksum.finalize()) };
        let tensor_metadata =
            build_tensor_metadata(tensors, precision, format.metadata_key, serde_json::to_string(&header)?)?;
        let mut metadata_json = serde_json::to_vec(&tensor_metadata)?;
        metadata_json.resize(metadata_json.len().next_multiple_of(8), b' ');
        writer.write_all(&(metadata_json.len() as u64).to_le_bytes())?;
        writer.write_all(&metadata_json)?;
        tensors.iter().try_for_each(|tensor| writer.write_all(&encode_tensor(tensor, precision)?))
    };
    write_atomically(path, write_file)
        .map_err(|error| error.downcast().unwrap_or_else(FileError::Io).with_path(path))
}

fn build_tensor_metadata(
    tensors: &[NamedTensor],
    precision: StoragePrecision,
    header_key: &str,
    header_json: String,
) -> io::Result<Metadata> {
    let dtype = if precision == StoragePrecision::F16 { Dtype::F16 } else { Dtype::F32 };
    let mut tensor_entries = Vec::new();
    let mut start_offset = 0;
    for tensor in tensors {
        let end_offset = start_offset + tensor.dims.iter().product::<usize>() * dtype.bitsize() / 8;
        let tensor_info =
            TensorInfo { dtype, shape: tensor.dims.clone(), data_offsets: (start_offset, end_offset) };
        tensor_entries.push((tensor.name.clone(), tensor_info));
        start_offset = end_offset;
    }
    Metadata::new(Some([(header_key.to_owned(), header_json)].into()), tensor_entries)
        .map_err(io::Error::other)
}

fn encode_tensor(tensor: &NamedTensor, precision: StoragePrecision) -> io::Result<Vec<u8>> {
    let values = crate::ops::copy_to_host(tensor.values.clone());
    let max_magnitude = if precision == StoragePrecision::F16 { f16::MAX.to_f32() } else { f32::MAX };
    if !values.iter().fold(true, |is_in_range, value| is_in_range & (value.abs() <= max_magnitude)) {
        return Err(io::Error::other(FileError::NonFiniteValues(tensor.name.clone())));
    }
    Ok(match precision {
        StoragePrecision::F32 => {
            values.into_iter().map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened()
        }
        StoragePrecision::F16 => {
            values.into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect()
        }
    })
}
