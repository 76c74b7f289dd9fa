//! One parsed row of a label table, and comparison of its content.

use drft_base::Span;

/// Times are written to the millisecond, so this is the maximum difference, in seconds, between equal times.
const TIME_TOLERANCE_SECONDS: f64 = 5.001e-4;

/// One row of a label table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Label {
    /// The video's name or path, as written in the table.
    pub video_name: String,
    /// The start and end times as written, which may be inverted or outside the video.
    pub span: Span,
    /// The query text, with whitespace collapsed.
    pub sentence: String,
    /// The 1-based line of the file on which the row starts.
    pub line_number: usize,
    /// A hash of all non-empty cells and their column names. It is independent of the row's position.
    pub content_hash: u64,
    /// The row's source text, including the line terminator.
    pub(super) row_text: String,
    /// A hash of the column names and the separator with which `row_text` was parsed.
    pub(super) header_hash: u64,
}

impl Label {
    /// Returns whether writing `span` and `sentence` to this row would leave its times and query unchanged.
    pub fn has_content(&self, span: Span, sentence: &str) -> bool {
        is_same_time(self.span.start, span.start)
            && is_same_time(self.span.end, span.end)
            && self.sentence == collapse_whitespace(sentence)
    }
}

pub(super) fn is_same_time(left_seconds: f64, right_seconds: f64) -> bool {
    (left_seconds - right_seconds).abs() <= TIME_TOLERANCE_SECONDS
}

pub(super) fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
