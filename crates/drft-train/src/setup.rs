//! Prepares a run: validates the dataset, selects the splits and initializes the model.

use std::collections::HashMap;

use drft_core::base::{Protocol, Span, Vocabulary, stable_hash, words};
use drft_core::head::Scoring;
use drft_core::{Device, HeadKind, Model, ModelCard, SlidingWindowConfig};
use drft_data::{Corpus, Dataset, PredictionEvaluator, Query, Selection, Split};

use crate::run_directory::DataFingerprint;
use crate::{Config, Error, Event, Result, hub, resolve_model_path, warm_start, word_input};

/// The data and the model with which a run starts.
pub(crate) struct TrainingSetup {
    pub corpus: Corpus,
    pub train_split: Split,
    /// `None` if the dataset has no `val` split and [`Split::hold_out_videos`] returns `None`.
    pub validation_split: Option<Split>,
    /// The effective config: `loss.contrastive` is 0 if the dataset has no categories, and `model.width` is scaled.
    pub config: Config,
    /// The model with its initial weights.
    pub model: Model,
    /// Messages for the user about the data, the config and the model.
    pub note_messages: Vec<String>,
}

impl TrainingSetup {
    pub fn new(
        dataset: &Dataset,
        config: &Config,
        device: &Device,
        on_event: &mut dyn FnMut(Event<'_>),
    ) -> Result<Self> {
        config.validate()?;
        let mut config = config.clone();
        let mut note_messages = Vec::new();
        let has_categories = dataset.has_categories()?;
        if config.loss.contrastive_weight > 0.0 && !has_categories {
            if config.data.should_require_categories {
                return Err(Error::MissingCategories);
            }
            config.loss.contrastive_weight = 0.0;
            note_messages.push("the dataset has no action categories, so the contrastive loss is off".into());
        }

        let source_model = match &config.train.initial_model_path {
            Some(model_path) => Some(Model::load(resolve_model_path(model_path)?, device)?),
            None => None,
        };
        let source_card = source_model.as_ref().map(|model| &model.card);
        let corpus = open_corpus(dataset, &config, source_card, &mut note_messages)?;
        let (train_split, validation_split) = select_splits(&corpus, &mut note_messages)?;
        note_messages
            .extend(describe_truncated_queries(&train_split.queries, config.features.max_word_count));
        note_messages
            .extend(config.find_unused_settings(corpus.streams().len()).iter().map(ToString::to_string));
        if let Some(source_card) = source_card.filter(|_| config.train.should_scale_width) {
            config.model.width = source_card.config.width;
        } else {
            config.scale_width(train_split.queries.len());
        }
        let card =
            build_model_card(dataset, &corpus, &train_split, &config, source_card, &mut note_messages)?;

        let encoder = match &config.train.encoder_name {
            Some(encoder_name) => Some(hub::load_sentence_encoder(encoder_name, device, on_event)?.into()),
            None => source_model.as_ref().and_then(|model| model.encoder.clone()),
        };
        let mut model = Model::with_encoder(card, encoder, config.train.seed, device)?;
        if let Some(source_model) = &source_model {
            if source_model.card.recipe.is_none() || dataset.recipe().is_none() {
                warm_start::check_feature_statistics(&model.card.streams, &source_model.card.streams)?;
            }
            model = warm_start::transfer_weights(model, source_model, &mut note_messages)?;
        }
        note_messages.push(describe_model(&model));
        Ok(Self { corpus, train_split, validation_split, config, model, note_messages })
    }

    /// Returns the validation mIoU of the constant span with the highest training mIoU, or `None` if there is
    /// no validation split.
    pub fn compute_baseline_miou(&self) -> Option<f64> {
        let validation_queries = &self.validation_split.as_ref()?.queries;
        let protocol = self.config.data.protocol;
        let constant_span = PredictionEvaluator::new(&self.train_split.queries, protocol).fit_constant_span();
        Some(PredictionEvaluator::new(validation_queries, protocol).score_constant_span(constant_span).miou)
    }

    /// Hashes the queries, streams and features. Run manifests store the hashes, so their inputs must not change.
    pub fn compute_fingerprint(&self) -> Result<DataFingerprint> {
        let serialized_train_queries = serialize_queries(&self.train_split);
        let serialized_validation_queries =
            serialize_queries(self.validation_split.as_ref().unwrap_or(&self.train_split));
        let stream_dims: Vec<_> =
            self.model.card.streams.iter().map(|stream| (&stream.name, stream.dim)).collect();
        let first_video_features = self.corpus.features(&self.train_split.queries[0].video).ok();
        let first_feature_rows: Vec<_> = first_video_features
            .iter()
            .flat_map(|stream_features| stream_features.iter())
            .map(|features| features.get_row(0))
            .collect();
        let query_hash = stable_hash(
            serde_json::json!([
                serialized_train_queries,
                serialized_validation_queries,
                stream_dims,
                first_feature_rows
            ])
            .to_string(),
        );
        let video_ids =
            [&self.train_split].into_iter().chain(&self.validation_split).flat_map(Split::collect_video_ids);
        let mut feature_hash = self.corpus.compute_digest(video_ids)?;
        if let Some(store) = self.corpus.word_features() {
            let splits = [&self.train_split].into_iter().chain(&self.validation_split);
            feature_hash.push_str(&store.compute_digest(splits.flat_map(|split| &split.queries))?);
        }
        Ok(DataFingerprint { query_hash: format!("{query_hash:016x}"), feature_hash })
    }
}

/// Returns the sliding windows derived from the durations of the videos and spans of `queries`, or `None` if the model
/// does not use windows.
pub(crate) fn select_windows(queries: &[Query], config: &Config) -> Option<SlidingWindowConfig> {
    if !config.model.head.has_scores() {
        return None;
    }
    let durations_by_video: HashMap<_, _> =
        queries.iter().map(|query| (&query.video, query.duration)).collect();
    let span_lengths =
        queries.iter().flat_map(|query| query.get_ground_truth_spans(Protocol::Clamped)).map(Span::length);
    SlidingWindowConfig::from_training_durations(
        durations_by_video.into_values().collect(),
        span_lengths.collect(),
        config.features.segment_count,
    )
}

/// Validates the selected streams of `dataset`. They must be compatible with `source_card`, the card of the
/// `train.init` model.
fn open_corpus(
    dataset: &Dataset,
    config: &Config,
    source_card: Option<&ModelCard>,
    note_messages: &mut Vec<String>,
) -> Result<Corpus> {
    if let Some(source_card) = source_card {
        source_card.check_recipe(dataset.recipe())?;
    }
    let source_streams = source_card.into_iter().flat_map(|card| &card.streams);
    let corpus = dataset.check(&Selection {
        stream_names: config.data.stream_names.clone(),
        channel_counts_by_stream: source_streams.map(|stream| (stream.name.clone(), stream.dim)).collect(),
        should_skip_missing: config.data.should_skip_missing,
        ..Selection::default()
    })?;
    note_messages.extend(corpus.tolerated_validation_errors().iter().map(ToString::to_string));
    note_messages.extend(corpus.splits().iter().map(ToString::to_string));
    note_messages.extend(dataset.splits().flat_map(|(_, split)| split.drop_messages.clone()));
    note_messages.extend(dataset.describe_unused_splits());
    word_input::open_for_training(corpus, dataset, config, source_card, note_messages)
}

/// Returns the training and validation splits. Without a `val` split, some training videos are held out.
fn select_splits(corpus: &Corpus, note_messages: &mut Vec<String>) -> Result<(Split, Option<Split>)> {
    let train_split = corpus.split("train")?;
    if let Ok(validation_split) = corpus.split("val") {
        return Ok((train_split.clone(), Some(validation_split.clone())));
    }
    let Some((remaining_split, held_out_split)) = train_split.hold_out_videos() else {
        note_messages.push(format!(
            "too few videos for a validation split (video count: {}), so the last epoch is kept",
            train_split.collect_video_ids().len()
        ));
        return Ok((train_split.clone(), None));
    };
    note_messages.push(format!(
        "there is no split named val, so {} training videos ({} queries) are held out to select the best epoch",
        held_out_split.collect_video_ids().len(),
        held_out_split.queries.len()
    ));
    Ok((remaining_split, Some(held_out_split)))
}

fn build_model_card(
    dataset: &Dataset,
    corpus: &Corpus,
    train_split: &Split,
    config: &Config,
    source_card: Option<&ModelCard>,
    note_messages: &mut Vec<String>,
) -> Result<ModelCard> {
    let queries = &train_split.queries;
    let source_vocabulary = source_card.map_or_else(Vocabulary::default, |card| card.vocabulary.clone());
    let source_video_hashes =
        source_card.into_iter().flat_map(|card| card.training_video_hashes.iter().copied());
    let stream_names: Vec<_> = corpus.streams().iter().map(|stream| stream.name.clone()).collect();
    // Downloaded features have no recipe, but one may have been attached to the initial model.
    let recipe = dataset.recipe().or_else(|| source_card?.recipe.as_ref());
    if dataset.recipe().is_none() && recipe.is_some() {
        note_messages
            .push("the dataset has no recipe; its features are assumed to follow the initial model's".into());
    }
    let streams = if config.features.should_center {
        corpus.standardize_streams(train_split)?
    } else {
        corpus.streams().into()
    };
    Ok(ModelCard {
        config: config.model.clone(),
        preparation: config.features.clone(),
        streams,
        vocabulary: source_vocabulary
            .extended(queries.iter().map(|query| query.sentence.as_str()), &config.features),
        protocol: config.data.protocol,
        windows: select_windows(queries, config),
        scoring: (config.model.head == HeadKind::Dense).then(|| Scoring {
            should_penalize_unknown_words: true,
            ..Scoring::with_initial_weights(config.model.uses_span_prior)
        }),
        query_embedding_dim: None,
        recipe: recipe.and_then(|recipe| recipe.select_streams(&stream_names)),
        encoder: None,
        word_features: word_input::build_word_feature_card(corpus, queries, source_card)?,
        control: config.data.control,
        training_video_hashes: queries
            .iter()
            .map(Query::compute_video_hash)
            .chain(source_video_hashes)
            .collect(),
    })
}

fn describe_truncated_queries(queries: &[Query], max_word_count: usize) -> Option<String> {
    let truncated_query_count =
        queries.iter().filter(|query| words(&query.sentence).len() > max_word_count).count();
    (truncated_query_count > 0).then(|| {
        format!("{truncated_query_count} training queries are truncated to features.max_words = {max_word_count} words")
    })
}

fn describe_model(model: &Model) -> String {
    let stream_descriptions: Vec<_> =
        model.card.streams.iter().map(|stream| format!("{} ({})", stream.name, stream.dim)).collect();
    format!(
        "model: {} parameters, {} words; streams: {}",
        model.count_parameters(),
        model.card.vocabulary.words().len(),
        stream_descriptions.join(", ")
    )
}

fn serialize_queries(split: &Split) -> Vec<serde_json::Value> {
    let serialize_query = |query: &Query| {
        let spans: Vec<_> = query.windows.iter().map(|span| [span.start, span.end]).collect();
        serde_json::json!([query.video, query.sentence, spans, query.duration, query.category])
    };
    split.queries.iter().map(serialize_query).collect()
}
