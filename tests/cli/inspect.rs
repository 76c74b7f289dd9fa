//! `drft inspect` on feature files, annotation files and videos.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_contains};
use crate::video_fixtures::create_sandbox_with_videos;

const ABSOLUTE_TOLERANCE: f64 = 1e-4;

/// Returns true if `actual` and `expected` are numbers that differ by at most `ABSOLUTE_TOLERANCE`, or arrays of
/// such numbers.
fn is_within_tolerance(actual: &Value, expected: &Value) -> bool {
    if let (Value::Array(actual_elements), Value::Array(expected_elements)) = (actual, expected) {
        return actual_elements.len() == expected_elements.len()
            && actual_elements
                .iter()
                .zip(expected_elements)
                .all(|(actual, expected)| is_within_tolerance(actual, expected));
    }
    actual
        .as_f64()
        .zip(expected.as_f64())
        .is_some_and(|(actual, expected)| (actual - expected).abs() <= ABSOLUTE_TOLERANCE)
}

/// Returns the strings in the array `test_case[key]`, or an empty vector if `key` is absent.
fn get_strings<'a>(test_case: &'a Value, key: &str) -> Vec<&'a str> {
    test_case[key].as_array().into_iter().flatten().map(|element| element.as_str().unwrap()).collect()
}

/// Asserts that `drft inspect` produces the expected output for every test case in
/// `tests/fixtures/DIRECTORY_NAME/expected.jsonl`.
///
/// A test case has the expected JSON fields under the key `want`, or the expected substrings of stderr under `error`.
fn assert_fixture_cases(directory_name: &str) {
    let sandbox = Sandbox::with_fixtures(directory_name);
    for test_case in sandbox.read_json_lines("expected.jsonl") {
        let flags = get_strings(&test_case, "flags").join(" ");
        let arguments = format!("inspect {} {flags}", test_case["path"].as_str().unwrap());
        if let Some(expected_fields) = test_case["want"].as_object() {
            let actual = sandbox.run_json_command(&arguments);
            for (key, expected) in expected_fields {
                assert!(
                    is_within_tolerance(&actual[key], expected),
                    "{arguments}: expected {key} = {expected} in {actual}"
                );
            }
        } else {
            sandbox.assert_command_fails(&arguments, &get_strings(&test_case, "error"));
        }
    }
}

#[test]
fn valid_and_malformed_inputs_produce_the_expected_reports() {
    assert_fixture_cases("inputs");
}

#[test]
fn feature_formats_and_layouts_produce_the_expected_reports() {
    assert_fixture_cases("formats");
}

#[test]
fn crop_averaging_is_reported() {
    let output = Sandbox::with_fixtures("inputs").run_command("inspect ten_crops.npy");
    assert_contains(&output.stdout, &["average of 10 crops"]);
}

#[test]
fn spans_are_clamped_to_metadata_durations() {
    let sandbox = Sandbox::with_fixtures("inputs");
    sandbox.write_file("lengths.csv", "id,actions,length\nAAAAA,c001 1.50 8.00;c002 1.5 8,20\nBBBBB,,90\n");
    let report = sandbox.run_json_command("inspect charades.txt --metadata lengths.csv");
    assert_eq!(report["clamped"], 1);
    assert_eq!(report["with_category"], 1);
}

#[test]
fn xlsx_workbook_is_read_as_labels_and_not_as_a_zip_archive() {
    let sandbox = Sandbox::with_fixtures("../../crates/drft-data/tests/fixtures");
    assert_eq!(sandbox.run_json_command("inspect labels.xlsx")["queries"], 2);
}

#[test]
fn video_is_inspected_regardless_of_its_extension() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    sandbox.move_path("videos/1/cam.mp4", "video.bin");
    let report = sandbox.run_json_command("inspect video.bin");
    let expected_fields =
        json!({"duration": 16.0, "track": 0, "width": 64, "height": 48, "rate": 5.0, "damage": []});
    for (key, expected) in expected_fields.as_object().unwrap() {
        assert_eq!(&report[key], expected, "{key} in {report}");
    }
}
