//! The inference API: encodes videos and localizes queries in them.

use std::path::Path;
use std::sync::Arc;

use burn::prelude::*;
use drft_base::{Features, SamplingPlan, Span, Stream, Tokens, VideoFeatures, VideoWindow, derive_seed};
use drft_nn::ComputePrecision;
use rayon::prelude::*;

use crate::answer::Answer;
use crate::architecture::{Network, NetworkEncoding};
use crate::batching::{BatchLayout, MAX_BATCH_SIZE};
use crate::card::ModelCard;
use crate::error::{Error, Result};
use crate::head::RankingExample;
use crate::input::{QueryBatch, VideoBatch};
use crate::model::Model;

use crate::nn::{ForwardMode, Init};
use crate::prediction::{WindowLayout, WindowPrediction, decode_span_candidates};
use crate::text::SentenceEncoder;
use crate::windows::split_into_video_windows;
use crate::word_features::QueryInput;
use crate::{file, ops};

/// The default maximum number of moments per answer.
const DEFAULT_TOP_K: usize = 5;

/// One video's features for each of the model's streams, in the model's stream order.
type StreamFeatures<'a> = Vec<(&'a Stream, &'a Features)>;

/// A video whose duration and streams have been validated against the model.
struct ValidatedVideo<'a> {
    stream_features: StreamFeatures<'a>,
    video_windows: Vec<VideoWindow>,
}

/// A batch of windows and their query-independent activations.
struct EncodedBatch {
    window_layouts: Vec<WindowLayout>,
    encoding: NetworkEncoding,
}

/// One window and its query-independent activations.
#[derive(Clone, Debug)]
struct EncodedWindow {
    window_layout: WindowLayout,
    encoding: NetworkEncoding,
}

/// A model in inference mode. It is thread-safe, and clones share the weights.
#[derive(Clone, Debug)]
pub struct Grounder {
    model: Arc<Model>,
    /// `model.network` in the requested compute precision.
    network: Arc<Network>,
    device: Device,
    top_k: usize,
    /// The encoder that computes the word features of new sentences, if the model was trained on such features.
    text_encoder: Option<Arc<SentenceEncoder>>,
}

/// A video that a [`Grounder`] has encoded. It can be queried repeatedly, from any thread.
#[derive(Clone, Debug)]
pub struct EncodedVideo {
    grounder: Grounder,
    windows: Vec<EncodedWindow>,
}

