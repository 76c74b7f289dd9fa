//! Combines one query's results in individual videos into its answer.

use std::collections::HashMap;

use crate::answer::{Answer, MIN_FOUND_PROBABILITY, Moment, Timeline};
use crate::options::MomentSelection;
use crate::top_k::TopKCollector;

/// One query's result in one video.
pub struct VideoAnswer {
    /// The video's top moments, in descending order of score, and its timeline.
    pub answer: Answer,
    /// The probable moments in time order. An occurrence may cover several adjoining moments.
    pub occurrences: Vec<Moment>,
    /// False if the video may have occurrences that are not in `occurrences`.
    pub has_all_occurrences: bool,
}

/// The occurrences in one video.
struct VideoOccurrences {
    video_index: usize,
    occurrences: Vec<Moment>,
    /// The video's timeline if all occurrences are listed. Otherwise, it is empty.
    timelines: Vec<Timeline>,
}

pub struct AnswerCollector {
    moment_selection: MomentSelection,
    /// The top moments. If all occurrences are listed, it has only the best, whose video explains the answer.
    top_k: TopKCollector,
    occurrences_by_video: Vec<VideoOccurrences>,
    has_all_occurrences: bool,
}

impl AnswerCollector {
    /// Creates a collector that returns `empty_answer` if no video has a moment.
    pub fn new(moment_selection: MomentSelection, empty_answer: Answer) -> Self {
        let capacity = match moment_selection {
            MomentSelection::Top(moment_count) => moment_count,
            MomentSelection::AllOccurrences => 1,
        };
        Self {
            moment_selection,
            top_k: TopKCollector::new(capacity, empty_answer),
            occurrences_by_video: Vec::new(),
            has_all_occurrences: true,
        }
    }

    /// Returns the score below which a moment is neither listed nor counted, or `None` if every moment is listed.
    pub fn get_score_threshold(&self) -> Option<f64> {
        match self.moment_selection {
            MomentSelection::Top(_) => Some(self.top_k.get_score_threshold()?.min(MIN_FOUND_PROBABILITY)),
            MomentSelection::AllOccurrences => Some(MIN_FOUND_PROBABILITY),
        }
    }

    /// Adds the result of the video at `video_index` in the searched list.
    pub fn push_video_answer(&mut self, video_index: usize, video_answer: VideoAnswer) {
        let VideoAnswer { answer, occurrences, has_all_occurrences } = video_answer;
        if !occurrences.is_empty() {
            let timelines = match self.moment_selection {
                MomentSelection::Top(_) => Vec::new(),
                MomentSelection::AllOccurrences => answer.timelines.clone(),
            };
            self.occurrences_by_video.push(VideoOccurrences { video_index, occurrences, timelines });
        }
        self.top_k.push_answer(answer);
        self.has_all_occurrences &= has_all_occurrences;
    }

    /// Returns the answer. `has_all_videos` is false if a video that may have an occurrence was not pushed.
    pub fn into_answer(mut self, has_all_videos: bool) -> Answer {
        let mut answer = self.top_k.into_answer();
        self.occurrences_by_video.sort_by_key(|video| video.video_index);
        if self.moment_selection != MomentSelection::AllOccurrences {
            let mut listed_spans_by_video = HashMap::<_, Vec<_>>::new();
            for moment in &answer.moments {
                listed_spans_by_video.entry(&moment.video).or_default().push(moment.span);
            }
            let is_unlisted = |occurrence: &Moment| {
                let mut listed_spans = listed_spans_by_video.get(&occurrence.video).into_iter().flatten();
                listed_spans.all(|listed_span| listed_span.iou(occurrence.span) <= 0.0)
            };
            let occurrences = self.occurrences_by_video.into_iter().flat_map(|video| video.occurrences);
            answer.unlisted_scores =
                occurrences.filter(is_unlisted).filter_map(|moment| moment.score).collect();
        } else if !answer.found || !self.occurrences_by_video.is_empty() {
            // A query that is found without an occurrence keeps its best moment.
            answer.moments.clear();
            answer.timelines.clear();
            for video in self.occurrences_by_video {
                answer.moments.extend(video.occurrences);
                answer.timelines.extend(video.timelines);
            }
            answer.found = !answer.moments.is_empty();
        }
        answer.is_unlisted_count_exact = self.has_all_occurrences && has_all_videos;
        answer
    }
}
