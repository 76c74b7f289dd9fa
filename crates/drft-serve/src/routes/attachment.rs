//! Builds file download responses.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

/// Returns a response with `body_bytes` of type `media_type`, which a browser saves as `file_name`.
pub fn build_attachment_response(media_type: &str, file_name: &str, body_bytes: Vec<u8>) -> Response {
    let headers = [
        (CONTENT_TYPE, media_type.to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename={file_name}")),
    ];
    (headers, body_bytes).into_response()
}
