//! Tests of the hub client against a mock server on loopback.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{Error, HubSettings, Repository};

const COMMIT_HASH: &str = "1111111111111111111111111111111111111111";
const GIT_OBJECT_ID: &str = "2222222222222222222222222222222222222222";
const FILE_NAME: &str = "config.json";
const FILE_CONTENT: &str = r#"{"model_type": "siglip", "hidden_size": 32}"#;
const ACCESS_TOKEN: &str = "test-token";
/// The offset at which an interrupted response ends.
const SPLIT_OFFSET: usize = 10;
/// A suffix that makes the mock keep the connection open after the preceding bytes, without sending more.
const STALL_MARKER: &str = "<stall>";

/// A server that sends each response once, in order, and records the lowercase head of each request.
struct MockServer {
    url: String,
    request_heads: Receiver<String>,
}

impl MockServer {
    fn start(responses: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, request_heads) = mpsc::channel();
        std::thread::spawn(move || {
            let mut stalled_streams = Vec::new();
            for (request_index, stream) in listener.incoming().enumerate() {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head_lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(head_lines.join("\n").to_lowercase());
                let response = responses.get(request_index).map_or("", String::as_str);
                let _ = stream.write_all(response.trim_end_matches(STALL_MARKER).as_bytes());
                if response.ends_with(STALL_MARKER) {
                    stalled_streams.push(stream);
                }
            }
        });
        Self { url, request_heads }
    }

    fn take_request_heads(&self) -> Vec<String> {
        self.request_heads.try_iter().collect()
    }
}

/// An empty cache, and a repository whose endpoint is a mock server.
struct HubFixture {
    server: MockServer,
    cache_directory: TempDir,
    repository: Repository,
}

impl HubFixture {
    fn new(responses: Vec<String>) -> Self {
        let server = MockServer::start(responses);
        let cache_directory = tempfile::tempdir().unwrap();
        let settings = HubSettings {
            cache_directory: Some(cache_directory.path().into()),
            endpoint_url: server.url.clone(),
            access_token: Some(ACCESS_TOKEN.into()),
            is_offline: false,
            timeout: Duration::from_secs(3),
        };
        Self {
            server,
            cache_directory,
            repository: Repository::with_settings("mock/model", settings).unwrap(),
        }
    }

    fn fetch_content(&self) -> Result<String, Error> {
        let directory = self.repository.fetch_files(&[FILE_NAME], &mut |_, _, _| {})?;
        Ok(fs::read_to_string(directory.join(FILE_NAME)).unwrap())
    }

    fn get_cache_path(&self, relative_path: &str) -> PathBuf {
        self.cache_directory.path().join("models--mock--model").join(relative_path)
    }

