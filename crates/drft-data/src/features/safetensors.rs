//! Reads feature arrays from safetensors files.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorInfo};

use super::array::{ArrayDescriptor, FloatType, RawArray};
use super::container::ArrayContainer;
use crate::{Error, ErrorCause, Result};

pub(super) struct SafetensorsContainer {
    path: PathBuf,
    data_offset: u64,
    header: Metadata,
}

impl SafetensorsContainer {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: `memory_map` exists only while the header is parsed, and the file is not expected to be
        // truncated during that time.
        let memory_map = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
        let (header_size, header) = SafeTensors::read_metadata(&memory_map)
            .map_err(|error| Error::from_parser("safetensors header", error))?;
        Ok(Self { path: path.into(), data_offset: 8 + header_size as u64, header })
    }
}

impl ArrayContainer for SafetensorsContainer {
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>> {
        let describe_tensor = |(name, tensor_info): (String, &TensorInfo)| {
            let dtype = match tensor_info.dtype {
                Dtype::F16 => Some(FloatType::F16),
                Dtype::BF16 => Some(FloatType::Bf16),
                Dtype::F32 => Some(FloatType::F32),
                Dtype::F64 => Some(FloatType::F64),
                _ => None,
            };
            ArrayDescriptor { name, shape: tensor_info.shape.clone(), dtype, is_pickled_numpy: false }
        };
        Ok(self.header.tensors().into_iter().map(describe_tensor).collect())
    }

    fn read_array(&self, array: &ArrayDescriptor) -> Result<RawArray> {
        let tensor_info = self
            .header
            .info(&array.name)
            .ok_or_else(|| ErrorCause::ArrayRemoved { array_name: array.name.clone() })?;
        let (start_offset, end_offset) = tensor_info.data_offsets;
        // A memory map would keep the pages of a large file resident in this process.
        let mut file = File::open(&self.path)?;
        let mut bytes = vec![0; end_offset - start_offset];
        file.seek(SeekFrom::Start(self.data_offset + start_offset as u64))?;
        file.read_exact(&mut bytes)?;
        Ok(RawArray { bytes, ..RawArray::default() })
    }
}
