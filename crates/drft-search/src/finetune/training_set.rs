//! The labels, with their tracks and sentence embeddings, divided into clips that can be held out.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drft_base::{Span, derive_seed, normalize_query, stable_hash};
use drft_data::{Query, QueryId};
use rayon::prelude::*;

use crate::adapter::center_and_normalize;
use crate::background::Background;
use crate::error::Result;
use crate::labeled_videos::LabeledVideos;
use crate::text_encoder::QueryEmbedding;
use crate::video_tracks::VideoTracks;

/// The number of cross-validation folds.
pub const FOLD_COUNT: usize = 5;
/// If there are fewer videos than this count, each video is split into up to `FOLD_COUNT` clips.
const MIN_UNSPLIT_VIDEO_COUNT: usize = 4;
/// The number of sentences that are embedded between progress reports.
const SENTENCE_BATCH_SIZE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    pub span: Span,
    pub sentence: &'a str,
}

/// A video or an excerpt of a video, which is the unit of cross-validation.
pub struct LabeledClip {
    pub tracks: VideoTracks<'static>,
    /// One query for each distinct sentence, sorted by sentence. A query's `video` is the clip's index as a string.
    pub queries: Vec<Query>,
}

pub struct SentenceEmbedding {
    pub embedding: QueryEmbedding,
    pub centered_embedding: Vec<f32>,
}

pub struct TrainingSet {
    /// The clips, in a pseudorandom order that depends on `seed`.
    pub clips: Vec<LabeledClip>,
    pub embeddings_by_sentence: HashMap<String, SentenceEmbedding>,
    pub background: Background,
    /// The content hash of each distinct video.
    pub content_hashes: BTreeSet<String>,
}

impl TrainingSet {
    /// Reads the tracks and embeds the sentences of `labeled_videos`.
    /// `report_progress` receives the fraction of embedded sentences.
    pub fn load(
        labeled_videos: &LabeledVideos,
        seed: u64,
        mut report_progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<Self> {
        let localizer = labeled_videos.library.model.as_siglip()?;
        let queries = &labeled_videos.labels.queries;
        let normalized_sentences: Vec<_> =
            queries.iter().map(|query| normalize_query(&query.sentence)).collect();
        // Grouped by content, so that copies of a video cannot be in different folds.
        let mut videos_by_content_hash = BTreeMap::new();
        for (query, sentence) in queries.iter().zip(&normalized_sentences) {
            let video = &labeled_videos.videos_by_name[&query.video];
            let (_, labels) =
                videos_by_content_hash.entry(&video.content_hash).or_insert((video, Vec::new()));
            labels.extend(
                query
                    .windows
                    .iter()
                    .map(|window| Label { span: window.clamp_to_duration(video.duration), sentence }),
            );
        }
        let content_hashes =
            videos_by_content_hash.keys().map(|&content_hash| content_hash.clone()).collect();
        let mut videos: Vec<_> = videos_by_content_hash.into_values().collect();
        videos.sort_by_cached_key(|(video, _)| derive_seed(seed, stable_hash(&video.content_hash)));

        let max_clip_count =
            if videos.len() < MIN_UNSPLIT_VIDEO_COUNT { FOLD_COUNT.div_ceil(videos.len()) } else { 1 };
        let excerpts_by_video = videos.into_par_iter().map_init(Vec::new, |entry_buffer, (video, labels)| {
            localizer.with_video_tracks(video, entry_buffer, |tracks| {
                Ok(split_video(tracks, labels, max_clip_count))
            })
        });
        let excerpts = excerpts_by_video.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let clips = excerpts
            .enumerate()
            .map(|(clip_index, (tracks, labels))| LabeledClip::new(clip_index, tracks, &labels))
            .collect();

        let distinct_sentences =
            Vec::from_iter(BTreeSet::from_iter(normalized_sentences.iter().map(String::as_str)));
        let background = localizer.text_encoder.get_or_compute_background()?;
        let mut embeddings_by_sentence = HashMap::new();
        for sentence_batch in distinct_sentences.chunks(SENTENCE_BATCH_SIZE) {
            report_progress(embeddings_by_sentence.len() as f64 / distinct_sentences.len() as f64)?;
            for (&sentence, text_embedding) in
                sentence_batch.iter().zip(localizer.text_encoder.embed_queries(sentence_batch, true)?)
            {
                let centered_embedding =
                    center_and_normalize(&text_embedding.sentence_embedding, &background.mean_embedding);
                embeddings_by_sentence.insert(
                    sentence.into(),
                    SentenceEmbedding { embedding: text_embedding, centered_embedding },
                );
            }
        }
        Ok(Self { clips, embeddings_by_sentence, background: background.clone(), content_hashes })
    }
}

impl LabeledClip {
    /// Groups `labels` by sentence, and drops those that overlap no row of `tracks`.
    pub fn new(clip_index: usize, tracks: VideoTracks<'static>, labels: &[Label<'_>]) -> Self {
        let mut spans_by_sentence = BTreeMap::<_, Vec<_>>::new();
        for label in labels.iter().filter(|label| tracks.find_overlapping_rows(label.span).next().is_some()) {
            spans_by_sentence.entry(label.sentence).or_default().push(label.span);
        }
        let create_query = |(sentence, windows): (&str, _)| Query {
            id: QueryId::Number(0),
            video: clip_index.to_string(),
            sentence: sentence.into(),
            windows,
            duration: tracks.get_duration(),
            category: None,
        };
        Self { queries: spans_by_sentence.into_iter().map(create_query).collect(), tracks }
    }

