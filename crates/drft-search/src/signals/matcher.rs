//! The output of the fine-tuned matcher's classifier for each frame embedding.

use super::{Signal, SignalInput};
use crate::error::Result;

pub const SIGNAL: Signal =
    Signal { name: "matcher", component: "matcher", min_contrast: 0.5, zero_shot_weight: 0.0, compute_curve };

fn compute_curve(input: &SignalInput<'_>) -> Result<Option<Vec<f32>>> {
    Ok(input.frame_scores.adapter.as_ref().map(|scores| scores.match_scores.clone()))
}
