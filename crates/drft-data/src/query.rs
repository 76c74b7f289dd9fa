use std::fmt;

use drft_base::{Protocol, Span, normalize_unicode, stable_hash};
use serde::Serialize;

use crate::video_ids::normalize_video_id;

/// The `qid` of a query: an integer or a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum QueryId {
    Number(u64),
    Name(String),
}

impl From<&str> for QueryId {
    fn from(id_text: &str) -> Self {
        let number = id_text.parse().ok().filter(|number: &u64| number.to_string() == id_text);
        number.map_or_else(|| Self::Name(normalize_unicode(id_text)), Self::Number)
    }
}

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A sentence about a video, with its ground-truth spans.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// The id in the annotation file or, if there is none, the zero-based index of the query in the file.
    pub id: QueryId,
    /// The video id.
    pub video: String,
    /// The sentence, in Unicode NFC and with collapsed whitespace.
    pub sentence: String,
    /// One or more ground-truth spans, not clamped to the video.
    pub windows: Vec<Span>,
    /// The video's duration in seconds, or infinity if it is unknown.
    pub duration: f64,
    /// The action category, which the contrastive loss uses.
    pub category: Option<String>,
}

impl Query {
    /// Returns the ground-truth spans with `protocol` applied.
    pub fn get_ground_truth_spans(&self, protocol: Protocol) -> impl Iterator<Item = Span> {
        self.windows.iter().map(move |&span| protocol.adjust_span(span, self.duration))
    }

    /// Returns the maximum IoU of `prediction` with a ground-truth span, under `protocol`.
    pub fn compute_max_iou(&self, prediction: Span, protocol: Protocol) -> f64 {
        let prediction = protocol.adjust_span(prediction, self.duration);
        self.get_ground_truth_spans(protocol)
            .map(|target_span| target_span.iou(prediction))
            .fold(0.0, f64::max)
    }

    /// Returns a hash of the video's id and duration. A model file stores the hashes of its training videos.
    pub fn compute_video_hash(&self) -> u64 {
        stable_hash(format!("{} {:.1}", normalize_video_id(&self.video), self.duration))
    }
}
