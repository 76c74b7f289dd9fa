//! Converts the label sheet of an Excel `.xlsx` workbook to CSV text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use calamine::{DataRef, Reader, Xlsx};

use crate::{Error, ErrorCause, Result};

const MAX_UNCOMPRESSED_BYTES: u64 = 512 << 20;
/// The maximum number of columns that are read.
const MAX_COLUMN_COUNT: u32 = 256;
/// Excel's row limit.
const MAX_ROW_COUNT: u32 = 1 << 20;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// A date-time cell whose value is at least this limit is a date rather than a time.
const MAX_TIME_SECONDS: f64 = 2.5 * SECONDS_PER_DAY;

/// Returns the CSV text of the only sheet that satisfies `is_label_table`, or of the first sheet if none does.
pub(super) fn read_workbook_as_csv(path: &Path, is_label_table: impl Fn(&str) -> bool) -> Result<String> {
    let sheets = read_sheets(path)?;
    let mut label_sheets: Vec<(&Worksheet, String)> = Vec::new();
    for sheet in &sheets {
        let csv_text = sheet.to_csv();
        if is_label_table(&csv_text) {
            label_sheets.push((sheet, csv_text));
        }
    }
    if label_sheets.len() > 1 {
        let sheet_names = label_sheets.iter().map(|(sheet, _)| sheet.name.clone()).collect();
        return Err(ErrorCause::MultipleLabelSheets { sheet_names }.into());
    }
    match label_sheets.pop() {
        Some((sheet, _)) if sheet.has_only_integer_minutes == Some(true) => {
            Err(ErrorCause::AmbiguousClockTimes.into())
        }
        Some((_, csv_text)) => Ok(csv_text),
        None => Ok(sheets.first().map(Worksheet::to_csv).unwrap_or_default()),
    }
}

fn read_sheets(path: &Path) -> Result<Vec<Worksheet>> {
    let archive = zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(convert_parser_error)?;
    let uncompressed_byte_count = u64::try_from(archive.decompressed_size().unwrap_or(0)).unwrap_or(u64::MAX);
    if uncompressed_byte_count > MAX_UNCOMPRESSED_BYTES {
        let subject = "uncompressed workbook";
        return Err(ErrorCause::SizeLimitExceeded {
            subject,
            unit: "bytes",
            actual: uncompressed_byte_count,
            limit: MAX_UNCOMPRESSED_BYTES,
        }
        .into());
    }
    let mut workbook = Xlsx::new(BufReader::new(File::open(path)?)).map_err(convert_parser_error)?;
    let mut sheets = Vec::new();
    for sheet_name in workbook.sheet_names() {
        // A chart sheet has no cells.
        let Ok(mut cell_reader) = workbook.worksheet_cells_reader(&sheet_name) else { continue };
        let mut sheet = Worksheet { name: sheet_name.clone(), ..Worksheet::default() };
        while let Some(cell) = cell_reader.next_cell().map_err(convert_parser_error)? {
            sheet.add_cell(cell.get_position(), cell.get_value());
        }
        sheets.push(sheet);
    }
    Ok(sheets)
}

fn convert_parser_error(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::from_parser("workbook", error)
}

#[derive(Default)]
struct Worksheet {
    name: String,
    /// The text of each cell, by row index and then by column index.
    rows: BTreeMap<u32, BTreeMap<u32, String>>,
    /// Whether every non-zero time cell is a multiple of 60 seconds; `None` if there is no such cell.
    has_only_integer_minutes: Option<bool>,
}

impl Worksheet {
    fn add_cell(&mut self, (row_index, column_index): (u32, u32), cell_value: &DataRef<'_>) {
        let cell_text = match cell_value {
            DataRef::Empty => return,
            DataRef::DateTime(date_time) => {
                let seconds = (date_time.as_f64() * (1000.0 * SECONDS_PER_DAY)).round() / 1000.0;
                if (0.001..MAX_TIME_SECONDS).contains(&seconds) {
                    *self.has_only_integer_minutes.get_or_insert(true) &= seconds % 60.0 == 0.0;
                }
                seconds.to_string()
            }
            _ => calamine::Data::from(cell_value.clone()).to_string(),
        };
        if column_index < MAX_COLUMN_COUNT {
            self.rows.entry(row_index).or_default().insert(column_index, cell_text);
        }
    }

    /// Returns the cells as CSV text in which line numbers equal row numbers, so that errors name the row.
    fn to_csv(&self) -> String {
        let mut csv_text = String::new();
        let mut previous_row_index = 0;
        for (&row_index, cells) in &self.rows {
            let row_index = row_index.min(MAX_ROW_COUNT);
            let newline_count = (row_index - previous_row_index).max(u32::from(!csv_text.is_empty()));
            csv_text.extend(std::iter::repeat_n('\n', newline_count as usize));
            let mut previous_column_index = 0;
            for (&column_index, cell_text) in cells {
                csv_text.extend(std::iter::repeat_n(',', (column_index - previous_column_index) as usize));
                csv_text += &format!("\"{}\"", cell_text.replace('"', "\"\"").replace(['\r', '\n'], " "));
                previous_column_index = column_index;
            }
            previous_row_index = row_index;
        }
        csv_text
    }
}
