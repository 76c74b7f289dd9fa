//! The directory layouts of UniVTG, lighthouse and Moment-DETR: one JSON Lines file for each split, and one directory
//! for each kind of feature.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, PathList, PathOrValue, StreamSource, WordFeatureSource};
use super::published_layouts::{find_word_feature_directory, list_entry_names};

/// The name of each stream, and the names that its directory may have, in order of preference.
const STREAM_DIRECTORY_NAMES: [(&str, &[&str]); 2] = [
    ("rgb", &["vid_clip", "clip", "clip_features", "resnet"]),
    ("motion", &["vid_slowfast", "slowfast", "slowfast_features"]),
];
const SPLIT_NAMES: [&str; 3] = ["train", "val", "test"];
/// The text that may follow the split name in the name of an annotation file.
const FILE_NAME_SUFFIXES: [&str; 2] = ["_release.jsonl", ".jsonl"];
/// The maximum number of bytes that are read to determine whether an annotation file has labels.
const MAX_FIRST_LINE_BYTES: u64 = 1 << 20;

/// The name and the annotation file of each split, in the order of `SPLIT_NAMES`.
type SplitFiles = Vec<(&'static str, PathBuf)>;

/// Returns a manifest for `root_directory`, if it has both annotation files and video features.
///
/// lighthouse stores these separately, so `root_directory` may be either `data/NAME` or `features/NAME`.
pub(super) fn detect_jsonl_layout(root_directory: &Path) -> Option<Manifest> {
    let root_directory = std::path::absolute(root_directory).ok()?;
    let feature_directory = [root_directory.clone(), root_directory.join("features")]
        .into_iter()
        .chain(find_counterpart_directory(&root_directory, "data", "features"))
        .find(|directory| !find_stream_directories(directory).is_empty())?;
    let split_files = [root_directory.join("metadata"), root_directory.clone(), root_directory.join("data")]
        .into_iter()
        .chain(find_counterpart_directory(&root_directory, "features", "data"))
        .find_map(|directory| find_split_files(&directory))?;

    let mut manifest = Manifest::default();
    for (split_name, path) in split_files {
        let path_list = PathList::from(path.to_string_lossy().into_owned());
        manifest.splits.insert(split_name.into(), PathOrValue { value: path_list });
    }
    for (stream_name, path) in find_stream_directories(&feature_directory) {
        let stream_source = StreamSource { path, ..StreamSource::default() };
        manifest.features.insert(stream_name.into(), PathOrValue { value: stream_source });
    }
    manifest.word_features = find_word_feature_directory(&feature_directory)
        .map(|path| PathOrValue { value: WordFeatureSource { path, ..WordFeatureSource::default() } });
    Some(manifest)
}

/// If `directory` is `parent_name/NAME`, returns the existing `counterpart_parent_name/NAME`. The two spellings of
/// `NAME` may differ in case and punctuation.
fn find_counterpart_directory(
    directory: &Path,
    parent_name: &str,
    counterpart_parent_name: &str,
) -> Option<PathBuf> {
    let normalize_name =
        |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let parent_directory =
        directory.parent().filter(|parent_directory| parent_directory.ends_with(parent_name))?;
    let expected_name = normalize_name(&directory.file_name()?.to_string_lossy());
    let counterpart_parent = parent_directory.with_file_name(counterpart_parent_name);
    let counterpart_name = list_entry_names(&counterpart_parent)
        .into_iter()
        .find(|entry_name| normalize_name(entry_name) == expected_name)?;
    Some(counterpart_parent.join(counterpart_name))
}

/// Returns the name and the path of each stream that has a subdirectory of `directory`.
fn find_stream_directories(directory: &Path) -> Vec<(&'static str, PathBuf)> {
    let mut stream_directories = Vec::new();
    for (stream_name, directory_names) in STREAM_DIRECTORY_NAMES {
        let mut candidate_paths = directory_names.iter().map(|directory_name| directory.join(directory_name));
        if let Some(path) = candidate_paths.find(|path| path.is_dir()) {
            stream_directories.push((stream_name, path));
        }
    }
    stream_directories
}

/// Returns the largest group of labeled files in `directory` whose names differ only in the split name.
///
/// The other groups are pretraining data, such as `subs_train.jsonl` beside `highlight_train_release.jsonl`.
fn find_split_files(directory: &Path) -> Option<SplitFiles> {
    let file_names = list_entry_names(directory);
    let mut split_files_by_pattern: BTreeMap<(&str, &str), SplitFiles> = BTreeMap::new();
    for split_name in SPLIT_NAMES {
        for file_name in &file_names {
            let path = directory.join(file_name);
            if let Some(pattern) = match_file_name(file_name, split_name)
                && has_labels(&path)
            {
                split_files_by_pattern.entry(pattern).or_default().push((split_name, path));
            }
        }
    }
    split_files_by_pattern.into_values().rev().max_by_key(Vec::len)
}

/// Returns the text before and after `split_name` in `file_name`, if it is the name of that split's annotation file.
fn match_file_name<'a>(file_name: &'a str, split_name: &str) -> Option<(&'a str, &'static str)> {
    FILE_NAME_SUFFIXES.into_iter().find_map(|suffix| {
        let prefix = file_name.strip_suffix(suffix)?.strip_suffix(split_name)?;
        (prefix.is_empty() || prefix.ends_with(['_', '-'])).then_some((prefix, suffix))
    })
}

/// Returns false if the first line at `path` is a query without spans, as in QVHighlights' test split. An unreadable
/// file counts as labeled, so that reading the split reports the error.
fn has_labels(path: &Path) -> bool {
    let mut first_line = String::new();
    let read_result = File::open(path)
        .and_then(|file| BufReader::new(file.take(MAX_FIRST_LINE_BYTES)).read_line(&mut first_line));
    let is_unlabeled = serde_json::from_str::<serde_json::Value>(&first_line)
        .is_ok_and(|query_json| query_json["relevant_windows"].is_null());
    read_result.is_err() || !is_unlabeled
}
