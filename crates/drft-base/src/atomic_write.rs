//! Atomic file replacement: write a temporary file, sync it, and rename it over the target.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files::get_parent_directory;

/// The file name prefix of the temporary files that atomic writes create.
pub const TEMPORARY_FILE_PREFIX: &str = ".partial-";

/// The delay before each retry of a rename, in milliseconds. The total is 2 s.
const RETRY_DELAYS_MS: [u64; 10] = [1, 4, 10, 25, 60, 100, 200, 400, 600, 600];
/// The maximum length of a chain of symbolic links, as on Linux.
const MAX_SYMLINK_DEPTH: usize = 40;

/// The operating system that defines the meaning of a raw error code. It is a parameter, rather than
/// a `cfg` branch, so that every platform's rules are tested on every platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Platform {
    Windows,
    MacOs,
    OtherUnix,
}

impl Platform {
    const CURRENT: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_vendor = "apple") {
        Self::MacOs
    } else {
        Self::OtherUnix
    };

    /// Returns whether a rename may have failed only because a process has its source or target file open.
    fn is_file_in_use(self, error: &io::Error) -> bool {
        const ERROR_ACCESS_DENIED: i32 = 5;
        const ERROR_SHARING_VIOLATION: i32 = 32;
        const ERROR_LOCK_VIOLATION: i32 = 33;
        const ERROR_USER_MAPPED_FILE: i32 = 1224;
        self == Self::Windows
            && matches!(
                error.raw_os_error(),
                Some(
                    ERROR_ACCESS_DENIED
                        | ERROR_SHARING_VIOLATION
                        | ERROR_LOCK_VIOLATION
                        | ERROR_USER_MAPPED_FILE
                )
            )
    }

    /// Returns whether `File::sync_all` failed because the file system does not implement it.
    fn is_sync_unsupported(self, error: &io::Error) -> bool {
        const ERROR_INVALID_FUNCTION: i32 = 1;
        const ERROR_NOT_SUPPORTED: i32 = 50;
        const EINVAL: i32 = 22;
        const ENOTTY: i32 = 25;
        const MACOS_ENOTSUP: i32 = 45;
        const MACOS_EOPNOTSUPP: i32 = 102;
        let unsupported_codes: &[i32] = match self {
            Self::Windows => &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED],
            // On macOS, `sync_all` is `fcntl(F_FULLFSYNC)`, which SMB and some FUSE mounts reject.
            Self::MacOs => &[EINVAL, ENOTTY, MACOS_ENOTSUP, MACOS_EOPNOTSUPP],
            Self::OtherUnix => &[EINVAL],
        };
        error.kind() == io::ErrorKind::Unsupported
            || error.raw_os_error().is_some_and(|error_code| unsupported_codes.contains(&error_code))
    }
}

#[derive(Debug, thiserror::Error)]
enum ReplaceError {
    #[error(
        "cannot replace {} ({os_error}): it is open in another program or is read-only, and was not modified; \
         close it and retry",
        .target_path.display()
    )]
    FileInUse { target_path: PathBuf, os_error: io::Error },
    #[error("too many levels of symbolic links: the limit is {max_depth}")]
    SymlinkLoop { max_depth: usize },
}

/// Renames `source_path` to `target_path`, replacing `target_path` if it exists.
///
/// On Windows a rename fails while another process, such as a virus scanner, has either file open, so
/// it is retried for up to 2 s. After an error, both files are unchanged.
pub fn rename_with_retry(source_path: &Path, target_path: &Path) -> io::Result<()> {
    retry_rename(Platform::CURRENT, target_path, || fs::rename(source_path, target_path), std::thread::sleep)
}

