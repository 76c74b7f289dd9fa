//! NumPy's `.npy` format, and `.npz`, which is a zip archive of `.npy` files.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use drft_base::{Features, write_atomically};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};
use zip::ZipArchive;
use zip::result::ZipError;

use super::array::{ArrayDescriptor, FloatType, RawArray};
use super::container::ArrayContainer;
use crate::error::ErrorContext;
use crate::{Error, ErrorCause, Result};

/// The header size limit of `numpy.load`.
const MAX_HEADER_BYTES: u64 = 10_000;
/// The maximum allocation before any data is read. A zip entry's declared size may be incorrect.
const MAX_PREALLOCATED_BYTES: u64 = 16 << 20;

pub(super) struct NpyContainer {
    path: PathBuf,
}

pub(super) struct NpzContainer {
    archive: Mutex<ZipArchive<BufReader<File>>>,
}

struct ArrayHeader {
    array_descriptor: ArrayDescriptor,
    is_big_endian: bool,
    is_column_major: bool,
}

/// Reads the header of the array `array_name` from `reader`, which has `total_byte_count` bytes of header and data.
fn read_header(array_name: &str, reader: &mut impl Read, total_byte_count: u64) -> Result<ArrayHeader> {
    let convert_parser_error = |error: std::io::Error| Error::from_parser("NumPy header", error);
    let mut limited_reader = reader.take(total_byte_count);
    let mut header_prefix = [0_u8; 12];
    limited_reader.read_exact(&mut header_prefix).map_err(convert_parser_error)?;
    // npyz allocates the declared size of a version 2 or 3 header without checking it.
    let major_version = header_prefix[6];
    let header_size = u64::from(u32::from_le_bytes([
        header_prefix[8],
        header_prefix[9],
        header_prefix[10],
        header_prefix[11],
    ]));
    if major_version >= 2 && header_size > MAX_HEADER_BYTES {
        let subject = "NumPy header";
        return Err(ErrorCause::SizeLimitExceeded {
            subject,
            unit: "bytes",
            actual: header_size,
            limit: MAX_HEADER_BYTES,
        }
        .into());
    }
    let header =
        NpyHeader::from_reader(header_prefix.chain(&mut limited_reader)).map_err(convert_parser_error)?;
    let float_type = match header.dtype() {
        DType::Plain(type_string) if type_string.type_char() == TypeChar::Float => Some(type_string),
        _ => None,
    };
    let array_descriptor = ArrayDescriptor {
        name: array_name.into(),
        shape: header.shape().iter().map(|&axis_length| axis_length as usize).collect(),
        dtype: float_type
            .as_ref()
            .and_then(|type_string| FloatType::from_byte_size(type_string.size_field())),
        is_pickled_numpy: false,
    };
    array_descriptor.check_size(limited_reader.limit())?;
    Ok(ArrayHeader {
        array_descriptor,
        is_big_endian: float_type.is_some_and(|type_string| type_string.endianness() == Endianness::Big),
        is_column_major: header.order() == Order::Fortran,
    })
}

/// Reads the `.npy` data in `reader`, which has `total_byte_count` bytes of header and data.
fn read_npy(mut reader: impl Read, total_byte_count: u64) -> Result<RawArray> {
    let ArrayHeader { array_descriptor, is_big_endian, is_column_major } =
        read_header("", &mut reader, total_byte_count)?;
    let mut bytes =
        Vec::with_capacity(array_descriptor.compute_byte_size().min(MAX_PREALLOCATED_BYTES) as usize);
    reader.by_ref().take(array_descriptor.compute_byte_size()).read_to_end(&mut bytes)?;
    // A zip entry verifies its checksum only when it is read to the end.
    std::io::copy(&mut reader.take(1), &mut std::io::sink())?;
    Ok(RawArray { bytes, is_big_endian, is_column_major })
}

impl NpyContainer {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into() }
    }
}

impl ArrayContainer for NpyContainer {
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>> {
        let mut file = File::open(&self.path)?;
        let file_size = file.metadata()?.len();
        Ok(vec![read_header("", &mut file, file_size)?.array_descriptor])
    }

    fn read_array(&self, _: &ArrayDescriptor) -> Result<RawArray> {
        let file = File::open(&self.path)?;
        let file_size = file.metadata()?.len();
        read_npy(file, file_size)
    }
}

impl NpzContainer {
    pub fn new(archive: ZipArchive<BufReader<File>>) -> Self {
        Self { archive: Mutex::new(archive) }
    }
}

impl ArrayContainer for NpzContainer {
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>> {
        let mut archive = self.archive.lock().unwrap_or_else(PoisonError::into_inner);
        let mut arrays = Vec::new();
        for entry_index in 0..archive.len() {
            let mut entry = archive.by_index(entry_index).map_err(convert_zip_error)?;
            let entry_name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            let entry_size = entry.size();
            if let Some(array_name) = entry_name.strip_suffix(".npy") {
                arrays.push(
                    read_header(array_name, &mut entry, entry_size)
                        .with_location(format_args!("array {array_name}"))?
                        .array_descriptor,
                );
            }
        }
        Ok(arrays)
    }

    fn read_array(&self, array: &ArrayDescriptor) -> Result<RawArray> {
        let mut archive = self.archive.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = archive.by_name(&format!("{}.npy", array.name)).map_err(convert_zip_error)?;
        let entry_size = entry.size();
        read_npy(entry, entry_size)
    }
}

fn convert_zip_error(error: ZipError) -> Error {
    Error::from_parser("zip entry", error)
}

/// Atomically writes `features` to `path` as an `.npy` file with an f32 array of shape `[rows, dim]`.
pub fn write_npy(path: &Path, features: &Features) -> Result<()> {
    let shape = [features.rows() as u64, features.dim() as u64];
    let write_array = |output: &mut dyn std::io::Write| {
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(output).begin_nd()?;
        writer.extend(features.values().iter().copied())?;
        writer.finish()
    };
    write_atomically(path, write_array).with_path(path)
}
