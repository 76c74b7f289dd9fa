//! Resolves the path of a label table, and builds the paths of its sidecar files.

use std::path::{Path, PathBuf};

use drft_base::get_parent_directory;

const MAX_SYMLINK_DEPTH: usize = 40;

/// Follows symbolic links from `path`, including a link whose target does not exist yet.
pub(super) fn resolve_symlinks(path: &Path) -> PathBuf {
    let mut resolved_path = path.to_owned();
    for _ in 0..MAX_SYMLINK_DEPTH {
        let Ok(target_path) = resolved_path.read_link() else { break };
        resolved_path = get_parent_directory(&resolved_path).join(target_path);
    }
    resolved_path.canonicalize().unwrap_or(resolved_path)
}

pub(super) fn build_sidecar_path(table_path: &Path, suffix: &str) -> PathBuf {
    let file_name = table_path.file_name().unwrap_or_default().to_string_lossy();
    table_path.with_file_name(format!(".{file_name}.{suffix}"))
}
