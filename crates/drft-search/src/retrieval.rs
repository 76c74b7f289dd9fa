//! Retrieval: selects the videos in which a query is localized, and their order.

use crate::answer::MIN_FOUND_PROBABILITY;
use crate::options::MomentSelection;
use crate::vector_math::compute_sigmoid;

/// A search for the top K stops after `MIN_CANDIDATE_COUNT` videos with a total of `MIN_CANDIDATE_DURATION_SECONDS`, even if the
/// upper bounds of the remaining videos exceed the score threshold.
const MIN_CANDIDATE_COUNT: usize = 10;
/// The minimum total duration of the localized videos at which localization may stop early.
const MIN_CANDIDATE_DURATION_SECONDS: f64 = 2.0 * 3600.0;
/// The maximum number of videos that are localized in parallel. It is independent of the thread count, so that the
/// results are deterministic.
const MAX_BATCH_SIZE: usize = 16;

#[derive(Clone, Copy)]
pub struct VideoCandidate {
    /// The video's index in the list that is searched.
    pub video_index: usize,
    pub duration_seconds: f64,
    /// An upper bound on the logit of any moment in the video.
    pub max_logit: f32,
}

impl VideoCandidate {
    fn compute_max_score(&self) -> f64 {
        compute_sigmoid(self.max_logit).into()
    }
}

/// The videos that remain to be localized for one query.
pub struct CandidateQueue {
    candidates: Vec<VideoCandidate>,
    is_exhaustive: bool,
    returned_candidate_count: usize,
    returned_duration_seconds: f64,
}

impl CandidateQueue {
    /// Creates a queue in descending order of `max_logit`, which ends once no candidate can reach the score threshold.
    pub fn from_bounds(mut candidates: Vec<VideoCandidate>) -> Self {
        candidates.sort_by(|left, right| right.max_logit.total_cmp(&left.max_logit));
        Self { candidates, is_exhaustive: false, returned_candidate_count: 0, returned_duration_seconds: 0.0 }
    }

    /// Creates a queue that returns every video, one at a time, for a model without upper bounds.
    pub fn from_all_videos(video_count: usize) -> Self {
        let create_candidate =
            |video_index| VideoCandidate { video_index, duration_seconds: 0.0, max_logit: f32::INFINITY };
        let candidates = (0..video_count).map(create_candidate).collect();
        Self { candidates, is_exhaustive: true, returned_candidate_count: 0, returned_duration_seconds: 0.0 }
    }

    /// Returns the next videos to localize, or an empty slice if the search is complete. `score_threshold` is the
    /// score below which a moment is not needed, or `None` if every moment is needed.
    pub fn take_batch(
        &mut self,
        moment_selection: MomentSelection,
        score_threshold: Option<f64>,
    ) -> &[VideoCandidate] {
        let remaining_candidates = &self.candidates[self.returned_candidate_count..];
        // The batch size doubles from 1, because the first scores usually exceed the bounds of the remaining videos.
        let max_batch_size = self.returned_candidate_count.clamp(1, MAX_BATCH_SIZE);
        let is_budget_exhausted = match moment_selection {
            MomentSelection::Top(moment_count) => {
                self.returned_candidate_count >= MIN_CANDIDATE_COUNT.max(moment_count)
                    && self.returned_duration_seconds >= MIN_CANDIDATE_DURATION_SECONDS
            }
            MomentSelection::AllOccurrences => false,
        };
        let batch_size = match score_threshold {
            _ if self.is_exhaustive => 1,
            None => max_batch_size,
            Some(_) if is_budget_exhausted => 0,
            Some(threshold) => remaining_candidates
                .partition_point(|candidate| candidate.compute_max_score() >= threshold)
                .min(max_batch_size),
        };
        let batch = &remaining_candidates[..batch_size.min(remaining_candidates.len())];
        self.returned_candidate_count += batch.len();
        self.returned_duration_seconds +=
            batch.iter().map(|candidate| candidate.duration_seconds).sum::<f64>();
        batch
    }

    /// Returns whether a video that has not been returned may have an occurrence.
    pub fn has_probable_candidate(&self) -> bool {
        let next_candidate = self.candidates.get(self.returned_candidate_count);
        next_candidate.is_some_and(|candidate| candidate.compute_max_score() >= MIN_FOUND_PROBABILITY)
    }
}
