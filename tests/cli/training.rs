//! `drft train` on a synthetic dataset, with the paper's regression head.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::process::Stdio;
use std::time::Instant;

use drft_data::synthetic::Layout;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains, get_number, run_process};

/// Returns the content of each file in `directory_path`, by file name.
fn read_directory_files(sandbox: &Sandbox, directory_path: &str) -> BTreeMap<OsString, Vec<u8>> {
    let entries = std::fs::read_dir(sandbox.resolve_path(directory_path)).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect()
}

#[test]
fn train_eval_score_and_find_are_consistent() {
    let sandbox = Sandbox::with_dataset(Layout::ActivityNetCaptions);
    let stderr =
        sandbox.run_command(&format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 2")).stderr;
    assert_contains(&stderr, &["epoch 1/2", "left"]);
    assert!(!stderr.contains('\x1b'), "{stderr}");
    assert_eq!(sandbox.run_json_command("inspect run")["epochs"], 2);

    let eval_scores = sandbox.run_json_command("eval run data --predictions out.jsonl");
    assert_eq!(eval_scores["queries"], 18);
    assert_eq!(eval_scores["constant_span"]["fitted_on"], "train");
    let file_scores = sandbox.run_json_command("score data out.jsonl");
    for key in ["queries", "r1@0.3", "r1@0.5", "r1@0.7", "miou"] {
        assert_eq!(file_scores[key], eval_scores[key], "{key}");
    }
    assert_eq!(sandbox.run_json_command("eval run data --int8")["queries"], 18);
    sandbox.assert_command_fails("train data --out other --int8", &["--int8", "not for training"]);
    assert_ne!(sandbox.run_json_command("eval run data --control zero")["miou"], eval_scores["miou"]);
    sandbox.assert_command_fails(
        "eval run data --predictions data/dataset.toml",
        &["does not contain predictions"],
    );

    // In out.jsonl, the query ids of val_2.json are offset by the query count of val_1.json. They must still match.
    let second_file_scores = sandbox.run_json_command("score data/captions/annotations/val_2.json out.jsonl");
    assert_eq!(second_file_scores["missing"], 0);
    assert_eq!(second_file_scores["unmatched"], 9);

    let predictions = sandbox.read_json_lines("out.jsonl");
    let query = predictions[0]["query"].as_str().unwrap();
    let captions: Value = sandbox.read_text("data/captions/annotations/val_1.json").parse().unwrap();
    let duration_seconds = &captions["v_S0000"]["duration"];
    let feature_arguments = ["depth", "rgb", "flow"]
        .map(|stream_name| format!("{stream_name}=data/features/{stream_name}/S0000.npy"))
        .join(" ");
    let answer = sandbox.run_json_command(&format!(
        "find run --features {feature_arguments} --duration {duration_seconds} -q '{query}'"
    ));
    let expected_end = get_number(&predictions[0]["pred_relevant_windows"][0][1]);
    let actual_end = get_number(&answer["moments"][0]["end"]);
    assert!((actual_end - expected_end).abs() < 1e-3, "expected {expected_end}, got {actual_end}");
}

#[test]
fn run_killed_at_random_times_ends_with_identical_files() {
    const KILL_COUNT: u32 = 20;
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments = format!("train data {WIDTH_8_MODEL_FLAGS} --epochs 30");
    let start_time = Instant::now();
    sandbox.run_command(&format!("{train_arguments} --out uninterrupted"));
    // The delays sum to less than the duration of an uninterrupted run, so every kill interrupts training.
    let max_delay = start_time.elapsed() / KILL_COUNT;

    let interrupted_run_arguments = format!("{train_arguments} --out killed");
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..KILL_COUNT {
        let mut command = sandbox.build_command(&interrupted_run_arguments);
        let mut training_process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        // The process first writes to stderr after it has locked the run directory.
        training_process.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        std::thread::sleep(max_delay.mul_f64(rng.random()));
        training_process.kill().unwrap();
        training_process.wait().unwrap();
    }
    sandbox.run_command(&interrupted_run_arguments);
    assert!(read_directory_files(&sandbox, "killed") == read_directory_files(&sandbox, "uninterrupted"));
}

#[test]
fn errors_name_the_invalid_setting() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.write_file("custom.toml", "base = 'small'\n[model]\nwidht = 8\n");
    for (flags, expected_substrings) in [
        ("--config custom.toml", &["custom.toml", "widht"][..]),
        ("--config smal", &["paper-charades"]),
        ("--set width=8", &["model.width"]),
        ("--set model.width=wide", &["model.width"]),
        ("--config small --set model.width=30", &["multiple"]),
        ("--set train.batch=0", &["train.batch"]),
        ("--set data.streams=rgb,audio", &["audio", "depth"]),
        ("--config small --set data.streams=flow,depth", &["model.anchor"]),
        ("--device tpu", &["tpu", "cpu"]),
    ] {
        sandbox.assert_command_fails(&format!("train data --out run {flags}"), expected_substrings);
    }
}

