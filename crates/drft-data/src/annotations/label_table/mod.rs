//! Edits one row of a label table at a time, and preserves the text of all other rows.

mod error;
mod label;
mod lock;
mod parsed_table;
mod paths;
mod storage;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use drft_base::Span;

pub use self::error::LabelTableError;
pub use self::label::Label;
use self::label::is_same_time;
use self::lock::acquire_lock;
use self::parsed_table::ParsedLabelTable;
use self::paths::{build_sidecar_path, resolve_symlinks};
use self::storage::read_file_if_exists;
use super::table::{DURATION_COLUMN, VIDEO_COLUMN, escape_formula};
use crate::error::ErrorContext;
use crate::read_text;

const READ_ONLY_EXTENSIONS: [&str; 7] = ["xlsx", "xlsm", "xls", "ods", "numbers", "json", "jsonl"];

/// A snapshot of a label table that can be edited row by row.
///
/// Each edit replaces the file atomically while it holds an OS lock on `.NAME.lock` in the table's directory. It fails with
/// [`LabelTableError::ModifiedConcurrently`] if the file no longer matches the snapshot.
pub struct LabelTable {
    path: PathBuf,
    /// The file's content when it was last read or written, or `None` if the file did not exist.
    file_bytes: Option<Vec<u8>>,
    parsed_table: ParsedLabelTable,
    lock_file: Option<File>,
}

