//! Integration tests for model files and inference, using only `drft-core`.

use std::sync::Arc;

use drft_core::base::{Preparation, Stream, VideoWindow, Vocabulary};
use drft_core::file::{self, StoragePrecision};
use drft_core::nn::ForwardMode;
use drft_core::{
    Answer, Device, Error, Features, FileError, Grounder, HeadKind, Model, ModelCard, ModelConfig,
    OutputActivation, QueryBatch, VideoBatch, VideoFeatures,
};

const QUERIES: [&str; 3] = ["a person opens the door", "door", "the person opens a red door now and then"];

fn create_model(seed: u64) -> Model {
    let card = ModelCard {
        config: ModelConfig {
            width: 16,
            word_dim: 8,
            output: OutputActivation::Sigmoid,
            ..ModelConfig::default()
        },
        preparation: Preparation { max_word_count: 6, segment_count: 64, ..Preparation::default() },
        streams: vec![Stream::new("flow", 3), Stream::new("rgb", 5)],
        vocabulary: Vocabulary::default().extended([QUERIES[0]], &Preparation::default()),
        ..ModelCard::default()
    };
    Model::new(card, seed, &Device::flex()).unwrap()
}

fn create_features(row_count: usize, dim: usize) -> Features {
    Features::new((0..row_count * dim).map(|value_index| 3.0 * (value_index as f32).sin()).collect(), dim)
        .unwrap()
}

fn create_video(row_count: usize) -> VideoFeatures {
    VideoFeatures::new(30.0)
        .with_stream("rgb", create_features(row_count, 5))
        .with_stream("flow", create_features(row_count - 1, 3))
}

/// Runs `QUERIES[0]` on a synthetic video with `row_count` feature rows.
fn run_query(grounder: &Grounder, row_count: usize) -> Answer {
    grounder.encode(&create_video(row_count)).unwrap().find(QUERIES[0]).unwrap()
}

/// Returns a copy of `bytes` in which `replacement` overwrites the first occurrence of `pattern`.
fn replace_bytes(bytes: &[u8], pattern: &str, replacement: &str) -> Vec<u8> {
    let pattern_offset =
        bytes.windows(pattern.len()).position(|window| window == pattern.as_bytes()).unwrap();
    [&bytes[..pattern_offset], replacement.as_bytes(), &bytes[pattern_offset + pattern.len()..]].concat()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    assert!(
        actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() <= tolerance),
        "got {actual:?}, expected {expected:?} within {tolerance}"
    );
}

#[test]
fn answer_reports_tokens_and_normalized_attention_weights() {
    let grounder = Grounder::new(&create_model(0));
    let answer = grounder.encode(&create_video(20)).unwrap().find(QUERIES[2]).unwrap();
    let span = answer.span();
    assert!(0.0 <= span.start && span.start <= span.end && span.end <= 30.0);
    assert_eq!(answer.tokens.unknown, ["red"]);
    assert_eq!(answer.tokens.cut_off.join(" "), "now and then");

    let (branch_names, fusion_weights): (Vec<_>, Vec<_>) = answer.fusion_weights.into_iter().unzip();
    assert_eq!(branch_names, ["rgb attending to flow", "flow attending to rgb"]);
    let word_weights = answer.word_attention.into_iter().flat_map(|(_, phrases)| phrases);
    let distributions: Vec<_> =
        [answer.temporal_attention, fusion_weights].into_iter().chain(word_weights).collect();
    assert_eq!(distributions.iter().map(Vec::len).collect::<Vec<_>>(), [20, 2, 6, 6, 6, 6, 6, 6]);
    let weight_sums: Vec<f32> = distributions.iter().map(|weights| weights.iter().sum()).collect();
    assert_close(&weight_sums, &[1.0; 8], 1e-5);
}

