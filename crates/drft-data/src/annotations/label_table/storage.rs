//! Reads and atomically replaces the file of a label table.

use std::io::{self, Write};
use std::path::Path;

use drft_base::{rename_with_retry, write_atomically, write_private_file_atomically};

use super::lock::acquire_lock;
use super::{LabelTable, LabelTableError};

const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

impl LabelTable {
    /// Encodes `table_text` as UTF-8, with a byte order mark and CRLF line terminators if the file has them.
    pub(super) fn encode_text(&self, table_text: &str) -> Vec<u8> {
        let file_bytes = self.file_bytes.as_deref().unwrap_or_default();
        let has_byte_order_mark =
            BYTE_ORDER_MARKS.iter().any(|byte_order_mark| file_bytes.starts_with(byte_order_mark));
        let byte_order_mark = if has_byte_order_mark { "\u{feff}" } else { "" };
        let line_terminator = if file_bytes.contains(&b'\r') { "\r\n" } else { "\n" };
        format!("{byte_order_mark}{}", table_text.replace('\n', line_terminator)).into_bytes()
    }

    pub(super) fn replace_file(&self, new_file_bytes: &[u8]) -> Result<(), LabelTableError> {
        let _lock_file = if self.lock_file.is_none() { Some(acquire_lock(&self.path)?) } else { None };
        let to_table_error = |cause| LabelTableError::from_io(&self.path, cause);
        let staging_path = self.get_sidecar_path("staged");
        let replace_result =
            self.write_staging_file(&staging_path, new_file_bytes).map_err(to_table_error).and_then(|()| {
                // Editors ignore the lock, so the content is compared after the sync, immediately before the rename.
                if read_file_if_exists(&self.path).map_err(to_table_error)? != self.file_bytes {
                    return Err(LabelTableError::ModifiedConcurrently { path: self.path.clone() });
                }
                rename_with_retry(&staging_path, &self.path).map_err(to_table_error)
            });
        if replace_result.is_err() {
            let _ = std::fs::remove_file(&staging_path);
        }
        replace_result
    }

    /// Writes and syncs `new_file_bytes` to `staging_path`, with the table's permissions.
    fn write_staging_file(&self, staging_path: &Path, new_file_bytes: &[u8]) -> io::Result<()> {
        let write_bytes = |writer: &mut dyn Write| writer.write_all(new_file_bytes);
        match self.path.metadata().map(|metadata| metadata.permissions()) {
            Ok(permissions) if permissions.readonly() => Err(io::ErrorKind::PermissionDenied.into()),
            Ok(permissions) => {
                write_private_file_atomically(staging_path, write_bytes)?;
                // Some file systems do not support permissions.
                let _ = std::fs::set_permissions(staging_path, permissions);
                Ok(())
            }
            Err(_) => write_atomically(staging_path, write_bytes),
        }
    }
}

pub(super) fn read_file_if_exists(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read_result => read_result.map(Some),
    }
}