impl LabelTable {
    /// Reads the table at `path` without locking it. A missing or blank file has no labels.
    pub fn open(path: &Path) -> Result<Self, LabelTableError> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if READ_ONLY_EXTENSIONS.contains(&extension.as_str()) {
            return Err(LabelTableError::ReadOnlyFormat { path: path.into(), extension });
        }
        // The bytes are read before the text, so that a write between the two reads fails the next edit.
        let file_bytes = read_file_if_exists(path).map_err(|cause| LabelTableError::from_io(path, cause))?;
        let mut table_text = if file_bytes.is_some() { read_text(path)? } else { String::new() };
        if table_text.trim().is_empty() {
            table_text = ["video", "start", "end", "query"].join(if extension == "tsv" { "\t" } else { "," });
        }
        if !table_text.ends_with('\n') {
            table_text.push('\n');
        }
        let parsed_table = ParsedLabelTable::parse(table_text).with_path(path)?;
        Ok(Self { path: resolve_symlinks(path), file_bytes, parsed_table, lock_file: None })
    }

    /// Locks the table at `path`, waiting up to 30 s, and then reads it. The lock is held until the `LabelTable` is dropped.
    pub fn open_locked(path: &Path) -> Result<Self, LabelTableError> {
        let lock_file = acquire_lock(&resolve_symlinks(path))?;
        Ok(Self { lock_file: Some(lock_file), ..Self::open(path)? })
    }

    /// Returns the labels in file order.
    pub fn labels(&self) -> &[Label] {
        &self.parsed_table.labels
    }

    /// Returns the path of the hidden file `.NAME.SUFFIX` in the table's directory, after resolving symbolic links.
    pub fn get_sidecar_path(&self, suffix: &str) -> PathBuf {
        build_sidecar_path(&self.path, suffix)
    }

    /// Appends a row, leaving the cells of any additional columns empty.
    pub fn append_label(
        &mut self,
        video_name: &str,
        span: Span,
        sentence: &str,
    ) -> Result<(), LabelTableError> {
        let mut cells = vec![String::new(); self.parsed_table.table.header.column_names.len()];
        // The parser trims cells, so a leading space requires a `./` prefix.
        cells[self.parsed_table.find_required_column(VIDEO_COLUMN)] =
            if video_name.starts_with(char::is_whitespace) {
                format!("./{video_name}")
            } else {
                escape_formula(video_name)
            };
        let row_text = self.parsed_table.format_row(cells, span, sentence);
        let row_text = row_text.map_err(|cause| LabelTableError::from_io(&self.path, cause))?;
        let row_count = self.labels().len();
        self.splice_rows(row_count..row_count, Some((&row_text, span)))
    }

    /// Sets the times and the query of row `row_index`, and preserves its other cells.
    pub fn update_label(
        &mut self,
        row_index: usize,
        span: Span,
        sentence: &str,
    ) -> Result<(), LabelTableError> {
        self.check_row_index(row_index)?;
        let table = &self.parsed_table.table;
        let mut cells: Vec<String> = table.rows[row_index].cells.iter().map(Into::into).collect();
        cells.resize(cells.len().max(table.header.column_names.len()), String::new());
        if let Some(column_index) = table.header.find_column(DURATION_COLUMN)
            && !cells[column_index].is_empty()
            && self.parsed_table.is_span_length_column(column_index)
        {
            cells[column_index] = self.parsed_table.time_reader.format_seconds(span.length());
        }
        let row_text = self.parsed_table.format_row(cells, span, sentence);
        let row_text = row_text.map_err(|cause| LabelTableError::from_io(&self.path, cause))?;
        self.splice_rows(row_index..row_index + 1, Some((&row_text, span)))
    }

    /// Removes row `row_index`.
    pub fn remove_label(&mut self, row_index: usize) -> Result<(), LabelTableError> {
        self.check_row_index(row_index)?;
        self.splice_rows(row_index..row_index + 1, None)
    }

    /// Replaces row `row_index` with the exact text of `label`, which was read from an earlier state of this table.
    pub fn restore_label(&mut self, row_index: usize, label: &Label) -> Result<(), LabelTableError> {
        self.check_row_index(row_index)?;
        self.check_columns(label)?;
        self.splice_rows(row_index..row_index + 1, Some((&label.row_text, label.span)))
    }

    /// Inserts the exact text of `label`, which was read from an earlier state of this table, as row `row_index`.
    pub fn insert_label(&mut self, row_index: usize, label: &Label) -> Result<(), LabelTableError> {
        if row_index != self.labels().len() {
            self.check_row_index(row_index)?;
        }
        self.check_columns(label)?;
        self.splice_rows(row_index..row_index, Some((&label.row_text, label.span)))
    }

    fn check_row_index(&self, row_index: usize) -> Result<(), LabelTableError> {
        let row_count = self.labels().len();
        if row_index >= row_count {
            return Err(LabelTableError::RowOutOfRange { path: self.path.clone(), row_index, row_count });
        }
        Ok(())
    }

    fn check_columns(&self, label: &Label) -> Result<(), LabelTableError> {
        if label.header_hash != self.parsed_table.header_hash {
            return Err(LabelTableError::ColumnsChanged { path: self.path.clone() });
        }
        Ok(())
    }

    /// Replaces `row_range`, of at most one row, with `replacement`: a row's text and the span that it must parse to.
    fn splice_rows(
        &mut self,
        row_range: Range<usize>,
        replacement: Option<(&str, Span)>,
    ) -> Result<(), LabelTableError> {
        let mut table_text = self.parsed_table.table_text.clone();
        let byte_range = match self.parsed_table.table.rows.get(row_range.start) {
            Some(row) if row_range.is_empty() => row.byte_range.start..row.byte_range.start,
            Some(row) => row.byte_range.clone(),
            None => table_text.len()..table_text.len(),
        };
        table_text.replace_range(byte_range, replacement.map_or("", |(row_text, _)| row_text));

        // The decimal mark is inferred from all rows, so an edit can change how the other rows' times are parsed.
        let mut expected_spans: Vec<_> = self.labels().iter().map(|label| label.span).collect();
        expected_spans.splice(row_range, replacement.map(|(_, span)| span));
        let has_expected_spans = |parsed_table: &ParsedLabelTable| {
            parsed_table.labels.len() == expected_spans.len()
                && parsed_table.labels.iter().zip(&expected_spans).all(|(label, expected_span)| {
                    is_same_time(label.span.start, expected_span.start)
                        && is_same_time(label.span.end, expected_span.end)
                })
        };
        let Some(parsed_table) = ParsedLabelTable::parse(table_text).ok().filter(has_expected_spans) else {
            return Err(LabelTableError::AmbiguousTimes { path: self.path.clone() });
        };

        let new_file_bytes = self.encode_text(&parsed_table.table_text);
        self.replace_file(&new_file_bytes)?;
        self.file_bytes = Some(new_file_bytes);
        self.parsed_table = parsed_table;
        Ok(())
    }
}
