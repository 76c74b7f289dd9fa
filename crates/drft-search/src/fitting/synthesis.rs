//! Synthesizes videos by splicing and blending the embeddings of labeled clips. They cover what the labeled videos
//! lack: mixed lengths, scenes of minutes, repeats, dissolves, and events in front of a fixed camera.

use std::ops::Range;

use drft_base::Span;
use drft_index::QuantizedEmbeddings;
use drft_video::siglip::l2_normalize;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::corpus::{FittingVideo, LabeledSentence, list_queries};
use crate::tracks::frames::compute_novelty;
use crate::vector_math::add_scaled_vector;
use crate::video_tracks::VideoTracks;

const EDITED_VIDEO_COUNT: usize = 200;
const EDITED_LOSS_WEIGHT: f64 = 0.4;
const ALTERNATING_VIDEO_COUNT: usize = 10;
const ALTERNATING_SCENE_COUNT: usize = 80;
const ALTERNATING_LOSS_WEIGHT: f64 = 0.3;
const UNCUT_VIDEO_COUNT: usize = 100;
const UNCUT_LOSS_WEIGHT: f64 = 0.2;
/// Each edited video has one of these probabilities that a scene repeats an earlier clip.
const REPEAT_PROBABILITIES: [f64; 8] = [0.0, 0.0, 0.0, 0.0, 0.3, 0.3, 0.5, 0.9];
/// The maximum number of a video's sentences that become queries.
const MAX_QUERY_COUNT: usize = 4;
/// The minimum number of rows of a labeled moment that is used as a clip.
const MIN_CLIP_ROW_COUNT: usize = 9;
/// The row count from which a scene is made by repeating its clip, instead of being limited to the clip's length.
const MIN_EXTENDED_ROW_COUNT: usize = 40;
const MAX_SCENE_ROW_COUNT: f32 = 180.0;
/// The norm of the noise that distinguishes the rows of an extended clip from their repetitions.
const EXTENSION_NOISE_NORM: f32 = 0.25;

/// A labeled moment of an edited video, with one embedding for each row.
struct SourceClip<'a> {
    sentence: &'a str,
    embeddings: Vec<Vec<f32>>,
}

/// Consecutive rows of a synthetic video, each of which lasts a second.
struct Scene<'a> {
    /// The sentence that describes the scene, or `None` if the scene is no query's occurrence.
    sentence: Option<&'a str>,
    embeddings: Vec<Vec<f32>>,
}

struct VideoSynthesizer<'a> {
    clips: &'a [SourceClip<'a>],
    rng: ChaCha8Rng,
}

/// Returns synthetic videos made from the edited ones of `real_videos`, or none if those have fewer than two clips.
pub fn synthesize_videos(real_videos: &[FittingVideo]) -> Vec<FittingVideo> {
    let edited_videos = real_videos.iter().filter(|video| !video.is_repeated && video.is_edited());
    let mut clips = Vec::new();
    for (FittingVideo { tracks, .. }, query) in list_queries(edited_videos) {
        let rows = tracks.find_overlapping_rows(query.occurrences[0]).filter(|&(_, fraction)| fraction > 0.5);
        let embeddings: Vec<_> =
            rows.map(|(row_index, _)| tracks.embeddings.dequantize_row(row_index).collect()).collect();
        if embeddings.len() >= MIN_CLIP_ROW_COUNT {
            clips.push(SourceClip { sentence: &query.sentence, embeddings });
        }
    }
    if clips.len() < 2 {
        return Vec::new();
    }
    let mut synthesizer = VideoSynthesizer { clips: &clips, rng: ChaCha8Rng::seed_from_u64(0) };
    let mut videos = Vec::new();
    for _ in 0..EDITED_VIDEO_COUNT {
        videos.push(join_scenes(
            synthesizer.synthesize_edited_scenes(),
            "synthetic_edited",
            EDITED_LOSS_WEIGHT,
        ));
    }
    for _ in 0..ALTERNATING_VIDEO_COUNT {
        videos.push(join_scenes(
            synthesizer.synthesize_alternating_scenes(),
            "synthetic_alternating",
            ALTERNATING_LOSS_WEIGHT,
        ));
    }
    for _ in 0..UNCUT_VIDEO_COUNT {
        videos.push(join_scenes(synthesizer.synthesize_uncut_scenes(), "synthetic_uncut", UNCUT_LOSS_WEIGHT));
    }
    videos
}

