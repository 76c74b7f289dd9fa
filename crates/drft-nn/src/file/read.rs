//! Reads memory-mapped safetensors files.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::prelude::*;
use half::{bf16, f16};
use memmap2::Mmap;
use rayon::prelude::*;
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorInfo};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::header::{FileFormat, FileHeader, update_checksum};
use super::replace_tensors;
use crate::{FileError, Result, ops};

/// The number of values that one parallel task decodes.
const DECODE_CHUNK_LEN: usize = 64 << 10;
/// The size of the length prefix at the start of a safetensors file.
const LENGTH_PREFIX_BYTES: usize = 8;

/// An open safetensors file whose tensor metadata has been validated against the file's size.
pub struct TensorFile {
    path: PathBuf,
    mmap: Arc<Mmap>,
    data_offset: usize,
    tensor_metadata: Metadata,
}

/// Returns true if the file at `path` has a JSON object after its length prefix.
#[cfg(feature = "pytorch")]
pub(super) fn has_safetensors_signature(path: &Path) -> bool {
    use std::io::Read;

    let mut leading_bytes = [0; LENGTH_PREFIX_BYTES + 1];
    let read_result = File::open(path).and_then(|mut file| file.read_exact(&mut leading_bytes));
    read_result.is_ok() && leading_bytes[LENGTH_PREFIX_BYTES] == b'{'
}

impl TensorFile {
    /// Opens a safetensors file without requiring a drft header.
    pub fn open_without_header(path: &Path) -> Result<Self> {
        Self::map_file(path).map_err(|cause| cause.with_path(path))
    }

    /// Opens a drft file of the given `format`, verifies its checksum, and deserializes its header.
    pub fn open<T: DeserializeOwned>(path: &Path, format: FileFormat) -> Result<(Self, T)> {
        let file = Self::open_without_header(path)?;
        let content = file.read_header(format).map_err(|cause| cause.with_path(path))?;
        Ok((file, content))
    }

    fn map_file(path: &Path) -> Result<Self, FileError> {
        let file = File::open(path)?;
        if file.metadata()?.is_dir() {
            return Err(FileError::Io(std::io::ErrorKind::IsADirectory.into()));
        }
        // SAFETY: drft and `huggingface_hub` replace files by renaming, and never modify them in place.
        let mmap = unsafe { Mmap::map(&file)? };
        let (metadata_size_bytes, tensor_metadata) = SafeTensors::read_metadata(&mmap)
            .map_err(|error| FileError::InvalidSafetensors(error.to_string()))?;
        Ok(Self {
            path: path.into(),
            mmap: mmap.into(),
            data_offset: LENGTH_PREFIX_BYTES + metadata_size_bytes,
            tensor_metadata,
        })
    }

    fn read_header<T: DeserializeOwned>(&self, format: FileFormat) -> Result<T, FileError> {
        let metadata_entries = self.tensor_metadata.metadata().as_ref();
        let header_json = metadata_entries
            .and_then(|metadata_entries| metadata_entries.get(format.metadata_key))
            .ok_or(FileError::MissingMetadata(format.metadata_key))?;
        let convert_error =
            |error: serde_json::Error| FileError::MalformedContent(format!("invalid header: {error}"));
        let header: FileHeader<&RawValue> = serde_json::from_str(header_json).map_err(convert_error)?;
        if header.format_version > format.version {
            return Err(FileError::UnsupportedVersion {
                actual: header.format_version,
                max_version: format.version,
            });
        }
        if let Some(expected_checksum) = header.crc32 {
            let mut checksum = crc32fast::Hasher::new();
            update_checksum(&mut checksum, header.content.get().as_bytes());
            update_checksum(&mut checksum, &self.mmap[self.data_offset..]);
            if checksum.finalize() != expected_checksum {
                return Err(FileError::ChecksumMismatch);
            }
        }
        serde_json::from_str(header.content.get()).map_err(convert_error)
    }

    /// Returns true if the file has a header of the given `format`, in any version.
    pub fn has_format(&self, format: FileFormat) -> bool {
        self.tensor_metadata
            .metadata()
            .as_ref()
            .is_some_and(|metadata_entries| metadata_entries.contains_key(format.metadata_key))
    }

    /// Replaces every tensor of `module` with the file's tensor of the same name.
    pub fn load_module<M: Module>(&self, module: M) -> Result<M> {
        replace_tensors(module, |tensor_name, expected_shape, device| {
            self.read_tensor(tensor_name, expected_shape, device).map(Some)
        })
    }

    /// Returns true if the file has a tensor named `tensor_name`.
    pub fn contains(&self, tensor_name: &str) -> bool {
        self.find_tensor_info(tensor_name).is_some()
    }

