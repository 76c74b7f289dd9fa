//! File names and file system operations used by the other modules of this crate.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use drft_base::{create_private_directory, get_parent_directory, write_private_file_atomically};
use ignore::{DirEntry, WalkBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The metadata file of the index, and of each track store.
pub const METADATA_FILE_NAME: &str = "about.json";
pub const ENTRY_EXTENSION: &str = "safetensors";
pub const THUMBNAILS_EXTENSION: &str = "thumbnails";
pub const JOURNAL_EXTENSION: &str = "parts";

/// Atomically writes `value` as JSON to `path`, and creates the parent directory if necessary.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    create_private_directory(get_parent_directory(path)).map_err(Error::from_io(path))?;
    write_private_file_atomically(path, |writer| Ok(serde_json::to_writer(writer, value)?))
        .map_err(Error::from_io(path))
}

/// Deserializes the JSON file at `path`. Returns `None` if it is missing, unreadable or not a valid `T`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Returns the first 128 bits of the BLAKE3 hash of `bytes`, in hexadecimal.
pub fn compute_short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}

/// Returns the sorted paths in `directory`, or an empty list if `directory` does not exist.
pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let directory_entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        directory_entries => directory_entries.map_err(Error::from_io(directory))?,
    };
    let mut paths = directory_entries
        .map(|directory_entry| Ok(directory_entry?.path()))
        .collect::<io::Result<Vec<_>>>()
        .map_err(Error::from_io(directory))?;
    paths.sort();
    Ok(paths)
}

/// Returns the readable regular files under `root_path`.
pub fn walk_files(root_path: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let directory_entries = WalkBuilder::new(root_path).standard_filters(false).build().flatten();
    directory_entries
        .filter(|directory_entry| directory_entry.file_type().is_some_and(|file_type| file_type.is_file()))
}

/// Returns the size in bytes of the file `path`, or the total size of the files under the directory `path`.
pub fn compute_disk_usage(path: &Path) -> u64 {
    walk_files(path)
        .filter_map(|directory_entry| directory_entry.metadata().ok())
        .map(|metadata| metadata.len())
        .sum()
}

/// Removes `path`. A file that does not exist is not an error.
pub fn remove_file_if_exists(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::from_io(path)(error)),
        _ => Ok(()),
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual_extension| actual_extension == extension)
}

/// Returns the content hash in the file name of `path`, which is an entry, a thumbnail file or a journal directory.
pub fn get_content_hash(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}