fn join_scenes(scenes: Vec<Scene<'_>>, set_name: &str, loss_weight: f64) -> FittingVideo {
    let mut queries = Vec::<LabeledSentence>::new();
    let mut row_embeddings = Vec::new();
    for scene in scenes {
        let span = Span::new(0.0, scene.embeddings.len() as f64).shift_times(row_embeddings.len() as f64);
        row_embeddings.extend(scene.embeddings);
        let Some(sentence) = scene.sentence else { continue };
        match queries.iter_mut().find(|query| query.sentence == sentence) {
            Some(query) => query.occurrences.push(span),
            None => queries.push(LabeledSentence { sentence: sentence.into(), occurrences: vec![span] }),
        }
    }
    // Sorting by sentence selects queries independently of their position in the video.
    queries.sort_by(|left, right| left.sentence.cmp(&right.sentence));
    queries.truncate(MAX_QUERY_COUNT);
    let boundary_times = (0..=row_embeddings.len()).map(|row_index| row_index as f64).collect();
    let embeddings = QuantizedEmbeddings::from_vectors(&row_embeddings);
    let novelty = compute_novelty(&embeddings);
    let tracks = VideoTracks::from_frame_rows(embeddings, boundary_times, novelty);
    FittingVideo {
        set_name: set_name.into(),
        tracks,
        queries,
        loss_weight,
        content_hash: None,
        is_repeated: false,
    }
}

/// Returns `base_embedding + overlay_weight * overlay_embedding`, scaled to unit length.
fn blend_embeddings(base_embedding: &[f32], overlay_weight: f32, overlay_embedding: &[f32]) -> Vec<f32> {
    let mut sums = base_embedding.to_vec();
    add_scaled_vector(&mut sums, overlay_weight, overlay_embedding);
    l2_normalize(&sums)
}