#[test]
fn finished_run_resumes_with_more_epochs_and_rejects_fewer() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments = format!("train data --out run {WIDTH_8_MODEL_FLAGS} --set train.rate=1e-2");
    sandbox.run_command(&format!("{train_arguments} --epochs 4"));
    let initial_metrics = sandbox.read_text("run/metrics.jsonl");
    sandbox.assert_command_fails(
        &format!("{train_arguments} --epochs 6 --seed 1"),
        &["different settings", "train.seed"],
    );

    let stderr = sandbox.run_command(&format!("{train_arguments} --epochs 6")).stderr;
    assert_contains(&stderr, &["epoch 5/6"]);
    assert!(!stderr.contains("epoch 4/"), "{stderr}");
    assert!(sandbox.read_text("run/metrics.jsonl").starts_with(&initial_metrics));
    let epoch_metrics = sandbox.read_json_lines("run/metrics.jsonl");
    let losses: Vec<_> = epoch_metrics.iter().map(|epoch| get_number(&epoch["losses"]["total"])).collect();
    assert_eq!(losses.len(), 6);
    assert!(losses[4] < losses[1], "{losses:?}");
    assert_eq!(sandbox.run_json_command("inspect run")["finished"], true);
    sandbox.assert_command_fails(
        &format!("{train_arguments} --epochs 4"),
        &["train.epochs: stored 6, requested 4"],
    );
}

#[test]
fn seed_sweep_reports_mean_and_standard_deviation() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments =
        format!("train data --out runs {WIDTH_8_MODEL_FLAGS} --epochs 1 --seed 4 --seeds 2");
    let report = sandbox.run_json_command(&train_arguments);
    let [first_miou, second_miou] = [0, 1].map(|seed_index| get_number(&report["runs"][seed_index]["miou"]));
    assert_ne!(first_miou, second_miou);
    assert_eq!(sandbox.run_json_command("eval runs/seed-5 data")["miou"], second_miou);

    let mean = first_miou.midpoint(second_miou);
    let standard_deviation = (first_miou - second_miou).abs() / 2f64.sqrt();
    let expected_cell = format!("{mean:.1} ± {standard_deviation:.1}");
    assert_contains(&sandbox.run_command(&train_arguments).stdout, &[&expected_cell]);
}

#[test]
fn finished_run_rejects_changed_features() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let train_arguments = format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 1");
    // A Slurm job with one task must run without MPI.
    let slurm_variables = [("PMIX_RANK", "0"), ("SLURM_NTASKS", "1")];
    run_process(sandbox.build_command(&train_arguments).envs(slurm_variables));

    let features_path = "data/features/rgb/S0007.npy";
    let mut npy_bytes = sandbox.read_bytes(features_path);
    let last_value_offset = npy_bytes.len() - size_of::<f32>();
    npy_bytes[last_value_offset] ^= 1;
    sandbox.write_file(features_path, npy_bytes);
    sandbox.assert_command_fails(&train_arguments, &["different queries or features", "--out"]);
}
