//! Signals: named curves with one value for each row of a video, which are high where the query matches.

mod matcher;
mod network;

use crate::adapter::length_prior::LengthPrior;
use crate::encoded_query::{EncodedQuery, FrameScores};
use crate::error::Result;
use crate::video_tracks::VideoTracks;

/// Every signal other than the similarity. The localizer derives its features and their weights from this list.
pub const SIGNALS: &[Signal] = &[matcher::SIGNAL, network::SIGNAL];
pub const SIGNAL_COUNT: usize = SIGNALS.len();
/// The `decided_by` key of the features that need no labels.
pub const PRETRAINED_COMPONENT: &str = "pretrained";
/// The `decided_by` key of the fine-tuned network.
pub const NETWORK_COMPONENT: &str = "network";

pub struct Signal {
    /// The key of the signal's weights in a fine-tuned model's file.
    pub name: &'static str,
    /// The key of the signal's contribution in an answer's `decided_by`.
    pub component: &'static str,
    /// A lower bound on the curve's contrast, which attenuates the features of a flat curve. About half of a typical peak.
    pub min_contrast: f32,
    /// The signal's weight without fine-tuning.
    pub zero_shot_weight: f32,
    /// Returns one value for each row, or `None` if the signal does not apply to the query or the video.
    pub compute_curve: fn(&SignalInput<'_>) -> Result<Option<Vec<f32>>>,
}

/// The input of [`Signal::compute_curve`].
pub struct SignalInput<'a> {
    pub query: &'a EncodedQuery,
    pub video: &'a VideoTracks<'a>,
    pub frame_scores: &'a FrameScores,
}

/// The signals of one query in one video.
pub struct FrameSignals {
    pub frame_scores: FrameScores,
    /// The curve of each of [`SIGNALS`].
    pub curves: Vec<Option<Vec<f32>>>,
    pub label_length_prior: Option<LengthPrior>,
}

impl FrameSignals {
    pub fn from_query_and_video(query: &EncodedQuery, video: &VideoTracks<'_>) -> Result<Self> {
        let frame_scores = query.score_frames(&video.embeddings, video.region_embeddings.as_ref());
        let input = SignalInput { query, video, frame_scores: &frame_scores };
        let curves = SIGNALS.iter().map(|signal| (signal.compute_curve)(&input)).collect::<Result<_>>()?;
        let label_length_prior =
            query.adaptation.as_ref().map(|adaptation| adaptation.matcher.length_prior.clone());
        Ok(Self { frame_scores, curves, label_length_prior })
    }
}

#[cfg(test)]
impl FrameSignals {
    /// Creates signals with `similarities`, in which only the curves in `named_curves` apply.
    pub fn from_named_curves(similarities: &[f32], named_curves: &[(&str, &[f32])]) -> Self {
        let find_curve = |signal: &Signal| {
            named_curves.iter().find(|(name, _)| *name == signal.name).map(|(_, curve)| curve.to_vec())
        };
        Self {
            frame_scores: FrameScores::from_similarities(similarities),
            curves: SIGNALS.iter().map(find_curve).collect(),
            label_length_prior: None,
        }
    }
}
