//! Describes an annotation file or a dataset split.

use std::collections::HashSet;

use drft_data::{Annotations, SpanCounts};
use serde_json::json;

use crate::output::{self, CommandOutput};

const MAX_SIMILAR_ID_WARNING_COUNT: usize = 10;

/// Returns the statistics of `annotations`, and warns about video ids that may refer to the same video.
pub fn describe_annotations(annotations: &Annotations) -> CommandOutput {
    let queries = &annotations.queries;
    let SpanCounts { dropped_count, clamped_count } = annotations.span_counts;
    let video_count = annotations.collect_video_ids().len();
    let mean_span_seconds = annotations.compute_mean_span_seconds();
    let categories: Vec<_> = queries.iter().filter_map(|query| query.category.as_ref()).collect();
    let categorized_query_count = categories.len();
    let category_count = categories.iter().collect::<HashSet<_>>().len();
    let missing_duration_count = queries.iter().filter(|query| query.duration.is_infinite()).count();

    let mut lines = vec![
        format!(
            "{} queries in {video_count} videos; the mean moment duration is {mean_span_seconds:.1} s",
            queries.len()
        ),
        format!(
            "{dropped_count} moments dropped (empty, inverted, outside the video, or without words); {clamped_count} clamped to their video"
        ),
        format!(
            "{categorized_query_count} queries have a category; there are {category_count} distinct categories"
        ),
    ];
    lines.extend(annotations.drop_messages.iter().cloned());
    if let Some((query, span)) = annotations.find_most_clamped_span() {
        lines.push(format!(
            "most clamped span: {span} of video {}, whose duration is {:.1} s",
            query.video, query.duration
        ));
    }
    if missing_duration_count > 0 {
        lines.push(format!(
            "{missing_duration_count} queries have no video duration, so they cannot be clamped or used for training"
        ));
    }
    if annotations.split_names.len() > 1 {
        lines.push(format!(
            "these totals cover the splits {:?}; --split selects one",
            annotations.split_names
        ));
    }
    for [first_video_id, second_video_id] in
        annotations.find_similar_video_ids().into_iter().take(MAX_SIMILAR_ID_WARNING_COUNT)
    {
        output::print_warning(format_args!(
            "{first_video_id:?} and {second_video_id:?} count as two videos, but resolve to the same features unless each has its own feature file"
        ));
    }
    let json = json!({
        "videos": video_count,
        "queries": queries.len(),
        "dropped": dropped_count,
        "clamped": clamped_count,
        "mean_seconds": mean_span_seconds,
        "with_category": categorized_query_count,
        "categories": category_count,
        "without_duration": missing_duration_count,
    });
    CommandOutput { json, lines }
}