#[test]
fn concurrent_and_batched_queries_return_equal_answers() {
    let grounder = Grounder::new(&create_model(0));
    let short_video = create_video(20);
    let long_video = create_video(200);
    let encoded_video = &grounder.encode(&short_video).unwrap();
    let queries = QUERIES.repeat(25);
    let batched_answers = encoded_video.find_all(&queries).unwrap();
    let video_query_pairs: Vec<_> =
        queries.iter().flat_map(|&query| [(&short_video, query), (&long_video, query)]).collect();
    let interleaved_answers = grounder.find_each(&video_query_pairs).unwrap();
    std::thread::scope(|scope| {
        let thread_handles: Vec<_> =
            queries.iter().map(|query| scope.spawn(move || encoded_video.find(query).unwrap())).collect();
        for (query_index, expected_answer) in
            thread_handles.into_iter().map(|thread_handle| thread_handle.join().unwrap()).enumerate()
        {
            for actual_answer in [&batched_answers[query_index], &interleaved_answers[2 * query_index]] {
                assert_close(&actual_answer.temporal_attention, &expected_answer.temporal_attention, 1e-6);
                assert!((actual_answer.span().start - expected_answer.span().start).abs() < 1e-4);
                assert_eq!(actual_answer.tokens, expected_answer.tokens);
            }
        }
    });
}

#[test]
fn omitting_padding_outside_the_receptive_field_preserves_the_output() {
    let model = create_model(0);
    let device = Device::flex();
    let card = &model.card;
    let flow_features = create_features(19, 3);
    let rgb_features = create_features(20, 5);
    let segments = card.preparation.prepare(
        &[(&card.streams[0], &flow_features), (&card.streams[1], &rgb_features)],
        VideoWindow::from_duration(30.0),
    );
    let queries =
        QueryBatch::new(&[card.vocabulary.tokenize_sentence(QUERIES[0], &card.preparation)], &device);
    let padded_output = model.network.as_drft().unwrap().forward(
        &VideoBatch::new(&[segments], 64, &device),
        &queries,
        &mut ForwardMode::new_inference(),
    );
    let expected_attention: Vec<f32> = padded_output
        .head_output
        .as_regression()
        .unwrap()
        .attention
        .clone()
        .into_data()
        .iter()
        .take(20)
        .collect();
    assert_close(&run_query(&Grounder::new(&model), 20).temporal_attention, &expected_attention, 1e-7);
}

#[test]
fn replacing_weights_invalidates_cached_weight_transforms() {
    // Repeating the query populates the layers' caches.
    let run_query_repeatedly = |grounder: &Grounder| {
        let answer = run_query(grounder, 20);
        for _ in 0..2 {
            assert_eq!(run_query(grounder, 20), answer);
        }
        answer
    };
    let target_grounder = Grounder::new(&create_model(0));
    run_query_repeatedly(&target_grounder);
    let source_grounder = Grounder::new(&create_model(1));
    let expected_answer = run_query_repeatedly(&source_grounder);

    let target_model = target_grounder.model().clone();
    let mut weights =
        file::collect_tensors(&source_grounder.model().network).into_iter().map(|tensor| tensor.values);
    let network = file::replace_tensors(target_model.network, |_, _, _| Ok::<_, ()>(weights.next())).unwrap();
    assert_eq!(run_query_repeatedly(&Grounder::new(&Model { network, ..target_model })), expected_answer);
}

