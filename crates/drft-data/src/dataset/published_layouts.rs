//! The directory layouts of published downloads, which have no `dataset.toml`.

use std::path::{Path, PathBuf};

use super::jsonl_layouts::detect_jsonl_layout;
use super::manifest::{Manifest, PathList, PathOrValue, StreamSource, WordFeatureSource};

struct DownloadLayout {
    /// The name and annotation files of each split.
    splits: &'static [(&'static str, &'static [&'static str])],
    /// The name and feature path of each stream.
    streams: &'static [(&'static str, &'static str)],
}

const DOWNLOAD_LAYOUTS: [DownloadLayout; 3] = [
    // LGI's Charades
    DownloadLayout {
        splits: &[
            ("train", &["annotations/charades_sta_train.txt"]),
            ("test", &["annotations/charades_sta_test.txt"]),
        ],
        streams: &[("rgb", "features/i3d_finetuned")],
    },
    // LGI's ActivityNet
    DownloadLayout {
        splits: &[
            ("train", &["captions/annotations/train.json"]),
            ("test", &["captions/annotations/val_1.json", "captions/annotations/val_2.json"]),
        ],
        streams: &[("rgb", "feats/sub_activitynet_v1-3.c3d.hdf5")],
    },
    // SnAG's Charades
    DownloadLayout {
        splits: &[
            ("train", &["annotations/charades_sta.json"]),
            ("test", &["annotations/charades_sta.json"]),
        ],
        streams: &[("rgb", "i3d_features/kinetics/rgb"), ("flow", "i3d_features/kinetics/flow")],
    },
];

/// A metadata file may be a separate download, so each is searched for in all of `METADATA_DIRECTORIES`.
const METADATA_FILE_NAMES: [&str; 3] =
    ["Charades_v1_train.csv", "Charades_v1_test.csv", "activity_net.v1-3.min.json"];
const METADATA_DIRECTORIES: [&str; 5] =
    ["", "annotations/", "captions/", "captions/annotations/", "metadata/"];

/// Returns a manifest for the download in `root_directory`.
pub(super) fn detect_download_layout(root_directory: &Path) -> Option<Manifest> {
    let mut manifest = detect_fixed_layout(root_directory).or_else(|| detect_jsonl_layout(root_directory))?;
    for file_name in METADATA_FILE_NAMES {
        let mut candidate_paths =
            METADATA_DIRECTORIES.iter().map(|directory| format!("{directory}{file_name}"));
        let relative_path = candidate_paths.find(|relative_path| root_directory.join(relative_path).exists());
        manifest.metadata.value.paths.extend(relative_path);
    }
    Some(manifest)
}

/// Returns a manifest for the one of `DOWNLOAD_LAYOUTS` whose annotation files are in `root_directory`. If more than one
/// matches, one whose features also exist is preferred.
fn detect_fixed_layout(root_directory: &Path) -> Option<Manifest> {
    let is_existing_path = |relative_path: &str| root_directory.join(relative_path).exists();
    let layout = DOWNLOAD_LAYOUTS
        .iter()
        .filter(|layout| {
            layout.splits.iter().any(|(_, annotation_paths)| is_existing_path(annotation_paths[0]))
        })
        .min_by_key(|layout| {
            !layout.streams.first().is_some_and(|&(_, relative_path)| is_existing_path(relative_path))
        })?;

    let mut manifest = Manifest::default();
    for &(split_name, annotation_paths) in layout.splits {
        let paths = annotation_paths.iter().copied().map(String::from).collect();
        manifest.splits.insert(split_name.into(), PathOrValue { value: PathList { paths } });
    }
    for &(stream_name, relative_path) in layout.streams {
        manifest
            .features
            .insert(stream_name.into(), PathOrValue { value: StreamSource::from(relative_path.to_owned()) });
    }
    Some(manifest)
}

/// Returns the word features that `manifest` names, or else those in `root_directory` or beside an annotation file.
pub(super) fn resolve_word_feature_source(
    root_directory: &Path,
    manifest: &Manifest,
) -> Option<WordFeatureSource> {
    if let Some(PathOrValue { value: source }) = &manifest.word_features {
        return Some(WordFeatureSource { path: root_directory.join(&source.path), ..source.clone() });
    }
    let annotation_directories = manifest
        .splits
        .values()
        .flat_map(|path_list| &path_list.value.paths)
        .filter_map(|annotation_path| Some(root_directory.join(Path::new(annotation_path).parent()?)));
    let path = annotation_directories
        .chain([root_directory.to_path_buf()])
        .find_map(|directory| find_word_feature_directory(&directory))?;
    Some(WordFeatureSource { path, ..WordFeatureSource::default() })
}

/// Returns whether `directory_name` is one that UniVTG, lighthouse or Moment-DETR gives to CLIP's word features.
pub(super) fn is_clip_text_directory_name(directory_name: &str) -> bool {
    directory_name == "txt_clip" || directory_name.starts_with("clip_text")
}

/// Returns the subdirectory of `directory` that has CLIP's word features. The shortest name is preferred, because
/// longer ones, such as `clip_text_subs_train`, hold pretraining data.
pub(super) fn find_word_feature_directory(directory: &Path) -> Option<PathBuf> {
    list_entry_names(directory)
        .into_iter()
        .filter(|entry_name| is_clip_text_directory_name(entry_name) && directory.join(entry_name).is_dir())
        .min_by_key(String::len)
        .map(|entry_name| directory.join(entry_name))
}

/// Returns the sorted names of the non-hidden entries of `directory`, or no names if it cannot be read.
pub(super) fn list_entry_names(directory: &Path) -> Vec<String> {
    let mut entry_names: Vec<String> = std::fs::read_dir(Path::new(".").join(directory))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|entry_name| !entry_name.starts_with('.'))
        .collect();
    entry_names.sort();
    entry_names
}
