//! The Charades-STA format: one `VIDEO START END##sentence` per line.

use drft_base::Span;

use super::record::QueryRecord;
use super::time::TimeReader;
use crate::error::ErrorContext;
use crate::text::enumerate_lines;
use crate::{ErrorCause, Result};

pub(super) const SENTENCE_SEPARATOR: &str = "##";
/// The maximum number of characters of an invalid line that an error message quotes.
const MAX_QUOTED_CHAR_COUNT: usize = 80;

struct LineFields<'a> {
    video_id: &'a str,
    start_text: &'a str,
    end_text: &'a str,
    sentence: &'a str,
}

pub(super) fn parse_records(file_content: &str) -> Result<Vec<QueryRecord>> {
    let time_cells = enumerate_lines(file_content)
        .filter_map(|(_, line)| split_line(line))
        .flat_map(|fields| [fields.start_text, fields.end_text]);
    let time_reader = TimeReader::from_cells(time_cells, '.');
    enumerate_lines(file_content)
        .map(|(line_number, line)| {
            parse_line(line, time_reader).with_location(format_args!("line {line_number}"))
        })
        .collect()
}

fn parse_line(line: &str, time_reader: TimeReader) -> Result<QueryRecord> {
    let Some(fields) = split_line(line) else {
        let quoted_text: String = line.chars().take(MAX_QUOTED_CHAR_COUNT).collect();
        return Err(ErrorCause::InvalidValue {
            expected: "`VIDEO START END##sentence`",
            actual: format!("{quoted_text:?}"),
        }
        .into());
    };
    let span =
        Span::new(time_reader.parse_seconds(fields.start_text)?, time_reader.parse_seconds(fields.end_text)?);
    Ok(QueryRecord {
        video_id: fields.video_id.into(),
        sentence: fields.sentence.into(),
        spans: vec![span],
        ..QueryRecord::default()
    })
}

fn split_line(line: &str) -> Option<LineFields<'_>> {
    let (video_and_times, sentence) = line.split_once(SENTENCE_SEPARATOR)?;
    let (video_and_start, end_text) = video_and_times.trim_end().rsplit_once(char::is_whitespace)?;
    let (video_id, start_text) = video_and_start.trim_end().rsplit_once(char::is_whitespace)?;
    Some(LineFields { video_id: video_id.trim_end(), start_text, end_text, sentence })
}
