//! Parses delimited text that spreadsheets export, which may have any of `CELL_SEPARATORS`, title lines above the
//! header, and empty rows.

use std::ops::Range;

use drft_base::normalize_unicode;

use super::time::TimeReader;
use crate::error::ErrorContext;
use crate::text::enumerate_lines;
use crate::{ErrorCause, Result};

const CELL_SEPARATORS: [u8; 4] = *b",;\t|";
/// The number of non-blank lines that are searched for the header.
const MAX_HEADER_LINE_COUNT: usize = 50;
/// Units that are ignored at the end of a column name, as in `Start (s)`.
const UNIT_SUFFIXES: [&str; 4] = ["s", "sec", "secs", "seconds"];

/// The accepted names of a column in order of precedence, in lowercase and without spaces or punctuation.
pub(crate) type ColumnAliases = &'static [&'static str];

pub(crate) const VIDEO_COLUMN: ColumnAliases =
    &["video", "videoid", "vid", "videoname", "filename", "file", "clip", "id"];
pub(crate) const DURATION_COLUMN: ColumnAliases =
    &["videoduration", "videolength", "mediaduration", "duration", "length"];
pub(crate) const CATEGORY_COLUMN: ColumnAliases = &["category", "class"];

pub(crate) struct DelimitedTable {
    pub header: TableHeader,
    /// The non-empty rows after the header.
    pub rows: Vec<RawRow>,
}

/// The cells of a row, and its position in the text.
pub(crate) struct RawRow {
    /// The one-based number of the row's first line.
    pub line_number: usize,
    pub byte_range: Range<usize>,
    pub cells: csv::StringRecord,
}

pub(crate) struct TableHeader {
    /// The one-based number of the header's line.
    pub line_number: usize,
    pub separator: u8,
    /// The normalized column names.
    pub column_names: Vec<String>,
}

/// A row whose cells are accessed by column name.
pub(crate) struct TableRow<'a> {
    header: &'a TableHeader,
    cells: &'a csv::StringRecord,
}

fn create_csv_reader(table_text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(table_text.as_bytes())
}

