//! The two export formats of BORIS: aggregated events, with one row per event, and tabular events, with
//! one row per start or stop.

use std::collections::HashMap;

use drft_base::{Span, normalize_unicode};

use super::record::QueryRecord;
use super::table::{ColumnAliases, DelimitedTable, TableHeader, TableRow};
use super::time::TimeReader;
use crate::{ErrorCause, Result};

const BEHAVIOR_COLUMN: ColumnAliases = &["behavior"];
const MEDIA_FILE_COLUMN: ColumnAliases = &["mediafilename", "mediafile", "mediafilepath"];
const SUBJECT_COLUMN: ColumnAliases = &["subject"];
const DURATION_COLUMN: ColumnAliases = &["mediaduration", "totallength"];
const START_COLUMN: ColumnAliases = &["start"];
const STOP_COLUMN: ColumnAliases = &["stop"];
const TIME_COLUMN: ColumnAliases = &["time"];
const STATUS_COLUMN: ColumnAliases = &["behaviortype", "status"];
const AGGREGATED_COLUMNS: [ColumnAliases; 4] =
    [BEHAVIOR_COLUMN, MEDIA_FILE_COLUMN, START_COLUMN, STOP_COLUMN];
const TABULAR_COLUMNS: [ColumnAliases; 4] = [BEHAVIOR_COLUMN, MEDIA_FILE_COLUMN, TIME_COLUMN, STATUS_COLUMN];

/// One row of the tabular format. The span of `record` is empty.
struct BorisEvent {
    record: QueryRecord,
    subject: Option<String>,
    /// `START`, `STOP` or `POINT`.
    status: String,
}

pub(super) fn matches_format(file_content: &str) -> bool {
    TableHeader::from_text(file_content, &[BEHAVIOR_COLUMN, MEDIA_FILE_COLUMN]).is_ok()
}

pub(super) fn parse_records(file_content: &str) -> Result<Vec<QueryRecord>> {
    let is_aggregated = TableHeader::from_text(file_content, &AGGREGATED_COLUMNS).is_ok();
    let table = DelimitedTable::parse(
        file_content,
        if is_aggregated { &AGGREGATED_COLUMNS } else { &TABULAR_COLUMNS },
    )?;
    let time_reader = table.create_time_reader(&[START_COLUMN, STOP_COLUMN, TIME_COLUMN]);
    if is_aggregated {
        return table.map_rows(|row| {
            let start_seconds = time_reader.parse_seconds(row.require_cell(START_COLUMN)?)?;
            let end_seconds = time_reader.parse_seconds(row.require_cell(STOP_COLUMN)?)?;
            parse_record(&row, Span::new(start_seconds, end_seconds), time_reader)
        });
    }
    let events = table.map_rows(|row| {
        let time_seconds = time_reader.parse_seconds(row.require_cell(TIME_COLUMN)?)?;
        Ok(BorisEvent {
            record: parse_record(&row, Span::new(time_seconds, time_seconds), time_reader)?,
            subject: row.get_cell(SUBJECT_COLUMN).map(normalize_unicode),
            status: row.require_cell(STATUS_COLUMN)?.to_uppercase(),
        })
    })?;
    Ok(pair_events(events))
}

fn parse_record(row: &TableRow<'_>, span: Span, time_reader: TimeReader) -> Result<QueryRecord> {
    let media_path = row.require_cell(MEDIA_FILE_COLUMN)?;
    let behavior = row.require_cell(BEHAVIOR_COLUMN)?;
    let duration_cell = row.get_cell(DURATION_COLUMN).filter(|&cell| cell != "NA");
    if media_path.contains('|') || duration_cell.is_some_and(|cell| cell.contains(['|', ';'])) {
        return Err(ErrorCause::MultipleMediaFiles.into());
    }
    Ok(QueryRecord {
        // The directory is valid only on the machine that ran BORIS.
        video_id: media_path.rsplit(['/', '\\']).next().unwrap_or(media_path).into(),
        sentence: behavior.replace('_', " "),
        spans: vec![span],
        duration: duration_cell.map(|cell| time_reader.parse_seconds(cell)).transpose()?,
        category: Some(behavior.to_lowercase()),
        ..QueryRecord::default()
    })
}

/// Joins each `START` with the next `STOP` of the same video, behavior and subject. Point events and
/// unpaired events retain their empty spans, and are later counted as dropped.
fn pair_events(events: Vec<BorisEvent>) -> Vec<QueryRecord> {
    let mut records: Vec<QueryRecord> = Vec::new();
    let mut unpaired_start_indices = HashMap::<_, usize>::new();
    for BorisEvent { record, subject, status } in events {
        let event_key = (normalize_unicode(&record.video_id), normalize_unicode(&record.sentence), subject);
        match unpaired_start_indices.remove(&event_key) {
            Some(start_index) if status == "STOP" => records[start_index].spans[0].end = record.spans[0].end,
            _ => {
                if status == "START" {
                    unpaired_start_indices.insert(event_key, records.len());
                }
                records.push(record);
            }
        }
    }
    records
}
