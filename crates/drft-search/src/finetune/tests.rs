//! Fine-tuning on synthetic embeddings, which are orthogonal to the synthetic sentence embeddings.

use drft_base::{Features, Span, derive_seed};
use drft_core::Device;
use drft_video::siglip::l2_normalize;

use super::Tuning;
use super::trainer::{AdapterTrainer, NetworkSettings};
use super::training_set::{Label, LabeledClip, SentenceEmbedding, TrainingSet};
use crate::background::Background;
use crate::encoded_query::{EmbeddedSentence, EncodedQuery};
use crate::localize::decoder::MomentDecoder;
use crate::localize::span_scorer::SpanScorer;
use crate::signals::FrameSignals;
use crate::text_encoder::QueryEmbedding;
use crate::tuned_model::{TunedCard, TunedModel};
use crate::video_tracks::VideoTracks;
use crate::zero_shot::constants::FITTED_CONSTANTS;

/// The number of channels that frame embeddings use. Each sentence uses one additional channel.
const FRAME_CHANNEL_COUNT: usize = 48;
/// The query sentences. Each clip has one moment for each of the first `MOMENT_COUNT` sentences.
const SENTENCES: [&str; 4] = ["first", "second", "third", "unlabeled"];
const MOMENT_COUNT: usize = 3;
const BACKGROUND_EMBEDDING: [f32; FRAME_CHANNEL_COUNT + SENTENCES.len()] =
    [0.0; FRAME_CHANNEL_COUNT + SENTENCES.len()];

/// The stream in which the moments differ from the other rows of a clip.
#[derive(Clone, Copy, PartialEq)]
enum InformativeStream {
    Frames,
    Flow,
    Absent,
}

#[derive(Clone, Copy)]
struct SyntheticScenario {
    /// The length in seconds of each sentence's moment. A clip is four times as long as their sum.
    moment_lengths: [usize; MOMENT_COUNT],
    informative_stream: InformativeStream,
}

fn sample_unit_vector(seed: u64) -> Vec<f32> {
    l2_normalize(
        &(0..FRAME_CHANNEL_COUNT as u64)
            .map(|channel_index| derive_seed(seed, channel_index) as i32 as f32)
            .collect::<Vec<_>>(),
    )
}

fn pad_embedding(embedding: &[f32]) -> Vec<f32> {
    [embedding, &[0.0; SENTENCES.len()]].concat()
}

fn embed_query(sentence: &str) -> QueryEmbedding {
    QueryEmbedding {
        prompt_embedding: embed_sentence(sentence),
        sentence_embedding: embed_sentence(sentence),
        truncated_words: Vec::new(),
    }
}

fn embed_sentence(sentence: &str) -> Vec<f32> {
    [
        vec![0.0; FRAME_CHANNEL_COUNT],
        SENTENCES.map(|other_sentence| f32::from(other_sentence == sentence)).into(),
    ]
    .concat()
}

impl SyntheticScenario {
    /// Generates a clip from a seed that is derived from `clip_index`.
    fn generate_clip(self, clip_index: usize) -> LabeledClip {
        let seed = derive_seed(1, clip_index as u64);
        let row_count = 4 * self.moment_lengths.iter().sum::<usize>();
        let moment_row_ranges: [_; MOMENT_COUNT] = std::array::from_fn(|moment_index| {
            let moment_row_count = self.moment_lengths[moment_index];
            let row_offset = derive_seed(seed, moment_index as u64) as usize
                % (row_count / MOMENT_COUNT - moment_row_count);
            let start_row_index =
                (moment_index + clip_index) % MOMENT_COUNT * row_count / MOMENT_COUNT + row_offset;
            start_row_index..start_row_index + moment_row_count
        });
        let generate_stream = |stream: InformativeStream| -> Vec<_> {
            let generate_row = |row_index: usize| {
                let moment_index = moment_row_ranges.iter().position(|row_range| {
                    stream == self.informative_stream && row_range.contains(&row_index)
                });
                let scene_embedding = sample_unit_vector(moment_index.unwrap_or(MOMENT_COUNT) as u64);
                let noise_vector = sample_unit_vector(derive_seed(seed ^ stream as u64, row_index as u64));
                l2_normalize(
                    &scene_embedding
                        .iter()
                        .zip(noise_vector)
                        .map(|(scene_value, noise_value)| scene_value + 0.3 * noise_value)
                        .collect::<Vec<_>>(),
                )
            };
            (0..row_count).map(generate_row).collect()
        };
        let embeddings: Vec<_> = generate_stream(InformativeStream::Frames)
            .iter()
            .map(|embedding| pad_embedding(embedding))
            .collect();
        let flow_features =
            Features::new(generate_stream(InformativeStream::Flow).concat(), FRAME_CHANNEL_COUNT).unwrap();
        let tracks = VideoTracks {
            features_by_stream: vec![("flow".into(), flow_features)],
            ..VideoTracks::from_embeddings(&embeddings)
        };
        let labels: Vec<_> = moment_row_ranges
            .iter()
            .zip(SENTENCES)
            .map(|(row_range, sentence)| Label { span: tracks.get_span(row_range), sentence })
            .collect();
        LabeledClip::new(clip_index, tracks, &labels)
    }

