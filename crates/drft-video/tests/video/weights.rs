//! Tests the resolution and download of weight files, with a mock mirror on loopback.
//!
//! Each fixture is `torch.save` of the tensor `arange(6.).reshape(2, 3)`. `legacy.pth` has the legacy format and
//! RAFT's `module.` prefix. `zipped.pt` has the zip format, with the tensor under `model` beside an `optimizer`.

use std::fs;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use drft_base::Recipe;
use drft_nn::file::open_checkpoint;
use drft_video::{Error, Result, WeightFiles, load_recipe};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use crate::{assert_error_contains, get_fixture_path};

const MIDAS_FILE_NAME: &str = "midas_v21_small_256.pt";

fn read_fixture(file_name: &str) -> Vec<u8> {
    fs::read(get_fixture_path(file_name)).unwrap()
}

fn compute_sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Builds an HTTP response. Each header in `headers` ends with CRLF.
fn build_response(status: &str, headers: &str, body_bytes: &[u8]) -> Vec<u8> {
    let response_header = format!(
        "HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body_bytes.len()
    );
    [response_header.as_bytes(), body_bytes].concat()
}

fn build_file_response(body_bytes: &[u8]) -> Vec<u8> {
    build_response("200 OK", "", body_bytes)
}

fn build_raft_archive(small_model_bytes: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (entry_name, bytes) in
        [("models/raft-sintel.pth", &b"another model"[..]), ("models/raft-small.pth", small_model_bytes)]
    {
        archive.start_file(entry_name, SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Returns a recipe that has a placeholder hash for every network except `network_name`.
fn create_recipe_without_hash(network_name: &str) -> Recipe {
    let mut recipe = load_recipe("fast").unwrap();
    let other_network_names =
        recipe.networks().into_iter().filter(|&other_network_name| other_network_name != network_name);
    recipe.weights = other_network_names
        .map(|other_network_name| (other_network_name.to_owned(), "0".repeat(64)))
        .collect();
    recipe
}

/// An empty cache, and a mirror that sends each of its responses once, in order.
struct MockMirror {
    weight_files: WeightFiles,
    cache_directory: TempDir,
    /// The path of each request, followed by the value of its Range header.
    request_receiver: Receiver<String>,
}

impl MockMirror {
    fn start(responses: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror_url = Some(format!("http://{}/", listener.local_addr().unwrap()));
        let (sender, request_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            for (request_index, stream) in listener.incoming().enumerate() {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
                let header_lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let range_header =
                    header_lines.iter().find_map(|line| line.strip_prefix("range:")).unwrap_or_default();
                let _ = sender.send(format!("{}{range_header}", header_lines[0].split(' ').nth(1).unwrap()));
                // The client may close the connection before reading the body.
                let _ = stream.write_all(responses.get(request_index).map_or(&[][..], Vec::as_slice));
            }
        });
        let cache_directory = tempfile::tempdir().unwrap();
        let weight_files = WeightFiles {
            mirror_url,
            cache_directory: Some(cache_directory.path().to_owned()),
            ..WeightFiles::default()
        };
        Self { weight_files, cache_directory, request_receiver }
    }

    fn pin_network(&self, network_name: &str) -> Result<Recipe> {
        let mut recipe = create_recipe_without_hash(network_name);
        self.weight_files.pin(&mut recipe, &mut |_, _, _| {})?;
        Ok(recipe)
    }

    fn resolve_file(&self, network_name: &str, recipe: &Recipe) -> Result<PathBuf> {
        self.weight_files.resolve_file(network_name, recipe, &mut |_, _, _| {})
    }

    fn take_requests(&self) -> Vec<String> {
        self.request_receiver.try_iter().collect()
    }

    fn list_cached_paths(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.cache_directory.path().join("weights")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn legacy_and_zip_torch_formats_are_read() {
    for (file_name, tensor_name) in
        [("legacy.pth", "fnet.conv1.weight"), ("zipped.pt", "scratch.output_conv.4.weight")]
    {
        let checkpoint = open_checkpoint(&get_fixture_path(file_name)).unwrap();
        assert_eq!(checkpoint.read_values(tensor_name, &[2, 3]).unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_error_contains(
            checkpoint.read_values(tensor_name, &[3, 2]),
            &[file_name, tensor_name, "[3, 2]"],
        );
        assert_error_contains(
            checkpoint.read_values("fc6.weight", &[1]),
            &[file_name, "fc6.weight is missing"],
        );
    }
}

#[test]
fn safetensors_format_is_detected() {
    let checkpoint = open_checkpoint(&get_fixture_path("siglip/tiny/model.safetensors")).unwrap();
    assert_eq!(checkpoint.read_values("text_model.head.bias", &[32]).unwrap().len(), 32);
}

#[test]
fn file_is_downloaded_once_and_cached_only_when_complete() {
    let body_bytes = read_fixture("zipped.pt");
    let mirror = MockMirror::start(vec![build_file_response(&body_bytes)]);
    let mut recipe = create_recipe_without_hash("midas");
    let mut last_progress_report = None;
    let mut record_progress = |file_name: &str, byte_count: u64, total_byte_count: Option<u64>| {
        assert!(
            !mirror.list_cached_paths().iter().any(|path| path.is_file()),
            "an unverified file is in the cache"
        );
        last_progress_report = Some((file_name.to_owned(), byte_count, total_byte_count));
    };
    mirror.weight_files.pin(&mut recipe, &mut record_progress).unwrap();
    assert_eq!(
        last_progress_report,
        Some((MIDAS_FILE_NAME.to_owned(), body_bytes.len() as u64, Some(body_bytes.len() as u64)))
    );
    assert_eq!(recipe.weights["midas"], compute_sha256(&body_bytes));
    assert!(
        mirror.list_cached_paths().iter().all(|path| fs::read(path).is_ok_and(|bytes| bytes == body_bytes))
    );

    assert_eq!(mirror.pin_network("midas").unwrap(), recipe);
    assert_eq!(fs::read(mirror.resolve_file("midas", &recipe).unwrap()).unwrap(), body_bytes);
    assert_eq!(mirror.take_requests(), [format!("/{MIDAS_FILE_NAME}")]);
}

#[test]
fn raft_is_extracted_from_its_archive_and_the_recipe_hash_is_accepted() {
    let body_bytes = read_fixture("legacy.pth");
    let mirror = MockMirror::start(vec![build_file_response(&build_raft_archive(&body_bytes))]);
    let mut recipe = create_recipe_without_hash("raft");
    recipe.weights.insert("raft".into(), compute_sha256(&body_bytes));
    assert_eq!(fs::read(mirror.resolve_file("raft", &recipe).unwrap()).unwrap(), body_bytes);
    assert_eq!(mirror.take_requests(), ["/models.zip"]);
}

#[test]
fn download_that_differs_from_the_published_hash_is_rejected() {
    let body_bytes = read_fixture("legacy.pth");
    for (network_name, download_bytes) in [
        ("raft", build_raft_archive(&body_bytes)),
        ("i3d-rgb", body_bytes.clone()),
        ("i3d-flow", body_bytes.clone()),
    ] {
        let mirror = MockMirror::start(vec![build_file_response(&download_bytes)]);
        assert_error_contains(mirror.pin_network(network_name), &["SHA-256", &compute_sha256(&body_bytes)]);
        assert!(mirror.list_cached_paths().is_empty());
    }
}

#[test]
fn failed_download_is_not_cached_and_can_be_retried() {
    let valid_response = build_file_response(&read_fixture("zipped.pt"));
    for (invalid_response, expected_message) in [
        (build_response("404 Not Found", "", b"not found"), "status: 404"),
        (build_response("200 OK", "Content-Type: text/html\r\n", b"<p>Sign in</p>"), "web page"),
        (build_file_response(b"not a checkpoint"), "not a PyTorch checkpoint"),
        (build_file_response(&read_fixture("legacy.pth")), "has no tensor"),
    ] {
        let mirror = MockMirror::start(vec![invalid_response, valid_response.clone()]);
        let error = assert_error_contains(mirror.pin_network("midas"), &[expected_message, MIDAS_FILE_NAME]);
        assert!(matches!(error, Error::MissingWeights { .. }));
        assert!(
            mirror.list_cached_paths().is_empty(),
            "the cache must be empty after the error {expected_message:?}, but contains {:?}",
            mirror.list_cached_paths()
        );
        mirror.pin_network("midas").unwrap();
    }
}

#[test]
fn interrupted_download_with_an_etag_is_resumed() {
    let body_bytes = read_fixture("zipped.pt");
    let resume_offset = body_bytes.len() - 100;
    let mut interrupted_response = build_response("200 OK", "ETag: \"1\"\r\n", &body_bytes);
    interrupted_response.truncate(interrupted_response.len() - 100);
    let unavailable_response = build_response("503 Service Unavailable", "", b"unavailable");
    let content_range =
        format!("Content-Range: bytes {resume_offset}-{}/{}\r\n", body_bytes.len() - 1, body_bytes.len());
    let remainder_response =
        build_response("206 Partial Content", &content_range, &body_bytes[resume_offset..]);
    let mirror = MockMirror::start(vec![interrupted_response, unavailable_response, remainder_response]);
    assert_eq!(mirror.pin_network("midas").unwrap().weights["midas"], compute_sha256(&body_bytes));
    assert_eq!(mirror.take_requests()[2], format!("/{MIDAS_FILE_NAME} bytes={resume_offset}-"));
}

#[test]
fn interrupted_download_without_an_etag_restarts_up_to_the_retry_limit() {
    let body_bytes = read_fixture("zipped.pt");
    let interrupted_response = build_file_response(&body_bytes)[..300].to_vec();
    let mirror = MockMirror::start(vec![interrupted_response.clone(), build_file_response(&body_bytes)]);
    assert_eq!(mirror.pin_network("midas").unwrap().weights["midas"], compute_sha256(&body_bytes));

    let mirror = MockMirror::start(vec![interrupted_response; 4]);
    assert_error_contains(mirror.pin_network("midas"), &["could not be downloaded", MIDAS_FILE_NAME]);
    assert!(mirror.list_cached_paths().is_empty());
}

#[test]
fn file_that_differs_from_the_recipe_hash_is_rejected() {
    let mirror = MockMirror::start(vec![build_file_response(&read_fixture("zipped.pt"))]);
    let expected_hash = compute_sha256(b"other weights");
    let mut recipe = create_recipe_without_hash("midas");
    recipe.weights.insert("midas".into(), expected_hash.clone());
    assert_error_contains(
        mirror.resolve_file("midas", &recipe),
        &["different midas weights", &expected_hash],
    );
    assert!(!mirror.list_cached_paths().iter().any(|path| path.ends_with(&expected_hash)));
}

#[test]
fn corrupt_cached_copy_is_replaced() {
    let body_bytes = read_fixture("zipped.pt");
    let mirror = MockMirror::start(vec![build_file_response(&body_bytes)]);
    let recipe = mirror.pin_network("midas").unwrap();
    fs::write(mirror.resolve_file("midas", &recipe).unwrap(), "corrupt").unwrap();
    assert_eq!(fs::read(mirror.resolve_file("midas", &recipe).unwrap()).unwrap(), body_bytes);
}

#[test]
fn supplied_file_is_later_resolved_from_the_cache() {
    let mut mirror = MockMirror::start(Vec::new());
    let search_directory = tempfile::tempdir().unwrap();
    fs::copy(get_fixture_path("zipped.pt"), search_directory.path().join(MIDAS_FILE_NAME)).unwrap();
    mirror.weight_files.search_directory = Some(search_directory.path().to_owned());
    let recipe = mirror.pin_network("midas").unwrap();
    mirror.weight_files.search_directory = None;
    assert_eq!(fs::read(mirror.resolve_file("midas", &recipe).unwrap()).unwrap(), read_fixture("zipped.pt"));
    assert!(mirror.take_requests().is_empty());
}

#[test]
fn missing_file_error_names_the_publisher() {
    let mut mirror = MockMirror::start(Vec::new());
    let publisher_url = "github.com/isl-org/MiDaS";
    mirror.weight_files.is_offline = true;
    assert_error_contains(mirror.pin_network("midas"), &[MIDAS_FILE_NAME, publisher_url]);
    mirror.weight_files.is_offline = false;
    mirror
        .weight_files
        .network_paths
        .insert("midas".into(), mirror.cache_directory.path().join("mistyped.pt"));
    assert_error_contains(mirror.pin_network("midas"), &["mistyped.pt", MIDAS_FILE_NAME, publisher_url]);
    assert!(mirror.take_requests().is_empty());
}

#[test]
fn weights_for_an_unused_encoder_are_rejected() {
    let mut mirror = MockMirror::start(Vec::new());
    mirror.weight_files.pretrained = Some(get_fixture_path("siglip/tiny"));
    let expected_message = r#"weights for "siglip" were supplied, but recipe.encoder is "i3d""#;
    assert_error_contains(mirror.pin_network("midas"), &[expected_message]);
}
