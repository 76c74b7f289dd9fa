//! Errors of HTTP transfers and of hub repositories.

use std::io;
use std::path::{Path, PathBuf};

use reqwest::StatusCode;

/// An error in fetching files from the Hugging Face hub.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{name:?} is neither a directory nor a name on the Hugging Face hub (expected owner/model)")]
    InvalidRepositoryName { name: String },
    #[error("{file_name} of {repository_id} is not in the cache, and downloads are disabled")]
    NotCachedWhileOffline { repository_id: String, file_name: String },
    #[error("{file_name} of {repository_id} could not be downloaded from the Hugging Face hub: {cause}")]
    DownloadFailed { repository_id: String, file_name: String, cause: Box<DownloadError> },
    #[error("the home directory is unknown; set HF_HOME or HF_HUB_CACHE to locate the Hugging Face cache")]
    CacheDirectoryUnknown,
}

/// An error in transferring one file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DownloadError {
    #[error("invalid URL {url:?}")]
    InvalidUrl { url: String },
    #[error("{}", format_error_chain(.cause))]
    RequestFailed { cause: reqwest::Error },
    #[error("the transfer was interrupted: {}", format_error_chain(.cause))]
    TransferInterrupted { cause: io::Error },
    #[error("HTTP status: {status}")]
    UnexpectedStatus { status: StatusCode, retry_after_seconds: Option<u64> },
    #[error("the server redirected more than {max_redirect_count} times")]
    RedirectLimitExceeded { max_redirect_count: usize },
    #[error("the server redirected from HTTPS to an unencrypted connection")]
    InsecureRedirect,
    #[error("the response has a missing or invalid {header_name} header")]
    InvalidHeader { header_name: &'static str },
    #[error("the server sent a web page (text/html) instead of the file")]
    HtmlResponse,
    #[error("the server did not resume the transfer at byte {offset}")]
    RangeMismatch { offset: u64 },
    #[error("the file has {actual} bytes, expected {expected}")]
    SizeMismatch { expected: u64, actual: u64 },
    #[error("the file exceeds the limit of {max_size_bytes} bytes")]
    SizeLimitExceeded { max_size_bytes: u64 },
    #[error("the file has SHA-256 {actual}, expected {expected}")]
    ChecksumMismatch { expected: String, actual: String },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl DownloadError {
    /// Returns a function that attaches `path` to an I/O error.
    pub(super) fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Returns true if repeating the request may succeed.
    pub(super) fn is_retryable(&self) -> bool {
        match self {
            Self::RequestFailed { cause } => !cause.is_builder(),
            Self::UnexpectedStatus { status, .. } => {
                status.is_server_error()
                    || *status == StatusCode::REQUEST_TIMEOUT
                    || *status == StatusCode::TOO_MANY_REQUESTS
            }
            Self::TransferInterrupted { .. } | Self::RangeMismatch { .. } => true,
            Self::SizeMismatch { expected, actual } => actual < expected,
            _ => false,
        }
    }
}

impl From<reqwest::Error> for DownloadError {
    fn from(error: reqwest::Error) -> Self {
        // The URL of a redirect can contain a signature, which must not be logged.
        Self::RequestFailed { cause: error.without_url() }
    }
}

/// Joins the messages of `error` and its sources, because an HTTP error's own message omits the cause.
fn format_error_chain(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    let mut next_cause = error.source();
    while let Some(cause) = next_cause {
        message = format!("{message}: {cause}");
        next_cause = cause.source();
    }
    message
}
