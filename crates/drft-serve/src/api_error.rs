//! Error responses: an HTTP status and the body `{"error": MESSAGE}`, with optional additional fields.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use drft_data::LabelTableError;
use serde_json::{Value, json};

use crate::labels::{LabelStoreError, LabelValidationError};

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    status_code: StatusCode,
    response_body: Box<Value>,
}

impl ApiError {
    pub fn new(status_code: StatusCode, error_message: impl ToString) -> Self {
        Self { status_code, response_body: Box::new(json!({"error": error_message.to_string()})) }
    }

    pub fn new_bad_request(error_message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error_message)
    }

    pub fn new_not_found(error_code: &str, error_message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error_message).with_field("code", error_code)
    }

    pub fn new_conflict(error_code: &str, error_message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, error_message).with_field("code", error_code)
    }

    pub fn from_internal_error(error_message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error_message)
    }

    /// Sets `field_name` to `field_value` in the response body.
    pub fn with_field(mut self, field_name: &str, field_value: impl Into<Value>) -> Self {
        self.response_body[field_name] = field_value.into();
        self
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status_code, Json(self.response_body)).into_response()
    }
}

impl From<drft_search::Error> for ApiError {
    fn from(error: drft_search::Error) -> Self {
        match error {
            drft_search::Error::ExamplesUnsupported | drft_search::Error::EmptySpan { .. } => {
                Self::new_bad_request(error)
            }
            _ => Self::from_internal_error(error),
        }
    }
}

impl From<drft_media::Error> for ApiError {
    fn from(error: drft_media::Error) -> Self {
        match error {
            drft_media::Error::TimeOutOfRange { .. } => Self::new_bad_request(error),
            _ => Self::from_internal_error(error),
        }
    }
}

impl From<drft_data::Error> for ApiError {
    fn from(error: drft_data::Error) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }
}

impl From<LabelValidationError> for ApiError {
    fn from(error: LabelValidationError) -> Self {
        Self::new_bad_request(&error).with_field("code", error.as_error_code())
    }
}

impl From<LabelStoreError> for ApiError {
    fn from(error: LabelStoreError) -> Self {
        match &error {
            LabelStoreError::UnknownLabel { .. } => Self::new_not_found("unknown_label", &error),
            LabelStoreError::UnknownChange { .. } => Self::new_not_found("unknown_change", &error),
            LabelStoreError::AlreadyUndone { .. } => Self::new_conflict("already_undone", &error),
            LabelStoreError::NotUndone { .. } => Self::new_conflict("not_undone", &error),
            LabelStoreError::VersionMismatch { .. }
            | LabelStoreError::ChangeSuperseded { .. }
            | LabelStoreError::CreatedLabelDeleted { .. }
            | LabelStoreError::TableAccessFailed(LabelTableError::ColumnsChanged { .. }) => {
                Self::new_conflict("label_changed", &error)
            }
            LabelStoreError::TableAccessFailed(
                LabelTableError::LockTimeout { .. } | LabelTableError::ModifiedConcurrently { .. },
            ) => Self::new(StatusCode::SERVICE_UNAVAILABLE, &error).with_field("code", "table_busy"),
            LabelStoreError::TableAccessFailed(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, &error),
        }
    }
}
