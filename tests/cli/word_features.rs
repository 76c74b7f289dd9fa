//! Training, evaluation and search with precomputed word features.

use std::path::{Path, PathBuf};

use drft_core::Device;
use drft_core::text::SentenceEncoder;
use drft_data::synthetic::Layout;
use drft_data::{Dataset, write_npy};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, get_number};

const FIND_ARGUMENTS: &str = "find run --features rgb=univtg/vid_clip/S0000.npy \
    motion=univtg/vid_slowfast/S0000.npy --duration 30 -q 'a zebra opens the door'";

fn get_encoder_directory(fixture_name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/drft-core/tests/fixtures").join(fixture_name)
}

fn format_encoder_flag(fixture_name: &str) -> String {
    format!("--text-encoder '{}'", get_encoder_directory(fixture_name).display())
}

fn write_json_lines(sandbox: &Sandbox, relative_path: &str, values: &[Value]) {
    let lines: Vec<String> = values.iter().map(Value::to_string).collect();
    sandbox.write_file(relative_path, lines.join("\n"));
}

/// Creates a sandbox with a synthetic dataset in UniVTG's layout, whose word features are from the tiny CLIP model.
fn create_sandbox_with_word_features() -> Sandbox {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let encoder = SentenceEncoder::load(&get_encoder_directory("tiny-clip"), &Device::flex()).unwrap();
    let dataset = Dataset::open(sandbox.resolve_path("data")).unwrap();
    for (split_name, annotations) in dataset.splits() {
        let mut query_records = Vec::new();
        for query in &annotations.queries {
            let query_id = format!("{split_name}{}", query.id);
            let feature_path = format!("univtg/txt_clip/{query_id}.npy");
            sandbox.create_parent_directory(&feature_path);
            let features = encoder.compute_token_features(&query.sentence).unwrap();
            write_npy(&sandbox.resolve_path(&feature_path), &features).unwrap();
            let spans = [[query.windows[0].start, query.windows[0].end]];
            query_records.push(json!({
                "qid": query_id, "vid": query.video, "query": query.sentence, "duration": query.duration,
                "relevant_windows": spans,
            }));
        }
        write_json_lines(&sandbox, &format!("univtg/metadata/synthetic_{split_name}.jsonl"), &query_records);
    }
    sandbox.move_path("data/features/rgb", "univtg/vid_clip");
    sandbox.move_path("data/features/flow", "univtg/vid_slowfast");
    sandbox
}

fn format_train_arguments(dataset_path: &str, run_name: &str) -> String {
    format!("train {dataset_path} --out {run_name} {WIDTH_8_MODEL_FLAGS} --epochs 1")
}

#[test]
fn model_answers_new_sentences_only_through_its_own_encoder() {
    let sandbox = create_sandbox_with_word_features();
    let train_arguments =
        format!("{} --set data.word_features=true", format_train_arguments("univtg", "run"));
    sandbox.run_command(&train_arguments);
    assert_eq!(sandbox.run_json_command("inspect run")["word_features"]["dim"], 8);
    sandbox.assert_command_fails(FIND_ARGUMENTS, &["text encoder", "--text-encoder"]);
    sandbox.assert_command_fails(
        &format!("{FIND_ARGUMENTS} {}", format_encoder_flag("tiny-bert")),
        &["did not compute the word features"],
    );
    sandbox.assert_command_fails(
        &format!("{FIND_ARGUMENTS} --text-encoder drft-tests/uncached --offline"),
        &["downloads are disabled"],
    );
    let answer = sandbox.run_json_command(&format!("{FIND_ARGUMENTS} {}", format_encoder_flag("tiny-clip")));
    assert!(!answer["moments"].as_array().unwrap().is_empty(), "{answer}");

    let stored_feature_scores = sandbox.run_json_command("eval run univtg");
    sandbox.move_path("univtg/txt_clip/train0.npy", "train0.npy");
    sandbox.assert_command_fails(&train_arguments, &["no word feature file for query train0"]);
    sandbox.move_path("univtg/txt_clip", "txt_clip");
    let encoder_scores =
        sandbox.run_json_command(&format!("eval run univtg {}", format_encoder_flag("tiny-clip")));
    assert!((get_number(&encoder_scores["miou"]) - get_number(&stored_feature_scores["miou"])).abs() < 1e-3);
}

#[test]
fn word_features_are_ignored_unless_the_config_selects_them() {
    let sandbox = create_sandbox_with_word_features();
    sandbox.move_path("univtg/txt_clip/train0.npy", "train0.npy");
    sandbox
        .run_command(&format!("{} --set data.word_features=false", format_train_arguments("univtg", "run")));
    assert!(sandbox.run_json_command("inspect run")["word_features"].is_null());
    sandbox.run_command(FIND_ARGUMENTS);
}

#[test]
fn absent_queries_are_read_from_a_file() {
    let sandbox = create_sandbox_with_word_features();
    sandbox
        .run_command("train univtg --out run --set model.width=16 --set data.word_features=true --epochs 1");
    assert!(sandbox.run_json_command("eval --absent run univtg")["auc"].is_number());

    let mut absent_query = sandbox.read_json_lines("univtg/metadata/synthetic_train.jsonl").swap_remove(0);
    absent_query["vid"] = json!("S0000");
    absent_query["relevant_windows"] = json!([[0, 0]]);
    sandbox.write_file("absent.jsonl", absent_query.to_string());
    let eval_arguments = "eval run univtg --absent absent.jsonl";
    let scores = sandbox.run_json_command(eval_arguments);
    assert_eq!(scores["absent_queries"], 1);
    assert!((0.0..=1.0).contains(&get_number(&scores["auc"])), "{scores}");

    absent_query["query"] = json!("an eagle hunts a hare");
    sandbox.write_file("absent.jsonl", absent_query.to_string());
    sandbox.assert_command_fails(eval_arguments, &["--text-encoder"]);
    let scores = sandbox.run_json_command(&format!("{eval_arguments} {}", format_encoder_flag("tiny-clip")));
    assert!(scores["auc"].is_number(), "{scores}");
}
