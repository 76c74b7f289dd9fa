//! Selects the random video windows and ground-truth spans of a training batch.

use drft_core::base::{Span, VideoWindow};
use drft_core::{HeadKind, ModelCard};
use drft_data::Query;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// The largest fraction of the time before or after a window's moments that a crop removes for the span map head.
/// Stronger crops distort the distribution of positions and lengths that it learns.
const SPAN_MAP_MAX_CROP_FRACTION: f64 = 0.6;

/// A window of a video, with the queries that train on it.
pub(crate) struct TrainingWindow<'a> {
    pub video_id: &'a str,
    pub video_window: VideoWindow,
    pub is_cropped: bool,
    /// Each query with its ground-truth span, in seconds.
    pub labeled_queries: Vec<(&'a Query, Span)>,
}

/// Returns windows that contain the moments of `queries`, each cropped with probability `crop_probability`.
///
/// With the span map head, adjacent queries of one video share a window, unless that video needs sliding windows.
pub(crate) fn sample_windows<'a>(
    queries: &[&'a Query],
    model_card: &ModelCard,
    crop_probability: f64,
    rng: &mut ChaCha8Rng,
) -> Vec<TrainingWindow<'a>> {
    let max_unsplit_duration =
        model_card.windows.as_ref().map_or(f64::INFINITY, |window_config| window_config.max_unsplit_duration);
    let can_share_window = |left: &&Query, right: &&Query| {
        model_card.config.head == HeadKind::SpanMap
            && left.video == right.video
            && left.duration == right.duration
            && left.duration <= max_unsplit_duration
    };
    queries
        .chunk_by(can_share_window)
        .map(|window_queries| sample_window(window_queries, model_card, crop_probability, rng))
        .collect()
}

fn sample_window<'a>(
    queries: &[&'a Query],
    model_card: &ModelCard,
    crop_probability: f64,
    rng: &mut ChaCha8Rng,
) -> TrainingWindow<'a> {
    let duration_seconds = queries[0].duration;
    // A query with more than one ground-truth span trains on one random span in each step.
    let label_query = |&query: &&'a Query| {
        let span_index = rng.random_range(0..query.windows.len());
        (query, model_card.protocol.adjust_span(query.windows[span_index], duration_seconds))
    };
    let labeled_queries: Vec<_> = queries.iter().map(label_query).collect();
    let enclosing_span = labeled_queries.iter().fold(labeled_queries[0].1, |enclosing_span, (_, span)| {
        Span::new(enclosing_span.start.min(span.start), enclosing_span.end.max(span.end))
    });

    let mut video_window =
        VideoWindow { jitter: rng.random(), ..VideoWindow::from_duration(duration_seconds) };
    if let Some(window_config) = &model_card.windows {
        video_window.window =
            window_config.select_training_window(enclosing_span, duration_seconds, video_window.jitter);
    }
    let is_cropped = rng.random_bool(crop_probability);
    if is_cropped {
        let Span { start: window_start, end: window_end } = video_window.window;
        let max_crop_fraction =
            if model_card.config.head == HeadKind::SpanMap { SPAN_MAP_MAX_CROP_FRACTION } else { 1.0 };
        let start_offset = (enclosing_span.start - window_start) * rng.random::<f64>() * max_crop_fraction;
        let end_offset = (window_end - enclosing_span.end) * rng.random::<f64>() * max_crop_fraction;
        video_window.window = Span::new(window_start + start_offset, window_end - end_offset)
            .clamp_to_duration(duration_seconds);
    }
    TrainingWindow { video_id: &queries[0].video, video_window, is_cropped, labeled_queries }
}
