//! Validation of a label's times.

use drft_base::Span;

/// An end time that exceeds the video's duration by at most this tolerance is treated as rounding error.
const END_TIME_TOLERANCE_SECONDS: f64 = 0.1;
/// Times are stored to the millisecond, so a shorter span could round to a length of 0.
const MIN_SPAN_DURATION_SECONDS: f64 = 0.002;

/// A validation error of a label.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LabelValidationError {
    #[error("the end ({end_time} s) is before the start ({start_time} s)")]
    InvertedSpan { start_time: f64, end_time: f64 },
    #[error("the span is empty: it starts at {start_time} s and ends at {end_time} s")]
    EmptySpan { start_time: f64, end_time: f64 },
    #[error("the start ({start_time} s) is negative")]
    NegativeStart { start_time: f64 },
    #[error("the end ({end_time} s) is past the end of the video ({duration_seconds:.2} s)")]
    EndExceedsDuration { end_time: f64, duration_seconds: f64 },
    #[error("{lookup_error_message}")]
    MissingVideo { lookup_error_message: String },
    #[error("the video {video_name} could not be indexed")]
    UnreadableVideo { video_name: String },
    #[error("the query has no words")]
    EmptyQuery,
}

impl LabelValidationError {
    /// Returns the API's identifier for this kind of validation error.
    pub fn as_error_code(&self) -> &'static str {
        match self {
            Self::InvertedSpan { .. } => "inverted",
            Self::EmptySpan { .. } => "empty",
            Self::NegativeStart { .. } => "negative_start",
            Self::EndExceedsDuration { .. } => "past_end",
            Self::MissingVideo { .. } | Self::UnreadableVideo { .. } => "missing_video",
            Self::EmptyQuery => "empty_query",
        }
    }
}

/// Checks that `span` is non-empty and inside a video of `duration_seconds`, and returns it clamped to the video.
pub fn validate_span(span: Span, duration_seconds: f64) -> Result<Span, LabelValidationError> {
    let Span { start: start_time, end: end_time } = span;
    if end_time < start_time {
        Err(LabelValidationError::InvertedSpan { start_time, end_time })
    } else if span.length() < MIN_SPAN_DURATION_SECONDS {
        Err(LabelValidationError::EmptySpan { start_time, end_time })
    } else if start_time < 0.0 {
        Err(LabelValidationError::NegativeStart { start_time })
    } else if end_time > duration_seconds + END_TIME_TOLERANCE_SECONDS
        || start_time > duration_seconds - MIN_SPAN_DURATION_SECONDS
    {
        Err(LabelValidationError::EndExceedsDuration { end_time, duration_seconds })
    } else {
        Ok(span.clamp_to_duration(duration_seconds))
    }
}
