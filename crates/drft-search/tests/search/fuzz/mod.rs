//! Mutation fuzzing of every file reader. A reader may return an error, but must not panic or hang.
//!
//! Each test runs 300 cases. With `DRFT_FUZZ_SECONDS=600`, each runs for 600 seconds instead.

mod harness;
mod mutation;

use std::fs;
use std::path::{Path, PathBuf};

use drft_base::{Features, VideoFeatures};
use drft_core::{Device, Grounder};
use drft_data::{Annotations, ArrayOptions, DatasetMetadata, FeatureStore, Predictions};

use self::harness::Fuzzer;
use crate::support::{Fixture, list_paths_recursively};

/// Returns the files below `relative_directory`, relative to this crate, whose path ends with one of `suffixes`.
fn list_fixture_paths(relative_directory: &str, suffixes: &[&str]) -> Vec<PathBuf> {
    let mut paths = list_paths_recursively(&Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_directory));
    paths.retain(|path| {
        path.is_file() && suffixes.iter().any(|suffix| path.to_string_lossy().ends_with(suffix))
    });
    paths
}

/// Calls `read_file` on mutated copies of `source_paths` in a temporary directory.
fn fuzz_file_copies(source_paths: &[PathBuf], read_file: impl Fn(&Path) + Send + Sync + 'static) {
    let temporary_directory = tempfile::tempdir().unwrap();
    let fuzzer = Fuzzer::new(source_paths, |source_path| {
        temporary_directory.path().join(source_path.file_name().unwrap())
    });
    fuzzer.run_cases(read_file);
}

fn fuzz_feature_files(suffixes: &[&str]) {
    fuzz_file_copies(&list_fixture_paths("../../tests/fixtures/formats", suffixes), |path| {
        let Ok(feature_store) = FeatureStore::open_store_or_video_file(path, ArrayOptions::default()) else {
            return;
        };
        for video_id in feature_store.list_video_ids() {
            let _ = feature_store.read_video_features(video_id);
        }
    });
}

#[test]
fn fuzz_annotation_files() {
    let text_paths =
        list_fixture_paths("../../tests/fixtures/inputs", &[".csv", ".tsv", ".txt", ".json", ".jsonl"]);
    let workbook_paths = list_fixture_paths("../drft-data/tests/fixtures", &[".xlsx"]);
    fuzz_file_copies(&[text_paths, workbook_paths].concat(), |path| {
        let _ = DatasetMetadata::read(&[path]);
        let _ = Predictions::read(path);
        let _ = Annotations::read(path, None, &DatasetMetadata::default());
    });
}

#[test]
fn fuzz_numpy_and_safetensors_files() {
    fuzz_feature_files(&[".npy", ".npz", ".safetensors"]);
}

#[test]
fn fuzz_pytorch_files() {
    fuzz_feature_files(&[".pt"]);
}

#[test]
fn fuzz_hdf5_files() {
    fuzz_feature_files(&["lzf.h5", "user_block.h5", "latest.h5", "big_endian.hdf5"]);
}

/// Uses version 1 model files, which have no checksum that would reject a mutation before it is parsed.
#[test]
fn fuzz_model_files() {
    fuzz_file_copies(&list_fixture_paths("../../tests/fixtures/stored/v1", &["best.safetensors"]), |path| {
        let Ok(grounder) = Grounder::load(path, &Device::flex()) else { return };
        let mut video_features = VideoFeatures::new(9.0);
        for stream in &grounder.model().card.streams {
            let features = Features::new(vec![0.5; 4 * stream.dim], stream.dim).unwrap();
            video_features = video_features.with_stream(&stream.name, features);
        }
        let _ = grounder
            .encode(&video_features)
            .and_then(|encoded_video| encoded_video.find("a person opens the door"));
    });
}

#[test]
fn fuzz_index_files() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    let mut index_paths = fixture.list_index_paths();
    index_paths.retain(|path| path.is_file());
    let original_contents: Vec<_> = index_paths.iter().map(|path| fs::read(path).unwrap()).collect();
    let fuzzer = Fuzzer::new(&index_paths, Path::to_path_buf);
    fuzzer.run_cases(move |mutated_path| {
        // Opening a library reads the JSON records. A search reads the entries.
        if mutated_path.extension().is_some_and(|extension| extension == "json") {
            let _ = fixture.try_open_library().and_then(|reopened_library| reopened_library.find("red"));
        } else {
            let _ = library.find("red");
        }
        for (path, content) in index_paths.iter().zip(&original_contents) {
            fs::write(path, content).unwrap();
        }
    });
}
