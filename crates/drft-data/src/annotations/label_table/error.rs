//! The error type of label table operations.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// An error in reading or editing a [`LabelTable`](crate::LabelTable). A failed edit leaves the file unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LabelTableError {
    #[error(transparent)]
    ParseFailed(Box<crate::Error>),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: labels in a .{extension} file cannot be edited; save the table as CSV", path.display())]
    ReadOnlyFormat { path: PathBuf, extension: String },
    #[error("{}: another process has held this lock for {} s", path.display(), timeout.as_secs())]
    LockTimeout { path: PathBuf, timeout: Duration },
    #[error("{}: another program modified the file after it was read", path.display())]
    ModifiedConcurrently { path: PathBuf },
    #[error("{}: the columns or the separator changed after the row was read", path.display())]
    ColumnsChanged { path: PathBuf },
    #[error("{}: row index {row_index} is out of range for {row_count} rows", path.display())]
    RowOutOfRange { path: PathBuf, row_index: usize, row_count: usize },
    #[error(
        "{}: after this edit, a time with three decimals, such as 12.345, could be a decimal or a thousands \
         group; write such times with four decimals (12.3450)",
        path.display()
    )]
    AmbiguousTimes { path: PathBuf },
}

impl From<crate::Error> for LabelTableError {
    fn from(error: crate::Error) -> Self {
        Self::ParseFailed(Box::new(error))
    }
}

impl LabelTableError {
    pub(super) fn from_io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }
}
