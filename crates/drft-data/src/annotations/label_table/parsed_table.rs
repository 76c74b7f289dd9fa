//! Parses the text of a label table, and formats new rows in its dialect.

use std::io;

use drft_base::{Span, stable_hash};

use super::label::{Label, collapse_whitespace, is_same_time};
use crate::annotations::labels::{
    END_COLUMN, QUERY_COLUMN, REQUIRED_COLUMNS, START_COLUMN, matches_span_length,
};
use crate::annotations::table::{
    ColumnAliases, DURATION_COLUMN, DelimitedTable, RawRow, VIDEO_COLUMN, escape_formula,
};
use crate::annotations::time::TimeReader;

/// A table's text, with `\n` line terminators, and the result of parsing it.
pub(super) struct ParsedLabelTable {
    pub table_text: String,
    pub table: DelimitedTable,
    pub time_reader: TimeReader,
    pub header_hash: u64,
    pub labels: Vec<Label>,
}

impl ParsedLabelTable {
    pub fn parse(table_text: String) -> crate::Result<Self> {
        let table = DelimitedTable::parse(&table_text, &REQUIRED_COLUMNS)?;
        let time_reader = table.create_time_reader(&[START_COLUMN, END_COLUMN, DURATION_COLUMN]);
        let header_hash =
            stable_hash(format!("{} {}", table.header.separator, table.header.column_names.join("\0")));
        let mut labels = table.map_rows(|row| {
            let video_name = row.require_cell(VIDEO_COLUMN)?.into();
            let start_seconds = time_reader.parse_seconds(row.require_cell(START_COLUMN)?)?;
            let end_seconds = time_reader.parse_seconds(row.require_cell(END_COLUMN)?)?;
            let sentence = collapse_whitespace(row.get_cell(QUERY_COLUMN).unwrap_or_default());
            Ok(Label {
                video_name,
                span: Span::new(start_seconds, end_seconds),
                sentence,
                header_hash,
                ..Label::default()
            })
        })?;
        for (label, row) in labels.iter_mut().zip(&table.rows) {
            let named_cells =
                table.header.column_names.iter().zip(&row.cells).filter(|(_, cell)| !cell.is_empty());
            let named_cells: Vec<_> =
                named_cells.map(|(column_name, cell)| format!("{column_name}={cell}")).collect();
            label.line_number = row.line_number;
            label.content_hash = stable_hash(named_cells.join("\0"));
            label.row_text = table_text[row.byte_range.clone()].into();
        }
        Ok(Self { table_text, table, time_reader, header_hash, labels })
    }

    pub fn find_required_column(&self, column: ColumnAliases) -> usize {
        self.table
            .header
            .find_column(column)
            .expect("DelimitedTable::parse has verified that the header has every required column")
    }

    /// Returns whether the column at `column_index` contains each label's length rather than its video's duration.
    pub fn is_span_length_column(&self, column_index: usize) -> bool {
        let is_empty_or_span_length = |(label, row): (&Label, &RawRow)| {
            row.cells.get(column_index).filter(|cell| !cell.is_empty()).is_none_or(|cell| {
                self.time_reader
                    .parse_seconds(cell)
                    .is_ok_and(|length_seconds| matches_span_length(label.span, length_seconds))
            })
        };
        self.labels.iter().any(|label| label.span.start > 0.1)
            && self.labels.iter().zip(&self.table.rows).all(is_empty_or_span_length)
    }

    /// Returns the text of a row that has `cells`, with the time and query cells set to `span` and `sentence`.
    pub fn format_row(&self, mut cells: Vec<String>, span: Span, sentence: &str) -> io::Result<String> {
        for (column, seconds) in [(START_COLUMN, span.start), (END_COLUMN, span.end)] {
            let cell = &mut cells[self.find_required_column(column)];
            // An unchanged time retains its original notation.
            if !self
                .time_reader
                .parse_seconds(cell)
                .is_ok_and(|previous_seconds| is_same_time(previous_seconds, seconds))
            {
                *cell = self.time_reader.format_seconds(seconds);
            }
        }
        cells[self.find_required_column(QUERY_COLUMN)] = escape_formula(&collapse_whitespace(sentence));
        let mut writer =
            csv::WriterBuilder::new().delimiter(self.table.header.separator).from_writer(Vec::new());
        writer.write_record(&cells)?;
        writer.flush()?;
        Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
    }
}
