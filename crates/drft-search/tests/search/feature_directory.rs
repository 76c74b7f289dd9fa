//! Completeness checks and conflict detection in a directory of extracted features.

use std::collections::BTreeMap;
use std::fs;

use drft_base::{Features, Recipe};
use drft_data::{Dataset, Selection};
use drft_search::FeatureFolder;
use drft_video::{Extracted, load_recipe};

use crate::support::{assert_error_contains, truncate_file};

/// Returns the `fast` recipe, with a placeholder hash for each network.
fn create_recipe() -> Recipe {
    let mut recipe = load_recipe("fast").unwrap();
    recipe.weights =
        recipe.networks().into_iter().map(|network_name| (network_name.to_owned(), "a".repeat(64))).collect();
    recipe
}

/// Returns the features of a 4-second video, with 8 rows of 3 channels in each stream.
fn create_features() -> Extracted {
    let stream_features = Features::new((0..24u8).map(f32::from).collect(), 3).unwrap();
    Extracted {
        duration: 4.0,
        damage: Vec::new(),
        streams: create_recipe()
            .streams
            .into_iter()
            .map(|stream_name| (stream_name, stream_features.clone()))
            .collect(),
    }
}

#[test]
fn reopened_directory_lists_only_complete_videos() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let output_directory = temporary_directory.path();
    let feature_directory = FeatureFolder::open(output_directory, &create_recipe()).unwrap();
    for video_id in ["complete v1.2", "missing_record", "missing_stream", "truncated_stream"] {
        feature_directory.write_video_features(video_id, "77", &create_features()).unwrap();
    }
    fs::remove_file(output_directory.join("videos/missing_record.json")).unwrap();
    fs::remove_file(output_directory.join("flow/missing_stream.npy")).unwrap();
    truncate_file(&output_directory.join("rgb/truncated_stream.npy"), 150);

    let feature_directory = FeatureFolder::open(output_directory, &create_recipe()).unwrap();
    let expected_content_hashes = BTreeMap::from([("complete v1.2".to_owned(), "77".to_owned())]);
    assert_eq!(feature_directory.list_content_hashes().unwrap(), expected_content_hashes);
    assert_eq!(feature_directory.read_video_features("complete v1.2").unwrap(), Some(create_features()));
    assert_eq!(feature_directory.read_video_features("missing_record").unwrap(), None);
    assert_eq!(feature_directory.read_video_features("missing_stream").unwrap(), None);
}

#[test]
fn open_rejects_a_different_recipe() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let output_directory = temporary_directory.path();
    FeatureFolder::open(output_directory, &create_recipe()).unwrap();
    let mut retrained_recipe = create_recipe();
    retrained_recipe.weights.insert("midas".into(), "b".repeat(64));
    for (recipe, expected_substrings) in [
        (Recipe { fps: 30.0, ..create_recipe() }, ["another recipe", "fps"]),
        (Recipe { flow_iteration_count: 3, ..create_recipe() }, ["another recipe", "flow_iterations"]),
        (Recipe { streams: vec!["rgb".into()], ..create_recipe() }, ["another recipe", "streams"]),
        (retrained_recipe, ["another recipe", "midas"]),
    ] {
        assert_error_contains(FeatureFolder::open(output_directory, &recipe), &expected_substrings);
    }
    FeatureFolder::open(output_directory, &create_recipe()).unwrap();
}

#[test]
fn open_rejects_features_without_a_recipe_file() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let output_directory = temporary_directory.path();
    let feature_directory = FeatureFolder::open(output_directory, &create_recipe()).unwrap();
    feature_directory.write_video_features("a", "1", &create_features()).unwrap();
    fs::remove_file(output_directory.join("recipe.json")).unwrap();
    assert_error_contains(FeatureFolder::open(output_directory, &create_recipe()), &["another program"]);
}

#[test]
fn open_rejects_user_files_that_extraction_would_overwrite() {
    for relative_path in ["videos/kitchen.json", "durations.json"] {
        let temporary_directory = tempfile::tempdir().unwrap();
        let output_directory = temporary_directory.path();
        fs::create_dir(output_directory.join("videos")).unwrap();
        fs::write(output_directory.join(relative_path), "user data").unwrap();
        assert_error_contains(
            FeatureFolder::open(output_directory, &create_recipe()),
            &["another program", relative_path],
        );
    }
}

#[test]
fn directory_with_a_manifest_and_labels_is_a_dataset() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let output_directory = temporary_directory.path();
    let feature_directory = FeatureFolder::open(output_directory, &create_recipe()).unwrap();
    feature_directory.write_video_features("kitchen", "1", &create_features()).unwrap();
    feature_directory.write_manifest(&mut |_| {}).unwrap();
    fs::write(output_directory.join("labels.csv"), "video,start,end,query\nkitchen,1,2,a door opens\n")
        .unwrap();

    let dataset = Dataset::open(output_directory).unwrap();
    let corpus = dataset.check(&Selection::default()).unwrap();
    let query = &corpus.split("train").unwrap().queries[0];
    assert_eq!(corpus.features(&query.video).unwrap().len(), 3);
}
