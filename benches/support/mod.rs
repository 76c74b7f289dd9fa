//! Models and synthetic inputs with the shapes that `benches/pytorch/bench.py` uses.
#![allow(dead_code, reason = "each benchmark uses a subset of this module")]

use drft_core::base::{Stream, VideoWindow, Vocabulary};
use drft_core::loss::{Label, Targets};
use drft_core::{Device, Features, Model, ModelCard, QueryBatch, Span, VideoBatch, VideoFeatures};
use drft_train::{Batch, Config};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The length of the learning rate schedule. It does not affect the duration of a step.
pub const TOTAL_STEP_COUNT: u64 = 10_000;
const VIDEO_DURATION_SECONDS: f64 = 30.0;
/// The number of consecutive examples in a batch that have the same category.
const CATEGORY_GROUP_SIZE: usize = 4;

/// A built-in config, with the input dimensions of its dataset.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Preset {
    Charades,
    Activitynet,
    Small,
    Dense,
    Default,
}

/// A seeded generator of models and inputs for a [`Preset`].
pub struct Workload {
    pub config: Config,
    model_card: ModelCard,
    row_count: usize,
    word_count: usize,
    rng: ChaCha8Rng,
}

impl Workload {
    /// Creates a workload for `preset`, whose videos have `stream_count` streams of `row_count` rows. If `row_count`
    /// is `None`, there is one row for each segment.
    pub fn new(preset: Preset, stream_count: usize, row_count: Option<usize>) -> Self {
        let (config_name, feature_dim, vocabulary_size, word_count) = match preset {
            Preset::Charades => ("paper-charades", 1024, 1200, 10),
            Preset::Activitynet => ("paper-activitynet", 500, 11_000, 25),
            Preset::Small => ("small", 1024, 1200, 10),
            Preset::Dense => ("dense", 1024, 1200, 10),
            Preset::Default => ("default", 1024, 1200, 10),
        };
        let config = Config::load(config_name).expect("`config_name` is a valid built-in config");
        let words: Vec<_> =
            (Vocabulary::RESERVED_ID_COUNT..vocabulary_size).map(|word_id| format!("w{word_id}")).collect();
        let model_card = ModelCard {
            config: config.model.clone(),
            preparation: config.features.clone(),
            streams: ["rgb", "flow", "depth"]
                .iter()
                .take(stream_count)
                .map(|&stream_name| Stream::new(stream_name, feature_dim))
                .collect(),
            vocabulary: words.into(),
            ..ModelCard::default()
        };
        Self {
            row_count: row_count.unwrap_or(config.features.segment_count),
            config,
            model_card,
            word_count,
            rng: ChaCha8Rng::seed_from_u64(0),
        }
    }

    pub fn create_model(&self, device: &Device) -> Model {
        Model::new(self.model_card.clone(), 0, device).expect("`self.model_card` is a valid model card")
    }

    fn generate_features(&mut self) -> Vec<Features> {
        let generate_stream = |stream: &Stream| {
            let values = (0..self.row_count * stream.dim).map(|_| self.rng.random_range(-1.7..1.7)).collect();
            Features::new(values, stream.dim).expect("`values.len()` is a multiple of `stream.dim`")
        };
        self.model_card.streams.iter().map(generate_stream).collect()
    }

    pub fn generate_video(&mut self) -> VideoFeatures {
        let named_features = self.model_card.stream_names().into_iter().zip(self.generate_features());
        named_features.fold(VideoFeatures::new(VIDEO_DURATION_SECONDS), |video, (stream_name, features)| {
            video.with_stream(stream_name, features)
        })
    }

    pub fn generate_sentence(&mut self) -> String {
        let words = self.model_card.vocabulary.words();
        (0..self.word_count)
            .map(|_| words[self.rng.random_range(0..words.len())].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn generate_batch(&mut self, batch_size: usize, device: &Device) -> Batch {
        let mut videos = Vec::new();
        let mut query_tokens = Vec::new();
        let mut labels = Vec::new();
        for example_index in 0..batch_size {
            let features = self.generate_features();
            let sentence = self.generate_sentence();
            let stream_features: Vec<_> = self.model_card.streams.iter().zip(&features).collect();
            let video = self
                .model_card
                .preparation
                .prepare(&stream_features, VideoWindow::from_duration(VIDEO_DURATION_SECONDS));
            let start_fraction = self.rng.random_range(0.0..0.6);
            let span = Span::new(start_fraction, start_fraction + self.rng.random_range(0.15..0.4));
            let category_index = example_index / CATEGORY_GROUP_SIZE;
            labels.push(Label {
                span,
                segment_range: video.find_indices_inside(span),
                absent_mask: (0..batch_size)
                    .map(|other_example_index| {
                        f32::from(other_example_index / CATEGORY_GROUP_SIZE != category_index)
                    })
                    .collect(),
                is_cropped: false,
                video_index: example_index,
                category_index: Some(category_index),
            });
            query_tokens
                .push(self.model_card.vocabulary.tokenize_sentence(&sentence, &self.model_card.preparation));
            videos.push(video);
        }
        let segment_count = self.model_card.preparation.segment_count;
        Batch {
            videos: VideoBatch::new(&videos, segment_count, device),
            queries: QueryBatch::new(&query_tokens, device),
            targets: Targets::new(&labels, segment_count, device),
            seed: 0,
        }
    }
}

/// Returns `image_count` synthetic RGB images of `image_size` by `image_size` pixels.
pub fn generate_images(image_count: usize, image_size: usize) -> Vec<Vec<u8>> {
    (0..image_count)
        .map(|image_index| {
            (0..3 * image_size * image_size)
                .map(|byte_index| (byte_index * byte_index / (image_index + 7)) as u8)
                .collect()
        })
        .collect()
}
