//! Annotation files. Each format has a parser from text to [`QueryRecord`]s, and all subsequent steps are format-independent.

mod absent_queries;
mod boris;
mod captions;
mod charades;
mod ego4d;
pub(crate) mod json;
mod label_table;
mod labels;
mod lighthouse;
mod metadata;
mod reader;
mod record;
mod table;
mod time;
mod workbook;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use drft_base::{Protocol, Span, normalize_query, normalize_unicode, words};
use serde::Serialize;

pub use self::absent_queries::AbsentQueries;
pub use self::label_table::{Label, LabelTable, LabelTableError};
pub use self::metadata::DatasetMetadata;
pub(crate) use self::reader::{SplitFilter, read_records};
pub(crate) use self::record::{QueryRecord, propagate_durations};
pub use self::table::escape_formula;
use crate::video_ids::normalize_video_id;
use crate::{Query, QueryId, Result};

const MAX_DROP_MESSAGE_COUNT: usize = 10;

/// The numbers of annotated spans that were dropped or that exceed their video.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SpanCounts {
    /// The number of spans that are empty, inverted or entirely outside their video, or whose sentence has no words.
    #[serde(rename = "dropped")]
    pub dropped_count: usize,
    /// The number of retained spans that are partly outside their video.
    #[serde(rename = "clamped")]
    pub clamped_count: usize,
}

/// The valid queries of one or more annotation files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    /// The queries, in file order.
    pub queries: Vec<Query>,
    /// The numbers of dropped and clamped spans.
    pub span_counts: SpanCounts,
    /// A message with the reason for each of the first ten dropped spans.
    pub drop_messages: Vec<String>,
    /// The names of the splits that were read, if the file defines splits.
    pub split_names: BTreeSet<String>,
    /// Whether the file is a table (CSV, TSV, XLSX or a BORIS export) that was read directly, rather than a
    /// benchmark's format or part of a dataset. See [`merge_repeated_queries`](Self::merge_repeated_queries).
    pub is_label_table: bool,
}

impl Annotations {
    /// Reads the file at `path` in any supported format. `split_name` selects one split of a file that defines
    /// splits, and `metadata` supplies missing durations and categories.
    pub fn read(path: &Path, split_name: Option<&str>, metadata: &DatasetMetadata) -> Result<Self> {
        let record_file =
            read_records(path, split_name.map_or(SplitFilter::Unfiltered, SplitFilter::Required), metadata)?;
        Ok(Self { is_label_table: record_file.is_label_table, ..Self::from_records(record_file.records) })
    }

    /// Reads the queries of the file at `path` that are in the `train` split or in no split.
    pub fn read_training_annotations(path: &Path) -> Result<Self> {
        let mut record_file = read_records(path, SplitFilter::Unfiltered, &DatasetMetadata::default())?;
        record_file.records.retain(|record| {
            record.split_name.as_ref().is_none_or(|split_name| split_name.eq_ignore_ascii_case("train"))
        });
        Ok(Self { is_label_table: record_file.is_label_table, ..Self::from_records(record_file.records) })
    }

    pub(crate) fn from_records(records: Vec<QueryRecord>) -> Self {
        let mut annotations = Self::default();
        for (record_index, record) in (0..).zip(records) {
            annotations.add_record(record_index, record);
        }
        annotations
    }

    /// Drops the invalid spans of `record`, and adds it as a query if any remain. `record_index` is its default id.
    fn add_record(&mut self, record_index: u64, record: QueryRecord) {
        let QueryRecord { query_id, video_id, sentence, mut spans, duration, category, split_name } = record;
        let duration = duration.unwrap_or(f64::INFINITY);
        let annotated_span_count = spans.len().max(1);
        let has_words = !words(&sentence).is_empty();
        for span in
            spans.extract_if(.., |span| !has_words || span.clamp_to_duration(duration).length() <= 0.0)
        {
            if self.drop_messages.len() < MAX_DROP_MESSAGE_COUNT {
                let drop_reason = if !has_words {
                    "has no words".into()
                } else if span.start < span.end {
                    format!("lies outside the video's {duration:.1} s")
                } else {
                    "does not end after it starts".to_owned()
                };
                self.drop_messages.push(format!("dropped: {span} of video {video_id}, which {drop_reason}"));
            }
        }
        self.span_counts.dropped_count += annotated_span_count - spans.len();
        self.span_counts.clamped_count +=
            spans.iter().filter(|&&span| span.clamp_to_duration(duration) != span).count();
        self.split_names.extend(split_name);
        if !spans.is_empty() {
            let query_id = query_id.unwrap_or(QueryId::Number(record_index));
            let sentence = sentence.split_whitespace().collect::<Vec<_>>().join(" ");
            self.queries.push(Query {
                id: query_id,
                video: video_id,
                sentence,
                windows: spans,
                duration,
                category,
            });
        }
    }

