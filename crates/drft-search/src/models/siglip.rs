//! Localization by named signals over SigLIP embeddings. It serves the pretrained model and fine-tuned models.

use std::ops::Range;
use std::sync::Arc;

use drft_base::{Recipe, Span};
use drft_index::{Index, IndexEntry, QuantizedEmbeddings};
use drft_video::siglip::l2_normalize;
use rayon::prelude::*;

use crate::answer::{Answer, Explanation, Moment, Timeline};
use crate::collector::VideoAnswer;
use crate::encoded_query::{EmbeddedSentence, EncodedQuery};
use crate::error::{Error, Result};
use crate::event::{Observer, forward_downloads};
use crate::indexed_video::IndexedVideo;
use crate::localize::decoder::MomentDecoder;
use crate::localize::ranking::{MomentRanker, ScoredRows, group_occurrences};
use crate::localize::span_scorer::SpanScorer;
use crate::localize::weights::TunedWeights;
use crate::options::{MomentSelection, Options};
use crate::pipeline::{Localizer, ScopedQuery};
use crate::query::{Example, ExampleSource, Query};
use crate::signals::FrameSignals;
use crate::text_encoder::TextEncoder;
use crate::tracks::Track;
use crate::tracks::frames::{FrameExtractor, read_region_embeddings};
use crate::tracks::recipe::RecipeExtractor;
use crate::tuned_model::{TunedCard, TunedModel};
use crate::vector_math::find_max;
use crate::video_tracks::{VideoTracks, read_streams};
use crate::zero_shot::constants::FITTED_CONSTANTS;

/// A moment that has at least this IoU with the query's example is the example itself, and is omitted.
const MIN_EXAMPLE_IOU: f64 = 0.3;
/// The number of moments in one video after which a search for the top K stops counting occurrences.
const MAX_COUNTED_MOMENT_COUNT: usize = 100;

pub struct SiglipLocalizer {
    pub frame_extractor: Arc<FrameExtractor>,
    pub text_encoder: TextEncoder,
    /// The frame track, followed by the auxiliary tracks, whose columns become [`VideoTracks::features_by_stream`].
    pub tracks: Vec<Track>,
    pub auxiliary_recipe: Option<Recipe>,
    tuned_model: Option<TunedModel>,
}

/// An encoded query, and the parts of its answer that depend on no video.
pub struct QueryContext {
    encoded_query: EncodedQuery,
    empty_answer: Answer,
    excluded_moment: Option<ExampleSource>,
}

impl QueryContext {
    fn is_excluded(&self, video: &IndexedVideo, span: Span) -> bool {
        self.excluded_moment.as_ref().is_some_and(|example| {
            let contains_center =
                (example.span.start..example.span.end).contains(&span.start.midpoint(span.end));
            example.content_hash == video.content_hash
                && (contains_center || example.span.iou(span) >= MIN_EXAMPLE_IOU)
        })
    }
}

impl SiglipLocalizer {
    pub fn load(
        tuned_model: Option<TunedModel>,
        index: &Index,
        options: &Options,
        observer: Observer<'_>,
    ) -> Result<Self> {
        let mut on_download = forward_downloads(observer);
        let siglip_files = match &tuned_model {
            Some(model) => {
                options.weight_files.resolve_siglip_by_digest(&model.card.siglip_digest, &mut on_download)?
            }
            None => options.weight_files.resolve_siglip(&mut on_download)?,
        };
        let frame_extractor = Arc::new(FrameExtractor::open(
            siglip_files,
            &options.resolve_device()?,
            options.should_embed_in_f32,
        )?);
        let dim = frame_extractor.siglip.dim();
        if let Some(model) = tuned_model.as_ref().filter(|model| model.adapter.matcher.channel_count != dim) {
            return Err(Error::TunedChannelCountMismatch {
                expected_count: dim,
                actual_count: model.adapter.matcher.channel_count,
            });
        }
        let frame_track = Track::open(index, frame_extractor.clone())?;
        let auxiliary_recipe = tuned_model.as_ref().and_then(|model| model.card.recipe.clone());
        let mut localizer = Self {
            text_encoder: TextEncoder::load(
                &frame_extractor.siglip,
                frame_extractor.siglip_files.has_default_weights(),
                frame_track.store.clone(),
            )?,
            frame_extractor,
            tracks: vec![frame_track],
            auxiliary_recipe: None,
            tuned_model,
        };
        if let Some(recipe) = auxiliary_recipe {
            localizer.add_recipe_track(recipe, index, options)?;
        }
        Ok(localizer)
    }

