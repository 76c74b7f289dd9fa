//! Training and search with the span map head and the dense head, which predict ranked spans.

use drft_core::Span;
use drft_core::base::derive_seed;
use drft_data::synthetic::{self, ACTIONS, Layout, Moment, STREAMS};
use drft_data::write_npy;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_contains, get_number};

/// Training flags for a model of width 16.
const WIDTH_16_MODEL_FLAGS: &str = "--set model.width=16  --set model.kernel=3 \
    --set model.dropout=0.1 --set train.batch=32 --set train.rate=4e-3";
/// The index in `ACTIONS` of the action that affects every stream.
const TARGET_ACTION_INDEX: usize = 6;

/// The flags that select the dense head, with word embeddings of width 16.
const DENSE_HEAD_FLAGS: &str = "--config dense --set model.word_dim=16";

fn get_action_text(action_index: usize) -> &'static str {
    let (action_text, _) = ACTIONS[action_index];
    action_text
}

/// Writes the features of a video of `duration_seconds` that contains `moments`, and returns the `drft find` flags
/// that select those features.
fn write_video_features(sandbox: &Sandbox, duration_seconds: f64, moments: &[Moment]) -> String {
    for ((stream_name, ..), features) in
        STREAMS.iter().zip(synthetic::generate_features(duration_seconds, moments, 7))
    {
        write_npy(&sandbox.resolve_path(&format!("{stream_name}.npy")), &features).unwrap();
    }
    format!("--features rgb=rgb.npy flow=flow.npy depth=depth.npy --duration {duration_seconds}")
}

fn parse_span(moment: &Value) -> Span {
    Span::new(get_number(&moment["start"]), get_number(&moment["end"]))
}

fn assert_outperforms_constant_span(sandbox: &Sandbox) {
    let scores = sandbox.run_json_command("eval run data --absent");
    assert!(get_number(&scores["miou"]) > get_number(&scores["constant_span"]["miou"]) + 15.0, "{scores}");
    assert!(get_number(&scores["auc"]) > 0.65, "{scores}");
}

fn assert_moments_are_ranked(sandbox: &Sandbox) {
    let ground_truth_span = Span::new(18.0, 26.0);
    let moments = [
        Moment { action_index: 0, span: Span::new(2.0, 10.0) },
        Moment { action_index: TARGET_ACTION_INDEX, span: ground_truth_span },
    ];
    let feature_flags = write_video_features(sandbox, 30.0, &moments);
    let find_arguments =
        format!("find run {feature_flags} -q 'a person {}'", get_action_text(TARGET_ACTION_INDEX));
    let answer = sandbox.run_json_command(&format!("{find_arguments} --top 4"));
    let predictions = answer["moments"].as_array().unwrap();
    let scores: Vec<_> = predictions.iter().map(|moment| get_number(&moment["score"])).collect();
    assert_eq!(scores.len(), 4, "{answer}");
    assert!(scores.is_sorted_by(|left, right| left >= right), "{answer}");
    assert!(scores.iter().all(|score| (0.0..=1.0).contains(score)), "{answer}");
    assert!(parse_span(&predictions[0]).iou(ground_truth_span) > 0.5, "{answer}");
    let top_1_answer = sandbox.run_json_command(&format!("{find_arguments} --top 1"));
    assert_eq!(top_1_answer["moments"].as_array().unwrap()[..], predictions[..1]);

    let relevance = answer["relevance"].as_array().unwrap();
    let get_relevance = |time_seconds: usize| get_number(&relevance[relevance.len() * time_seconds / 30]);
    assert!(get_relevance(22) > get_relevance(6), "{answer}");
    assert!(get_relevance(22) > get_relevance(14), "{answer}");

    let stdout = sandbox.run_command(&format!("{find_arguments} --top 2")).stdout;
    assert_eq!(stdout.matches("(score ").count(), 2, "{stdout}");
    assert_contains(&stdout, &["\n  2. "]);
}

fn assert_moment_is_found_in_two_hour_video(sandbox: &Sandbox) {
    let ground_truth_span = Span::new(4321.0, 4329.0);
    let create_distractor = |distractor_index: usize| Moment {
        action_index: distractor_index % TARGET_ACTION_INDEX,
        span: Span::new(0.0, 8.0).shift_times(15.0 * distractor_index as f64),
    };
    let mut moments: Vec<_> =
        (0..480).map(create_distractor).filter(|moment| moment.span.iou(ground_truth_span) == 0.0).collect();
    moments.push(Moment { action_index: TARGET_ACTION_INDEX, span: ground_truth_span });
    let feature_flags = write_video_features(sandbox, 7200.0, &moments);
    let answer = sandbox.run_json_command(&format!(
        "find run {feature_flags} -q 'a person {}'",
        get_action_text(TARGET_ACTION_INDEX)
    ));
    assert!(parse_span(&answer["moments"][0]).iou(ground_truth_span) > 0.3, "{}", answer["moments"]);
}