fn has_formula_prefix(cell_text: &str) -> bool {
    cell_text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// Prefixes `cell_text` with an apostrophe if a spreadsheet would evaluate it as a formula. The table reader
/// removes that apostrophe.
pub fn escape_formula(cell_text: &str) -> String {
    if has_formula_prefix(cell_text) { format!("'{cell_text}") } else { cell_text.into() }
}

fn normalize_column_name(column_name: &str) -> String {
    let column_name = normalize_unicode(column_name).to_lowercase();
    let mut words: Vec<_> = column_name
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    words.pop_if(|last_word| UNIT_SUFFIXES.contains(last_word));
    words.concat()
}

impl TableHeader {
    /// Returns the first line of `table_text` that has all of `required_columns`.
    pub fn from_text(table_text: &str, required_columns: &[ColumnAliases]) -> Result<Self> {
        let line_count = enumerate_lines(table_text)
            .take(MAX_HEADER_LINE_COUNT)
            .last()
            .map_or(0, |(line_number, _)| line_number);
        // The columns that are missing from the line that has the most required columns.
        let mut min_missing_columns = required_columns.to_vec();
        for (line_number, line) in (1..=line_count).zip(table_text.lines()) {
            for separator in CELL_SEPARATORS {
                let Some(Ok(cells)) = create_csv_reader(line, separator).into_records().next() else {
                    continue;
                };
                let header = Self {
                    line_number,
                    separator,
                    column_names: cells.iter().map(normalize_column_name).collect(),
                };
                let missing_columns: Vec<_> = required_columns
                    .iter()
                    .copied()
                    .filter(|&column| header.find_column(column).is_none())
                    .collect();
                if missing_columns.is_empty() {
                    return Ok(header);
                }
                if missing_columns.len() < min_missing_columns.len() {
                    min_missing_columns = missing_columns;
                }
            }
        }
        Err(ErrorCause::MissingColumns {
            required_columns: required_columns.iter().map(|column| column[0]).collect(),
            missing_columns: min_missing_columns.iter().map(|column| column[0]).collect(),
        }
        .into())
    }

    /// Returns the index of `column`, or `None` if the header has none of its names.
    pub fn find_column(&self, column: ColumnAliases) -> Option<usize> {
        column.iter().find_map(|accepted_name| {
            self.column_names.iter().position(|column_name| column_name == accepted_name)
        })
    }
}

impl DelimitedTable {
    /// Parses `table_text`, whose lines end in `\n`, as a table that has all of `required_columns` exactly once.
    pub fn parse(table_text: &str, required_columns: &[ColumnAliases]) -> Result<Self> {
        let header = TableHeader::from_text(table_text, required_columns)?;
        for column_index in required_columns.iter().filter_map(|&column| header.find_column(column)) {
            let column_name = &header.column_names[column_index];
            if header.column_names[column_index + 1..].contains(column_name) {
                return Err(ErrorCause::DuplicateColumn { column_name: column_name.clone() })
                    .with_location(format_args!("line {}", header.line_number));
            }
        }
        let body_text = table_text.splitn(header.line_number + 1, '\n').nth(header.line_number).unwrap_or("");
        let body_offset = table_text.len() - body_text.len();
        let mut reader = create_csv_reader(body_text, header.separator);
        let mut rows = Vec::new();
        let mut cells = csv::StringRecord::new();
        let mut consumed_byte_count = 0;
        let mut consumed_line_count = header.line_number;
        while reader.read_record(&mut cells)? {
            // The reader skips blank lines, so they are at the start of `row_text`.
            let row_text = &body_text[consumed_byte_count..reader.position().byte() as usize];
            let blank_line_count = row_text.bytes().take_while(|&byte| byte == b'\n').count();
            let line_number = consumed_line_count + 1 + blank_line_count;
            let row_offset = body_offset + consumed_byte_count;
            let byte_range = row_offset + blank_line_count..row_offset + row_text.len();
            consumed_byte_count += row_text.len();
            consumed_line_count += row_text.matches('\n').count();
            validate_row(row_text, &cells, &header).with_location(format_args!("line {line_number}"))?;
            if cells.iter().any(|cell| !cell.is_empty()) {
                rows.push(RawRow { line_number, byte_range, cells: cells.clone() });
            }
        }
        Ok(Self { header, rows })
    }

    /// Applies `parse_row` to each row, and adds the row's line number to any error.
    pub fn map_rows<T>(&self, parse_row: impl Fn(TableRow<'_>) -> Result<T>) -> Result<Vec<T>> {
        let header = &self.header;
        self.rows
            .iter()
            .map(|RawRow { line_number, cells, .. }| {
                parse_row(TableRow { header, cells }).with_location(format_args!("line {line_number}"))
            })
            .collect()
    }

    /// Creates a time reader whose decimal mark is inferred from the cells of `columns`.
    pub fn create_time_reader(&self, columns: &[ColumnAliases]) -> TimeReader {
        let column_indices = columns.iter().filter_map(|&column| self.header.find_column(column));
        let cells = column_indices
            .flat_map(|column_index| self.rows.iter().filter_map(move |row| row.cells.get(column_index)));
        TimeReader::from_cells(cells, if self.header.separator == b';' { ',' } else { '.' })
    }
}

fn validate_row(row_text: &str, cells: &csv::StringRecord, header: &TableHeader) -> Result<()> {
    // A quoted cell may span multiple lines. A line with a time between two separators is assumed to be a separate
    // row that an unmatched quotation mark has joined to the cell.
    let has_time_field = |line: &str| {
        let fields: Vec<_> = line.split(char::from(header.separator)).collect();
        fields.len() > 2
            && fields[1..fields.len() - 1]
                .iter()
                .any(|field| TimeReader::DEFAULT.parse_seconds(field).is_ok())
    };
    let has_embedded_row = cells.iter().any(|cell| cell.lines().skip(1).any(has_time_field));
    let has_unbalanced_quotes = row_text.trim().contains('\n') && row_text.matches('"').count() % 2 == 1;
    if has_unbalanced_quotes || has_embedded_row {
        return Err(ErrorCause::UnclosedQuote.into());
    }
    if cells.iter().skip(header.column_names.len()).any(|cell| !cell.is_empty()) {
        return Err(ErrorCause::CellCountMismatch {
            expected: header.column_names.len(),
            actual: cells.len(),
        }
        .into());
    }
    Ok(())
}

impl<'a> TableRow<'a> {
    /// Returns the unescaped cell in `column`, or `None` if it is empty or the table has no such column.
    pub fn get_cell(&self, column: ColumnAliases) -> Option<&'a str> {
        let cell = self.cells.get(self.header.find_column(column)?).filter(|cell| !cell.is_empty())?;
        Some(
            cell.strip_prefix('\'')
                .filter(|unescaped_cell| has_formula_prefix(unescaped_cell))
                .unwrap_or(cell),
        )
    }

    /// Returns the unescaped cell in `column`, or an error if it is empty.
    pub fn require_cell(&self, column: ColumnAliases) -> Result<&'a str> {
        self.get_cell(column).ok_or_else(|| ErrorCause::EmptyCell { column_name: column[0] }.into())
    }
}
