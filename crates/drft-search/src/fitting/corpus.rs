//! The videos and sentence embeddings that the localizer is fitted to.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use drft_base::Span;
use drft_data::Annotations;

use crate::background::Background;
use crate::encoded_query::{EmbeddedSentence, EncodedQuery, FrameScores};
use crate::error::Result;
use crate::event::Observer;
use crate::labeled_videos::LabeledVideos;
use crate::library::Library;
use crate::localize::decoder::MomentDecoder;
use crate::localize::ranking::{MomentRanker, RankedMoments};
use crate::localize::span_features::SpanFeatures;
use crate::localize::span_scorer::SpanScorer;
use crate::options::Options;
use crate::signals::FrameSignals;
use crate::text_encoder::QueryEmbedding;
use crate::vector_math::find_max;
use crate::video_tracks::VideoTracks;
use crate::zero_shot::constants::LocalizerConstants;
use crate::zero_shot::span_terms::compute_uncut_membership;

/// The number of videos with the best rows in which a search of a library localizes a sentence.
const RETRIEVED_VIDEO_COUNT: usize = 8;

/// Labeled videos for [`fit_localizer`](super::fit_localizer).
pub struct FittingSet {
    /// The name under which the set's scores are reported.
    pub name: String,
    /// The labels. They must list every occurrence of a sentence in its video.
    pub labels: Annotations,
    /// The directory that contains the videos of `labels`.
    pub video_directory: PathBuf,
    /// The multiplier of each query's loss, which is greater than 1 for a small set.
    pub loss_weight: f64,
}

pub struct LabeledSentence {
    pub sentence: String,
    pub occurrences: Vec<Span>,
}

impl LabeledSentence {
    pub fn compute_max_iou(&self, span: Span) -> f64 {
        self.occurrences.iter().map(|occurrence| occurrence.iou(span)).fold(0.0, f64::max)
    }
}

pub struct FittingVideo {
    pub set_name: String,
    pub tracks: VideoTracks<'static>,
    pub queries: Vec<LabeledSentence>,
    pub loss_weight: f64,
    /// `None` for a synthetic video.
    pub content_hash: Option<String>,
    /// True if an earlier set has the same video.
    pub is_repeated: bool,
}

impl FittingVideo {
    pub fn is_edited(&self) -> bool {
        compute_uncut_membership(&self.tracks) < 0.5
    }
}

#[derive(Default)]
pub struct FittingCorpus {
    pub real_videos: Vec<FittingVideo>,
    pub synthetic_videos: Vec<FittingVideo>,
    pub absent_sentences: Vec<String>,
    embeddings_by_sentence: HashMap<String, QueryEmbedding>,
    background: Background,
}

impl FittingCorpus {
    pub fn load(
        sets: &[FittingSet],
        absent_sentences: &[&str],
        options: &Options,
        observer: Observer<'_>,
    ) -> Result<Self> {
        let mut corpus = Self {
            absent_sentences: absent_sentences.iter().map(|&sentence| sentence.into()).collect(),
            ..Self::default()
        };
        let mut content_hashes = BTreeSet::new();
        for set in sets {
            let create_library = |observer: Observer<'_>| Library::empty(options.clone(), observer);
            let LabeledVideos { labels, videos_by_name, library } =
                LabeledVideos::open(&set.labels, &set.video_directory, false, create_library, observer)?;
            let labels = labels.merge_repeated_queries();
            for video_name in labels.collect_video_ids() {
                let video = &videos_by_name[video_name];
                let queries = labels.queries.iter().filter(|query| query.video == video_name).map(|query| {
                    LabeledSentence {
                        sentence: query.sentence.clone(),
                        occurrences: query
                            .windows
                            .iter()
                            .map(|span| span.clamp_to_duration(video.duration))
                            .collect(),
                    }
                });
                corpus.real_videos.push(FittingVideo {
                    set_name: set.name.clone(),
                    tracks: library.model.as_siglip()?.with_video_tracks(
                        video,
                        &mut Vec::new(),
                        |tracks| Ok(tracks.copy_excerpt(0..tracks.get_row_count())),
                    )?,
                    queries: queries.collect(),
                    loss_weight: set.loss_weight,
                    content_hash: Some(video.content_hash.clone()),
                    is_repeated: !content_hashes.insert(video.content_hash.clone()),
                });
            }
            corpus.embed_sentences(
                labels.queries.iter().map(|query| query.sentence.as_str()).collect(),
                &library,
            )?;
        }
        corpus.embed_sentences(
            absent_sentences.iter().copied().collect(),
            &Library::empty(options.clone(), observer)?,
        )?;
        Ok(corpus)
    }

    /// Embeds `sentences` with the text tower of `library`. The index caches the result by `sentences`, so
    /// use an empty cache after changing how queries are embedded.
    fn embed_sentences(&mut self, sentences: BTreeSet<&str>, library: &Library) -> Result<()> {
        let sentences = Vec::from_iter(sentences);
        let localizer = library.model.as_siglip()?;
        let embeddings: Vec<QueryEmbedding> =
            localizer.tracks[0].store.get_or_compute(&format!("{sentences:?}"), || {
                localizer.text_encoder.embed_queries(&sentences, false)
            })?;
        self.embeddings_by_sentence.extend(sentences.into_iter().map(String::from).zip(embeddings));
        self.background = localizer.text_encoder.get_or_compute_background()?.clone();
        Ok(())
    }

