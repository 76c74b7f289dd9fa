use std::fmt;

use serde::{Deserialize, Serialize};

/// A time interval of a video, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The start time.
    pub start: f64,
    /// The end time.
    pub end: f64,
}

impl Span {
    /// Creates the span from `start` to `end`, without validating their order.
    pub fn new(start: f64, end: f64) -> Self {
        Self { start, end }
    }

    /// Returns `end - start`, or 0 if that is negative.
    pub fn length(self) -> f64 {
        (self.end - self.start).max(0.0)
    }

    /// Returns the intersection over union with `other_span`, in `[0, 1]`. It is 0 if either span is empty.
    pub fn iou(self, other_span: Self) -> f64 {
        let intersection = self.end.min(other_span.end) - self.start.max(other_span.start);
        if intersection > 0.0 {
            intersection / (self.end.max(other_span.end) - self.start.min(other_span.start))
        } else {
            0.0
        }
    }

    /// Returns the span clamped so that `0 <= start <= end <= duration`.
    pub fn clamp_to_duration(self, duration: f64) -> Self {
        let start = self.start.max(0.0).min(duration);
        Self::new(start, self.end.max(start).min(duration))
    }

    /// Returns the span with `offset` added to `start` and `end`.
    pub fn shift_times(self, offset: f64) -> Self {
        Self::new(self.start + offset, self.end + offset)
    }

    /// Returns the span with `start` and `end` multiplied by `factor`.
    pub fn scale_times(self, factor: f64) -> Self {
        Self::new(self.start * factor, self.end * factor)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1} s to {:.1} s", self.start, self.end)
    }
}

/// The policy of training and evaluation for times outside the video's duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// Ground-truth and predicted spans are clamped to the video, as in SnAG and 2D-TAN.
    #[default]
    Clamped,
    /// Spans are not clamped, as in LGI and the DRFT paper.
    AsAnnotated,
}

impl Protocol {
    /// Applies this protocol to `span` in a video of `duration` seconds.
    pub fn adjust_span(self, span: Span, duration: f64) -> Span {
        match self {
            Self::Clamped => span.clamp_to_duration(duration),
            Self::AsAnnotated => span,
        }
    }
}
