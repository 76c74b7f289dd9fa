//! Word features, the directory layouts that have them, and files of absent queries.

use std::path::Path;

use drft_base::Features;
use drft_data::{AbsentQueries, Corpus, Dataset, Query, QueryId, Result, Selection, write_npy};
use serde_json::json;

const MANIFEST_TABLES: &str =
    "[splits]\ntrain = \"train.jsonl\"\ntest = \"test.jsonl\"\n[features]\nrgb = \"rgb\"\n";

fn write_file(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Writes 3 rows of `dim` channels, all equal to `value`.
fn write_array(path: &Path, value: f32, dim: usize) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    write_npy(path, &Features::new(vec![value; 3 * dim], dim).unwrap()).unwrap();
}

fn format_query(query_id: u64, video_id: &str, sentence: &str, end_seconds: f64) -> String {
    let query_json = json!({
        "qid": query_id, "vid": video_id, "query": sentence, "duration": 3.0, "relevant_windows": [[0.0, end_seconds]],
    });
    format!("{query_json}\n")
}

/// Writes the features of the videos `a` and `b` to `directory`.
fn write_video_features(directory: &Path) {
    write_array(&directory.join("a.npy"), 0.0, 2);
    write_array(&directory.join("b.npy"), 0.0, 2);
}

/// Writes the features of the queries 1 and 2, whose values are their ids, to `directory`.
fn write_word_features(directory: &Path, file_name_prefix: &str, dim: usize) {
    write_array(&directory.join(format!("{file_name_prefix}1.npy")), 1.0, dim);
    write_array(&directory.join(format!("{file_name_prefix}2.npy")), 2.0, dim);
}

fn write_annotations(train_path: &Path, test_path: &Path) {
    write_file(train_path, &format_query(1, "a", "open the door", 2.0));
    write_file(test_path, &format_query(2, "b", "sit down", 2.0));
}

/// Creates a dataset whose `dataset.toml` does not name its `txt_clip` directory.
fn create_dataset() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    write_file(&root.join("dataset.toml"), MANIFEST_TABLES);
    write_annotations(&root.join("train.jsonl"), &root.join("test.jsonl"));
    write_video_features(&root.join("rgb"));
    write_word_features(&root.join("txt_clip"), "", 4);
    directory
}

fn open_corpus(path: &Path, required_dim: Option<usize>) -> Result<Corpus> {
    let dataset = Dataset::open(path)?;
    dataset.check(&Selection::default())?.with_word_features(&dataset, required_dim)
}

fn read_first_value(corpus: &Corpus, query: &Query) -> f32 {
    corpus.word_features().unwrap().read_query_features(query).unwrap().values()[0]
}

#[track_caller]
fn assert_open_fails(path: &Path, required_dim: Option<usize>, expected_substring: &str) {
    let Err(error) = open_corpus(path, required_dim) else { panic!("expected an error") };
    assert!(error.to_string().contains(expected_substring), "{error}");
}

#[test]
fn directory_beside_the_annotations_is_read_by_query_id() {
    let directory = create_dataset();
    let corpus = open_corpus(directory.path(), None).unwrap();
    assert_eq!(read_first_value(&corpus, &corpus.split("train").unwrap().queries[0]), 1.0);
    assert_eq!(read_first_value(&corpus, &corpus.split("test").unwrap().queries[0]), 2.0);
    assert_eq!(corpus.word_features().unwrap().encoder_name(), None);
}

#[test]
fn manifest_names_the_directory_and_the_encoder() {
    let directory = create_dataset();
    write_word_features(&directory.path().join("words"), "", 6);
    let manifest_text =
        format!("word_features = {{ path = \"words\", encoder = \"a/b\" }}\n{MANIFEST_TABLES}");
    write_file(&directory.path().join("dataset.toml"), &manifest_text);
    let corpus = open_corpus(directory.path(), None).unwrap();
    assert_eq!(corpus.word_features().unwrap().dim(), 6);
    assert_eq!(corpus.word_features().unwrap().encoder_name(), Some("a/b"));
}