/// Asserts that the signal weights differ from their initial values, 1.25 for `outline` and 1.5 for `matcher`.
fn assert_scoring_weights_are_fitted(sandbox: &Sandbox) {
    let report = sandbox.run_json_command("inspect run");
    let scoring = &report["scoring"];
    assert_ne!(get_number(&scoring["outline"]), 1.25, "{scoring}");
    assert_ne!(get_number(&scoring["matcher"]), 1.5, "{scoring}");
}

fn assert_signals_are_reported_and_unknown_words_score_zero(sandbox: &Sandbox, signal_names: &[&str]) {
    let moments = [Moment { action_index: TARGET_ACTION_INDEX, span: Span::new(18.0, 26.0) }];
    let feature_flags = write_video_features(sandbox, 30.0, &moments);
    let run_query = |query: &str| sandbox.run_json_command(&format!("find run {feature_flags} -q '{query}'"));

    let answer = run_query(get_action_text(TARGET_ACTION_INDEX));
    let contributions =
        signal_names.iter().map(|&signal_name| get_number(&answer["decided_by"][signal_name]));
    assert!(contributions.sum::<f64>() > 0.0, "{answer}");
    assert!(get_number(&answer["moments"][0]["score"]) > 0.3, "{answer}");

    let unknown_words_answer = run_query("zebras graze");
    assert_eq!(unknown_words_answer["found"], false);
    assert_eq!(unknown_words_answer["moments"][0]["score"], json!(0.0));
}

/// The assertions are in one test so that the model is trained only once.
#[test]
fn trained_dense_model_localizes_and_ranks_moments() {
    let sandbox = Sandbox::new();
    synthetic::write(&sandbox.resolve_path("data"), Layout::CharadesSta, 300, 0).unwrap();
    sandbox
        .run_command(&format!("train data --out run {DENSE_HEAD_FLAGS} {WIDTH_16_MODEL_FLAGS} --epochs 10"));
    assert_eq!(sandbox.run_json_command("inspect run")["model"]["head"], "dense");
    assert_outperforms_constant_span(&sandbox);
    assert_moments_are_ranked(&sandbox);
    assert_moment_is_found_in_two_hour_video(&sandbox);
    assert_scoring_weights_are_fitted(&sandbox);
    assert_signals_are_reported_and_unknown_words_score_zero(&sandbox, &["outline", "votes", "matcher"]);
}

#[test]
fn trained_default_model_localizes_and_ranks_moments() {
    let sandbox = Sandbox::new();
    synthetic::write(&sandbox.resolve_path("data"), Layout::CharadesSta, 300, 0).unwrap();
    sandbox.run_command(&format!("train data --out run {WIDTH_16_MODEL_FLAGS}"));
    assert_eq!(sandbox.run_json_command("inspect run")["model"]["head"], "span-map");
    assert_outperforms_constant_span(&sandbox);
    assert_moments_are_ranked(&sandbox);
    assert_moment_is_found_in_two_hour_video(&sandbox);
    assert_signals_are_reported_and_unknown_words_score_zero(&sandbox, &["boundaries", "matcher"]);
}

#[test]
fn span_map_head_reports_a_weight_for_each_fusion_branch() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let feature_flags = write_video_features(&sandbox, 30.0, &[]);
    for (run_name, expected_branch_count) in [("learned_weights", 3), ("co_attention", 4)] {
        sandbox.run_command(&format!(
            "train data --out {run_name} --set model.width=8 --set model.{run_name}=true --epochs 1"
        ));
        let answer =
            sandbox.run_json_command(&format!("find {run_name} {feature_flags} -q 'opens the door'"));
        let weights: Vec<_> =
            answer["fusion_weights"].as_object().unwrap().values().map(get_number).collect();
        assert_eq!(weights.len(), expected_branch_count, "{answer}");
        assert!((weights.iter().sum::<f64>() - 1.0).abs() < 0.01, "{answer}");
    }
}

