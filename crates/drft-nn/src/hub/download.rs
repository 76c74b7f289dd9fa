//! Transfers one URL to one file, with timeouts, retries, resumption and verification.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use reqwest::header::{ACCEPT_ENCODING, ETAG, HeaderMap, HeaderValue, IF_RANGE, RANGE};
use reqwest::{Method, StatusCode, Url, redirect};
use sha2::{Digest, Sha256};

use super::{DownloadError, DownloadProgressCallback};

/// The size limit of a file whose size is not known in advance.
const MAX_UNKNOWN_SIZE_BYTES: u64 = 4 << 30;
const MAX_REDIRECT_COUNT: usize = 10;
const MAX_RETRY_AFTER_SECONDS: u64 = 60;
const BUFFER_SIZE_BYTES: usize = 1 << 20;
/// The delay before each retry. A retry that extends the file restarts this schedule.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(4)];

/// The header in which the hub gives the ETag of a file that it serves from another host.
pub(super) const LINKED_ETAG_HEADER: &str = "x-linked-etag";

type Result<T> = std::result::Result<T, DownloadError>;

/// The parameters of one download.
#[derive(Clone, Copy, Default)]
pub struct DownloadRequest<'a> {
    /// The URL to download.
    pub url: &'a str,
    /// The label to pass to the progress callback.
    pub file_name: &'a str,
    /// A bearer token. It is sent only to the scheme, host and port of `url`.
    pub access_token: Option<&'a str>,
    /// The file's size in bytes, if known.
    pub expected_size_bytes: Option<u64>,
    /// The file's SHA-256 in hexadecimal, if known.
    pub expected_sha256: Option<&'a str>,
}

/// A blocking HTTP client for large files.
#[derive(Debug)]
pub struct Downloader {
    client: Client,
}

/// The state of a download that persists between attempts.
struct TransferState<'a> {
    request: DownloadRequest<'a>,
    path: &'a Path,
    file: File,
    received_byte_count: u64,
    /// The strong ETag of the partial content, for `If-Range`.
    etag: Option<HeaderValue>,
    has_reported_start: bool,
}

#[derive(Default)]
struct RetryBackoff {
    retry_count: usize,
}

impl Downloader {
    /// Creates a client. `timeout` limits connecting and each read, not the total duration.
    pub fn new(timeout: Duration) -> Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("drft/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeout)
            .timeout(timeout)
            .redirect(redirect::Policy::none())
            .build()?;
        Ok(Self { client })
    }