/// Calls `attempt_rename` until it does not report that `target_path` is in use, or `RETRY_DELAYS_MS` is exhausted.
fn retry_rename(
    platform: Platform,
    target_path: &Path,
    mut attempt_rename: impl FnMut() -> io::Result<()>,
    mut sleep_for_duration: impl FnMut(Duration),
) -> io::Result<()> {
    let mut retry_delays = RETRY_DELAYS_MS.into_iter().map(Duration::from_millis);
    loop {
        let os_error = match attempt_rename() {
            Err(error) if platform.is_file_in_use(&error) => error,
            result => return result,
        };
        let Some(delay) = retry_delays.next() else {
            let error_kind = os_error.kind();
            return Err(io::Error::new(
                error_kind,
                ReplaceError::FileInUse { target_path: target_path.into(), os_error },
            ));
        };
        sleep_for_duration(delay);
    }
}

/// Flushes the data and metadata of `file` to storage.
///
/// Succeeds if the file system does not support the operation, as on an SMB mount on macOS. All other
/// errors are returned.
pub fn sync_file(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if Platform::CURRENT.is_sync_unsupported(&error) => Ok(()),
        result => result,
    }
}

/// Replaces the content of `path` with the output of `write_content`. After an error or a crash, the file has
/// either its old content or the complete new content.
///
/// If `path` is a symbolic link, its target is replaced. On Unix, the permissions of an existing file are preserved.
pub fn write_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {
            replace_file(&resolve_symlinks(path)?, FileMode::Preserved(metadata.permissions()), write_content)
        }
        // A link to a device or a directory is not followed, so that the device is never replaced.
        Ok(_) => replace_file(path, FileMode::Default, write_content),
        Err(_) => replace_file(&resolve_symlinks(path)?, FileMode::Default, write_content),
    }
}

/// Atomically replaces `path` with a file that contains the output of `write_content` and that only its owner can
/// read. A symbolic link at `path` is replaced, not followed.
pub fn write_private_file_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    replace_file(path, FileMode::Private, write_content)
}

/// The permissions of a written file, on Unix.
enum FileMode {
    /// Determined by the umask.
    Default,
    /// Readable and writable by the owner only.
    Private,
    /// Copied from the file that is replaced.
    Preserved(Permissions),
}

fn create_new_file(path: &Path, file_mode: &FileMode) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if !matches!(file_mode, FileMode::Default) {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let file = options.open(path)?;
    if cfg!(unix)
        && let FileMode::Preserved(permissions) = file_mode
    {
        // File systems without permissions, such as FAT, reject this call.
        let _ = file.set_permissions(permissions.clone());
    }
    Ok(file)
}

fn replace_file(
    target_path: &Path,
    file_mode: FileMode,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // `tempfile_in` would set FILE_ATTRIBUTE_TEMPORARY on Windows, which `fs::rename` does not clear.
    let (file, mut temporary_path) = tempfile::Builder::new()
        .prefix(TEMPORARY_FILE_PREFIX)
        .make_in(get_parent_directory(target_path), |path| create_new_file(path, &file_mode))?
        .into_parts();
    write_and_close_file(file, write_content)?;
    rename_with_retry(&temporary_path, target_path)?;
    temporary_path.disable_cleanup(true);
    Ok(())
}

fn write_and_close_file(
    file: File,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    write_content(&mut writer)?;
    sync_file(&writer.into_inner()?)
}