#[test]
fn default_width_is_halved_for_a_small_dataset_unless_it_is_overridden() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    for (width_flags, expected_width) in [("", 64), ("--set model.width=128", 128)] {
        sandbox.run_command(&format!(
            "train data --out run{expected_width} --epochs 1 --set train.least_steps=1 {width_flags}"
        ));
        assert_eq!(
            sandbox.run_json_command(&format!("inspect run{expected_width}"))["model"]["width"],
            expected_width
        );
    }
}

#[test]
fn run_with_the_dense_head_is_extended_without_naming_its_config() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.run_command("train data --out run --config dense --set model.width=8 --epochs 1");
    sandbox.run_command("train data --out run --set model.width=8 --epochs 2");
    let run = sandbox.run_json_command("inspect run");
    assert_eq!(run["model"]["head"], "dense");
    assert_eq!(run["epochs"], 2);
}

#[test]
fn query_is_not_truncated_after_ten_words() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.run_command("train data --out run --set model.width=8 --epochs 1");
    let feature_flags = write_video_features(&sandbox, 30.0, &[]);
    let query_prefix = "a person ".repeat(6);
    let [door_answer, light_answer] = ["opens the door", "turns on the light"].map(|query_suffix| {
        sandbox.run_json_command(&format!("find run {feature_flags} -q '{query_prefix}{query_suffix}'"))
    });
    assert_eq!(door_answer["cut_off_words"], json!([]));
    assert_ne!(door_answer["relevance"], light_answer["relevance"]);
}

#[test]
fn one_model_learns_short_and_long_moments_in_long_videos() {
    const VIDEO_DURATION_SECONDS: u64 = 900;
    const TEST_VIDEO_COUNT: u64 = 8;
    let sandbox = Sandbox::new();
    let mut table_text = String::from("video,start,end,query,duration,split\n");
    std::fs::create_dir(sandbox.resolve_path("rgb")).unwrap();
    for video_index in 0..60_u64 {
        let create_moment = |action_index: usize, duration_seconds: u64| {
            let start_seconds =
                derive_seed(video_index, action_index as u64) % (VIDEO_DURATION_SECONDS - duration_seconds);
            Moment {
                action_index,
                span: Span::new(start_seconds as f64, (start_seconds + duration_seconds) as f64),
            }
        };
        let is_test_video = video_index < TEST_VIDEO_COUNT;
        let mut moments = vec![create_moment(0, 3), create_moment(1, 3)];
        if is_test_video || video_index.is_multiple_of(5) {
            moments.push(create_moment(TARGET_ACTION_INDEX, 200));
        }
        let rgb_features =
            synthetic::generate_features(VIDEO_DURATION_SECONDS as f64, &moments, video_index).swap_remove(0);
        write_npy(&sandbox.resolve_path(&format!("rgb/{video_index}.npy")), &rgb_features).unwrap();

        for Moment { action_index, span } in moments {
            let split_name = if !is_test_video {
                "train"
            } else if action_index == TARGET_ACTION_INDEX {
                "long"
            } else {
                "short"
            };
            let query = get_action_text(action_index);
            table_text += &format!(
                "{video_index},{},{},{query},{VIDEO_DURATION_SECONDS},{split_name}\n",
                span.start, span.end
            );
        }
    }
    sandbox.write_file("labels.csv", table_text);
    let manifest_text = "allow_shared_videos = true\n\
        [splits]\ntrain = 'labels.csv'\nshort = 'labels.csv'\nlong = 'labels.csv'\n\
        [features]\nrgb = 'rgb'";
    sandbox.write_file("dataset.toml", manifest_text);

    for (run_name, head_flags) in [("span-map", ""), ("dense", DENSE_HEAD_FLAGS)] {
        sandbox.run_command(&format!("train . --out {run_name} {head_flags} {WIDTH_16_MODEL_FLAGS}"));
        for split_name in ["short", "long"] {
            let scores = sandbox.run_json_command(&format!("eval {run_name} . --split {split_name}"));
            assert!(get_number(&scores["miou"]) > 60.0, "{run_name}: {scores}");
        }
    }
}

#[test]
fn segment_count_above_the_span_prior_limit_is_rejected() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments =
        "train data --out run --config dense --set model.width=8 --set features.segments=256 --epochs 1";
    sandbox.assert_command_fails(train_arguments, &["128 segments", "model.outline = false"]);
    sandbox.run_command(&format!("{train_arguments} --set model.outline=false --set train.least_steps=1"));
}