#[test]
fn invalid_inputs_return_specific_errors() {
    let grounder = Grounder::new(&create_model(0));
    let get_encoding_error = |video: VideoFeatures| grounder.encode(&video).unwrap_err();
    let error = get_encoding_error(create_video(9).with_stream("depth", create_features(9, 3)));
    assert!(matches!(error, Error::UnknownStream { .. }));
    let error = get_encoding_error(VideoFeatures::new(1.0).with_stream("rgb", create_features(9, 5)));
    assert!(matches!(error, Error::MissingStream(stream_name) if stream_name == "flow"));
    let error = get_encoding_error(create_video(9).with_stream("rgb", create_features(9, 4)));
    assert!(matches!(error, Error::ChannelCountMismatch { expected: 5, actual: 4, .. }));
    for duration in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(matches!(get_encoding_error(VideoFeatures::new(duration)), Error::InvalidDuration(_)));
    }

    let encoded_video = grounder.encode(&create_video(9)).unwrap();
    assert!(matches!(encoded_video.find(" ... "), Err(Error::EmptyQuery(_))));
    assert!(matches!(encoded_video.find_by_embeddings(&[1.0]), Err(Error::UnexpectedEmbeddingQuery)));
    let overflowing_video = create_video(9).with_stream("rgb", Features::new(vec![f32::MAX; 45], 5).unwrap());
    assert!(matches!(grounder.encode(&overflowing_video).unwrap().find("door"), Err(Error::NonFiniteOutput)));
}

#[test]
fn embedding_input_model_rejects_text_and_partial_vectors() {
    let card = ModelCard { query_embedding_dim: Some(4), ..ModelCard::default() };
    assert!(matches!(card.tokenize_sentence("door", None), Err(Error::UnexpectedTextQuery { dim: 4 })));
    assert!(matches!(
        card.tokenize_embeddings(&[]),
        Err(Error::InvalidQueryLength { value_count: 0, dim: 4 })
    ));
    assert!(matches!(
        card.tokenize_embeddings(&[0.0; 6]),
        Err(Error::InvalidQueryLength { value_count: 6, dim: 4 })
    ));
    assert_eq!(card.tokenize_embeddings(&[0.0; 8]).unwrap().ids.len(), 2);
}

#[test]
fn model_file_round_trips_in_f32_and_f16() {
    let model = create_model(0);
    let expected_attention = run_query(&Grounder::new(&model), 20).temporal_attention;
    let temporary_directory = tempfile::tempdir().unwrap();
    let model_path = temporary_directory.path().join("model.safetensors");
    let [f32_file_size, f16_file_size] =
        [(StoragePrecision::F32, 0.0), (StoragePrecision::F16, 1e-3)].map(|(precision, tolerance)| {
            model.save(&model_path, precision).unwrap();
            let loaded_grounder = Grounder::load(&model_path, &Device::flex()).unwrap();
            assert_eq!(loaded_grounder.model().card, model.card);
            assert_close(&run_query(&loaded_grounder, 20).temporal_attention, &expected_attention, tolerance);
            std::fs::metadata(&model_path).unwrap().len() as f64
        });
    assert!(f16_file_size < 0.6 * f32_file_size);
}

#[test]
fn new_dense_model_stores_its_scoring_weights() {
    let mut card = create_model(0).card;
    assert_eq!(card.scoring, None);
    card.config.head = HeadKind::Dense;
    card.preparation.sampling = drft_core::base::Sampling::Linear;
    let expected_scoring = card.resolve_scoring();
    assert_eq!(Model::new(card, 0, &Device::flex()).unwrap().card.scoring, Some(expected_scoring));
}

