//! Assignment of queries to splits, and detection of training videos in an evaluation split.

use drft_data::synthetic::Layout;

use super::{count_split_queries, create_custom_dataset, write_split_dataset};
use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains, get_number};

fn format_train_arguments() -> String {
    format!("train custom --out run {WIDTH_8_MODEL_FLAGS} --epochs 1")
}

#[test]
fn video_ids_are_normalized_and_a_two_video_dataset_has_no_validation_split() {
    let table_text = "video,start,end,query\nS0001,1,2,a\ns0001.mp4,3,4,b\nS0002,1,2,c";
    let sandbox = create_custom_dataset(table_text, "[splits]");
    let stderr = sandbox.run_command(&format_train_arguments()).stderr;
    assert_contains(&stderr, &["3 queries in 2 videos", "too few videos"]);
    assert!(!stderr.contains("mIoU"), "{stderr}");
    assert_eq!(sandbox.run_json_command("inspect run")["words"], 3);
}

#[test]
fn split_column_defines_splits_that_the_manifest_omits() {
    let table_text = "video,start,end,query,split\n\
        S0001,1,2,a,train\nS0002,3,4,b,\nS0003,1,2,c,Test\nS0004,1,2,d,validation";
    let sandbox = create_custom_dataset(table_text, "[splits]");
    let report = sandbox.run_json_command("inspect custom");
    let query_counts =
        ["train", "val", "test"].map(|split_name| get_number(&report["splits"][split_name]["queries"]));
    assert_eq!(query_counts, [2.0, 1.0, 1.0]);

    // A run whose run.json has no `implied_splits` key resumes with only the splits in the manifest.
    let train_arguments = format_train_arguments();
    sandbox.write_file("custom/labels.csv", table_text.replace(",validation", ",unused"));
    sandbox.run_command(&train_arguments);
    sandbox.write_file("custom/labels.csv", table_text);
    sandbox.assert_command_fails(&train_arguments, &["different queries"]);
    sandbox.replace_text("run/run.json", r#""implied_splits": true,"#, "");
    assert_contains(&sandbox.run_command(&train_arguments).stderr, &["already finished"]);
}

#[test]
fn split_column_partitions_a_table() {
    let table_text = "video,start,end,query,Split\nS0001,1,2,a,Train\nS0002,3,4,b,train\nS0003,1,2,c,TEST";
    let sandbox = create_custom_dataset(table_text, "[splits]\ntest = 'labels.csv'");
    assert_eq!(count_split_queries(&sandbox, "custom"), [2, 1]);
    sandbox.assert_command_fails(
        "inspect data/annotations/charades_sta_test.txt --split train",
        &["not divided"],
    );
}

#[test]
fn rows_with_an_unknown_split_are_reported() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    write_split_dataset(&sandbox, &["train", "Train", "trian", "trian", "test", "train"], &["train", "test"]);
    let inspect_stdout = sandbox.run_command("inspect custom").stdout;
    let train_stderr = sandbox.run_command(&format_train_arguments()).stderr;
    for output_text in [inspect_stdout, train_stderr] {
        assert_eq!(output_text.matches("are not used").count(), 1, "{output_text}");
        assert_contains(&output_text, &["no split \"trian\"", "2 queries of"]);
    }
}

#[test]
fn evaluation_on_training_videos_is_reported_or_rejected() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let render_report = || {
        sandbox.run_command("report run --out run.html");
        sandbox.read_text("run.html")
    };
    write_split_dataset(&sandbox, &["train"; 5], &["train"]);
    sandbox.run_command(&format_train_arguments());
    assert_eq!(sandbox.run_json_command("eval run custom --split train")["queries"], 5);
    assert_contains(&render_report(), &["5 of these queries are on videos that the model trained on"]);

    write_split_dataset(&sandbox, &["train"; 8], &["train"]);
    assert_contains(&render_report(), &["held out of train: 3 queries", "too few videos for intervals"]);

    write_split_dataset(&sandbox, &[["train"; 4], ["test"; 4]].concat(), &["train", "test"]);
    sandbox.run_command("train custom --init run --out tuned --config small --epochs 1");
    for run_name in ["run", "tuned"] {
        sandbox.assert_command_fails(
            &format!("eval {run_name} custom"),
            &["trained on 1 video of split test: S0004"],
        );
    }
    let manifest_text = sandbox.read_text("custom/dataset.toml");
    sandbox.write_file("custom/dataset.toml", format!("allow_shared_videos = true\n{manifest_text}"));
    assert_contains(&sandbox.run_command("eval run custom").stderr, &["trained on 1 video"]);
}