    /// Returns a copy in which `get_duration` supplies each video's duration, and spans are dropped and
    /// counted against that duration.
    pub fn with_durations(&self, get_duration: impl Fn(&str) -> Option<f64>) -> Self {
        let to_record = |query: &Query| {
            let Query { id, video: video_id, sentence, windows, category, .. } = query.clone();
            QueryRecord {
                query_id: Some(id),
                duration: get_duration(&video_id),
                video_id,
                sentence,
                spans: windows,
                category,
                split_name: None,
            }
        };
        let updated_annotations = Self::from_records(self.queries.iter().map(to_record).collect());
        let drop_messages = self.drop_messages.iter().cloned().chain(updated_annotations.drop_messages);
        Self {
            queries: updated_annotations.queries,
            span_counts: SpanCounts {
                dropped_count: self.span_counts.dropped_count + updated_annotations.span_counts.dropped_count,
                ..updated_annotations.span_counts
            },
            drop_messages: drop_messages.take(MAX_DROP_MESSAGE_COUNT).collect(),
            split_names: self.split_names.clone(),
            is_label_table: self.is_label_table,
        }
    }

    /// Merges the queries that have the same video and sentence into one query with multiple spans.
    ///
    /// Sentences are compared by [`normalize_query`]. A merged query has the id, sentence and position of its
    /// first row, and contains each distinct span once. Use this for a user's labels; benchmarks count
    /// each row as a separate query.
    pub fn merge_repeated_queries(mut self) -> Self {
        let mut merged_queries: Vec<Query> = Vec::new();
        let mut indices_by_key: HashMap<(String, String), usize> = HashMap::new();
        for query in self.queries {
            let video_key = normalize_unicode(query.video.trim_start_matches("./"));
            match indices_by_key.entry((video_key, normalize_query(&query.sentence))) {
                Entry::Vacant(entry) => {
                    entry.insert(merged_queries.len());
                    merged_queries.push(query);
                }
                Entry::Occupied(entry) => {
                    let merged_query = &mut merged_queries[*entry.get()];
                    for span in query.windows {
                        if !merged_query.windows.contains(&span) {
                            merged_query.windows.push(span);
                        }
                    }
                    merged_query.category = merged_query.category.take().or(query.category);
                }
            }
        }
        self.queries = merged_queries;
        self
    }

    /// Returns the ids of the videos that have a query.
    pub fn collect_video_ids(&self) -> BTreeSet<&str> {
        self.queries.iter().map(|query| query.video.as_str()).collect()
    }

    /// Returns the pairs of distinct video ids that have the same normalized id, and may refer to the same video.
    pub fn find_similar_video_ids(&self) -> Vec<[&str; 2]> {
        let mut previous_ids_by_normalized_id = HashMap::new();
        self.collect_video_ids()
            .into_iter()
            .filter_map(|video_id| {
                Some([
                    previous_ids_by_normalized_id.insert(normalize_video_id(video_id), video_id)?,
                    video_id,
                ])
            })
            .collect()
    }

    /// Returns the span that clamping shortens the most, with its query.
    pub fn find_most_clamped_span(&self) -> Option<(&Query, Span)> {
        let compute_excess_seconds =
            |&(query, span): &(&Query, Span)| span.length() - span.clamp_to_duration(query.duration).length();
        self.queries
            .iter()
            .flat_map(|query| query.windows.iter().map(move |&span| (query, span)))
            .filter(|query_and_span| compute_excess_seconds(query_and_span) > 0.0)
            .max_by(|left, right| compute_excess_seconds(left).total_cmp(&compute_excess_seconds(right)))
    }

    /// Returns the mean length of the clamped spans, in seconds.
    pub fn compute_mean_span_seconds(&self) -> f64 {
        let spans: Vec<Span> =
            self.queries.iter().flat_map(|query| query.get_ground_truth_spans(Protocol::Clamped)).collect();
        spans.iter().map(|span| span.length()).sum::<f64>() / spans.len().max(1) as f64
    }
}