    /// Adds the streams of the pinned `recipe` as an auxiliary track.
    pub fn add_recipe_track(&mut self, recipe: Recipe, index: &Index, options: &Options) -> Result<()> {
        let extractor =
            RecipeExtractor::new(&recipe, &options.weight_files, &options.resolve_device()?, index);
        self.tracks.push(Track::open(index, Arc::new(extractor))?);
        self.auxiliary_recipe = Some(recipe);
        Ok(())
    }

    pub fn tuned_card(&self) -> Option<&TunedCard> {
        self.tuned_model.as_ref().map(|model| &model.card)
    }

    fn weights(&self) -> &TunedWeights {
        self.tuned_card().map_or(&TunedWeights::ZERO, |card| &card.weights)
    }

    fn dim(&self) -> usize {
        self.frame_extractor.siglip.dim()
    }

    /// Reads all tracks of `video`, using `entry_buffer` for the embeddings, and passes them to `process_tracks`.
    pub fn with_video_tracks<T>(
        &self,
        video: &IndexedVideo,
        entry_buffer: &mut Vec<u8>,
        process_tracks: impl FnOnce(&VideoTracks<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut streams = Vec::new();
        for track in &self.tracks[1..] {
            streams.extend(read_streams(&track.store.get_entry_path(&video.content_hash), entry_buffer)?);
        }
        let entry_path = self.tracks[0].store.get_entry_path(&video.content_hash);
        process_tracks(&VideoTracks::new(&IndexEntry::read(&entry_path, entry_buffer)?, self.dim(), streams)?)
    }

    /// Returns the normalized mean embedding of `span` in `video`.
    pub fn embed_moment(&self, video: &IndexedVideo, span: Span) -> Result<Example> {
        self.with_video_tracks(video, &mut Vec::new(), |tracks| {
            if tracks.find_overlapping_rows(span).next().is_none() {
                return Err(Error::EmptySpan { video_path: video.path.clone(), span });
            }
            Ok(Example {
                embedding: l2_normalize(
                    &tracks.embeddings.compute_weighted_sum(tracks.find_overlapping_rows(span)),
                ),
                source_moment: Some(ExampleSource { content_hash: video.content_hash.clone(), span }),
            })
        })
    }

    fn encode_example(&self, example: &Example) -> Result<QueryContext> {
        if example.embedding.len() != self.dim() {
            return Err(Error::ExampleChannelCountMismatch {
                expected_count: self.dim(),
                actual_count: example.embedding.len(),
            });
        }
        Ok(QueryContext {
            encoded_query: EncodedQuery::from_example(&example.embedding),
            empty_answer: Answer::default(),
            excluded_moment: example.source_moment.clone(),
        })
    }

    fn localize_query(
        &self,
        query: &QueryContext,
        video: &IndexedVideo,
        tracks: &VideoTracks<'_>,
        moment_selection: MomentSelection,
    ) -> Result<VideoAnswer> {
        let signals = FrameSignals::from_query_and_video(&query.encoded_query, tracks)?;
        let frame_scores = &signals.frame_scores;
        let mut row_logits = self.weights().compute_frame_logits(frame_scores);
        let scorer = SpanScorer::new(
            tracks,
            &signals,
            self.weights().compute_span_weights(frame_scores),
            &FITTED_CONSTANTS,
        );
        let is_excluded = |row_range: &Range<usize>| query.is_excluded(video, tracks.get_span(row_range));
        let mut decoded_spans = MomentDecoder::new(&scorer).peekable();
        // An example is its own best match. As the video's peak, it would lower the scores of the other moments.
        if let Some(example_rows) = decoded_spans.next_if(is_excluded) {
            let min_logit = row_logits.iter().copied().fold(f32::MAX, f32::min);
            row_logits[example_rows].fill(min_logit);
        }
        let decoded_spans = decoded_spans.filter(|row_range| !is_excluded(row_range));
        let ranker = MomentRanker::new(&scorer, frame_scores, &row_logits, &FITTED_CONSTANTS);
        let (listed_count, max_scored_count) = match moment_selection {
            MomentSelection::Top(moment_count) => (moment_count, moment_count.max(MAX_COUNTED_MOMENT_COUNT)),
            MomentSelection::AllOccurrences => (1, usize::MAX),
        };
        let ranking = ranker.rank_moments(decoded_spans, listed_count, max_scored_count);

        let create_moment = |scored_rows: &ScoredRows| {
            let best_row_span =
                tracks.get_span(&(scored_rows.best_row_index..scored_rows.best_row_index + 1));
            Moment {
                video: video.path.clone(),
                span: tracks.get_span(&scored_rows.row_range),
                score: Some(scored_rows.score.into()),
                best_frame_time: best_row_span.start.midpoint(best_row_span.end),
                copy_paths: Vec::new(),
            }
        };
        let occurrences: Vec<_> =
            group_occurrences(&ranking.moments, tracks).iter().map(create_moment).collect();
        // A fine-tuned model explains its best span by comparison with the second best.
        let explanation = match &ranking.moments[..] {
            [best_moment, second_moment, ..] if query.encoded_query.adaptation.is_some() => {
                Some(Explanation {
                    decided_by: scorer.compute_margins(&best_moment.row_range, &second_moment.row_range),
                    ..Explanation::default()
                })
            }
            _ => None,
        };
        let relevance = tracks
            .sample_uniform_rows(row_logits.len())
            .map(|row_index| ranker.compute_relevance(row_index))
            .collect();
        let answer = Answer {
            found: ranking.is_found,
            moments: ranking.moments.iter().take(listed_count).map(create_moment).collect(),
            explanation,
            timelines: vec![Timeline { video_path: video.path.clone(), duration: video.duration, relevance }],
            ..query.empty_answer.clone()
        };
        Ok(VideoAnswer { answer, occurrences, has_all_occurrences: ranking.has_all_occurrences })
    }
}

impl Localizer for SiglipLocalizer {
    type EncodedQuery = QueryContext;
    const MAX_QUERIES_PER_PASS: usize = 32;
    const HAS_UPPER_BOUNDS: bool = true;

