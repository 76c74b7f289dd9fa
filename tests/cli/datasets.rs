//! Dataset discovery, splits and validation.

mod layouts;
mod splits;
mod validation;

use drft_data::synthetic::Layout;
use serde_json::json;

use crate::sandbox::Sandbox;

/// Asserts that `dataset_path` has no validation errors, and returns the query counts of its `train` and `test` splits.
fn count_split_queries(sandbox: &Sandbox, dataset_path: &str) -> [u64; 2] {
    let report = sandbox.run_json_command(&format!("inspect {dataset_path}"));
    assert_eq!(report["problems"], json!([]));
    ["train", "test"].map(|split_name| report["splits"][split_name]["queries"].as_u64().unwrap())
}

/// Creates the dataset `custom` from the synthetic RGB features, with `table_text` as its `train` split.
///
/// `manifest_prefix` is the start of the manifest, and must end inside the `[splits]` table.
fn create_custom_dataset(table_text: &str, manifest_prefix: &str) -> Sandbox {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.write_file("custom/labels.csv", table_text);
    let manifest_suffix =
        "train = 'labels.csv'\n[features]\nrgb = { path = '../data/features/rgb', rows_per_second = 1.5 }";
    sandbox.write_file("custom/dataset.toml", format!("{manifest_prefix}\n{manifest_suffix}"));
    sandbox
}

/// Writes the dataset `custom`, with one label for each of the first `video_split_names.len()` synthetic videos.
///
/// `video_split_names` is the table's `split` column, and `manifest_split_names` lists the splits that the manifest
/// declares.
fn write_split_dataset(sandbox: &Sandbox, video_split_names: &[&str], manifest_split_names: &[&str]) {
    let mut table_text = String::from("video,start,end,query,duration,split\n");
    for (video_index, split_name) in video_split_names.iter().enumerate() {
        table_text += &format!("S{video_index:04},1,5,a door,30,{split_name}\n");
    }
    sandbox.write_file("custom/labels.csv", table_text);

    let mut manifest_text = String::from("[splits]\n");
    for split_name in manifest_split_names {
        manifest_text += &format!("{split_name} = 'labels.csv'\n");
    }
    manifest_text += "[features]\nrgb = '../data/features/rgb'";
    sandbox.write_file("custom/dataset.toml", manifest_text);
}
