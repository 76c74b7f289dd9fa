//! Reads feature arrays from HDF5 files, without the HDF5 C library.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use hdf5_reader::error::{Error as Hdf5Error, Result as Hdf5Result};
use hdf5_reader::group::Group;
use hdf5_reader::{
    ByteOrder, Dataset, Datatype, ExternalLinkResolver, FilterRegistry, Hdf5File, OpenOptions,
};

use super::array::{ArrayDescriptor, FloatType, RawArray};
use super::container::ArrayContainer;
use crate::error::ErrorContext;
use crate::{Error, ErrorCause, Result};

/// The maximum depth of group traversal. Links between groups can form cycles.
const MAX_GROUP_DEPTH: usize = 3;
const MAX_CHUNK_BYTES: usize = 1 << 30;
/// `hdf5_reader` caches every header that it parses, so the number of accesses per file handle is limited.
const MAX_ACCESSES_PER_HANDLE: usize = 2048;
/// The id of h5py's LZF compression filter.
const LZF_FILTER_ID: u16 = 32_000;

pub(super) struct Hdf5Container {
    path: PathBuf,
    file_size: u64,
    has_external_links: Arc<AtomicBool>,
    handle: Mutex<CountedFileHandle>,
}

struct CountedFileHandle {
    file: Arc<Hdf5File>,
    access_count: usize,
}

/// Resolves the external links of the file at `path`, and sets `has_external_links` when it resolves one.
struct RelativeLinkResolver {
    path: PathBuf,
    has_external_links: Arc<AtomicBool>,
}

impl ExternalLinkResolver for RelativeLinkResolver {
    fn resolve_external_link(&self, link_path: &str) -> Hdf5Result<Option<Hdf5File>> {
        // Like the HDF5 C library, fall back to the link's file name in the directory of the linking file.
        let target_path = [Some(Path::new(link_path).as_os_str()), Path::new(link_path).file_name()]
            .into_iter()
            .flatten()
            .map(|file_name| self.path.with_file_name(file_name))
            .find(|path| path.is_file())
            .ok_or_else(|| {
                Hdf5Error::InvalidData(format!("the external link target {link_path} does not exist"))
            })?;
        self.has_external_links.store(true, Ordering::Relaxed);
        open_hdf5_file(&target_path, &self.has_external_links).map(Some)
    }
}

fn open_hdf5_file(path: &Path, has_external_links: &Arc<AtomicBool>) -> Hdf5Result<Hdf5File> {
    let mut filter_registry = FilterRegistry::new();
    filter_registry.register(
        LZF_FILTER_ID,
        Box::new(|_, chunk, _| {
            super::lzf::decompress_chunk(chunk, MAX_CHUNK_BYTES)
                .ok_or_else(|| Hdf5Error::InvalidData("an LZF chunk is corrupt".into()))
        }),
    );
    let link_resolver =
        RelativeLinkResolver { path: path.into(), has_external_links: has_external_links.clone() };
    let options = OpenOptions::default()
        .with_chunk_cache_bytes(0)
        .with_max_chunk_bytes(MAX_CHUNK_BYTES)
        .with_filter_registry(filter_registry)
        .with_external_link_resolver(Arc::new(link_resolver));
    Hdf5File::open_with_options(path, options)
}

fn convert_parser_error(error: Hdf5Error) -> Error {
    Error::from_parser("HDF5 file", error)
}

/// Returns whether `file` has the HDF5 signature after a user block, as MATLAB files do.
pub(super) fn has_signature_after_user_block(file: &mut File) -> std::io::Result<bool> {
    let file_size = file.metadata()?.len();
    let mut signature = [0_u8; 8];
    for offset in (9..63).map(|exponent| 1_u64 << exponent).take_while(|offset| offset + 8 <= file_size) {
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut signature)?;
        if signature == *b"\x89HDF\r\n\x1a\n" {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Hdf5Container {
    pub fn open(path: &Path) -> Result<Self> {
        let has_external_links = Arc::new(AtomicBool::new(false));
        let file = Arc::new(open_hdf5_file(path, &has_external_links).map_err(convert_parser_error)?);
        let file_size = std::fs::metadata(path)?.len();
        let declared_size = file.superblock().eof_address;
        if declared_size > file_size {
            return Err(ErrorCause::TruncatedFile { expected: declared_size, actual: file_size }.into());
        }
        let handle = Mutex::new(CountedFileHandle { file, access_count: 0 });
        Ok(Self { path: path.into(), file_size, has_external_links, handle })
    }

    fn acquire_file(&self) -> Result<Arc<Hdf5File>> {
        let mut handle = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        if handle.access_count == MAX_ACCESSES_PER_HANDLE {
            let file =
                Arc::new(open_hdf5_file(&self.path, &self.has_external_links).map_err(convert_parser_error)?);
            *handle = CountedFileHandle { file, access_count: 0 };
        }
        handle.access_count += 1;
        Ok(handle.file.clone())
    }

    fn describe_dataset(&self, name: String, dataset: &Dataset) -> Result<ArrayDescriptor> {
        let dtype = match dataset.dtype() {
            Datatype::FloatingPoint { size, .. } => FloatType::from_byte_size(u64::from(*size)),
            _ => None,
        };
        let shape = dataset.shape().iter().map(|&axis_length| axis_length as usize).collect();
        let array_descriptor = ArrayDescriptor { name, shape, dtype, is_pickled_numpy: false };
        // A chunked or externally linked dataset may be larger than this file.
        if dataset.chunks().is_none() && !self.has_external_links.load(Ordering::Relaxed) {
            array_descriptor
                .check_size(self.file_size)
                .with_location(format_args!("array {}", array_descriptor.name))?;
        }
        Ok(array_descriptor)
    }

    /// Recursively appends the datasets of `group`, whose path is `group_path`, to `arrays`.
    fn collect_arrays(
        &self,
        group: Group,
        group_path: &str,
        arrays: &mut Vec<ArrayDescriptor>,
    ) -> Result<()> {
        let (group_names, dataset_names) = group.member_names().map_err(convert_parser_error)?;
        drop(group);
        for dataset_path in dataset_names.iter().map(|dataset_name| format!("{group_path}{dataset_name}")) {
            let dataset = self
                .acquire_file()?
                .dataset(&dataset_path)
                .map_err(convert_parser_error)
                .with_location(format_args!("array {dataset_path}"))?;
            arrays.push(self.describe_dataset(dataset_path, &dataset)?);
        }
        if group_path.matches('/').count() < MAX_GROUP_DEPTH {
            for subgroup_path in group_names.iter().map(|group_name| format!("{group_path}{group_name}/")) {
                self.collect_arrays(
                    self.acquire_file()?.group(&subgroup_path).map_err(convert_parser_error)?,
                    &subgroup_path,
                    arrays,
                )?;
            }
        }
        Ok(())
    }
}

impl ArrayContainer for Hdf5Container {
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>> {
        let mut arrays = Vec::new();
        self.collect_arrays(
            self.acquire_file()?.root_group().map_err(convert_parser_error)?,
            "",
            &mut arrays,
        )?;
        Ok(arrays)
    }

    fn read_array(&self, array: &ArrayDescriptor) -> Result<RawArray> {
        let dataset = self.acquire_file()?.dataset(&array.name).map_err(convert_parser_error)?;
        let is_big_endian =
            matches!(dataset.dtype(), Datatype::FloatingPoint { byte_order: ByteOrder::BigEndian, .. });
        Ok(RawArray {
            bytes: dataset.read_raw_bytes().map_err(convert_parser_error)?,
            is_big_endian,
            is_column_major: false,
        })
    }
}
