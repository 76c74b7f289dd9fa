//! `drft report` and `drft ablate`.

use drft_data::synthetic::Layout;

use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, get_number};

#[test]
fn report_is_one_self_contained_html_file_with_escaped_queries() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.replace_text("data/annotations/charades_sta_test.txt", "##", "##<script>alert(1)</script> ");
    sandbox.run_command(&format!("train data --out run {WIDTH_8_MODEL_FLAGS} --epochs 2"));
    sandbox.create_parent_directory("pages/run.html");
    sandbox.run_command("report run --out pages/run.html");
    assert_eq!(sandbox.count_directory_entries("pages"), 1);

    let html = sandbox.read_text("pages/run.html");
    let scores = sandbox.run_json_command("eval run data");
    let model_cell = format!("<td>{:.1} <small>", get_number(&scores["miou"]));
    let baseline_cell = format!("<td>{:.1} <small>", get_number(&scores["constant_span"]["miou"]));
    for expected_substring in [
        "Learning curves",
        "shuffled",
        "Worst answers",
        "weight of rgb",
        "&lt;script&gt;alert(1)",
        model_cell.as_str(),
        baseline_cell.as_str(),
    ] {
        assert!(html.contains(expected_substring), "the report does not contain {expected_substring:?}");
    }
    for forbidden_substring in ["<script", "src=", "href=", "url(", "@import", "NaN"] {
        assert!(!html.contains(forbidden_substring), "the report contains {forbidden_substring:?}");
    }

    // `--out` overwrites an existing file only if that file is a report.
    sandbox.run_command("report run --out pages/run.html");
    sandbox.assert_command_fails("report run --out data/dataset.toml", &["not a page that drft wrote"]);

    sandbox.move_path("data", "moved");
    sandbox.assert_command_fails("report run --out pages/run.html", &["--dataset"]);
    sandbox.run_command("report run --out pages/moved.html --dataset moved");
    assert!(sandbox.read_text("pages/moved.html") == html);
}

#[test]
fn ablate_prints_mean_and_standard_deviation_for_each_variant() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    let ablate_arguments = format!(
        "ablate data --out table {WIDTH_8_MODEL_FLAGS} --set data.streams=rgb,flow --epochs 1 --seeds 2"
    );
    let markdown_table = sandbox.run_command(&ablate_arguments).stdout;
    let table_rows: Vec<Vec<_>> = markdown_table
        .lines()
        .map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
        .collect();
    assert_eq!(table_rows[0], ["test", "R1@0.3", "R1@0.5", "R1@0.7", "mIoU", "mAP"]);
    let variant_names: Vec<_> = table_rows[2..].iter().map(|row| row[0]).collect();
    assert_eq!(
        variant_names,
        [
            "full model",
            "rgb alone",
            "flow alone",
            "all streams averaged",
            "without co-attention",
            "flow as the anchor",
            "equal fusion weights",
            "without the contrastive loss"
        ]
    );

    let [first_miou, second_miou] = [0, 1].map(|seed| {
        get_number(&sandbox.run_json_command(&format!("eval table/full-model-{seed} data"))["miou"])
    });
    let mean = (first_miou + second_miou) / 2.0;
    let standard_deviation = (first_miou - second_miou).abs() / 2f64.sqrt();
    assert_eq!(table_rows[2][4], format!("{mean:.1} ± {standard_deviation:.1}"));
    let flow_run = sandbox.run_json_command("inspect table/flow-alone-1");
    assert_eq!(flow_run["config"]["data"]["streams"][0], "flow");
    assert_eq!(get_number(&sandbox.run_json_command(&ablate_arguments)[0]["runs"][1]["miou"]), second_miou);
}