    fn generate_training_set(self, clip_count: usize) -> TrainingSet {
        let create_entry = |sentence: &str| {
            (
                sentence.into(),
                SentenceEmbedding {
                    centered_embedding: embed_sentence(sentence),
                    embedding: embed_query(sentence),
                },
            )
        };
        TrainingSet {
            clips: (0..clip_count).map(|clip_index| self.generate_clip(clip_index)).collect(),
            embeddings_by_sentence: SENTENCES.map(create_entry).into(),
            background: Background::from_captions(&[BACKGROUND_EMBEDDING.into()]),
            content_hashes: (0..clip_count).map(|clip_index| clip_index.to_string()).collect(),
        }
    }

    /// Trains on `clip_count` clips, with a network only if flow is informative. Returns the model after saving and
    /// loading it.
    fn train_model(self, clip_count: usize) -> TunedModel {
        let mut config = Tuning::default().config;
        config.model.width = 16;
        config.model.word_dim = 16;
        config.train.epoch_count = 10;
        let device = Device::flex();
        let network_settings =
            (self.informative_stream == InformativeStream::Flow).then(|| NetworkSettings {
                stream_names: vec!["rgb".into(), "flow".into()],
                config: &config,
                device: &device,
            });
        let training_set = self.generate_training_set(clip_count);
        let outcome = AdapterTrainer { training_set: &training_set, network_settings }
            .train_adapter(&mut |_| Ok(()))
            .unwrap();
        let card = TunedCard {
            siglip_digest: "0".into(),
            recipe: None,
            weights: outcome.weights,
            report: outcome.report,
            training_content_hashes: None,
        };
        let temporary_directory = tempfile::tempdir().unwrap();
        let model_path = temporary_directory.path().join("model.safetensors");
        TunedModel { card, adapter: outcome.adapter }.save(&model_path).unwrap();
        TunedModel::load(&model_path).unwrap()
    }

    /// Returns each sentence's mean IoU on clips that were not trained on.
    fn evaluate_model(self, model: &TunedModel) -> [f64; MOMENT_COUNT] {
        let clips: Vec<_> = (100..105).map(|clip_index| self.generate_clip(clip_index)).collect();
        std::array::from_fn(|sentence_index| {
            let compute_iou = |clip: &LabeledClip| {
                predict_moment(model, &clip.tracks, SENTENCES[sentence_index])
                    .span
                    .iou(clip.queries[sentence_index].windows[0])
            };
            clips.iter().map(compute_iou).sum::<f64>() / clips.len() as f64
        })
    }
}

#[derive(Debug, PartialEq)]
struct Prediction {
    span: Span,
    logit: f32,
}

fn predict_moment(model: &TunedModel, tracks: &VideoTracks<'_>, sentence: &str) -> Prediction {
    let embedded_sentence = EmbeddedSentence {
        sentence: "",
        embedding: &embed_query(sentence),
        background: &Background::from_captions(&[BACKGROUND_EMBEDDING.into()]),
    };
    let query = EncodedQuery::from_sentence(embedded_sentence, tracks.get_duration(), Some(&model.adapter));
    let signals = FrameSignals::from_query_and_video(&query, tracks).unwrap();
    let weights = &model.card.weights;
    let scorer = SpanScorer::new(
        tracks,
        &signals,
        weights.compute_span_weights(&signals.frame_scores),
        &FITTED_CONSTANTS,
    );
    let row_range = MomentDecoder::new(&scorer).next().unwrap();
    Prediction {
        span: tracks.get_span(&row_range),
        logit: FITTED_CONSTANTS
            .presence_weights
            .pool_logits(&weights.compute_frame_logits(&signals.frame_scores)[row_range]),
    }
}