    pub fn get_sentence<'a>(&'a self, sentence: &'a str) -> EmbeddedSentence<'a> {
        EmbeddedSentence {
            sentence,
            embedding: &self.embeddings_by_sentence[sentence],
            background: &self.background,
        }
    }

    /// Returns each distinct real video.
    pub fn list_library_videos(&self) -> Vec<&FittingVideo> {
        self.real_videos.iter().filter(|video| !video.is_repeated).collect()
    }

    pub fn compute_library_duration(&self) -> f64 {
        self.list_library_videos().iter().map(|video| video.tracks.get_duration()).sum()
    }

    /// Returns each labeled query with its video, those of real videos first.
    pub fn list_all_queries(&self) -> Vec<(&FittingVideo, &LabeledSentence)> {
        list_queries(self.real_videos.iter().chain(&self.synthetic_videos))
    }

    /// Passes the span scorer and the similarities of `sentence` in `video`, under `constants`, to `process_scorer`.
    pub fn with_span_scorer<T>(
        &self,
        sentence: &str,
        video: &FittingVideo,
        constants: &LocalizerConstants,
        process_scorer: impl FnOnce(&SpanScorer<'_>, &[f32]) -> T,
    ) -> T {
        let query =
            EncodedQuery::from_sentence(self.get_sentence(sentence), video.tracks.get_duration(), None);
        let signals = FrameSignals::from_query_and_video(&query, &video.tracks)
            .expect("the signals of a query without an adapter cannot fail");
        let scorer =
            SpanScorer::new(&video.tracks, &signals, SpanFeatures::create_zero_shot_weights(), constants);
        process_scorer(&scorer, &signals.frame_scores.similarities)
    }

    /// Passes the ranker and the decoder of `sentence` in `video`, in a search of `searched_seconds`, to `process_ranker`.
    pub fn with_moment_ranker<T>(
        &self,
        sentence: &str,
        video: &FittingVideo,
        searched_seconds: f64,
        constants: &LocalizerConstants,
        process_ranker: impl FnOnce(&MomentRanker<'_>, MomentDecoder<'_>) -> T,
    ) -> T {
        let (_, query_features) = self.get_sentence(sentence).encode_similarity(searched_seconds);
        let calibration = constants.presence_weights.create_row_calibration(query_features);
        self.with_span_scorer(sentence, video, constants, |scorer, similarities| {
            let frame_scores = FrameScores { similarities: similarities.into(), calibration, adapter: None };
            let row_logits = frame_scores.compute_zero_shot_logits();
            let ranker = MomentRanker::new(scorer, &frame_scores, &row_logits, constants);
            process_ranker(&ranker, MomentDecoder::new(scorer))
        })
    }

    /// Returns the [`RETRIEVED_VIDEO_COUNT`] of `videos` whose best rows are most similar to `sentence`.
    pub fn retrieve_videos<'a>(&self, sentence: &str, videos: &[&'a FittingVideo]) -> Vec<&'a FittingVideo> {
        let query = EncodedQuery::from_sentence(self.get_sentence(sentence), 0.0, None);
        let score_video = |&video: &&'a FittingVideo| {
            let frame_scores =
                query.score_frames(&video.tracks.embeddings, video.tracks.region_embeddings.as_ref());
            (find_max(&frame_scores.similarities), video)
        };
        let mut scored_videos: Vec<_> = videos.iter().map(score_video).collect();
        scored_videos.sort_by(|(left, _), (right, _)| right.total_cmp(left));
        scored_videos.into_iter().take(RETRIEVED_VIDEO_COUNT).map(|(_, video)| video).collect()
    }

    /// Searches the non-empty `videos` for `sentence`. Returns the video with the best moment, and its moments.
    pub fn search_videos<'a>(
        &self,
        sentence: &str,
        videos: &[&'a FittingVideo],
        constants: &LocalizerConstants,
    ) -> (&'a FittingVideo, RankedMoments) {
        let searched_seconds = videos.iter().map(|video| video.tracks.get_duration()).sum();
        let rank_moments = |video| {
            let ranking =
                self.with_moment_ranker(sentence, video, searched_seconds, constants, |ranker, decoder| {
                    ranker.rank_moments(decoder, 1, usize::MAX)
                });
            (video, ranking)
        };
        let rankings = self.retrieve_videos(sentence, videos).into_iter().map(rank_moments);
        rankings
            .max_by(|(_, left), (_, right)| left.moments[0].score.total_cmp(&right.moments[0].score))
            .expect("`videos` is not empty")
    }
}

/// Returns each labeled query of `videos` with its video.
pub fn list_queries<'a>(
    videos: impl IntoIterator<Item = &'a FittingVideo>,
) -> Vec<(&'a FittingVideo, &'a LabeledSentence)> {
    videos.into_iter().flat_map(|video| video.queries.iter().map(move |query| (video, query))).collect()
}