    pub(super) fn find_tensor_info(&self, tensor_name: &str) -> Option<&TensorInfo> {
        self.tensor_metadata.info(tensor_name)
    }

    /// Returns the tensor `tensor_name` flattened on `device`, or an error if its shape is not `expected_shape` or a
    /// value is not finite.
    pub fn read_tensor(
        &self,
        tensor_name: &str,
        expected_shape: &[usize],
        device: &Device,
    ) -> Result<Tensor<1>> {
        let mapped_tensor = self.map_tensor(tensor_name, expected_shape)?;
        let mut is_finite = true;
        let tensor = ops::build_tensor([mapped_tensor.count_values()], device, |values| {
            is_finite = values.par_chunks_mut(DECODE_CHUNK_LEN).enumerate().all(|(chunk_index, chunk)| {
                mapped_tensor.decode_values(chunk_index * DECODE_CHUNK_LEN, chunk);
                chunk.iter().fold(true, |is_finite, value| is_finite & value.is_finite())
            });
        });
        if is_finite {
            Ok(tensor)
        } else {
            Err(FileError::NonFiniteValues(tensor_name.into()).with_path(&self.path))
        }
    }

    /// Returns the tensor `tensor_name` without reading its values, or an error if its shape is not `expected_shape`.
    pub fn map_tensor(&self, tensor_name: &str, expected_shape: &[usize]) -> Result<MappedTensor> {
        let Some(tensor_info) = self.find_tensor_info(tensor_name) else {
            return Err(FileError::MissingTensor(tensor_name.into()).with_path(&self.path));
        };
        if tensor_info.shape != expected_shape {
            let cause = FileError::ShapeMismatch {
                name: tensor_name.into(),
                expected: expected_shape.into(),
                actual: tensor_info.shape.clone(),
            };
            return Err(cause.with_path(&self.path));
        }
        if ![Dtype::F32, Dtype::F16, Dtype::BF16].contains(&tensor_info.dtype) {
            let cause = FileError::UnsupportedDtype {
                name: tensor_name.into(),
                expected: "F32, F16 or BF16",
                actual: tensor_info.dtype.to_string(),
            };
            return Err(cause.with_path(&self.path));
        }
        let (start_offset, end_offset) = tensor_info.data_offsets;
        Ok(MappedTensor {
            mmap: self.mmap.clone(),
            byte_range: self.data_offset + start_offset..self.data_offset + end_offset,
            dtype: tensor_info.dtype,
        })
    }
}

/// A tensor in a memory-mapped file.
#[derive(Clone, Debug)]
pub struct MappedTensor {
    mmap: Arc<Mmap>,
    byte_range: Range<usize>,
    dtype: Dtype,
}

impl MappedTensor {
    fn count_values(&self) -> usize {
        self.byte_range.len() * 8 / self.dtype.bitsize()
    }

    /// Fills `output` with consecutive values of the tensor, starting at `start_index`.
    pub fn decode_values(&self, start_index: usize, output: &mut [f32]) {
        let bytes = &self.mmap[self.byte_range.clone()][start_index * self.dtype.bitsize() / 8..];
        match self.dtype {
            Dtype::F16 => decode_elements(bytes, output, |value| f16::from_le_bytes(value).to_f32_const()),
            Dtype::BF16 => decode_elements(bytes, output, |value| bf16::from_le_bytes(value).to_f32_const()),
            _ => decode_elements(bytes, output, f32::from_le_bytes),
        }
    }

    /// Returns all values, without copying if they are stored as aligned, native-endian f32.
    pub fn read_values(&self) -> Cow<'_, [f32]> {
        match bytemuck::try_cast_slice(&self.mmap[self.byte_range.clone()]) {
            Ok(values) if self.dtype == Dtype::F32 && cfg!(target_endian = "little") => Cow::Borrowed(values),
            _ => {
                let mut values = vec![0.0; self.count_values()];
                self.decode_values(0, &mut values);
                Cow::Owned(values)
            }
        }
    }

    /// Evicts the tensor's pages from the process's resident memory. The tensor remains readable.
    pub fn release_pages(&self) {
        // SAFETY: the mapping is read-only and file-backed, so evicted pages are reloaded with the same content.
        #[cfg(unix)]
        let _ = unsafe {
            self.mmap.unchecked_advise_range(
                memmap2::UncheckedAdvice::DontNeed,
                self.byte_range.start,
                self.byte_range.len(),
            )
        };
    }
}

fn decode_elements<const N: usize>(
    bytes: &[u8],
    output: &mut [f32],
    decode_element: impl Fn([u8; N]) -> f32,
) {
    let (elements, _) = bytes.as_chunks::<N>();
    for (value, element) in output.iter_mut().zip(elements) {
        *value = decode_element(*element);
    }
}
