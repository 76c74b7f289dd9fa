//! Negative sampling: queries that describe an event that does not occur in a given video.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use drft_base::{Span, derive_seed, stem_word, words};

use crate::{DatasetMetadata, Query};

/// The maximum number of rejection sampling attempts.
const MAX_SAMPLING_ATTEMPT_COUNT: u64 = 20;

/// Samples, for a video, a query of another video whose event does not occur in it.
pub struct AbsentQuerySampler<'a> {
    queries: &'a [Query],
    events_by_video: HashMap<&'a str, VideoEvents<'a>>,
    /// For each sentence, the index of the first query that has the same words.
    ids_by_sentence: HashMap<&'a str, usize>,
    idf_weights: OnceLock<IdfWeights>,
}

/// The events that are annotated in one video.
#[derive(Default)]
struct VideoEvents<'a> {
    categories: HashSet<&'a str>,
    spans_by_sentence_id: HashMap<usize, Vec<Span>>,
}

impl<'a> AbsentQuerySampler<'a> {
    /// Creates a sampler over `queries`. `metadata` adds action categories that no query describes.
    pub fn new(queries: &'a [Query], metadata: &'a DatasetMetadata) -> Self {
        let mut events_by_video: HashMap<_, VideoEvents> = HashMap::new();
        let mut ids_by_sentence = HashMap::new();
        let mut ids_by_words = HashMap::new();
        for (query_index, query) in queries.iter().enumerate() {
            let sentence_id = *ids_by_words.entry(words(&query.sentence)).or_insert(query_index);
            ids_by_sentence.insert(query.sentence.as_str(), sentence_id);
            let events = events_by_video.entry(query.video.as_str()).or_default();
            events
                .categories
                .extend(metadata.list_action_categories(&query.video).chain(query.category.as_deref()));
            events.spans_by_sentence_id.entry(sentence_id).or_default().extend(&query.windows);
        }
        Self { queries, events_by_video, ids_by_sentence, idf_weights: OnceLock::new() }
    }

    /// Returns whether `video_id` has annotations, none of which has the category or the sentence of `query`.
    pub fn is_absent(&self, query: &Query, video_id: &str) -> bool {
        self.events_by_video.get(video_id).is_some_and(|events| {
            query.category.as_deref().is_none_or(|category| !events.categories.contains(category))
                && self
                    .ids_by_sentence
                    .get(&*query.sentence)
                    .is_none_or(|sentence_id| !events.spans_by_sentence_id.contains_key(sentence_id))
        })
    }

    /// Returns whether a span that is labeled with the sentence of `query` in `video_id` overlaps or adjoins `window`.
    pub fn is_labeled_in(&self, query: &Query, video_id: &str, window: Span) -> bool {
        let labeled_spans = self.ids_by_sentence.get(&*query.sentence).and_then(|sentence_id| {
            self.events_by_video.get(video_id)?.spans_by_sentence_id.get(sentence_id)
        });
        labeled_spans.into_iter().flatten().any(|span| span.start <= window.end && window.start <= span.end)
    }

    /// Samples a query that is absent from `video_id`, deterministically for each `seed`. Returns `None` if
    /// every attempt is rejected.
    pub fn sample_absent_query(&self, video_id: &str, seed: u64) -> Option<&'a Query> {
        let sample_candidate = |attempt_index| {
            self.queries.get((derive_seed(seed, attempt_index) % self.queries.len().max(1) as u64) as usize)
        };
        (0..MAX_SAMPLING_ATTEMPT_COUNT)
            .filter_map(sample_candidate)
            .find(|query| self.is_absent(query, video_id))
    }

    /// Samples a query that is absent from `video_id` and does not paraphrase any of its queries.
    ///
    /// Evaluation requires this stricter filter. In training, paraphrases are treated as label noise.
    pub fn sample_dissimilar_query(&self, video_id: &str, seed: u64) -> Option<&'a Query> {
        let idf_weights = self.idf_weights.get_or_init(|| IdfWeights::new(self.queries));
        let events = self.events_by_video.get(video_id)?;
        let is_dissimilar = |candidate: &&Query| {
            let candidate_stems = collect_stems(&candidate.sentence);
            events.spans_by_sentence_id.keys().all(|&query_index| {
                !idf_weights
                    .is_paraphrase(&candidate_stems, &collect_stems(&self.queries[query_index].sentence))
            })
        };
        (0..MAX_SAMPLING_ATTEMPT_COUNT)
            .filter_map(|attempt_index| self.sample_absent_query(video_id, derive_seed(seed, attempt_index)))
            .find(is_dissimilar)
    }
}

fn collect_stems(sentence: &str) -> BTreeSet<String> {
    words(sentence).iter().map(|word| stem_word(word)).collect()
}

/// The inverse document frequency of each stem. It is close to 0 for common words such as "a" and "person".
struct IdfWeights {
    weights_by_stem: HashMap<String, f64>,
}

impl IdfWeights {
    fn new(queries: &[Query]) -> Self {
        let mut document_counts_by_stem = HashMap::<String, f64>::new();
        for stem in queries.iter().flat_map(|query| collect_stems(&query.sentence)) {
            *document_counts_by_stem.entry(stem).or_default() += 1.0;
        }
        let weights_by_stem = document_counts_by_stem
            .into_iter()
            .map(|(stem, document_count)| (stem, (queries.len() as f64 / document_count).ln()))
            .collect();
        Self { weights_by_stem }
    }

    fn sum_weights<'s>(&self, stems: impl Iterator<Item = &'s String>) -> f64 {
        stems.map(|stem| self.weights_by_stem[stem]).sum()
    }

    /// Returns whether the weighted overlap coefficient of `left_stems` and `right_stems` exceeds 0.5.
    fn is_paraphrase(&self, left_stems: &BTreeSet<String>, right_stems: &BTreeSet<String>) -> bool {
        let min_weight = self.sum_weights(left_stems.iter()).min(self.sum_weights(right_stems.iter()));
        2.0 * self.sum_weights(left_stems.intersection(right_stems)) > min_weight
    }
}
