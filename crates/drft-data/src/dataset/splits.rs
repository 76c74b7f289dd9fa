//! Reads the annotation files of a dataset's splits, and matches their video ids to the feature store.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::manifest::Manifest;
use crate::annotations::{QueryRecord, SplitFilter, propagate_durations, read_records};
use crate::{
    Annotations, DIRECTORY_SEPARATOR, DatasetMetadata, FeatureStore, Result, normalize_video_id, read_text,
};

/// For each annotation file, the query count of each of its splits that the dataset does not use.
pub(super) type UnusedSplits = BTreeMap<PathBuf, BTreeMap<String, usize>>;

/// Recognized values of a table's `split` column, each with the dataset split that it implies.
const SPLIT_ALIASES: [(&str, &str); 6] = [
    ("val", "val"),
    ("valid", "val"),
    ("validation", "val"),
    ("dev", "val"),
    ("test", "test"),
    ("testing", "test"),
];

/// A stream with a known row rate, from which video durations can be computed.
pub(super) struct DurationSource<'a> {
    pub store: &'a FeatureStore,
    pub rows_per_second: f64,
}

pub(super) struct SplitReader<'a> {
    /// The directory that the manifest's paths are relative to.
    pub root_directory: &'a Path,
    pub metadata: &'a DatasetMetadata,
    /// The store whose ids determine which annotations refer to the same video.
    pub reference_store: Option<&'a FeatureStore>,
    pub duration_source: Option<DurationSource<'a>>,
}

impl SplitReader<'_> {
    /// Reads the splits that `manifest` declares, followed by those that a table's `split` column implies.
    pub fn read_splits(&self, manifest: &Manifest) -> Result<(IndexMap<String, Annotations>, UnusedSplits)> {
        let mut splits = IndexMap::<String, Annotations>::new();
        let mut unused_splits = UnusedSplits::new();
        for (dataset_split_name, path_list) in &manifest.splits {
            let mut records = Vec::new();
            for path_entry in &path_list.value.paths {
                let (annotation_path, split_filter) = match path_entry.rsplit_once('#') {
                    Some((annotation_path, split_name)) if !self.root_directory.join(path_entry).exists() => {
                        (self.root_directory.join(annotation_path), SplitFilter::Required(split_name))
                    }
                    _ => (self.root_directory.join(path_entry), SplitFilter::IfDefined(dataset_split_name)),
                };
                let record_file = read_records(&annotation_path, split_filter, self.metadata)?;
                let unused_counts_by_split = unused_splits
                    .entry(annotation_path)
                    .or_insert_with(|| record_file.excluded_counts_by_split.clone());
                unused_counts_by_split
                    .retain(|split_name, _| record_file.excluded_counts_by_split.contains_key(split_name));
                records.extend(record_file.records);
            }
            splits.insert(dataset_split_name.clone(), self.create_annotations(records));
        }
        for (annotation_path, unused_counts_by_split) in &mut unused_splits {
            if annotation_path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
                continue;
            }
            for (split_alias, dataset_split_name) in SPLIT_ALIASES {
                if !splits.contains_key(dataset_split_name)
                    && unused_counts_by_split.remove(split_alias).is_some()
                {
                    let mut records =
                        read_records(annotation_path, SplitFilter::Required(split_alias), self.metadata)?
                            .records;
                    records.retain(|record| record.split_name.is_some());
                    splits.insert(dataset_split_name.into(), self.create_annotations(records));
                }
            }
        }
        Ok((splits, unused_splits))
    }

    fn create_annotations(&self, mut records: Vec<QueryRecord>) -> Annotations {
        if let Some(store) = self.reference_store {
            unify_video_ids(&mut records, store, self.metadata);
        }
        propagate_durations(&mut records);
        if let Some(duration_source) = &self.duration_source {
            duration_source.fill_missing_durations(&mut records);
        }
        Annotations::from_records(records)
    }
}

impl DurationSource<'_> {
    /// Computes a duration for each of `records` that has none. A video whose features cannot be read is
    /// left unchanged, and is reported by validation.
    fn fill_missing_durations(&self, records: &mut [QueryRecord]) {
        let mut durations_by_video = HashMap::new();
        for record in records.iter_mut().filter(|record| record.duration.is_none()) {
            let compute_duration = || {
                self.store
                    .read_shape(&record.video_id)
                    .ok()
                    .map(|shape| shape.row_count as f64 / self.rows_per_second)
            };
            record.duration =
                *durations_by_video.entry(record.video_id.clone()).or_insert_with(compute_duration);
        }
    }
}

/// Replaces all video ids in `records` that resolve to the same features in `store` with the first of them.
fn unify_video_ids(records: &mut [QueryRecord], store: &FeatureStore, metadata: &DatasetMetadata) {
    let mut first_ids_by_stored_id = HashMap::new();
    for record in records {
        if let Some(extracted_id) = find_extracted_id(&record.video_id, store) {
            record.video_id = extracted_id;
            metadata.fill_missing_fields(record);
        }
        if let Some(stored_id) = store.find_stored_id(&record.video_id) {
            record.video_id.clone_from(
                first_ids_by_stored_id.entry(stored_id).or_insert_with(|| record.video_id.clone()),
            );
        }
    }
}

/// Returns the id that extraction assigned to the file at `video_path`, if that id is a proper suffix of the
/// path. The source path in `videos/ID.json` confirms the match.
fn find_extracted_id(video_path: &str, store: &FeatureStore) -> Option<String> {
    if store.contains(video_path) {
        return None;
    }
    let relative_path = video_path.trim_start_matches("./").trim_start_matches('/');
    let expected_suffix = format!("{DIRECTORY_SEPARATOR}{}", normalize_video_id(relative_path));
    let has_matching_source = |extracted_id: &&String| {
        let record_path = store.path().with_file_name("videos").join(format!("{extracted_id}.json"));
        let source_record_text = read_text(&record_path).unwrap_or_default();
        serde_json::from_str::<serde_json::Value>(&source_record_text).is_ok_and(|source_record| {
            normalize_video_id(source_record["source"].as_str().unwrap_or_default())
                .ends_with(&expected_suffix)
        })
    };
    video_path
        .match_indices(['/', '\\'])
        .filter_map(|(separator_index, _)| store.find_stored_id(&video_path[separator_index + 1..]))
        .find(has_matching_source)
        .cloned()
}
