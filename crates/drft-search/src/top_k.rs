//! Collects the top K moments of one query from the answers of individual videos.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use crate::answer::{Answer, Moment, Timeline};

/// A collected moment, ordered by descending score and then by ascending `sequence_number`, so that the root of a
/// max-heap is the moment to evict.
struct RankedMoment {
    moment: Moment,
    sequence_number: usize,
    timeline: Option<Arc<Timeline>>,
}

impl Ord for RankedMoment {
    fn cmp(&self, other: &Self) -> Ordering {
        let get_score = |ranked_moment: &Self| ranked_moment.moment.score.unwrap_or(0.0);
        get_score(other).total_cmp(&get_score(self)).then(self.sequence_number.cmp(&other.sequence_number))
    }
}

impl PartialOrd for RankedMoment {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RankedMoment {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RankedMoment {}

/// Retains the `capacity` moments with the highest scores, in `O(log capacity)` time for each moment.
pub struct TopKCollector {
    capacity: usize,
    heap: BinaryHeap<RankedMoment>,
    pushed_moment_count: usize,
    /// The answer of the video with the top-scoring moment, without its moments and timelines.
    top_answer: Answer,
    top_score: Option<f64>,
}

impl TopKCollector {
    /// Creates a collector that returns `empty_answer` if no video has a moment.
    pub fn new(capacity: usize, empty_answer: Answer) -> Self {
        Self {
            capacity,
            heap: BinaryHeap::new(),
            pushed_moment_count: 0,
            top_answer: empty_answer,
            top_score: None,
        }
    }

    /// Returns the score that a moment must exceed to be retained, or `None` if the collector is not full.
    pub fn get_score_threshold(&self) -> Option<f64> {
        self.heap.peek().filter(|_| self.heap.len() >= self.capacity)?.moment.score
    }

    /// Adds the moments of `answer`, which is the result for one video.
    pub fn push_answer(&mut self, mut answer: Answer) {
        let moments = std::mem::take(&mut answer.moments);
        let timeline = answer.timelines.pop().map(Arc::new);
        let Some(first_moment) = moments.first() else { return };
        if self.pushed_moment_count == 0 || first_moment.score > self.top_score {
            self.top_score = first_moment.score;
            self.top_answer = answer;
        }
        for moment in moments {
            self.heap.push(RankedMoment {
                moment,
                sequence_number: self.pushed_moment_count,
                timeline: timeline.clone(),
            });
            self.pushed_moment_count += 1;
            if self.heap.len() > self.capacity {
                self.heap.pop();
            }
        }
    }

    pub fn into_answer(self) -> Answer {
        let mut answer = self.top_answer;
        let mut listed_video_paths = HashSet::new();
        for RankedMoment { moment, timeline, .. } in self.heap.into_sorted_vec() {
            if listed_video_paths.insert(moment.video.clone()) {
                answer.timelines.extend(timeline.map(Arc::unwrap_or_clone));
            }
            answer.moments.push(moment);
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use drft_base::{Span, derive_seed};

    use super::*;

    #[test]
    fn top_k_equals_a_truncated_stable_sort_of_all_moments() {
        for capacity in [1, 7, 1000] {
            let mut collector = TopKCollector::new(capacity, Answer::default());
            let mut expected_moments = Vec::new();
            for video_index in 0..200u64 {
                let video_path = std::path::PathBuf::from(video_index.to_string());
                // Only 20 distinct scores for 200 videos, which produces ties.
                let top_score = (derive_seed(3, video_index) % 20) as f64 / 20.0;
                let moments = [top_score, top_score / 2.0].map(|score| Moment {
                    video: video_path.clone(),
                    span: Span::new(score, 2.0),
                    score: Some(score),
                    best_frame_time: score,
                    copy_paths: Vec::new(),
                });
                expected_moments.extend(moments.clone());
                collector.push_answer(Answer {
                    query: video_index.to_string(),
                    moments: moments.into(),
                    timelines: vec![Timeline { video_path, duration: 2.0, relevance: Vec::new() }],
                    ..Answer::default()
                });
            }
            expected_moments.sort_by(|left, right| right.score.partial_cmp(&left.score).unwrap());
            expected_moments.truncate(capacity);
            assert_eq!(
                collector.get_score_threshold(),
                expected_moments.get(capacity - 1).and_then(|moment| moment.score)
            );

            let answer = collector.into_answer();
            assert_eq!(answer.moments, expected_moments);
            assert_eq!(answer.query, expected_moments[0].video.to_string_lossy());
            let mut visited_video_paths = HashSet::new();
            let expected_video_paths = expected_moments
                .iter()
                .map(|moment| &moment.video)
                .filter(|video_path| visited_video_paths.insert(*video_path));
            assert!(answer.timelines.iter().map(|timeline| &timeline.video_path).eq(expected_video_paths));
        }
    }
}
