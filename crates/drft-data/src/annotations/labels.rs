//! A label table, with the columns `video`, `start`, `end` and `query`, and optionally `qid`, `duration`,
//! `category` and `split`.

use drft_base::Span;

use super::record::QueryRecord;
use super::table::{
    CATEGORY_COLUMN, ColumnAliases, DURATION_COLUMN, DelimitedTable, TableHeader, VIDEO_COLUMN,
};
use crate::{QueryId, Result};

pub(super) const START_COLUMN: ColumnAliases = &["start", "starttime", "begin", "from"];
pub(super) const END_COLUMN: ColumnAliases = &["end", "endtime", "stop", "to"];
pub(super) const QUERY_COLUMN: ColumnAliases = &["query", "sentence", "caption", "description", "text"];
const QUERY_ID_COLUMN: ColumnAliases = &["qid", "queryid"];
const SPLIT_COLUMN: ColumnAliases = &["split"];
pub(super) const REQUIRED_COLUMNS: [ColumnAliases; 4] =
    [VIDEO_COLUMN, START_COLUMN, END_COLUMN, QUERY_COLUMN];
/// The maximum error, in seconds, of a length that was rounded to one decimal place.
const LENGTH_TOLERANCE_SECONDS: f64 = 0.051;

pub(super) fn matches_format(file_content: &str) -> bool {
    TableHeader::from_text(file_content, &REQUIRED_COLUMNS).is_ok()
}

pub(super) fn parse_records(file_content: &str) -> Result<Vec<QueryRecord>> {
    let table = DelimitedTable::parse(file_content, &REQUIRED_COLUMNS)?;
    let time_reader = table.create_time_reader(&[START_COLUMN, END_COLUMN, DURATION_COLUMN]);
    let mut records = table.map_rows(|row| {
        let video_id = row.require_cell(VIDEO_COLUMN)?;
        let start_seconds = time_reader.parse_seconds(row.require_cell(START_COLUMN)?)?;
        let end_seconds = time_reader.parse_seconds(row.require_cell(END_COLUMN)?)?;
        Ok(QueryRecord {
            query_id: row.get_cell(QUERY_ID_COLUMN).map(QueryId::from),
            video_id: video_id.into(),
            spans: vec![Span::new(start_seconds, end_seconds)],
            sentence: row.get_cell(QUERY_COLUMN).unwrap_or_default().into(),
            duration: row
                .get_cell(DURATION_COLUMN)
                .map(|cell| time_reader.parse_seconds(cell))
                .transpose()?,
            category: row.get_cell(CATEGORY_COLUMN).map(str::to_lowercase),
            split_name: row.get_cell(SPLIT_COLUMN).map(str::to_lowercase),
        })
    })?;
    if are_durations_span_lengths(&records) {
        records.iter_mut().for_each(|record| record.duration = None);
    }
    Ok(records)
}

/// Returns whether the `duration` column holds the length of each span, as an annotation tool may write it,
/// rather than the duration of each video.
fn are_durations_span_lengths(records: &[QueryRecord]) -> bool {
    let spans_with_durations: Vec<(Span, f64)> =
        records.iter().filter_map(|record| Some((record.spans[0], record.duration?))).collect();
    spans_with_durations.iter().all(|&(span, duration)| matches_span_length(span, duration))
        && spans_with_durations.iter().any(|(span, _)| span.start > 0.1)
}

/// Returns whether `seconds` equals the length of `span`, allowing for rounding.
pub(super) fn matches_span_length(span: Span, seconds: f64) -> bool {
    (seconds - span.length()).abs() < LENGTH_TOLERANCE_SECONDS
}
