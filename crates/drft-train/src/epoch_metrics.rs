//! The metrics of one epoch, and the selection of the best epoch.

use std::collections::BTreeMap;

use drft_data::Scores;
use serde::{Deserialize, Serialize};

/// The metrics of one epoch: a line of a run's `metrics.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpochMetrics {
    /// The epoch's number, starting at 1.
    #[serde(rename = "epoch")]
    pub epoch_number: usize,
    /// The epoch's mean of each unweighted loss term by name, and of the weighted sum as `total`.
    #[serde(rename = "losses")]
    pub mean_losses: BTreeMap<String, f64>,
    /// The scores on the validation split. Their query count is 0 if the run has no such split.
    pub validation: Scores,
    /// Whether the epoch is in the first half of a cosine schedule, which excludes it from model selection
    /// because its validation mIoU has high variance.
    #[serde(default, rename = "early")]
    pub is_early: bool,
}

impl EpochMetrics {
    /// The key of the weighted sum in `mean_losses`.
    pub(crate) const TOTAL_LOSS_KEY: &str = "total";

    /// Returns whether `validation` was computed on at least one query.
    pub fn is_validated(&self) -> bool {
        self.validation.query_count > 0
    }

    /// Returns a summary of this epoch as the best epoch, such as `best epoch 7, validation mIoU 41.20`.
    pub fn describe_best_epoch(&self) -> String {
        if self.is_validated() {
            format!("best epoch {}, validation mIoU {:.2}", self.epoch_number, self.validation.miou)
        } else {
            format!("last epoch {}, with too few videos to validate on", self.epoch_number)
        }
    }

    /// Returns the epoch with the highest validation mIoU among those without `is_early`. A tie selects the later
    /// epoch.
    ///
    /// Returns the last epoch if all have `is_early` or the run has no validation split.
    pub fn find_best_epoch(epoch_metrics: &[Self]) -> Option<&Self> {
        let last_epoch = epoch_metrics.last()?;
        if !last_epoch.is_validated() {
            return Some(last_epoch);
        }
        epoch_metrics
            .iter()
            .filter(|metrics| !metrics.is_early)
            .max_by(|left, right| left.validation.miou.total_cmp(&right.validation.miou))
            .or(Some(last_epoch))
    }
}