    pub fn has_sentence(&self, sentence: &str) -> bool {
        self.queries.binary_search_by(|query| query.sentence.as_str().cmp(sentence)).is_ok()
    }
}

/// The indices of the first label and the first row of an excerpt.
#[derive(Clone, Copy)]
struct SplitPoint {
    label_index: usize,
    row_index: usize,
}

/// Returns the central half of `span`. Row boundaries do not coincide with label boundaries, so a split may remove the
/// outer quarters of a label.
fn get_central_half(span: Span) -> Span {
    Span::new(span.start + span.length() / 4.0, span.end - span.length() / 4.0)
}

/// Splits `tracks` into at most `max_clip_count` excerpts with approximately equal label counts. Each split point is
/// the midpoint between two labels that do not overlap.
fn split_video<'a>(
    tracks: &VideoTracks<'_>,
    mut labels: Vec<Label<'a>>,
    max_clip_count: usize,
) -> Vec<(VideoTracks<'static>, Vec<Label<'a>>)> {
    labels.sort_by(|left, right| {
        get_central_half(left.span).start.total_cmp(&get_central_half(right.span).start)
    });
    let mut split_points = vec![SplitPoint { label_index: 0, row_index: 0 }];
    let mut max_end_time = 0.0f64;
    let mut max_central_end_time = 0.0f64;
    for (label_index, label) in labels.iter().enumerate() {
        let central_half = get_central_half(label.span);
        let target_time = max_end_time.midpoint(label.span.start);
        let compute_time_distance =
            |boundary_index: usize| (tracks.boundary_times[boundary_index] - target_time).abs();
        let target_row_index = tracks.find_row(target_time);
        let row_index =
            if compute_time_distance(target_row_index) <= compute_time_distance(target_row_index + 1) {
                target_row_index
            } else {
                target_row_index + 1
            };

        let has_enough_labels = label_index * max_clip_count >= split_points.len() * labels.len();
        let is_between_labels =
            (max_central_end_time..=central_half.start).contains(&tracks.boundary_times[row_index]);
        let has_rows_on_both_sides =
            (split_points[split_points.len() - 1].row_index + 1..tracks.get_row_count()).contains(&row_index);
        if has_enough_labels && is_between_labels && has_rows_on_both_sides {
            split_points.push(SplitPoint { label_index, row_index });
        }
        max_end_time = max_end_time.max(label.span.end);
        max_central_end_time = max_central_end_time.max(central_half.end);
    }
    split_points.push(SplitPoint { label_index: labels.len(), row_index: tracks.get_row_count() });

    let create_excerpt = |(start_point, end_point): (&SplitPoint, &SplitPoint)| {
        let excerpt = tracks.copy_excerpt(start_point.row_index..end_point.row_index);
        let start_time = tracks.boundary_times[start_point.row_index];
        let shift_label = |label: &Label<'a>| Label {
            span: label.span.shift_times(-start_time).clamp_to_duration(excerpt.get_duration()),
            ..*label
        };
        let excerpt_labels =
            labels[start_point.label_index..end_point.label_index].iter().map(shift_label).collect();
        (excerpt, excerpt_labels)
    };
    split_points.iter().zip(&split_points[1..]).map(create_excerpt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_label(start_time: f64, end_time: f64) -> Label<'static> {
        Label { span: Span::new(start_time, end_time), sentence: "" }
    }

    #[test]
    fn video_is_split_between_labels_and_never_inside_one() {
        let tracks = VideoTracks::from_embeddings(&[[1.0]; 40]);
        let label_times = [(30.0, 34.0), (2.0, 6.0), (10.0, 20.0), (12.0, 14.0), (16.0, 22.0)];
        let excerpts = split_video(
            &tracks,
            label_times.map(|(start_time, end_time)| create_label(start_time, end_time)).into(),
            5,
        );
        let durations_and_label_counts: Vec<_> =
            excerpts.iter().map(|(tracks, labels)| (tracks.get_duration(), labels.len())).collect();
        assert_eq!(durations_and_label_counts, [(8.0, 1), (18.0, 3), (14.0, 1)]);
        let (_, last_labels) = &excerpts[2];
        assert_eq!(last_labels[0].span, Span::new(4.0, 8.0));

        let short_labels =
            [2.1, 2.6, 10.1, 10.6, 20.1].map(|start_time| create_label(start_time, start_time + 0.2));
        let labels: Vec<_> =
            split_video(&tracks, short_labels.into(), 5).into_iter().flat_map(|(_, labels)| labels).collect();
        assert!(labels.len() == 5 && labels.iter().all(|label| label.span.length() > 0.19), "{labels:?}");
    }
}
