//! Validates the query text and time range parameters of requests.

use drft_base::Span;

use crate::api_error::{ApiError, ApiResult};

const MAX_QUERY_CHARACTER_COUNT: usize = 2000;
const MIN_SPAN_DURATION_SECONDS: f64 = 0.002;

pub fn check_query_length(query: &str) -> ApiResult<()> {
    let character_count = query.chars().count();
    if character_count > MAX_QUERY_CHARACTER_COUNT {
        let error_message =
            format!("the query has {character_count} characters; the limit is {MAX_QUERY_CHARACTER_COUNT}");
        return Err(ApiError::new_bad_request(error_message));
    }
    Ok(())
}

/// Clamps the span from `start_time` to `end_time` to a video of `duration_seconds`. Returns status 400 if the result is empty.
pub fn clamp_span(start_time: f64, end_time: f64, duration_seconds: f64) -> ApiResult<Span> {
    let span = Span::new(start_time, end_time).clamp_to_duration(duration_seconds);
    if start_time < end_time && span.length() >= MIN_SPAN_DURATION_SECONDS {
        Ok(span)
    } else {
        Err(ApiError::new_bad_request(format!(
            "start ({start_time} s) must be before end ({end_time} s), and the span must overlap the video ({duration_seconds:.1} s)"
        )))
    }
}
