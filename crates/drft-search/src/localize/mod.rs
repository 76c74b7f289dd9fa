//! Converts the signals of one query in one video to ranked, non-overlapping moments with probabilities.

pub mod decoder;
pub mod ranking;
pub mod span_features;
pub mod span_scorer;
pub mod weights;
