//! Reads files written by `torch.save` that contain one tensor or a dictionary of tensors.

use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

use pytorch_reader::{DType, PickleValue, PytorchError, PytorchReader};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::array::{ArrayDescriptor, FloatType, RawArray};
use super::container::ArrayContainer;
use crate::{Error, ErrorCause, Result};

pub(super) struct TorchContainer {
    reader: PytorchReader,
    /// The names of the NumPy arrays in the pickle, which `reader` cannot read.
    numpy_array_names: Vec<String>,
}

impl TorchContainer {
    pub fn open(path: &Path) -> Result<Self> {
        match PytorchReader::new(path) {
            Ok(reader) => {
                let root_value = PytorchReader::read_pickle_data(path, None).map_err(convert_parser_error)?;
                let mut numpy_array_names = Vec::new();
                collect_numpy_array_names(&root_value, "", &mut numpy_array_names);
                Ok(Self { reader, numpy_array_names })
            }
            // `PytorchReader` requires a dictionary at the root, so a single tensor is wrapped in one.
            Err(error @ PytorchError::InvalidFormat(_)) => {
                let wrapped_bytes = wrap_file_in_dictionary(&std::fs::read(path)?)
                    .ok_or_else(|| convert_parser_error(error))?;
                let mut temporary_file = tempfile::NamedTempFile::new()?;
                temporary_file.write_all(&wrapped_bytes)?;
                let reader = PytorchReader::new(temporary_file.path()).map_err(convert_parser_error)?;
                Ok(Self { reader, numpy_array_names: Vec::new() })
            }
            Err(error) => Err(convert_parser_error(error)),
        }
    }
}

fn convert_parser_error(error: PytorchError) -> Error {
    Error::from_parser("PyTorch file", error)
}

/// Returns the index of the `data.pkl` entry, which identifies `archive` as a PyTorch file.
pub(super) fn find_pickle_entry(archive: &ZipArchive<impl Read + Seek>) -> Option<usize> {
    (0..archive.len()).find(|&entry_index| {
        archive
            .name_for_index(entry_index)
            .is_some_and(|name_result| name_result.is_ok_and(|entry_name| entry_name.ends_with("/data.pkl")))
    })
}

/// Appends the dotted name of each NumPy array in `pickle_value`, whose own name is `value_name`, to `array_names`.
/// `PytorchReader` silently skips these arrays, so another tensor could be incorrectly selected as the features.
fn collect_numpy_array_names(pickle_value: &PickleValue, value_name: &str, array_names: &mut Vec<String>) {
    match pickle_value {
        PickleValue::Unsupported(type_name)
            if type_name.starts_with("numpy")
                && !type_name.ends_with("scalar")
                && !type_name.ends_with("dtype") =>
        {
            array_names.push(value_name.into())
        }
        PickleValue::Dict(entries) => {
            for (key, child_value) in entries.iter() {
                collect_numpy_array_names(
                    child_value,
                    format!("{value_name}.{key}").trim_start_matches('.'),
                    array_names,
                );
            }
        }
        _ => {}
    }
}

/// Converts `pickle_bytes`, the pickle of `x`, to the pickle of `{"features": x}`.
fn wrap_pickle_in_dictionary(pickle_bytes: &[u8]) -> Option<Vec<u8>> {
    let (protocol_header, body_bytes) = pickle_bytes.strip_suffix(b".")?.split_at_checked(2)?;
    Some([protocol_header, b"}X\x08\0\0\0features", body_bytes, b"s."].concat())
}

fn find_subslice(bytes: &[u8], pattern: &[u8]) -> Option<usize> {
    bytes.windows(pattern.len()).position(|window| window == pattern)
}

/// Converts `file_bytes`, a PyTorch file that contains `x`, to one that contains `{"features": x}`.
fn wrap_file_in_dictionary(file_bytes: &[u8]) -> Option<Vec<u8>> {
    let Ok(mut archive) = ZipArchive::new(Cursor::new(file_bytes)) else {
        // Before PyTorch 1.6, a file is a header, the tensor's pickle, and a pickled list of its storages.
        let (header_bytes, body_bytes) = file_bytes.split_at(find_subslice(file_bytes, b"\x80\x02ctorch")?);
        let (pickle_bytes, storage_bytes) =
            body_bytes.split_at(find_subslice(body_bytes, b".\x80\x02]")? + 1);
        return Some([header_bytes, &wrap_pickle_in_dictionary(pickle_bytes)?, storage_bytes].concat());
    };
    let pickle_entry_index = find_pickle_entry(&archive)?;
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for entry_index in 0..archive.len() {
        let entry = archive.by_index(entry_index).ok()?;
        if entry_index == pickle_entry_index {
            let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            writer.start_file(String::from_utf8_lossy(entry.name_raw()), options).ok()?;
            let mut pickle_bytes = Vec::new();
            entry.take(pytorch_reader::MAX_PICKLE_SIZE).read_to_end(&mut pickle_bytes).ok()?;
            writer.write_all(&wrap_pickle_in_dictionary(&pickle_bytes)?).ok()?;
        } else {
            writer.raw_copy_file(entry).ok()?;
        }
    }
    Some(writer.finish().ok()?.into_inner())
}

impl ArrayContainer for TorchContainer {
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>> {
        let describe_tensor = |tensor: &pytorch_reader::Tensor| {
            let dtype = match tensor.dtype() {
                DType::F16 => Some(FloatType::F16),
                DType::BF16 => Some(FloatType::Bf16),
                DType::F32 => Some(FloatType::F32),
                DType::F64 => Some(FloatType::F64),
                _ => None,
            };
            ArrayDescriptor {
                name: tensor.name.clone(),
                shape: tensor.shape().to_vec(),
                dtype,
                is_pickled_numpy: false,
            }
        };
        let numpy_arrays = self.numpy_array_names.iter().map(|name| ArrayDescriptor {
            name: name.clone(),
            is_pickled_numpy: true,
            ..ArrayDescriptor::default()
        });
        Ok(self.reader.tensors().values().map(describe_tensor).chain(numpy_arrays).collect())
    }

    fn read_array(&self, array: &ArrayDescriptor) -> Result<RawArray> {
        let tensor = self
            .reader
            .get(&array.name)
            .ok_or_else(|| ErrorCause::ArrayRemoved { array_name: array.name.clone() })?;
        Ok(RawArray {
            bytes: tensor.read()?,
            is_big_endian: cfg!(target_endian = "big"),
            is_column_major: false,
        })
    }
}