    fn write_file(&self, relative_path: &str, content: &str) {
        let path = self.get_cache_path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn count_blobs(&self) -> usize {
        fs::read_dir(self.get_cache_path("blobs")).unwrap().count()
    }
}

fn compute_content_sha256() -> String {
    Sha256::digest(FILE_CONTENT).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Formats a response. Each header in `headers` ends with CRLF.
fn format_response(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

fn format_head_response(etag: &str) -> String {
    let headers = format!("ETag: \"{etag}\"\r\nX-Repo-Commit: {COMMIT_HASH}\r\n");
    format_response("200 OK", &headers, FILE_CONTENT).replace(FILE_CONTENT, "")
}

fn format_lfs_head_response() -> String {
    format_head_response(&compute_content_sha256())
}

fn format_complete_response() -> String {
    format_response("200 OK", "", FILE_CONTENT)
}

fn format_interrupted_response() -> String {
    format_complete_response().replace(FILE_CONTENT, &FILE_CONTENT[..SPLIT_OFFSET])
}

fn format_remainder_response() -> String {
    let headers =
        format!("Content-Range: bytes {SPLIT_OFFSET}-{}/{}\r\n", FILE_CONTENT.len() - 1, FILE_CONTENT.len());
    format_response("206 Partial Content", &headers, &FILE_CONTENT[SPLIT_OFFSET..])
}

#[test]
fn download_uses_the_shared_cache_layout_and_runs_once() {
    let fixture = HubFixture::new(vec![format_head_response(GIT_OBJECT_ID), format_complete_response()]);
    let mut reported_byte_counts = Vec::new();
    let directory = fixture
        .repository
        .fetch_files(&[FILE_NAME], &mut |_, byte_count, _| reported_byte_counts.push(byte_count))
        .unwrap();
    assert_eq!(directory, fixture.get_cache_path("snapshots").join(COMMIT_HASH));
    assert_eq!(reported_byte_counts, [0, FILE_CONTENT.len() as u64]);
    assert_eq!(fs::read_to_string(fixture.get_cache_path("refs/main")).unwrap(), COMMIT_HASH);
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(directory.join(FILE_NAME)).unwrap(),
        Path::new("../../blobs").join(GIT_OBJECT_ID)
    );

    assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
    let request_heads = fixture.server.take_request_heads();
    assert_eq!(request_heads.len(), 2);
    assert!(request_heads[1].starts_with(&format!("get /mock/model/resolve/{COMMIT_HASH}/{FILE_NAME} ")));
}

#[test]
fn error_body_is_not_stored() {
    let forbidden_response = format_response("403 Forbidden", "", "denied");
    let fixture = HubFixture::new(vec![format_lfs_head_response(), forbidden_response]);
    assert!(fixture.fetch_content().unwrap_err().to_string().contains("403"));
    assert_eq!(fixture.count_blobs(), 0);
    assert_eq!(fixture.server.take_request_heads().len(), 2);
}

#[test]
fn retryable_statuses_are_retried() {
    let fixture = HubFixture::new(vec![
        format_response("503 Service Unavailable", "", ""),
        format_lfs_head_response(),
        format_response("429 Too Many Requests", "Retry-After: 0\r\n", "rate limited"),
        format_complete_response(),
    ]);
    assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
}

#[test]
fn size_or_checksum_mismatch_is_rejected() {
    for (etag, body, expected_message) in [
        (compute_content_sha256(), FILE_CONTENT.replace("32", "64"), "SHA-256"),
        (GIT_OBJECT_ID.to_owned(), FILE_CONTENT.repeat(2), "bytes, expected"),
    ] {
        let fixture =
            HubFixture::new(vec![format_head_response(&etag), format_response("200 OK", "", &body)]);
        let message = fixture.fetch_content().unwrap_err().to_string();
        assert!(message.contains(expected_message), "{message}");
        assert_eq!(fixture.count_blobs(), 0);
    }
}

#[test]
fn interrupted_or_stalled_transfer_is_resumed() {
    for suffix in ["", STALL_MARKER] {
        let first_response = format_interrupted_response() + suffix;
        let fixture =
            HubFixture::new(vec![format_lfs_head_response(), first_response, format_remainder_response()]);
        assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
        assert!(fixture.server.take_request_heads()[2].contains(&format!("range: bytes={SPLIT_OFFSET}-")));
    }
}

#[test]
fn server_may_ignore_the_range_header() {
    let fixture = HubFixture::new(vec![
        format_lfs_head_response(),
        format_interrupted_response(),
        format_complete_response(),
    ]);
    assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
}

#[test]
fn partial_file_of_an_earlier_process_is_resumed_and_verified() {
    let corrupt_prefix = "x".repeat(SPLIT_OFFSET);
    for (prefix, expected_request_count) in [(&FILE_CONTENT[..SPLIT_OFFSET], 2), (corrupt_prefix.as_str(), 3)]
    {
        let fixture = HubFixture::new(vec![
            format_lfs_head_response(),
            format_remainder_response(),
            format_complete_response(),
        ]);
        fixture.write_file(&format!("blobs/{}.incomplete", compute_content_sha256()), prefix);
        assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
        assert_eq!(fixture.server.take_request_heads().len(), expected_request_count);
    }
}

#[test]
fn token_is_not_sent_to_another_origin() {
    let storage_server = MockServer::start(vec![
        format_response("302 Found", "Location: /second\r\n", ""),
        format_complete_response(),
    ]);
    let headers = format!(
        "Location: {}/first\r\nX-Repo-Commit: {COMMIT_HASH}\r\nX-Linked-ETag: \"{}\"\r\nX-Linked-Size: {}\r\n",
        storage_server.url,
        compute_content_sha256(),
        FILE_CONTENT.len()
    );
    let fixture = HubFixture::new(vec![format_response("302 Found", &headers, ""); 2]);
    assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
    let detect_token_per_request = |server: &MockServer| -> Vec<bool> {
        server.take_request_heads().iter().map(|request| request.contains(ACCESS_TOKEN)).collect()
    };
    assert_eq!(detect_token_per_request(&fixture.server), [true, true]);
    assert_eq!(detect_token_per_request(&storage_server), [false, false]);
}

#[test]
fn etag_that_is_not_a_file_name_is_rejected() {
    let fixture = HubFixture::new(vec![format_head_response("../outside")]);
    assert!(fixture.fetch_content().unwrap_err().to_string().contains("ETag"));
}

#[test]
fn wait_for_lock_is_reported_and_reuses_the_other_download() {
    let fixture = HubFixture::new(vec![format_head_response(GIT_OBJECT_ID)]);
    let lock_directory = fixture.cache_directory.path().join(".locks/models--mock--model");
    fs::create_dir_all(&lock_directory).unwrap();
    let lock_file = File::create(lock_directory.join(format!("{GIT_OBJECT_ID}.lock"))).unwrap();
    lock_file.lock().unwrap();

    let mut labels = Vec::new();
    let mut finish_other_download = |label: &str, _: u64, _: Option<u64>| {
        labels.push(label.to_owned());
        fixture.write_file(&format!("blobs/{GIT_OBJECT_ID}"), FILE_CONTENT);
        lock_file.unlock().unwrap();
    };
    fixture.repository.fetch_files(&[FILE_NAME], &mut finish_other_download).unwrap();
    assert_eq!(labels, ["config.json (waiting for another process)"]);
    assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
    assert_eq!(fixture.server.take_request_heads().len(), 1);
}

#[test]
fn cached_error_body_is_replaced() {
    for etag in [compute_content_sha256(), GIT_OBJECT_ID.to_owned()] {
        for error_body in ["<html>Too Many Requests</html>", r#"{"error": "rate limited"}"#, ""] {
            let responses = [format_head_response(&etag), format_complete_response()];
            let fixture = HubFixture::new([responses.clone(), responses].concat());
            fixture.fetch_content().unwrap();
            fixture.write_file(&format!("snapshots/{COMMIT_HASH}/{FILE_NAME}"), error_body);
            assert_eq!(fixture.fetch_content().unwrap(), FILE_CONTENT);
        }
    }
}

#[test]
fn offline_mode_sends_no_request() {
    let fixture = HubFixture::new(Vec::new());
    let result = fixture.repository.clone().with_offline(true).fetch_files(&[FILE_NAME], &mut |_, _, _| {});
    assert!(matches!(result, Err(Error::NotCachedWhileOffline { .. })));
    assert!(fixture.server.take_request_heads().is_empty());
}

#[test]
fn environment_variables_have_the_documented_precedence() {
    let home_directory = tempfile::tempdir().unwrap();
    let read_settings = |variables: &[(&str, &str)]| {
        let get_variable = |variable_name: &str| {
            variables.iter().find(|(key, _)| *key == variable_name).map(|(_, value)| OsString::from(*value))
        };
        HubSettings::from_variables(&get_variable, Some(home_directory.path()))
    };
    let variables = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c")];
    let expected_paths = ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"].map(Path::new);
    for (variable_index, expected_path) in expected_paths.into_iter().enumerate() {
        assert_eq!(
            read_settings(&variables[variable_index..]).cache_directory,
            Some(home_directory.path().join(expected_path))
        );
    }

    fs::write(home_directory.path().join("token"), "from-file\n").unwrap();
    assert_eq!(read_settings(&[("HF_HOME", "~"), ("HF_TOKEN", "")]).access_token.unwrap(), "from-file");
    let settings = read_settings(&[
        ("HF_HOME", "~"),
        ("HF_TOKEN", ACCESS_TOKEN),
        ("HF_HUB_OFFLINE", "ON"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "7"),
    ]);
    assert_eq!(settings.access_token.as_deref(), Some(ACCESS_TOKEN));
    assert!(settings.is_offline);
    assert_eq!(settings.timeout, Duration::from_secs(7));
    assert!(!format!("{settings:?}").contains(ACCESS_TOKEN));
}
