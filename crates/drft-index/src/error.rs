use std::io;
use std::path::{Path, PathBuf};

/// The result of an index operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write the index.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// An I/O operation on a file of the index failed.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// A video could not be read to compute its content hash.
    #[error("{}: {cause}", path.display())]
    UnreadableVideo { path: PathBuf, cause: io::Error },
    #[error("{}: invalid or truncated index entry", path.display())]
    CorruptEntry { path: PathBuf },
    #[error("{}: the index entry has no valid column \"{column_name}\"", path.display())]
    InvalidColumn { path: PathBuf, column_name: String },
    #[error("{}: the index has format {actual_version}, but this version of drft reads up to format {max_version}; upgrade drft", path.display())]
    UnsupportedFormat { path: PathBuf, actual_version: u64, max_version: u64 },
}

impl Error {
    /// Returns a function that converts an I/O error on `path`.
    pub(crate) fn from_io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Returns the path of the entry whose content is invalid, if that is the cause of this error.
    pub fn get_corrupt_entry_path(&self) -> Option<&Path> {
        match self {
            Self::CorruptEntry { path } | Self::InvalidColumn { path, .. } => Some(path),
            _ => None,
        }
    }
}