#[test]
fn invalid_model_files_return_specific_errors() {
    let model_file = tempfile::NamedTempFile::new().unwrap();
    create_model(0).save(model_file.path(), StoragePrecision::F32).unwrap();
    let valid_bytes = std::fs::read(model_file.path()).unwrap();
    let get_file_error = |file_bytes: &[u8]| {
        std::fs::write(model_file.path(), file_bytes).unwrap();
        match Model::load(model_file.path(), &Device::flex()) {
            Err(Error::FileOperationFailed { cause, .. }) => cause,
            result => panic!("expected Error::FileOperationFailed, got {result:?}"),
        }
    };
    let last_value_offset = valid_bytes.len() - 4;
    let corrupted_tensor_bytes = [&valid_bytes[..last_value_offset], &[0; 4]].concat();
    assert!(matches!(get_file_error(&corrupted_tensor_bytes), FileError::ChecksumMismatch));
    let corrupted_header_bytes = replace_bytes(&valid_bytes, r#"width\":16"#, r#"width\":17"#);
    assert!(matches!(get_file_error(&corrupted_header_bytes), FileError::ChecksumMismatch));

    // Disable the checksum, so that the later validation steps run.
    let file_bytes = replace_bytes(&valid_bytes, "crc32", "_rc32");
    assert!(matches!(get_file_error(&file_bytes[..file_bytes.len() - 1]), FileError::InvalidSafetensors(_)));
    assert!(matches!(get_file_error(&[]), FileError::InvalidSafetensors(_)));
    let nan_tensor_bytes = [&file_bytes[..last_value_offset], &f32::NAN.to_le_bytes()].concat();
    assert!(matches!(get_file_error(&nan_tensor_bytes), FileError::NonFiniteValues(_)));

    let get_error_after_edit =
        |pattern: &str, replacement: &str| get_file_error(&replace_bytes(&file_bytes, pattern, replacement));
    assert!(matches!(get_error_after_edit("\"drft\"", "\"else\""), FileError::MissingMetadata(_)));
    assert!(matches!(
        get_error_after_edit(r#"format\":3"#, r#"format\":9"#),
        FileError::UnsupportedVersion { actual: 9, .. }
    ));
    assert!(matches!(get_error_after_edit(r#"width\":16"#, r#"width\":17"#), FileError::MalformedContent(_)));
    assert!(matches!(
        get_error_after_edit(r#"width\":16"#, r#"width\":32"#),
        FileError::ShapeMismatch { .. }
    ));
    assert!(matches!(get_error_after_edit("text.embedding", "text.embeddinx"), FileError::MissingTensor(_)));
}

#[test]
fn relu_output_is_initialized_near_the_video_midpoint() {
    let mut card = create_model(0).card;
    card.config.output = OutputActivation::Relu;
    for seed in 0..16 {
        let grounder = Grounder::new(&Model::new(card.clone(), seed, &Device::flex()).unwrap());
        let raw_span = run_query(&grounder, 20).moments[0].raw;
        assert!(
            [raw_span.start, raw_span.end].iter().all(|time| (time - 15.0).abs() < 1.0),
            "seed {seed} produced span {raw_span}"
        );
    }
}

#[test]
fn encoded_video_outlives_its_grounder_and_is_thread_safe() {
    let encoded_video = Arc::new(Grounder::new(&create_model(0)).encode(&create_video(9)).unwrap());
    let thread_handles = ["a person opens the door", "waves"].map(|query| {
        let encoded_video = Arc::clone(&encoded_video);
        (query, std::thread::spawn(move || encoded_video.find(query).unwrap()))
    });
    for (query, thread_handle) in thread_handles {
        assert_eq!(
            serde_json::json!(thread_handle.join().unwrap()),
            serde_json::json!(encoded_video.find(query).unwrap())
        );
    }
}

#[test]
fn int8_approximates_f32_without_modifying_the_model() {
    let mut card = create_model(0).card;
    card.config.width = 128;
    let f32_grounder = Grounder::new(&Model::new(card, 3, &Device::flex()).unwrap());
    let int8_grounder = f32_grounder.clone().in_int8().unwrap();
    let expected_answer = run_query(&f32_grounder, 64);
    let actual_answer = run_query(&int8_grounder, 64);
    assert_ne!(actual_answer, expected_answer);
    let start_error = (actual_answer.span().start - expected_answer.span().start).abs();
    let end_error = (actual_answer.span().end - expected_answer.span().end).abs();
    assert!(start_error + end_error < 0.1);
    assert_close(&actual_answer.temporal_attention, &expected_answer.temporal_attention, 1e-3);
    assert_eq!(run_query(&Grounder::new(int8_grounder.model()), 64), expected_answer);
}
