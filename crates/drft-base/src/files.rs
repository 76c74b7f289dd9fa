//! Reads text files, opens lock files and resolves the cache directory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

const MAX_TEXT_FILE_SIZE_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
enum FileAccessError {
    #[error("the file has {size_bytes} bytes, which exceeds the 512 MiB limit for a text file")]
    SizeLimitExceeded { size_bytes: u64 },
    #[error("not a text file")]
    BinaryContent,
    #[error("the encoding is not UTF-8; save the file as UTF-8 text (in a spreadsheet, \"CSV UTF-8\")")]
    UnsupportedEncoding,
    #[error("cannot determine the user's cache directory; set DRFT_CACHE")]
    CacheDirectoryUnavailable,
}

/// Returns the directory that contains `path`, or `.` if `path` is only a file name.
pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent()
        .filter(|parent_directory| !parent_directory.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Opens or creates the lock file at `path`, without locking it.
pub fn open_lock_file(path: &Path) -> io::Result<File> {
    // Windows cannot lock a file that is open only for appending.
    File::options().write(true).create(true).truncate(false).open(path)
}

/// Creates the directory `path` and its missing ancestors, accessible only to their owner.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut directory_builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut directory_builder, 0o700);
    directory_builder.recursive(true).create(path)
}

/// Reads the text file at `path`, of at most 512 MiB, encoded as UTF-8 or as UTF-16 with a byte-order mark.
/// Line endings are converted to `\n`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let size_bytes = std::fs::metadata(path)?.len();
    if size_bytes > MAX_TEXT_FILE_SIZE_BYTES {
        return Err(io::Error::other(FileAccessError::SizeLimitExceeded { size_bytes }));
    }
    let file_bytes = std::fs::read(path)?;
    let (decoded_text, _, has_decoding_errors) = encoding_rs::UTF_8.decode(&file_bytes);
    if !has_decoding_errors && !decoded_text.contains('\0') {
        return Ok(decoded_text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let is_binary = decoded_text.contains("\0\0") || decoded_text.starts_with("PK\u{3}");
    Err(io::Error::other(if is_binary {
        FileAccessError::BinaryContent
    } else {
        FileAccessError::UnsupportedEncoding
    }))
}

/// Returns `$DRFT_CACHE` if it is set, and otherwise the `drft` subdirectory of the user's cache directory.
pub fn get_cache_directory() -> io::Result<PathBuf> {
    if let Some(cache_directory) =
        std::env::var_os("DRFT_CACHE").filter(|variable_value| !variable_value.is_empty())
    {
        return Ok(cache_directory.into());
    }
    let user_cache_directory =
        dirs::cache_dir().ok_or_else(|| io::Error::other(FileAccessError::CacheDirectoryUnavailable))?;
    Ok(user_cache_directory.join("drft"))
}
