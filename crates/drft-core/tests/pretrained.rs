//! Compares the pretrained sentence encoder with `transformers`.
#![cfg(feature = "pretrained")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_core::base::Stream;
use drft_core::file::StoragePrecision;
use drft_core::text::SentenceEncoder;
use drft_core::{
    Device, Error, Features, Grounder, Model, ModelCard, ModelConfig, QueryInput, VideoFeatures,
    WordFeatureCard,
};

fn get_fixture_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny-bert")
}

fn get_clip_fixture_directory() -> PathBuf {
    get_fixture_directory().with_file_name("tiny-clip")
}

fn create_card() -> ModelCard {
    ModelCard {
        config: ModelConfig { width: 8, ..ModelConfig::default() },
        streams: vec![Stream::new("rgb", 2)],
        ..ModelCard::default()
    }
}

fn create_video() -> VideoFeatures {
    VideoFeatures::new(5.0).with_stream("rgb", Features::new(vec![1.0, 2.0, 0.5, -1.0], 2).unwrap())
}

/// `DRFT_TEST_ENCODER` optionally specifies the directory of a pretrained model, in which
/// `make.py` has written `expected.json`.
#[test]
fn word_vectors_match_transformers() {
    let encoder_directory =
        std::env::var_os("DRFT_TEST_ENCODER").map_or_else(get_fixture_directory, PathBuf::from);
    let encoder = SentenceEncoder::load(&encoder_directory, &Device::flex()).unwrap();
    let expected_vectors: BTreeMap<String, Vec<f32>> =
        serde_json::from_slice(&std::fs::read(encoder_directory.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected_vectors.len(), 3);
    for (sentence, expected) in expected_vectors {
        let actual = encoder.encode_sentence(&sentence, 10).unwrap().vectors;
        assert_eq!(actual.len(), expected.len());
        let absolute_errors =
            actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs());
        let max_error = absolute_errors.fold(0.0, f32::max);
        assert!(max_error < 2e-5, "{sentence}: the maximum error is {max_error}");
    }
}

#[test]
fn unknown_and_truncated_words_are_reported() {
    let encoder = SentenceEncoder::load(&get_fixture_directory(), &Device::flex()).unwrap();
    assert_eq!(encoder.encode_sentence("opening a zebra", 10).unwrap().unknown, ["zebra"]);
    // With max_position_embeddings = 16, the input contains [CLS], 7 words of 2 tokens each, and [SEP].
    let tokens = encoder.encode_sentence(&"opens ".repeat(12), 10).unwrap();
    assert_eq!(tokens.words.len(), 7);
    assert_eq!(tokens.cut_off.len(), 5);
}

#[test]
fn model_file_stores_the_encoder() {
    assert_model_file_stores_encoder(&get_fixture_directory());
    assert_model_file_stores_encoder(&get_clip_fixture_directory());
}

fn assert_model_file_stores_encoder(encoder_directory: &Path) {
    let device = Device::flex();
    let temporary_directory = tempfile::tempdir().unwrap();
    let model_path = temporary_directory.path().join("model.safetensors");
    let encoder = SentenceEncoder::load(encoder_directory, &device).unwrap();
    let model = Model::with_encoder(create_card(), Some(encoder.into()), 0, &device).unwrap();
    model.save(&model_path, StoragePrecision::F32).unwrap();
    let video = create_video();
    let run_queries = |grounder: Grounder| {
        grounder.encode(&video).unwrap().find_all(&["opening the door", "a person"]).unwrap()
    };
    let answers = run_queries(Grounder::load(&model_path, &device).unwrap());
    assert!(answers == run_queries(Grounder::new(&model)));
    assert!(answers[0].temporal_attention != answers[1].temporal_attention);
}

/// `DRFT_TEST_CLIP_ENCODER` optionally specifies the directory of a pretrained CLIP model, in which
/// `tiny-clip/make.py` has written `expected.json`.
#[test]
fn clip_token_features_match_transformers() {
    let encoder_directory =
        std::env::var_os("DRFT_TEST_CLIP_ENCODER").map_or_else(get_clip_fixture_directory, PathBuf::from);
    let encoder = SentenceEncoder::load(&encoder_directory, &Device::flex()).unwrap();
    let expected_features: BTreeMap<String, Vec<f32>> =
        serde_json::from_slice(&std::fs::read(encoder_directory.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected_features.len(), 4);
    for (sentence, expected) in expected_features {
        let actual = encoder.compute_token_features(&sentence).unwrap();
        assert_eq!(actual.values().len(), expected.len(), "{sentence}");
        let absolute_errors =
            actual.values().iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs());
        let max_error = absolute_errors.fold(0.0, f32::max);
        assert!(max_error < 2e-4, "{sentence}: the maximum error is {max_error}");
    }
}

#[test]
fn word_feature_model_accepts_only_the_encoder_that_computed_them() {
    let device = Device::flex();
    let encoder = Arc::new(SentenceEncoder::load(&get_clip_fixture_directory(), &device).unwrap());
    let sentence = "a person opens the door";
    let features = encoder.compute_token_features(sentence).unwrap();
    let card =
        ModelCard { word_features: Some(WordFeatureCard::new(None, sentence, &features)), ..create_card() };
    let temporary_directory = tempfile::tempdir().unwrap();
    let model_path = temporary_directory.path().join("model.safetensors");
    Model::new(card, 0, &device).unwrap().save(&model_path, StoragePrecision::F32).unwrap();
    let grounder = Grounder::load(&model_path, &device).unwrap();

    let video = create_video();
    let query = QueryInput { sentence, word_features: Some(&features) };
    let expected_answers = grounder.find_each_query(&[(&video, query)]).unwrap();
    assert!(matches!(
        grounder.find_each(&[(&video, sentence)]),
        Err(Error::MissingTextEncoder { dim: 8, .. })
    ));
    let other_encoder = Arc::new(SentenceEncoder::load(&get_fixture_directory(), &device).unwrap());
    assert!(matches!(
        grounder.clone().with_text_encoder(other_encoder),
        Err(Error::TextEncoderMismatch { .. })
    ));
    let answers = grounder.with_text_encoder(encoder).unwrap().find_each(&[(&video, sentence)]).unwrap();
    assert_eq!(answers, expected_answers);
}

#[test]
fn card_without_word_features_omits_their_key() {
    assert!(serde_json::to_value(create_card()).unwrap().get("word_features").is_none());
}
