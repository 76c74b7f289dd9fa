//! Files of absent queries: sentences that are paired with a video in which they do not occur.

use std::collections::HashMap;
use std::path::Path;

use drft_base::words;

use super::reader::parse_file;
use super::record::normalize_records;
use crate::error::ErrorContext;
use crate::{ErrorCause, Query, QueryId, Result, normalize_video_id};

/// The negative examples of an annotation file, for the videos of one split.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AbsentQueries {
    /// The absent queries. The video id, duration and spans of each are those of a present query of its video.
    pub queries: Vec<Query>,
    /// The number of absent queries that were skipped because their video is not in the split.
    pub skipped_query_count: usize,
}

impl AbsentQueries {
    /// Reads the absent queries in the annotation file at `path`, for the videos of `present_queries`.
    ///
    /// A query is absent if it has no span of positive length, as in `"relevant_windows": [[0, 0]]`. The file's other
    /// queries are ignored.
    pub fn read(path: &Path, present_queries: &[Query]) -> Result<Self> {
        let mut records = parse_file(path).with_path(path)?.records;
        records.retain(|record| {
            record.spans.iter().all(|span| span.end <= span.start) && !words(&record.sentence).is_empty()
        });
        normalize_records(&mut records);
        let queries_by_video: HashMap<String, &Query> =
            present_queries.iter().map(|query| (normalize_video_id(&query.video), query)).collect();
        let mut absent_queries = Self::default();
        for record in records {
            let Some(&present_query) = queries_by_video.get(&normalize_video_id(&record.video_id)) else {
                absent_queries.skipped_query_count += 1;
                continue;
            };
            absent_queries.queries.push(Query {
                // An index in this file could match the word features of an unrelated query.
                id: record.query_id.unwrap_or_else(|| QueryId::Name(String::new())),
                sentence: record.sentence.split_whitespace().collect::<Vec<_>>().join(" "),
                category: None,
                ..present_query.clone()
            });
        }
        if absent_queries.queries.is_empty() {
            let skipped_query_count = absent_queries.skipped_query_count;
            return Err(ErrorCause::EmptyAbsentQueryList { skipped_query_count }).with_path(path);
        }
        Ok(absent_queries)
    }
}