impl Grounder {
    /// Loads the model file at `path` onto `device`.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let path = path.as_ref();
        ops::run_on_device_thread(device, || Model::load(path, &device.clone().without_autodiff()))
            .map(|model| Self::new(&model))
    }

    /// Creates a grounder from a snapshot of `model`. Further training of `model` does not affect it.
    pub fn new(model: &Model) -> Self {
        let network = model.network.valid();
        Self {
            top_k: DEFAULT_TOP_K,
            text_encoder: None,
            device: network.devices().swap_remove(0),
            model: Arc::new(Model { network: network.clone(), ..model.clone() }),
            network: Arc::new(network),
        }
    }

    /// Returns the device that runs inference.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns the underlying model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Sets the maximum number of moments per answer to `top_k` (default 5, minimum 1).
    ///
    /// The regression head always returns one moment.
    pub fn with_top(self, top_k: usize) -> Self {
        Self { top_k: top_k.max(1), ..self }
    }

    /// Sets the `encoder` through which a model that was trained on precomputed
    /// [word features](ModelCard::word_features) answers sentences. Returns an error unless `encoder` computed them.
    pub fn with_text_encoder(self, encoder: Arc<SentenceEncoder>) -> Result<Self> {
        self.model
            .card
            .word_features
            .as_ref()
            .ok_or(Error::UnexpectedTextEncoder)?
            .verify_encoder(&encoder)?;
        Ok(Self { text_encoder: Some(encoder), ..self })
    }

    /// Enables int8 matrix multiplication on a CPU. It has no effect on a GPU.
    ///
    /// The first query quantizes and packs the weights, and subsequent queries reuse them. Quantization adds
    /// rounding error to the results.
    pub fn in_int8(self) -> Result<Self> {
        let mut initializer = Init::new(0, &self.device).with_precision(ComputePrecision::Int8);
        let mut tensors = file::collect_tensors(&self.model.network).into_iter();
        let take_next_tensor =
            |_: &str, _: &[usize], _: &Device| Ok::<_, Error>(tensors.next().map(|tensor| tensor.values));
        let network =
            file::replace_tensors(Network::new(&self.model.card, &mut initializer)?, take_next_tensor)?;
        Ok(Self { network: Arc::new(network), ..self })
    }

    /// Runs the query-independent part of the network on `video`.
    ///
    /// If the model has sliding [windows](ModelCard::windows), a video that exceeds their
    /// `max_unsplit_duration` is split into overlapping windows.
    pub fn encode(&self, video: &VideoFeatures) -> Result<EncodedVideo> {
        let ValidatedVideo { stream_features, video_windows } = self.validate_video(video)?;
        let encode_window = |video_window| {
            let batch = self.encode_batch(&[(&stream_features, video_window)]);
            EncodedWindow { window_layout: batch.window_layouts[0], encoding: batch.encoding }
        };
        let windows_per_task = if ops::is_cpu(&self.device) { 1 } else { video_windows.len() };
        let windows = ops::run_on_device_thread(&self.device, || {
            video_windows.into_par_iter().with_min_len(windows_per_task).map(encode_window).collect()
        });
        Ok(EncodedVideo { grounder: self.clone(), windows })
    }

    /// Returns an answer for each (video, query) pair in `video_query_pairs`, using batched inference.
    pub fn find_each(&self, video_query_pairs: &[(&VideoFeatures, &str)]) -> Result<Vec<Answer>> {
        let video_input_pairs: Vec<_> =
            video_query_pairs.iter().map(|&(video, sentence)| (video, QueryInput::from(sentence))).collect();
        self.find_each_query(&video_input_pairs)
    }

    /// Answers `video_query_pairs` like [`find_each`](Self::find_each), for queries that may have word features.
    pub fn find_each_query(
        &self,
        video_query_pairs: &[(&VideoFeatures, QueryInput<'_>)],
    ) -> Result<Vec<Answer>> {
        let validated_videos: Vec<_> =
            video_query_pairs.iter().map(|(video, _)| self.validate_video(video)).collect::<Result<_>>()?;
        let requests = video_query_pairs.iter().zip(&validated_videos).map(
            |((_, query), ValidatedVideo { stream_features, video_windows })| {
                (
                    self.tokenize_query(*query),
                    video_windows.iter().map(move |&video_window| (stream_features, video_window)),
                )
            },
        );
        self.answer_queries(requests, |batch| self.encode_batch(batch))
    }

    /// Returns the training examples for [`Scoring::fit_weights`](crate::head::Scoring::fit_weights).
    ///
    /// Each of `samples` is a video, a query and the ground-truth span in seconds. Its example consists of the
    /// dense head's candidates in a window that contains that span. A sample is skipped if no candidate overlaps
    /// the span.
    pub fn collect_ranking_examples(
        &self,
        samples: &[(&VideoFeatures, QueryInput<'_>, Span)],
    ) -> Result<Vec<RankingExample<3>>> {
        let Some(network) = self.network.as_drft() else { return Ok(Vec::new()) };
        let scoring = self.model.card.resolve_scoring();
        let mut examples = Vec::new();
        for sample_batch in samples.chunks(MAX_BATCH_SIZE) {
            let validated_videos: Vec<_> =
                sample_batch.iter().map(|(video, ..)| self.validate_video(video)).collect::<Result<_>>()?;
            let tokenized_queries: Vec<_> = sample_batch
                .iter()
                .map(|(_, query, _)| self.tokenize_query(*query))
                .collect::<Result<_>>()?;
            let mut window_inputs = Vec::new();
            for (validated_video, &(video, _, target_span)) in validated_videos.iter().zip(sample_batch) {
                window_inputs.push((
                    &validated_video.stream_features,
                    self.select_video_window(video.duration(), target_span),
                ));
            }
            let batch_candidates = ops::run_on_device_thread(&self.device, || {
                let encoding = self.encode_batch(&window_inputs).encoding;
                let queries = QueryBatch::new(&tokenized_queries, &self.device);
                decode_span_candidates(&network.ground_queries(
                    encoding.as_drft(),
                    &queries,
                    &mut ForwardMode::new_inference(),
                ))
            })?;
            for ((candidates, (_, video_window)), &(_, _, target_span)) in
                batch_candidates.iter().zip(window_inputs).zip(sample_batch)
            {
                examples
                    .extend(candidates.to_ranking_example(scoring, video_window.to_fractions(target_span)));
            }
        }
        Ok(examples)
    }

    /// Returns a window that contains `target_span`, at a pseudo-random offset seeded by the start of `target_span`.
    fn select_video_window(&self, duration: f64, target_span: Span) -> VideoWindow {
        let full_video_window = VideoWindow::from_duration(duration);
        let Some(window_config) = &self.model.card.windows else { return full_video_window };
        let offset_fraction = derive_seed(0, target_span.start.to_bits()) as f64 / u64::MAX as f64;
        VideoWindow {
            window: window_config.select_training_window(target_span, duration, offset_fraction),
            ..full_video_window
        }
    }

    fn tokenize_query(&self, query: QueryInput<'_>) -> Result<Tokens> {
        self.model.card.tokenize_query(query, self.text_encoder.as_deref().or(self.model.encoder.as_deref()))
    }

    /// Returns an answer for each of `requests`, which pair a tokenized query with the windows `W` of its video.
    ///
    /// `encode_windows` returns the activations of a batch of windows.
    fn answer_queries<W: Sync>(
        &self,
        requests: impl Iterator<Item = (Result<Tokens>, impl Iterator<Item = W>)>,
        encode_windows: impl Fn(&[W]) -> EncodedBatch + Sync,
    ) -> Result<Vec<Answer>> {
        // Flatten the requests: `windows[i]` belongs to the query `tokenized_queries[query_indices[i]]`.
        let mut tokenized_queries: Vec<Tokens> = Vec::new();
        let mut windows: Vec<W> = Vec::new();
        let mut query_indices: Vec<usize> = Vec::new();
        for (tokens, query_windows) in requests {
            windows.extend(query_windows);
            query_indices.resize(windows.len(), tokenized_queries.len());
            tokenized_queries.push(tokens?);
        }
        let predict_batch =
            |(batch_windows, batch_query_indices): (&[W], &[usize])| -> Result<Vec<WindowPrediction>> {
                let batch = encode_windows(batch_windows);
                let predictions = self.network.predict_batch(
                    &self.model.card,
                    &batch.encoding,
                    &tokenized_queries,
                    batch_query_indices,
                    &self.device,
                )?;
                let layout_prediction_pairs = batch.window_layouts.into_iter().zip(predictions);
                Ok(layout_prediction_pairs
                    .map(|(window_layout, prediction)| WindowPrediction { window_layout, prediction })
                    .collect())
            };

        let BatchLayout { batch_size, parallel_batch_count } =
            BatchLayout::new(windows.len(), self.model.card.config.width, ops::is_cpu(&self.device));
        let chunk_size = batch_size * parallel_batch_count;
        let mut answers = Vec::new();
        let mut pending_predictions = Vec::new();
        let mut prediction_count = 0;
        for (chunk_windows, chunk_query_indices) in
            windows.chunks(chunk_size).zip(query_indices.chunks(chunk_size))
        {
            let batches: Vec<_> = ops::run_on_device_thread(&self.device, || {
                chunk_windows
                    .par_chunks(batch_size)
                    .zip(chunk_query_indices.par_chunks(batch_size))
                    .map(predict_batch)
                    .collect::<Result<_>>()
            })?;
            for prediction in batches.into_iter().flatten() {
                pending_predictions.push(prediction);
                prediction_count += 1;
                let query_index = answers.len();
                let is_query_complete = query_indices.get(prediction_count) != Some(&query_index);
                if is_query_complete {
                    let tokens = tokenized_queries[query_index].clone();
                    answers.push(Answer::new(&self.model, tokens, &pending_predictions, self.top_k));
                    pending_predictions.clear();
                }
            }
        }
        Ok(answers)
    }

    fn validate_video<'a>(&'a self, video: &'a VideoFeatures) -> Result<ValidatedVideo<'a>> {
        let card = &self.model.card;
        let duration = video.duration();
        if !(duration.is_finite() && duration > 0.0) {
            return Err(Error::InvalidDuration(duration));
        }
        for (stream_name, _) in video.streams() {
            if card.streams.iter().all(|stream| stream.name != stream_name) {
                return Err(Error::UnknownStream {
                    name: stream_name.into(),
                    available_stream_names: card.stream_names(),
                });
            }
        }
        let mut stream_features = Vec::new();
        for stream in &card.streams {
            let stream_name = &stream.name;
            let features = video
                .get_stream_features(stream_name)
                .ok_or_else(|| Error::MissingStream(stream_name.clone()))?;
            if features.dim() != stream.dim {
                return Err(Error::ChannelCountMismatch {
                    name: stream_name.clone(),
                    expected: stream.dim,
                    actual: features.dim(),
                });
            }
            stream_features.push((stream, features));
        }
        Ok(ValidatedVideo {
            stream_features,
            video_windows: split_into_video_windows(card.windows.as_ref(), duration)?,
        })
    }

    fn encode_batch(&self, window_inputs: &[(&StreamFeatures<'_>, VideoWindow)]) -> EncodedBatch {
        let ModelCard { config, preparation, .. } = &self.model.card;
        let sampling_plans: Vec<_> = window_inputs
            .iter()
            .map(|&(stream_features, video_window)| {
                preparation.create_sampling_plan(stream_features, video_window)
            })
            .collect();
        // Padding affects valid segments only through two convolutions, whose receptive field extends
        // `kernel_size - 1` segments. Omitting the remaining padding does not change the output.
        let max_segment_count = sampling_plans.iter().map(SamplingPlan::segment_count).max().unwrap_or(0);
        let padded_length = preparation.segment_count.min(max_segment_count + config.kernel_size - 1);
        let videos = VideoBatch::from_plans(&sampling_plans, padded_length, &self.device);
        EncodedBatch {
            window_layouts: sampling_plans
                .iter()
                .map(|sampling_plan| WindowLayout {
                    video_window: sampling_plan.video_window,
                    segment_count: sampling_plan.segment_count(),
                })
                .collect(),
            encoding: self.network.encode_videos(&videos),
        }
    }
}

impl EncodedVideo {
    /// Finds the moment that `query` describes.
    pub fn find(&self, query: &str) -> Result<Answer> {
        Ok(self.find_all(&[query])?.swap_remove(0))
    }

    /// Returns an answer for each of `queries`. Batching makes this faster than calling [`find`](Self::find)
    /// for each query.
    pub fn find_all(&self, queries: &[impl AsRef<str>]) -> Result<Vec<Answer>> {
        self.answer_queries(
            queries.iter().map(|query| self.grounder.tokenize_query(QueryInput::from(query.as_ref()))),
        )
    }

    /// Finds the moment for a query given as word embeddings: `embeddings` is a row-major matrix with one row per
    /// word and [`query_embedding_dim`](ModelCard::query_embedding_dim) columns.
    pub fn find_by_embeddings(&self, embeddings: &[f32]) -> Result<Answer> {
        let tokens = self.grounder.model.card.tokenize_embeddings(embeddings);
        Ok(self.answer_queries(std::iter::once(tokens))?.swap_remove(0))
    }

    fn answer_queries(&self, queries: impl Iterator<Item = Result<Tokens>>) -> Result<Vec<Answer>> {
        self.grounder.answer_queries(queries.map(|tokens| (tokens, self.windows.iter())), |batch| {
            let encodings: Vec<_> = batch.iter().map(|encoded_window| &encoded_window.encoding).collect();
            // The network broadcasts a single window to all queries, so no concatenation is required.
            let encoding = if self.windows.len() == 1 {
                encodings[0].clone()
            } else {
                NetworkEncoding::concatenate_batches(&encodings)
            };
            EncodedBatch {
                window_layouts: batch.iter().map(|encoded_window| encoded_window.window_layout).collect(),
                encoding,
            }
        })
    }
}