    /// Downloads `request.url` to `output_path`, which the caller should rename on success.
    ///
    /// If `request.expected_sha256` is set, existing content of `output_path` is resumed, and partial content is
    /// kept after a failure. Otherwise it could not be verified, so `output_path` is truncated first and removed
    /// after a failure. The body of an error response is never written.
    pub fn download_file(
        &self,
        request: DownloadRequest<'_>,
        output_path: &Path,
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<()> {
        let mut transfer = TransferState::open(request, output_path)?;
        let result = self.run_transfer(&mut transfer, report_progress);
        let is_resumable = request.expected_sha256.is_some() && transfer.received_byte_count > 0;
        drop(transfer);
        if result.is_err() && !is_resumable {
            // The transfer's error takes precedence over a failure to clean up.
            let _ = fs::remove_file(output_path);
        }
        result
    }

    /// Sends a HEAD request, with retries, and returns the first response that has the file's metadata.
    pub(super) fn fetch_headers(&self, url: &str, access_token: Option<&str>) -> Result<Response> {
        let mut backoff = RetryBackoff::default();
        loop {
            match self.send_request(&Method::HEAD, url, access_token, &HeaderMap::new()) {
                Ok(response) => return Ok(response),
                Err(error) => backoff.wait_for_retry(error)?,
            }
        }
    }

    fn run_transfer(
        &self,
        transfer: &mut TransferState<'_>,
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<()> {
        let mut backoff = RetryBackoff::default();
        let mut max_received_byte_count = transfer.received_byte_count;
        loop {
            let is_resumed = transfer.received_byte_count > 0;
            let result =
                self.receive_remainder(transfer, report_progress).and_then(|()| transfer.verify_content());
            let Err(error) = result else {
                return drft_base::sync_file(&transfer.file)
                    .map_err(DownloadError::map_io_error(transfer.path));
            };
            let is_content_invalid = match &error {
                DownloadError::SizeMismatch { expected, actual } => actual > expected,
                DownloadError::ChecksumMismatch { .. } | DownloadError::RangeMismatch { .. } => true,
                _ => false,
            };
            if is_content_invalid || !transfer.can_resume() {
                transfer.truncate_file()?;
            }
            if transfer.received_byte_count > max_received_byte_count {
                max_received_byte_count = transfer.received_byte_count;
                backoff = RetryBackoff::default();
            }
            // Invalid content may be in the resumed prefix, so the download restarts at byte 0.
            if is_content_invalid && is_resumed {
                backoff.wait_for_next_attempt(error)?;
            } else {
                backoff.wait_for_retry(error)?;
            }
        }
    }

    /// Sends one GET request for the remaining byte range of `transfer`, and writes the response's body.
    fn receive_remainder(
        &self,
        transfer: &mut TransferState<'_>,
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<()> {
        let request = transfer.request;
        let offset = transfer.received_byte_count;
        let mut headers = HeaderMap::new();
        if offset > 0 {
            if request.expected_size_bytes.is_some_and(|size_bytes| offset >= size_bytes) {
                return Ok(());
            }
            let range = HeaderValue::from_str(&format!("bytes={offset}-"))
                .expect("the `Range` header value is ASCII");
            headers.insert(RANGE, range);
            if let Some(etag) = &transfer.etag {
                headers.insert(IF_RANGE, etag.clone());
            }
        }
        let response = match self.send_request(&Method::GET, request.url, request.access_token, &headers) {
            Err(DownloadError::UnexpectedStatus { status, .. })
                if status == StatusCode::RANGE_NOT_SATISFIABLE =>
            {
                return Err(DownloadError::RangeMismatch { offset });
            }
            result => result?,
        };
        // Captive portals and interstitial pages respond with HTML and status 200.
        if get_header(&response, "content-type")
            .is_some_and(|content_type| content_type.starts_with("text/html"))
        {
            return Err(DownloadError::HtmlResponse);
        }
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {
                let expected_prefix = format!("bytes {offset}-");
                let range = get_header(&response, "content-range");
                if !range.is_some_and(|range| range.starts_with(&expected_prefix)) {
                    return Err(DownloadError::RangeMismatch { offset });
                }
            }
            // The server may ignore `Range` and send the complete file.
            StatusCode::OK => {
                transfer.truncate_file()?;
                let etag = response.headers().get(ETAG);
                transfer.etag = etag.filter(|etag| !etag.as_bytes().starts_with(b"W/")).cloned();
            }
            status => return Err(DownloadError::UnexpectedStatus { status, retry_after_seconds: None }),
        }
        transfer.write_body(response, report_progress)
    }

    /// Sends a request and follows redirects. Returns an error for a status other than success, except that
    /// a HEAD request stops at a redirect to another origin that has an `X-Linked-ETag` header.
    fn send_request(
        &self,
        method: &Method,
        url: &str,
        access_token: Option<&str>,
        headers: &HeaderMap,
    ) -> Result<Response> {
        let mut current_url = Url::parse(url).map_err(|_| DownloadError::InvalidUrl { url: url.into() })?;
        let initial_origin = current_url.origin();
        for _ in 0..=MAX_REDIRECT_COUNT {
            let mut request_builder = self
                .client
                .request(method.clone(), current_url.clone())
                .headers(headers.clone())
                .header(ACCEPT_ENCODING, "identity");
            if let Some(access_token) = access_token.filter(|_| current_url.origin() == initial_origin) {
                request_builder = request_builder.bearer_auth(access_token);
            }
            let response = request_builder.send()?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            if !status.is_redirection() {
                let retry_after_seconds =
                    get_header(&response, "retry-after").and_then(|value| value.parse().ok());
                return Err(DownloadError::UnexpectedStatus { status, retry_after_seconds });
            }
            let next_url = get_header(&response, "location")
                .and_then(|location| current_url.join(location).ok())
                .ok_or(DownloadError::InvalidHeader { header_name: "Location" })?;
            let is_cross_origin = next_url.origin() != current_url.origin();
            if *method == Method::HEAD
                && is_cross_origin
                && response.headers().contains_key(LINKED_ETAG_HEADER)
            {
                return Ok(response);
            }
            if current_url.scheme() == "https" && next_url.scheme() != "https" {
                return Err(DownloadError::InsecureRedirect);
            }
            current_url = next_url;
        }
        Err(DownloadError::RedirectLimitExceeded { max_redirect_count: MAX_REDIRECT_COUNT })
    }
}

impl<'a> TransferState<'a> {
    fn open(request: DownloadRequest<'a>, path: &'a Path) -> Result<Self> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(request.expected_sha256.is_none())
            .open(path)
            .map_err(DownloadError::map_io_error(path))?;
        let received_byte_count = file.seek(SeekFrom::End(0)).map_err(DownloadError::map_io_error(path))?;
        Ok(Self { request, path, file, received_byte_count, etag: None, has_reported_start: false })
    }

    /// Returns true if a change of the remote file between two requests would be detected.
    fn can_resume(&self) -> bool {
        self.etag.is_some() || self.request.expected_sha256.is_some()
    }

    fn truncate_file(&mut self) -> Result<()> {
        self.file.set_len(0).map_err(DownloadError::map_io_error(self.path))?;
        self.file.rewind().map_err(DownloadError::map_io_error(self.path))?;
        self.received_byte_count = 0;
        Ok(())
    }

    fn write_body(
        &mut self,
        mut response: Response,
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<()> {
        let declared_size_bytes =
            response.content_length().map(|length| self.received_byte_count.saturating_add(length));
        let total_byte_count = self.request.expected_size_bytes.or(declared_size_bytes);
        self.check_max_size(declared_size_bytes.unwrap_or(0))?;
        if !self.has_reported_start {
            self.has_reported_start = true;
            report_progress(self.request.file_name, 0, total_byte_count);
        }
        let mut buffer = vec![0; BUFFER_SIZE_BYTES];
        let mut unreported_byte_count = 0;
        loop {
            let byte_count =
                response.read(&mut buffer).map_err(|cause| DownloadError::TransferInterrupted { cause })?;
            self.check_max_size(self.received_byte_count + byte_count as u64)?;
            self.file.write_all(&buffer[..byte_count]).map_err(DownloadError::map_io_error(self.path))?;
            self.received_byte_count += byte_count as u64;
            unreported_byte_count += byte_count;
            let is_complete = byte_count == 0;
            if unreported_byte_count >= BUFFER_SIZE_BYTES || (is_complete && unreported_byte_count > 0) {
                report_progress(self.request.file_name, self.received_byte_count, total_byte_count);
                unreported_byte_count = 0;
            }
            if is_complete {
                return Ok(());
            }
        }
    }

    fn check_max_size(&self, size_bytes: u64) -> Result<()> {
        match self.request.expected_size_bytes {
            Some(expected) if size_bytes > expected => {
                Err(DownloadError::SizeMismatch { expected, actual: size_bytes })
            }
            None if size_bytes > MAX_UNKNOWN_SIZE_BYTES => {
                Err(DownloadError::SizeLimitExceeded { max_size_bytes: MAX_UNKNOWN_SIZE_BYTES })
            }
            _ => Ok(()),
        }
    }

    fn verify_content(&self) -> Result<()> {
        if let Some(expected) =
            self.request.expected_size_bytes.filter(|&size_bytes| size_bytes != self.received_byte_count)
        {
            return Err(DownloadError::SizeMismatch { expected, actual: self.received_byte_count });
        }
        if let Some(expected) = self.request.expected_sha256 {
            let actual = compute_sha256(self.path).map_err(DownloadError::map_io_error(self.path))?;
            if !actual.eq_ignore_ascii_case(expected) {
                return Err(DownloadError::ChecksumMismatch { expected: expected.into(), actual });
            }
        }
        Ok(())
    }
}

impl RetryBackoff {
    /// Sleeps until the next attempt, or returns `error` if it is not retryable or no retries remain.
    fn wait_for_retry(&mut self, error: DownloadError) -> Result<()> {
        if error.is_retryable() { self.wait_for_next_attempt(error) } else { Err(error) }
    }

    /// Sleeps until the next attempt, or returns `error` if no retries remain.
    fn wait_for_next_attempt(&mut self, error: DownloadError) -> Result<()> {
        let Some(mut delay) = RETRY_DELAYS.get(self.retry_count).copied() else { return Err(error) };
        if let DownloadError::UnexpectedStatus { retry_after_seconds: Some(delay_seconds), .. } = error {
            delay = delay.max(Duration::from_secs(delay_seconds.min(MAX_RETRY_AFTER_SECONDS)));
        }
        self.retry_count += 1;
        std::thread::sleep(delay);
        Ok(())
    }
}

/// Returns the value of the header `header_name`, or `None` if it is missing or not ASCII.
pub(super) fn get_header<'a>(response: &'a Response, header_name: &str) -> Option<&'a str> {
    response.headers().get(header_name)?.to_str().ok()
}

/// Returns the SHA-256 of the file at `path`, in lowercase hexadecimal.
pub fn compute_sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; BUFFER_SIZE_BYTES];
    while let byte_count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..byte_count]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Returns true if `digest` consists of 64 hexadecimal digits.
pub fn is_sha256(digest: &str) -> bool {
    digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
}
