use std::collections::HashSet;
use std::path::{Path, PathBuf};

use drft_base::Span;
use serde::{Serialize, Serializer};

/// The minimum probability for which `Answer::found` is true.
pub(crate) const MIN_FOUND_PROBABILITY: f64 = 0.5;

/// A time span of a video that may match a query.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Moment {
    /// The video's path, starting with the path that was passed to the library.
    #[serde(serialize_with = "serialize_path")]
    pub video: PathBuf,
    /// The start and end, in seconds of playback time.
    #[serde(flatten)]
    pub span: Span,
    /// The probability that the moment shows what the query describes. For a sentence, it depends on how much video was
    /// searched. For a trained model it is the expected IoU, or `None` if the model has no dense head.
    pub score: Option<f64>,
    /// The time in seconds of the frame in `span` that best matches the query.
    #[serde(rename = "best_frame")]
    pub best_frame_time: f64,
    /// The other searched files that have the same content as `video`.
    #[serde(rename = "copies", serialize_with = "serialize_paths")]
    pub copy_paths: Vec<PathBuf>,
}

/// The search result for one query.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The query's sentence. Empty for a query by example.
    pub query: String,
    /// True if the searched videos probably contain the query. The first moment's score can still be less than 0.5.
    pub found: bool,
    /// The top-ranked moments of all videos in descending order of score, or all occurrences by video and time.
    pub moments: Vec<Moment>,
    /// The score of each occurrence that is not in `moments`. It is serialized as their number.
    #[serde(rename = "unlisted", serialize_with = "serialize_length")]
    pub(crate) unlisted_scores: Vec<f64>,
    /// False if the search ended before it had counted every occurrence, so that
    /// [`count_unlisted_occurrences`](Self::count_unlisted_occurrences) is a lower bound.
    #[serde(rename = "unlisted_is_exact")]
    pub is_unlisted_count_exact: bool,
    /// Words that are not in a trained model's vocabulary.
    pub unknown_words: Vec<String>,
    /// Words that were ignored because they exceed the model's length limit.
    pub cut_off_words: Vec<String>,
    /// Details from a trained or fine-tuned model, for the video of the top-ranked moment.
    #[serde(flatten)]
    pub explanation: Option<Explanation>,
    /// One timeline for each video in `moments`, in the order of their first moments.
    #[serde(skip)]
    pub timelines: Vec<Timeline>,
    /// Videos that were not searched, because the file or its index entry has changed or been deleted since it was
    /// indexed. [`Library::add`](crate::Library::add) indexes them again.
    #[serde(skip)]
    pub stale_video_paths: Vec<PathBuf>,
}

/// The model outputs that explain an answer. [`drft_core::Answer`] documents the fields. A fine-tuned model sets
/// only `decided_by`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Explanation {
    #[serde(serialize_with = "serialize_as_map")]
    pub decided_by: Vec<(String, f32)>,
    #[serde(serialize_with = "serialize_as_map")]
    pub fusion_weights: Vec<(String, f32)>,
    pub temporal_attention: Vec<f32>,
    pub relevance: Vec<f32>,
}

/// A query's relevance over the full duration of one video.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timeline {
    /// The video's path, in the form of [`Moment::video`].
    pub video_path: PathBuf,
    /// The video's duration in seconds.
    pub duration: f64,
    /// The relevance, from 0 to 1, of each of the equal intervals that divide `duration`.
    pub relevance: Vec<f32>,
}

fn serialize_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

fn serialize_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

fn serialize_length<S: Serializer>(values: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
    values.len().serialize(serializer)
}

fn serialize_as_map<S: Serializer>(named_values: &[(String, f32)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(named_values.iter().map(|(name, value)| (name, value)))
}

impl Timeline {
    /// Returns the center of the most relevant interval whose center is in `span`, or the midpoint of `span` if there is none.
    fn find_peak_time(&self, span: Span) -> f64 {
        let interval_seconds = self.duration / self.relevance.len() as f64;
        let center_times = (0..).map(|index| (f64::from(index) + 0.5) * interval_seconds);
        let intervals =
            center_times.zip(&self.relevance).filter(|(time, _)| (span.start..span.end).contains(time));
        let peak_interval = intervals.max_by(|(_, left), (_, right)| left.total_cmp(right));
        peak_interval.map_or(span.start.midpoint(span.end), |(time, _)| time)
    }
}

impl Answer {
    /// Converts `model_answer`, a trained model's answer to `query`, for the video at `video_path`, which lasts
    /// `duration` seconds.
    pub fn from_model(
        query: &str,
        video_path: &Path,
        duration: f64,
        model_answer: drft_core::Answer,
    ) -> Self {
        let timeline =
            Timeline { video_path: video_path.into(), duration, relevance: model_answer.compute_curve() };
        let convert_moment = |moment: &drft_core::Moment| Moment {
            video: video_path.into(),
            span: moment.span,
            score: moment.score,
            best_frame_time: timeline.find_peak_time(moment.span),
            copy_paths: Vec::new(),
        };
        let has_known_word = model_answer.tokens.unknown.len() < model_answer.tokens.words.len();
        Self {
            query: query.into(),
            found: has_known_word
                && model_answer.presence.is_none_or(|probability| probability >= MIN_FOUND_PROBABILITY),
            moments: model_answer.moments.iter().map(convert_moment).collect(),
            // The model's further moments score no more than its last one.
            is_unlisted_count_exact: model_answer
                .moments
                .last()
                .is_none_or(|moment| moment.score < Some(MIN_FOUND_PROBABILITY)),
            unknown_words: model_answer.tokens.unknown,
            cut_off_words: model_answer.tokens.cut_off,
            explanation: Some(Explanation {
                decided_by: model_answer.decided_by,
                fusion_weights: model_answer.fusion_weights,
                temporal_attention: model_answer.temporal_attention,
                relevance: model_answer.relevance,
            }),
            timelines: vec![timeline],
            ..Self::default()
        }
    }

    /// Returns the number of occurrences that are not in `moments`.
    /// [`MomentSelection::AllOccurrences`](crate::MomentSelection) lists them.
    pub fn count_unlisted_occurrences(&self) -> usize {
        self.unlisted_scores.len()
    }

    /// Removes the moments whose score is less than `min_score`.
    pub fn retain_min_score(&mut self, min_score: f64) {
        self.moments.retain(|moment| moment.score.is_none_or(|score| score >= min_score));
        self.unlisted_scores.retain(|&score| score >= min_score);
        let remaining_video_paths: HashSet<_> = self.moments.iter().map(|moment| &moment.video).collect();
        self.timelines.retain(|timeline| remaining_video_paths.contains(&timeline.video_path));
        self.found &= !self.moments.is_empty();
    }
}