#[test]
fn missing_corrupt_and_mismatched_files_are_errors() {
    let directory = create_dataset();
    assert_open_fails(directory.path(), Some(8), "have 4 channels, expected 8");
    let feature_path = directory.path().join("txt_clip/2.npy");
    write_file(&feature_path, "not an array");
    assert_open_fails(directory.path(), None, "2.npy");
    std::fs::remove_file(feature_path).unwrap();
    assert_open_fails(directory.path(), None, "no word feature file for query 2");
}

#[test]
fn id_shared_by_different_sentences_is_an_error() {
    let directory = create_dataset();
    write_file(&directory.path().join("test.jsonl"), &format_query(1, "b", "sit down", 2.0));
    assert_open_fails(directory.path(), None, "the query id 1 belongs to different sentences");
}

#[test]
fn absent_queries_read_only_the_features_of_their_own_sentence() {
    let directory = create_dataset();
    let corpus = open_corpus(directory.path(), None).unwrap();
    let absent_query_path = directory.path().join("negatives.jsonl");
    let lines = [
        format_query(2, "b", "sit down", 2.0),
        format_query(2, "b", "open the door", 0.0),
        format_query(1, "b", "an eagle hunts", 0.0),
        format_query(2, "a", "sit down", 0.0),
    ];
    write_file(&absent_query_path, &lines.concat());
    let present_queries = &corpus.split("test").unwrap().queries;
    let absent_queries = AbsentQueries::read(&absent_query_path, present_queries).unwrap();
    assert_eq!(absent_queries.queries.len(), 2);
    assert_eq!(absent_queries.skipped_query_count, 1);
    assert_eq!(read_first_value(&corpus, &absent_queries.queries[0]), 1.0);
    assert_eq!(absent_queries.queries[1].id, QueryId::Number(1));
    assert!(!corpus.word_features().unwrap().contains(&absent_queries.queries[1]));
    assert!(AbsentQueries::read(&directory.path().join("test.jsonl"), present_queries).is_err());
}

#[test]
fn univtg_directory_needs_no_manifest() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    write_annotations(&root.join("metadata/nlq_train.jsonl"), &root.join("metadata/nlq_val.jsonl"));
    write_file(&root.join("metadata/pretraining_val.jsonl"), &format_query(9, "c", "run", 2.0));
    write_video_features(&root.join("vid_clip"));
    write_video_features(&root.join("vid_slowfast"));
    write_word_features(&root.join("txt_clip"), "", 512);
    assert!(Dataset::open(root).unwrap().stream_names().eq(["rgb", "motion"]));
    let corpus = open_corpus(root, None).unwrap();
    assert_eq!(read_first_value(&corpus, &corpus.split("val").unwrap().queries[0]), 2.0);
    assert_eq!(corpus.word_features().unwrap().encoder_name(), Some("openai/clip-vit-base-patch32"));
}

#[test]
fn lighthouse_dataset_opens_from_either_of_its_directories() {
    let directory = tempfile::tempdir().unwrap();
    let annotation_directory = directory.path().join("data/qvhighlight");
    let feature_directory = directory.path().join("features/QVHighlight");
    write_annotations(
        &annotation_directory.join("highlight_train_release.jsonl"),
        &annotation_directory.join("highlight_val_release.jsonl"),
    );
    let unlabeled_query = json!({"qid": 3, "vid": "c", "query": "run", "duration": 3.0});
    write_file(&annotation_directory.join("highlight_test_release.jsonl"), &unlabeled_query.to_string());
    write_file(&annotation_directory.join("subs_train.jsonl"), &format_query(9, "c", "run", 2.0));
    write_video_features(&feature_directory.join("clip"));
    write_word_features(&feature_directory.join("clip_text"), "qid", 4);
    write_word_features(&feature_directory.join("clip_text_subs_train"), "qid", 6);
    for path in [annotation_directory, feature_directory] {
        let corpus = open_corpus(&path, Some(4)).unwrap();
        assert!(corpus.splits().iter().map(|split| split.name.as_str()).eq(["train", "val"]));
        assert_eq!(read_first_value(&corpus, &corpus.split("val").unwrap().queries[0]), 2.0);
    }
}