    fn encode_queries(&self, queries: &[ScopedQuery<'_>]) -> Result<Vec<QueryContext>> {
        let sentences: Vec<_> =
            queries.iter().filter_map(|scoped_query| scoped_query.query.as_sentence()).collect();
        if let Some(blank_sentence) = sentences.iter().find(|sentence| sentence.trim().is_empty()) {
            return Err(drft_core::Error::EmptyQuery(blank_sentence.to_string()).into());
        }
        let adapter = self.tuned_model.as_ref().map(|model| &model.adapter);
        let mut text_embeddings = self.text_encoder.embed_queries(&sentences, adapter.is_some())?.into_iter();
        let encode_query = |scoped_query: &ScopedQuery<'_>| match scoped_query.query {
            Query::Example(example) => self.encode_example(example),
            Query::Sentence(sentence) => {
                let text_embedding =
                    text_embeddings.next().expect("there is one embedding for each sentence");
                let background = self.text_encoder.get_or_compute_background()?;
                Ok(QueryContext {
                    encoded_query: EncodedQuery::from_sentence(
                        EmbeddedSentence { sentence, embedding: &text_embedding, background },
                        scoped_query.searched_duration_seconds,
                        adapter,
                    ),
                    empty_answer: Answer {
                        query: sentence.into(),
                        cut_off_words: text_embedding.truncated_words,
                        ..Answer::default()
                    },
                    excluded_moment: None,
                })
            }
        };
        queries.iter().map(encode_query).collect()
    }

    fn create_empty_answer(&self, query: &QueryContext) -> Answer {
        query.empty_answer.clone()
    }

    fn compute_max_logits(
        &self,
        queries: &[QueryContext],
        video: &IndexedVideo,
        entry_buffer: &mut Vec<u8>,
    ) -> Result<Vec<f32>> {
        let entry_path = self.tracks[0].store.get_entry_path(&video.content_hash);
        let entry = IndexEntry::read(&entry_path, entry_buffer)?;
        let embeddings = QuantizedEmbeddings::from_entry(&entry, self.dim())?;
        let region_embeddings = read_region_embeddings(&entry, self.dim())?;
        let compute_max_logit = |query: &QueryContext| {
            let frame_scores = query.encoded_query.score_frames(&embeddings, region_embeddings.as_ref());
            find_max(&self.weights().compute_frame_logits(&frame_scores))
        };
        Ok(queries.iter().map(compute_max_logit).collect())
    }

    fn localize_queries(
        &self,
        queries: &[&QueryContext],
        video: &IndexedVideo,
        moment_selection: MomentSelection,
        entry_buffer: &mut Vec<u8>,
    ) -> Result<Vec<VideoAnswer>> {
        self.with_video_tracks(video, entry_buffer, |tracks| {
            queries
                .par_iter()
                .map(|query| self.localize_query(query, video, tracks, moment_selection))
                .collect()
        })
    }
}