#[test]
fn model_finds_short_and_long_moments_and_does_not_change_other_sentences_or_videos() {
    let scenario =
        SyntheticScenario { moment_lengths: [3, 3, 200], informative_stream: InformativeStream::Frames };
    let model = scenario.train_model(6);
    let report = &model.card.report;
    assert!(
        report.has_significant_gain && report.pretrained_miou < 30.0 && report.tuned_miou > 85.0,
        "{report:?}"
    );
    let ious = scenario.evaluate_model(&model);
    assert!(ious.iter().all(|&iou| iou > 0.85), "{ious:?}");
    assert!(model.adapter.adapt_query(&embed_sentence("unlabeled")).is_none());

    let tracks_with_moment = scenario.generate_clip(100).tracks;
    let tracks_without_moment =
        SyntheticScenario { informative_stream: InformativeStream::Absent, ..scenario }
            .generate_clip(100)
            .tracks;
    assert!(predict_moment(&model, &tracks_with_moment, "first").logit > 0.0);
    assert!(predict_moment(&model, &tracks_without_moment, "first").logit < 0.0);

    let random_embeddings: Vec<_> = (0..tracks_with_moment.get_row_count() as u64)
        .map(|row_index| pad_embedding(&sample_unit_vector(1000 + row_index)))
        .collect();
    let out_of_domain_tracks = VideoTracks::from_embeddings(&random_embeddings);
    assert_eq!(
        predict_moment(&model, &out_of_domain_tracks, "first"),
        predict_moment(&model, &out_of_domain_tracks, "unlabeled")
    );
}

#[test]
fn network_learns_moments_that_are_visible_only_in_flow() {
    let scenario =
        SyntheticScenario { moment_lengths: [4, 4, 4], informative_stream: InformativeStream::Flow };
    let model = scenario.train_model(12);
    let report = &model.card.report;
    assert!(report.has_significant_gain && report.stream_names == ["rgb", "flow"], "{report:?}");
    let ious = scenario.evaluate_model(&model);
    assert!(ious.iter().all(|&iou| iou > 0.6), "{ious:?}");
}

#[test]
fn labels_of_uninformative_moments_yield_no_significant_gain() {
    let scenario =
        SyntheticScenario { moment_lengths: [10, 10, 10], informative_stream: InformativeStream::Absent };
    let report = scenario.train_model(10).card.report;
    assert!(!report.has_significant_gain && report.tuned_miou < 15.0, "{report:?}");
}

/// The moments are distinct from the background, so their lengths and positions can be learned from shuffled labels.
#[test]
fn false_positive_rate_on_shuffled_labels_is_at_most_five_percent() {
    const TRIAL_COUNT: u64 = 60;
    let scenario =
        SyntheticScenario { moment_lengths: [3, 3, 3], informative_stream: InformativeStream::Frames };
    let is_gain_significant = |&trial_index: &u64| {
        let mut training_set = scenario.generate_training_set([4, 6, 10][trial_index as usize % 3]);
        for (clip_index, clip) in (0..).zip(&mut training_set.clips) {
            let mut windows: Vec<_> = clip.queries.iter().map(|query| query.windows.clone()).collect();
            windows.sort_by_key(|spans| {
                derive_seed(derive_seed(trial_index, clip_index), spans[0].start as u64)
            });
            for (query, spans) in clip.queries.iter_mut().zip(windows) {
                query.windows = spans;
            }
        }
        AdapterTrainer { training_set: &training_set, network_settings: None }
            .train_adapter(&mut |_| Ok(()))
            .unwrap()
            .report
            .has_significant_gain
    };
    let false_positive_count = (0..TRIAL_COUNT).filter(is_gain_significant).count() as u64;
    assert!(
        false_positive_count <= TRIAL_COUNT / 20,
        "{false_positive_count} of {TRIAL_COUNT} trials had a significant gain"
    );
}
