//! Format detection, split selection and validation for one annotation file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use drft_base::normalize_query;

use super::metadata::DatasetMetadata;
use super::record::{QueryRecord, normalize_records, propagate_durations, validate_durations};
use super::{boris, captions, charades, labels, lighthouse, workbook};
use crate::error::ErrorContext;
use crate::{ErrorCause, Result, read_text};

/// Selects the records of a file by split. A record that is in no split is always selected.
#[derive(Clone, Copy)]
pub(crate) enum SplitFilter<'a> {
    /// Selects all records.
    Unfiltered,
    /// Selects this split, which the file must define.
    Required(&'a str),
    /// Selects this split if the file defines any splits, and all records otherwise.
    IfDefined(&'a str),
}

/// The selected records of one annotation file.
pub(crate) struct RecordFile {
    pub records: Vec<QueryRecord>,
    /// The number of records in each split that was not selected.
    pub excluded_counts_by_split: BTreeMap<String, usize>,
    pub is_label_table: bool,
}

/// An annotation format. To add one, add a variant, a rule in `detect_format` and a parser in `parse_records`.
#[derive(Clone, Copy)]
enum AnnotationFormat {
    Lighthouse,
    Captions,
    Charades,
    Boris,
    LabelTable,
}

impl AnnotationFormat {
    fn detect_format(file_content: &str, extension: &str) -> Self {
        let starts_with_object = file_content.trim_start().starts_with('{');
        if lighthouse::matches_format(file_content) || (extension == "jsonl" && !starts_with_object) {
            Self::Lighthouse
        } else if starts_with_object || extension == "json" {
            Self::Captions
        } else if file_content.contains(charades::SENTENCE_SEPARATOR) && !labels::matches_format(file_content)
        {
            Self::Charades
        } else if boris::matches_format(file_content) {
            Self::Boris
        } else {
            Self::LabelTable
        }
    }

    fn parse_records(self, file_content: &str) -> Result<Vec<QueryRecord>> {
        match self {
            Self::Lighthouse => lighthouse::parse_records(file_content),
            Self::Captions => captions::parse_records(file_content),
            Self::Charades => charades::parse_records(file_content),
            Self::Boris => boris::parse_records(file_content),
            Self::LabelTable => labels::parse_records(file_content),
        }
    }
}

/// Reads the records of the file at `path` that `split_filter` selects, and completes them from `metadata`.
pub(crate) fn read_records(
    path: &Path,
    split_filter: SplitFilter<'_>,
    metadata: &DatasetMetadata,
) -> Result<RecordFile> {
    let mut record_file = parse_file(path).with_path(path)?;
    normalize_records(&mut record_file.records);
    let has_splits = record_file.records.iter().any(|record| record.split_name.is_some());
    let requested_split_name = match split_filter {
        SplitFilter::Required(split_name) => Some(split_name),
        SplitFilter::IfDefined(split_name) if has_splits => Some(split_name),
        SplitFilter::IfDefined(_) | SplitFilter::Unfiltered => None,
    };
    if let Some(split_name) = requested_split_name {
        record_file.excluded_counts_by_split =
            retain_split(&mut record_file.records, split_name).with_path(path)?;
    }
    if record_file.records.is_empty() {
        return Err(ErrorCause::EmptyQueryList).with_path(path);
    }
    validate_durations(&record_file.records).with_path(path)?;
    metadata.validate_durations(&record_file.records).with_path(path)?;
    propagate_durations(&mut record_file.records);
    for record in &mut record_file.records {
        metadata.fill_missing_fields(record);
    }
    Ok(record_file)
}

pub(super) fn parse_file(path: &Path) -> Result<RecordFile> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let file_content = match extension.as_str() {
        "xlsx" | "xlsm" => workbook::read_workbook_as_csv(path, |file_content| {
            labels::matches_format(file_content) || boris::matches_format(file_content)
        })?,
        "xls" | "ods" | "numbers" => {
            return Err(ErrorCause::UnsupportedWorkbook { extension: extension.clone() }.into());
        }
        _ => read_text(path)?,
    };
    if file_content.trim().is_empty() {
        return Err(ErrorCause::EmptyFile.into());
    }
    let format = AnnotationFormat::detect_format(&file_content, &extension);
    Ok(RecordFile {
        records: format.parse_records(&file_content)?,
        excluded_counts_by_split: BTreeMap::new(),
        is_label_table: matches!(format, AnnotationFormat::Boris | AnnotationFormat::LabelTable),
    })
}

/// Removes the `records` of every split other than `requested_split_name`, ignoring case and Unicode normalization
/// form. Returns the number removed from each split.
fn retain_split(
    records: &mut Vec<QueryRecord>,
    requested_split_name: &str,
) -> Result<BTreeMap<String, usize>> {
    let requested_key = normalize_query(requested_split_name);
    let is_requested =
        |split_name: &str| split_name == requested_split_name || normalize_query(split_name) == requested_key;
    let split_names: BTreeSet<&str> =
        records.iter().filter_map(|record| record.split_name.as_deref()).collect();
    if split_names.is_empty() {
        return Err(ErrorCause::SplitsUndefined { requested_split_name: requested_split_name.into() }.into());
    }
    if !split_names.iter().copied().any(is_requested) {
        let available_split_names = split_names.into_iter().map(String::from).collect();
        return Err(ErrorCause::SplitNotInFile {
            requested_split_name: requested_split_name.into(),
            available_split_names,
        }
        .into());
    }
    let is_excluded = |record: &mut QueryRecord| {
        record.split_name.as_deref().is_some_and(|split_name| !is_requested(split_name))
    };
    let mut excluded_counts_by_split = BTreeMap::new();
    for split_name in records.extract_if(.., is_excluded).filter_map(|record| record.split_name) {
        *excluded_counts_by_split.entry(split_name).or_default() += 1;
    }
    Ok(excluded_counts_by_split)
}
