//! Tests that text that differs only in its Unicode normalization form is treated as equal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drft_base::Features;
use drft_data::{Annotations, Dataset, DatasetMetadata, Selection, write_npy};

const NFC_TEXT: &str = "caf\u{e9}";
const NFD_TEXT: &str = "cafe\u{301}";

fn write_file(directory: &Path, file_name: &str, content: &str) -> PathBuf {
    let path = directory.join(file_name);
    std::fs::write(&path, content).unwrap();
    path
}

#[test]
fn equivalent_cells_are_equal() {
    let temp_directory = tempfile::tempdir().unwrap();
    let row_text =
        [NFD_TEXT, NFC_TEXT].map(|cell| format!("{cell},{cell}.mp4,1,2,{cell},{cell},{cell}\n")).concat();
    let labels_path = write_file(
        temp_directory.path(),
        "labels.csv",
        &format!("qid,video,start,end,query,category,split\n{row_text}"),
    );
    for split_name in [None, Some(NFC_TEXT), Some(NFD_TEXT), Some("CAF\u{c9}")] {
        let annotations = Annotations::read(&labels_path, split_name, &DatasetMetadata::default()).unwrap();
        assert_eq!(annotations.queries.len(), 2);
        assert_eq!(annotations.queries[0], annotations.queries[1]);
        assert_eq!(annotations.queries[0].category.as_deref(), Some(NFC_TEXT));
        assert_eq!(annotations.split_names, BTreeSet::from([NFC_TEXT.to_owned()]));
        // A video id may be a file name, so it retains its first normalization form.
        assert_eq!(annotations.queries[0].video, format!("{NFD_TEXT}.mp4"));
    }
}

#[test]
fn equivalent_column_names_produce_equal_results() {
    let temp_directory = tempfile::tempdir().unwrap();
    let [nfc_result, nfd_result] = ["vid\u{e9}o", "vide\u{301}o"].map(|column_name| {
        let labels_path = write_file(
            temp_directory.path(),
            "labels.csv",
            &format!("{column_name},start,end,query\na,1,2,sits\n"),
        );
        Annotations::read(&labels_path, None, &DatasetMetadata::default()).map_err(|error| error.to_string())
    });
    assert_eq!(nfc_result, nfd_result);
}

#[test]
fn metadata_files_are_merged_by_equivalent_video_id() {
    let temp_directory = tempfile::tempdir().unwrap();
    let metadata = DatasetMetadata::read(&[
        write_file(temp_directory.path(), "durations.csv", &format!("video,duration\n{NFC_TEXT},30\n")),
        write_file(
            temp_directory.path(),
            "categories.csv",
            &format!("video,duration,category\n{NFD_TEXT},,{NFD_TEXT}\n"),
        ),
    ])
    .unwrap();
    let labels_path = write_file(temp_directory.path(), "labels.txt", &format!("{NFD_TEXT} 1 2##sits\n"));
    let queries = Annotations::read(&labels_path, None, &metadata).unwrap().queries;
    assert_eq!(queries[0].duration, 30.0);
    assert_eq!(queries[0].category.as_deref(), Some(NFC_TEXT));
}

#[test]
fn dataset_splits_and_features_are_found_by_equivalent_names() {
    let temp_directory = tempfile::tempdir().unwrap();
    let root_directory = temp_directory.path();
    std::fs::create_dir(root_directory.join("rgb")).unwrap();
    write_npy(&root_directory.join(format!("rgb/{NFD_TEXT}.npy")), &Features::new(vec![1.0; 6], 2).unwrap())
        .unwrap();
    write_file(
        root_directory,
        "labels.csv",
        &format!("video,start,end,duration,query,split\n{NFC_TEXT},1,2,30,sits,{NFC_TEXT}\n"),
    );
    write_file(
        root_directory,
        "dataset.toml",
        &format!("[splits]\n\"{NFD_TEXT}\" = \"labels.csv\"\n[features]\nrgb = \"rgb\"\n"),
    );

    let selection = Selection { split_names: vec![NFC_TEXT.into()], ..Selection::default() };
    let corpus = Dataset::open(root_directory).unwrap().check(&selection).unwrap();
    let video_id = &corpus.split(NFD_TEXT).unwrap().queries[0].video;
    assert_eq!(corpus.features(video_id).unwrap()[0].rows(), 3);
}
