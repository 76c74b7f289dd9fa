//! `drft find --html`: writes the answers as an HTML page.

use std::collections::HashMap;
use std::path::{Component, Path};

use anyhow::Result;
use base64::prelude::*;
use drft_core::base::{Span, get_parent_directory};
use drft_search::{Answer, CancellationToken, Library, Moment, MomentSelection, Timeline};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::descriptions::{describe_copies, describe_unlisted_occurrences};
use crate::pages;

/// The bytes that are percent-encoded in a URL path segment.
const PERCENT_ENCODED_BYTES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Writes `answers`, which list the moments of `moment_selection`, to `page_path`, with thumbnails from `library`.
pub fn write_answer_page(
    page_path: &Path,
    answers: &[Answer],
    moment_selection: MomentSelection,
    library: &Library,
) -> Result<()> {
    let mut serialized_answers = Vec::new();
    for answer in answers {
        let serialized_moments: Vec<_> = answer
            .moments
            .iter()
            .map(|moment| serialize_moment(page_path, moment, library))
            .collect::<Result<_>>()?;
        let mut spans_by_video_path = HashMap::<_, Vec<Span>>::new();
        for moment in &answer.moments {
            spans_by_video_path.entry(&moment.video).or_default().push(moment.span);
        }
        let serialized_timelines: Vec<_> = answer
            .timelines
            .iter()
            .map(|timeline| {
                let spans = spans_by_video_path.remove(&timeline.video_path).unwrap_or_default();
                serialize_timeline(page_path, timeline, &spans)
            })
            .collect::<Result<_>>()?;
        let explanation = answer.explanation.as_ref();
        serialized_answers.push(json!({
            "query": answer.query,
            "is_found": answer.found,
            "unknown_words": answer.unknown_words,
            "truncated_words": answer.cut_off_words,
            "log_odds_by_signal": explanation.map(|explanation| &explanation.decided_by),
            "fusion_weights": explanation.map(|explanation| &explanation.fusion_weights),
            "moments": serialized_moments,
            "unlisted_description": describe_unlisted_occurrences(answer, moment_selection),
            "timelines": serialized_timelines,
        }));
    }
    let variables = json!({
        "title": "Moments",
        "is_listing_all_occurrences": moment_selection == MomentSelection::AllOccurrences,
        "answers": serialized_answers,
    });
    pages::write_page(page_path, "answer.html", variables)
}

fn serialize_moment(page_path: &Path, moment: &Moment, library: &Library) -> Result<Value> {
    // If the frame at `best_frame_time` cannot be decoded, `moment` is rendered without a thumbnail.
    let thumbnail =
        library.thumbnail(&moment.video, moment.best_frame_time, &CancellationToken::default()).ok();
    Ok(json!({
        "video_name": moment.video.to_string_lossy(),
        "video_url": create_relative_url(page_path, &moment.video)?,
        "span": moment.span,
        "score": moment.score,
        "copy_descriptions": describe_copies(&moment.copy_paths),
        "thumbnail": thumbnail.map(|jpeg_bytes| BASE64_STANDARD.encode(jpeg_bytes)),
    }))
}

fn serialize_timeline(page_path: &Path, timeline: &Timeline, spans: &[Span]) -> Result<Value> {
    Ok(json!({
        "video_name": timeline.video_path.to_string_lossy(),
        "video_url": create_relative_url(page_path, &timeline.video_path)?,
        "duration": timeline.duration,
        "relevance_curve": timeline.relevance,
        "spans": spans,
    }))
}

/// Returns the URL of `video_path` relative to `page_path`, which remains valid if both files are moved together.
fn create_relative_url(page_path: &Path, video_path: &Path) -> Result<String> {
    let page_directory = get_parent_directory(page_path).canonicalize()?;
    let video_path = video_path.canonicalize()?;
    let common_prefix_length = page_directory
        .components()
        .zip(video_path.components())
        .take_while(|(page_component, video_component)| page_component == video_component)
        .count();
    let parent_components =
        page_directory.components().skip(common_prefix_length).map(|_| Component::ParentDir);
    let url_segments: Vec<_> = parent_components
        .chain(video_path.components().skip(common_prefix_length))
        .map(|component| {
            percent_encode(component.as_os_str().as_encoded_bytes(), PERCENT_ENCODED_BYTES).to_string()
        })
        .collect();
    Ok(url_segments.join("/"))
}