fn count_rows(scenes: &[Scene<'_>]) -> usize {
    scenes.iter().map(|scene| scene.embeddings.len()).sum()
}

impl<'a> VideoSynthesizer<'a> {
    fn sample_clip(&mut self) -> &'a SourceClip<'a> {
        self.clips.choose(&mut self.rng).expect("there are at least two clips")
    }

    fn sample_log_uniform(&mut self, range: Range<f32>) -> f32 {
        self.rng.random_range(range.start.ln()..range.end.ln()).exp()
    }

    /// Samples from a log-normal distribution with `median_row_count` and `log_deviation`.
    fn sample_row_count(&mut self, median_row_count: f32, log_deviation: f32) -> usize {
        let factor = (log_deviation * self.rng.sample::<f32, _>(StandardNormal)).exp();
        (median_row_count * factor).round().clamp(1.0, MAX_SCENE_ROW_COUNT) as usize
    }

    fn add_noise(&mut self, embedding: &[f32], noise_norm: f32) -> Vec<f32> {
        let noise: Vec<f32> = embedding.iter().map(|_| self.rng.sample(StandardNormal)).collect();
        blend_embeddings(embedding, noise_norm, &l2_normalize(&noise))
    }

    /// Returns `row_count` consecutive rows of `clip`. A shorter clip is played forwards and backwards in turn.
    fn sample_excerpt(&mut self, clip: &SourceClip<'_>, row_count: usize) -> Vec<Vec<f32>> {
        if let Some(max_start_index) = clip.embeddings.len().checked_sub(row_count) {
            return clip.embeddings[self.rng.random_range(0..=max_start_index)..][..row_count].to_vec();
        }
        let looped_embeddings = clip.embeddings.iter().chain(clip.embeddings.iter().rev()).cycle();
        looped_embeddings
            .take(row_count)
            .map(|embedding| self.add_noise(embedding, EXTENSION_NOISE_NORM))
            .collect()
    }

    fn synthesize_edited_scenes(&mut self) -> Vec<Scene<'a>> {
        let median_row_count = self.sample_log_uniform(2.0..20.0);
        let log_deviation = self.rng.random_range(0.4..1.2);
        let min_row_count = self.rng.random_range(20..130);
        let has_dissolves = self.rng.random_bool(0.25);
        let repeat_probability = REPEAT_PROBABILITIES[self.rng.random_range(0..REPEAT_PROBABILITIES.len())];
        let mut used_clips = Vec::new();
        let mut scenes = Vec::<Scene<'a>>::new();
        while count_rows(&scenes) < min_row_count || scenes.len() < 3 {
            let repeated_clip = used_clips.choose(&mut self.rng).copied();
            let clip = match repeated_clip {
                Some(clip) if self.rng.random_bool(repeat_probability) => clip,
                _ => self.sample_clip(),
            };
            if used_clips.last().is_some_and(|&previous_clip| std::ptr::eq(previous_clip, clip)) {
                continue;
            }
            let mut row_count = self.sample_row_count(median_row_count, log_deviation);
            if row_count < MIN_EXTENDED_ROW_COUNT {
                row_count = row_count.min(clip.embeddings.len());
            }
            let mut embeddings = self.sample_excerpt(clip, row_count);
            if let Some(Scene { embeddings: previous_embeddings, .. }) = scenes.last_mut()
                && let [_, _, .., outgoing_embedding] = &mut previous_embeddings[..]
                && has_dissolves
                && row_count > 2
            {
                let incoming_embedding = embeddings[0].clone();
                embeddings[0] = blend_embeddings(
                    &incoming_embedding,
                    self.rng.random_range(0.1..0.8),
                    outgoing_embedding,
                );
                *outgoing_embedding = blend_embeddings(
                    outgoing_embedding,
                    self.rng.random_range(0.1..0.8),
                    &incoming_embedding,
                );
            }
            used_clips.push(clip);
            scenes.push(Scene { sentence: Some(clip.sentence), embeddings });
        }
        scenes
    }

    /// Returns minutes of short shots from two or three clips in turn, of which only the first is a query.
    fn synthesize_alternating_scenes(&mut self) -> Vec<Scene<'a>> {
        let clips: Vec<_> = (0..self.rng.random_range(2..4)).map(|_| self.sample_clip()).collect();
        let mut scenes = Vec::new();
        for (scene_index, clip) in clips.iter().cycle().take(ALTERNATING_SCENE_COUNT).enumerate() {
            let embeddings = (0..self.sample_row_count(5.0, 0.5))
                .map(|_| self.add_noise(&clip.embeddings[MIN_CLIP_ROW_COUNT / 2], EXTENSION_NOISE_NORM))
                .collect();
            scenes.push(Scene {
                sentence: (scene_index % clips.len() == 0).then_some(clip.sentence),
                embeddings,
            });
        }
        scenes
    }

    /// Returns a static background, in front of which a few subjects appear repeatedly.
    fn synthesize_uncut_scenes(&mut self) -> Vec<Scene<'a>> {
        let background_embedding = &self.sample_clip().embeddings[MIN_CLIP_ROW_COUNT / 2];
        let subject_clips: Vec<_> = (0..self.rng.random_range(1..5)).map(|_| self.sample_clip()).collect();
        let subject_weight = self.rng.random_range(0.4..1.1);
        let noise_norm = self.rng.random_range(0.05..0.25);
        let median_event_row_count = self.sample_log_uniform(1.5..30.0);
        let median_gap_row_count = self.sample_log_uniform(1.5..15.0);
        let min_row_count = self.rng.random_range(30..100);
        let mut scenes = Vec::new();
        loop {
            let gap_row_count = self.sample_row_count(median_gap_row_count, 0.7);
            let embeddings =
                (0..gap_row_count).map(|_| self.add_noise(background_embedding, noise_norm)).collect();
            scenes.push(Scene { sentence: None, embeddings });
            if count_rows(&scenes) >= min_row_count && scenes.len() > 1 {
                return scenes;
            }
            let clip = subject_clips[self.rng.random_range(0..subject_clips.len())];
            let row_count = self.sample_row_count(median_event_row_count, 0.6);
            let event_weight = subject_weight * self.rng.random_range(0.8..1.2);
            // An event has no cuts, so each of its rows is blended with one row of the clip.
            let anchor_embedding = &clip.embeddings[clip.embeddings.len() / 2];
            let mut embeddings = self.sample_excerpt(clip, row_count);
            for (row_index, embedding) in embeddings.iter_mut().enumerate() {
                let is_entering_or_leaving = row_count > 2 && (row_index == 0 || row_index == row_count - 1);
                let visible_fraction =
                    if is_entering_or_leaving { self.rng.random_range(0.4..1.0) } else { 1.0 };
                let subject_embedding = blend_embeddings(embedding, 1.0, anchor_embedding);
                let frame_embedding = blend_embeddings(
                    background_embedding,
                    visible_fraction * event_weight,
                    &subject_embedding,
                );
                *embedding = self.add_noise(&frame_embedding, noise_norm);
            }
            scenes.push(Scene { sentence: Some(clip.sentence), embeddings });
        }
    }
}