/// Follows symbolic links at the last component of `path`. The final target need not exist.
fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut resolved_path = path.to_path_buf();
    for _ in 0..=MAX_SYMLINK_DEPTH {
        if !resolved_path.is_symlink() {
            return Ok(resolved_path);
        }
        resolved_path = get_parent_directory(&resolved_path).join(fs::read_link(&resolved_path)?);
    }
    Err(io::Error::other(ReplaceError::SymlinkLoop { max_depth: MAX_SYMLINK_DEPTH }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a rename that fails `failure_count` times with `error_code`. Returns its result and the
    /// total delay.
    fn simulate_rename(
        platform: Platform,
        error_code: i32,
        failure_count: usize,
    ) -> (io::Result<()>, Duration) {
        let mut errors = (0..failure_count).map(|_| io::Error::from_raw_os_error(error_code));
        let mut total_delay = Duration::ZERO;
        let attempt_rename = || errors.next().map_or(Ok(()), Err);
        let result =
            retry_rename(platform, Path::new("labels.csv"), attempt_rename, |delay| total_delay += delay);
        (result, total_delay)
    }

    #[test]
    fn rename_is_retried_on_windows_until_the_target_is_closed() {
        for error_code in [5, 32, 33, 1224] {
            let (result, total_delay) = simulate_rename(Platform::Windows, error_code, 3);
            assert!(result.is_ok(), "error code {error_code}");
            assert_eq!(total_delay, Duration::from_millis(15));
        }
    }

    #[test]
    fn rename_times_out_with_an_error_that_names_the_target() {
        let (result, total_delay) = simulate_rename(Platform::Windows, 32, usize::MAX);
        let error_message = result.unwrap_err().to_string();
        assert!(
            error_message.contains("labels.csv") && error_message.contains("open in another program"),
            "{error_message}"
        );
        assert_eq!(total_delay, Duration::from_secs(2));
    }

    #[test]
    fn non_retryable_rename_errors_are_returned_immediately() {
        // ERROR_DISK_FULL on Windows, and EIO on Unix.
        for (platform, error_code) in
            [(Platform::Windows, 112), (Platform::MacOs, 5), (Platform::OtherUnix, 5)]
        {
            let (result, total_delay) = simulate_rename(platform, error_code, 1);
            assert_eq!(result.unwrap_err().raw_os_error(), Some(error_code));
            assert_eq!(total_delay, Duration::ZERO);
        }
    }

    #[test]
    fn only_unsupported_sync_errors_are_ignored() {
        let is_sync_error_ignored = |platform: Platform, error_code| {
            platform.is_sync_unsupported(&io::Error::from_raw_os_error(error_code))
        };
        assert!(is_sync_error_ignored(Platform::MacOs, 45));
        assert!(is_sync_error_ignored(Platform::MacOs, 25));
        assert!(is_sync_error_ignored(Platform::Windows, 50));
        assert!(!is_sync_error_ignored(Platform::OtherUnix, 1));
        assert!(Platform::OtherUnix.is_sync_unsupported(&io::ErrorKind::Unsupported.into()));
        // EIO, ENOSPC and EROFS.
        for error_code in [5, 28, 30] {
            assert!(!is_sync_error_ignored(Platform::MacOs, error_code), "error code {error_code}");
            assert!(!is_sync_error_ignored(Platform::OtherUnix, error_code), "error code {error_code}");
        }
    }

    #[test]
    fn failed_write_preserves_the_old_content_and_removes_the_temporary_file() {
        let temporary_directory = tempfile::tempdir().unwrap();
        let path = temporary_directory.path().join("model");
        write_atomically(&path, |writer| writer.write_all(b"old")).unwrap();
        let result = write_atomically(&path, |writer| {
            writer.write_all(&[0; 100_000])?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(temporary_directory.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn write_through_a_symlink_replaces_its_target_and_preserves_permissions() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let temporary_directory = tempfile::tempdir().unwrap();
        let link_path = temporary_directory.path().join("link");
        let target_path = temporary_directory.path().join("target");
        symlink("target", &link_path).unwrap();
        write_atomically(&link_path, |writer| writer.write_all(b"old")).unwrap();
        fs::set_permissions(&target_path, Permissions::from_mode(0o660)).unwrap();
        write_atomically(&link_path, |writer| writer.write_all(b"new")).unwrap();
        assert!(link_path.is_symlink());
        assert_eq!(fs::read(&target_path).unwrap(), b"new");
        assert_eq!(target_path.metadata().unwrap().permissions().mode() & 0o777, 0o660);

        write_private_file_atomically(&target_path, |writer| writer.write_all(b"private")).unwrap();
        assert_eq!(target_path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[cfg(unix)]
    #[test]
    fn symlink_loop_is_an_error() {
        let temporary_directory = tempfile::tempdir().unwrap();
        let link_path = temporary_directory.path().join("link");
        std::os::unix::fs::symlink("link", &link_path).unwrap();
        let error = write_atomically(&link_path, |writer| writer.write_all(b"new")).unwrap_err();
        assert!(error.to_string().contains("symbolic links"), "{error}");
    }
}
