//! The search pipeline of every model: encode the queries, retrieve videos, localize in each, and collect the moments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use crate::answer::Answer;
use crate::collector::{AnswerCollector, VideoAnswer};
use crate::error::{Error, Result};
use crate::indexed_video::IndexedVideo;
use crate::options::MomentSelection;
use crate::query::Query;
use crate::retrieval::{CandidateQueue, VideoCandidate};

/// Queries that search the same videos.
pub struct QueryBatch<'a> {
    pub queries: Vec<Query<'a>>,
    pub videos: &'a [Arc<IndexedVideo>],
}

/// A query, and the total duration of the videos that it searches.
#[derive(Clone, Copy)]
pub struct ScopedQuery<'a> {
    pub query: Query<'a>,
    pub searched_duration_seconds: f64,
}

/// A model that finds a query's moments in a video's index entries.
pub trait Localizer: Sync {
    type EncodedQuery: Sync;
    /// The maximum number of queries that share one pass over the index.
    const MAX_QUERIES_PER_PASS: usize;
    /// Whether [`compute_max_logits`](Self::compute_max_logits) returns finite bounds. If not, every video is
    /// localized.
    const HAS_UPPER_BOUNDS: bool = false;

    fn encode_queries(&self, queries: &[ScopedQuery<'_>]) -> Result<Vec<Self::EncodedQuery>>;

    /// Returns the answer to `query` when there are no moments.
    fn create_empty_answer(&self, query: &Self::EncodedQuery) -> Answer;

    /// Returns, for each of `queries`, an upper bound on the logit of any moment in `video`.
    fn compute_max_logits(
        &self,
        queries: &[Self::EncodedQuery],
        _video: &IndexedVideo,
        _entry_buffer: &mut Vec<u8>,
    ) -> Result<Vec<f32>> {
        Ok(vec![f32::INFINITY; queries.len()])
    }

    /// Returns one answer for each of `queries`, with the moments of `video` that `moment_selection` may list.
    fn localize_queries(
        &self,
        queries: &[&Self::EncodedQuery],
        video: &IndexedVideo,
        moment_selection: MomentSelection,
        entry_buffer: &mut Vec<u8>,
    ) -> Result<Vec<VideoAnswer>>;

    /// Returns false if moments have no scores. Every video's moments are then listed.
    fn has_scores(&self) -> bool {
        true
    }
}

/// Returns one answer for each query of each of `batches`, in order.
pub fn run_search<L: Localizer>(
    localizer: &L,
    batches: &[QueryBatch<'_>],
    moment_selection: MomentSelection,
) -> Result<Vec<Answer>> {
    let mut queries = Vec::new();
    for batch in batches {
        let searched_duration_seconds = batch.videos.iter().map(|video| video.duration).sum();
        queries.extend(batch.queries.iter().map(|&query| ScopedQuery { query, searched_duration_seconds }));
    }
    let moment_selection = match moment_selection {
        MomentSelection::Top(moment_count) => MomentSelection::Top(moment_count.max(1)),
        MomentSelection::AllOccurrences => moment_selection,
    };
    let encoded_queries = localizer.encode_queries(&queries)?;
    let mut answers = Vec::new();
    for batch in batches {
        let batch_queries = &encoded_queries[answers.len()..][..batch.queries.len()];
        for queries in batch_queries.chunks(L::MAX_QUERIES_PER_PASS) {
            let search_pass = SearchPass {
                localizer,
                queries,
                videos: batch.videos,
                moment_selection,
                stale_video_indices: BTreeSet::new(),
            };
            answers.extend(search_pass.collect_answers()?);
        }
    }
    Ok(answers)
}

/// Converts an [`Error::Index`] in `result` to `None`, so that one video cannot fail a search. Deletes the entry if
/// it is corrupt, so that the video is indexed again.
fn skip_unreadable_entry<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Index(error)) => {
            if let Some(entry_path) = error.get_corrupt_entry_path() {
                let _ = std::fs::remove_file(entry_path);
            }
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// One pass over the index entries of `videos`.
struct SearchPass<'a, L: Localizer> {
    localizer: &'a L,
    queries: &'a [L::EncodedQuery],
    videos: &'a [Arc<IndexedVideo>],
    moment_selection: MomentSelection,
    /// The indices of the videos whose entries could not be read.
    stale_video_indices: BTreeSet<usize>,
}

impl<L: Localizer> SearchPass<'_, L> {
    fn collect_answers(mut self) -> Result<Vec<Answer>> {
        let mut queues = self.retrieve_candidates()?;
        let moment_selection = match self.moment_selection {
            MomentSelection::Top(_) if !self.localizer.has_scores() => MomentSelection::Top(usize::MAX),
            moment_selection => moment_selection,
        };
        let create_collector =
            |query| AnswerCollector::new(moment_selection, self.localizer.create_empty_answer(query));
        let mut collectors: Vec<_> = self.queries.iter().map(create_collector).collect();
        while self.localize_next_batches(&mut queues, &mut collectors)? {}
        let stale_video_paths: Vec<_> = self
            .stale_video_indices
            .iter()
            .map(|&video_index| self.videos[video_index].path.clone())
            .collect();
        let finalize_answer = |(collector, queue): (AnswerCollector, CandidateQueue)| Answer {
            stale_video_paths: stale_video_paths.clone(),
            ..collector.into_answer(!queue.has_probable_candidate())
        };
        Ok(collectors.into_iter().zip(queues).map(finalize_answer).collect())
    }

    /// Returns one candidate queue for each of `self.queries`.
    fn retrieve_candidates(&mut self) -> Result<Vec<CandidateQueue>> {
        if !L::HAS_UPPER_BOUNDS {
            return Ok(self
                .queries
                .iter()
                .map(|_| CandidateQueue::from_all_videos(self.videos.len()))
                .collect());
        }
        let compute_bounds = |entry_buffer: &mut Vec<u8>, video: &Arc<IndexedVideo>| {
            skip_unreadable_entry(self.localizer.compute_max_logits(self.queries, video, entry_buffer))
        };
        let bounds_by_video: Vec<_> =
            self.videos.par_iter().map_init(Vec::new, compute_bounds).collect::<Result<_>>()?;
        let mut candidates_by_query = vec![Vec::new(); self.queries.len()];
        for (video_index, max_logits) in bounds_by_video.into_iter().enumerate() {
            let Some(max_logits) = max_logits else {
                self.stale_video_indices.insert(video_index);
                continue;
            };
            let duration_seconds = self.videos[video_index].duration;
            for (candidates, max_logit) in candidates_by_query.iter_mut().zip(max_logits) {
                candidates.push(VideoCandidate { video_index, duration_seconds, max_logit });
            }
        }
        Ok(candidates_by_query.into_iter().map(CandidateQueue::from_bounds).collect())
    }

    /// Localizes each query in the next batch of its queue, reading each video once. Returns false if all `queues`
    /// are exhausted.
    fn localize_next_batches(
        &mut self,
        queues: &mut [CandidateQueue],
        collectors: &mut [AnswerCollector],
    ) -> Result<bool> {
        let mut query_video_index_pairs = Vec::new();
        let mut query_indices_by_video = BTreeMap::<_, Vec<_>>::new();
        for (query_index, queue) in queues.iter_mut().enumerate() {
            for candidate in
                queue.take_batch(self.moment_selection, collectors[query_index].get_score_threshold())
            {
                query_video_index_pairs.push((query_index, candidate.video_index));
                query_indices_by_video.entry(candidate.video_index).or_default().push(query_index);
            }
        }
        let localize_video =
            |entry_buffer: &mut Vec<u8>, (&video_index, query_indices): (&usize, &Vec<usize>)| {
                let queries: Vec<_> =
                    query_indices.iter().map(|&query_index| &self.queries[query_index]).collect();
                let answers = self.localizer.localize_queries(
                    &queries,
                    &self.videos[video_index],
                    self.moment_selection,
                    entry_buffer,
                );
                Ok((video_index, skip_unreadable_entry(answers)?.map(Vec::into_iter)))
            };
        let mut answers_by_video: BTreeMap<_, _> =
            query_indices_by_video.par_iter().map_init(Vec::new, localize_video).collect::<Result<_>>()?;
        // Collect in the order of each queue, which determines the order of moments with equal scores.
        for &(query_index, video_index) in &query_video_index_pairs {
            match answers_by_video.get_mut(&video_index).and_then(|answers| answers.as_mut()?.next()) {
                Some(answer) => collectors[query_index].push_video_answer(video_index, answer),
                None => self.stale_video_indices.extend([video_index]),
            }
        }
        Ok(!query_video_index_pairs.is_empty())
    }
}
