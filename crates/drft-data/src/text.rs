use std::path::Path;

use crate::Result;
use crate::error::ErrorContext;

/// Reads a text file with [`drft_base::read_text`], and adds `path` to any error.
pub fn read_text(path: &Path) -> Result<String> {
    drft_base::read_text(path).with_path(path)
}

/// Returns the trimmed, non-blank lines of `text`, each with its one-based line number.
pub(crate) fn enumerate_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}
