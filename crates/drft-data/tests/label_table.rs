//! Tests row edits of a label table, including concurrent external modifications.

use std::path::{Path, PathBuf};

use drft_base::Span;
use drft_data::{Annotations, DatasetMetadata, LabelTable, LabelTableError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A spreadsheet export in a German locale, with a title line, an additional column and an empty row.
const GERMAN_TABLE_TEXT: &str = "\u{feff}Urlaub 2026\r\nNote;Query;Video;Start;End\r\n\"gut; sehr\";waves;a.mp4;0:01,5;4\r\n;;;;\r\n  x ;jumps;b.mp4;2;3,25";
const HEADER_LINE: &str = "video,start,end,query\n";

fn create_table_file(table_text: &str) -> (tempfile::TempDir, PathBuf) {
    let temp_directory = tempfile::tempdir().unwrap();
    let table_path = temp_directory.path().join("labels.csv");
    std::fs::write(&table_path, table_text).unwrap();
    (temp_directory, table_path)
}

fn open_table(table_path: &Path) -> LabelTable {
    LabelTable::open(table_path).unwrap()
}

fn read_table_text(table_path: &Path) -> String {
    std::fs::read_to_string(table_path).unwrap()
}

#[test]
fn edits_change_only_their_row_and_are_reverted_byte_for_byte() {
    let (_temp_directory, table_path) = create_table_file(GERMAN_TABLE_TEXT);
    let mut table = open_table(&table_path);
    let original_labels = table.labels().to_vec();
    assert_eq!(original_labels.iter().map(|label| label.line_number).collect::<Vec<_>>(), [3, 5]);
    table.append_label("-c.mp4", Span::new(1.234, 5.0), " =1+1;  now").unwrap();
    table.update_label(0, Span::new(1.5, 4.5), "waves twice").unwrap();
    table.remove_label(1).unwrap();
    let expected_text = "\u{feff}Urlaub 2026\r\nNote;Query;Video;Start;End\r\n\"gut; sehr\";waves twice;a.mp4;0:01,5;4,5\r\n;;;;\r\n;\"'=1+1; now\";'-c.mp4;1,2340;5\r\n";
    assert_eq!(read_table_text(&table_path), expected_text);
    let query = &Annotations::read(&table_path, None, &DatasetMetadata::default()).unwrap().queries[1];
    assert_eq!((&*query.video, &*query.sentence, query.windows[0].start), ("-c.mp4", "=1+1; now", 1.234));

    table.insert_label(1, &original_labels[1]).unwrap();
    table.restore_label(0, &original_labels[0]).unwrap();
    table.remove_label(2).unwrap();
    assert_eq!(read_table_text(&table_path), format!("{GERMAN_TABLE_TEXT}\r\n"));
}

#[test]
fn content_hash_depends_on_cells_and_not_on_position_or_quoting() {
    let (_temp_directory, table_path) =
        create_table_file(&format!("{HEADER_LINE}a,1,2,waves\nb,1,2,jumps\n"));
    let original_labels = open_table(&table_path).labels().to_vec();
    std::fs::write(&table_path, "video,start,end,query,note\nb,1,2,\"jumps\",\na,1,2,waves,checked\n")
        .unwrap();
    let mut table = open_table(&table_path);
    assert_eq!(table.labels()[0].content_hash, original_labels[1].content_hash);
    assert_ne!(table.labels()[1].content_hash, original_labels[0].content_hash);
    assert!(matches!(
        table.restore_label(1, &original_labels[0]),
        Err(LabelTableError::ColumnsChanged { .. })
    ));
    assert!(matches!(
        table.remove_label(2),
        Err(LabelTableError::RowOutOfRange { row_index: 2, row_count: 2, .. })
    ));
}

#[test]
fn external_edit_after_open_is_not_overwritten() {
    let (_temp_directory, table_path) = create_table_file(HEADER_LINE);
    let mut table = LabelTable::open_locked(&table_path).unwrap();
    let external_text = format!("{HEADER_LINE}a,1,2,external\n");
    std::fs::write(&table_path, &external_text).unwrap();
    let append_result = table.append_label("b", Span::new(0.0, 1.0), "sits");
    assert!(matches!(append_result, Err(LabelTableError::ModifiedConcurrently { .. })));
    assert_eq!(read_table_text(&table_path), external_text);
    assert!(!table.get_sidecar_path("staged").exists());
}

#[test]
fn concurrent_writers_with_different_paths_preserve_all_rows() {
    let (temp_directory, table_path) = create_table_file(HEADER_LINE);
    std::fs::create_dir(temp_directory.path().join("child")).unwrap();
    let mut writer_paths = vec![table_path.clone()];
    writer_paths.push(temp_directory.path().join("child/../labels.csv"));
    #[cfg(unix)]
    {
        let link_path = temp_directory.path().join("child/link.csv");
        std::os::unix::fs::symlink("../labels.csv", &link_path).unwrap();
        writer_paths.push(link_path);
    }
    std::thread::scope(|scope| {
        for writer_path in &writer_paths {
            scope.spawn(move || {
                for _ in 0..10 {
                    let mut table = LabelTable::open_locked(writer_path).unwrap();
                    table.append_label("a", Span::new(0.0, 1.0), "sits").unwrap();
                }
            });
        }
    });
    assert_eq!(open_table(&table_path).labels().len(), 10 * writer_paths.len());
}

#[test]
fn edit_that_makes_other_times_ambiguous_is_rejected() {
    for table_text in [
        "video;start;end;query\na;0.500;4.125;waves\nb;12.345;14.678;jumps\n",
        "video,start,end,query\na,2.5,3,waves\nb,\"2,5\",3,sits\nc,12.345,20000,jumps\n",
    ] {
        let (_temp_directory, table_path) = create_table_file(table_text);
        assert!(open_table(&table_path).remove_label(0).unwrap_err().to_string().contains("three decimals"));
        assert_eq!(read_table_text(&table_path), table_text);
    }
}

#[test]
fn training_annotations_include_rows_without_a_split() {
    for (split_name, expected_query_count) in [("Train", 2), ("val", 1)] {
        let (_temp_directory, table_path) = create_table_file(&format!(
            "video,start,end,query,split\na,1,2,waves,test\nb,1,2,sits,{split_name}\n"
        ));
        open_table(&table_path).append_label("c", Span::new(0.0, 1.0), "jumps").unwrap();
        assert_eq!(
            Annotations::read_training_annotations(&table_path).unwrap().queries.len(),
            expected_query_count
        );
    }
}

#[test]
fn span_length_column_is_updated_with_the_span() {
    let (_temp_directory, table_path) =
        create_table_file("video,start,end,duration,query\na,10,12,2,waves\na,20,25,5,jumps\n");
    open_table(&table_path).append_label("a", Span::new(30.0, 31.0), "sits").unwrap();
    open_table(&table_path).update_label(0, Span::new(10.0, 13.0), "waves").unwrap();
    let annotations = Annotations::read(&table_path, None, &DatasetMetadata::default()).unwrap();
    assert_eq!(annotations.queries.len(), 3);
    assert!(annotations.queries.iter().all(|query| query.duration.is_infinite()));
}

#[cfg(unix)]
#[test]
fn edit_preserves_symlink_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (temp_directory, table_path) = create_table_file("");
    std::fs::set_permissions(&table_path, PermissionsExt::from_mode(0o640)).unwrap();
    let link_path = temp_directory.path().join("link.csv");
    symlink(&table_path, &link_path).unwrap();
    open_table(&link_path).append_label("a", Span::new(0.0, 1.0), "sits").unwrap();
    assert!(link_path.is_symlink());
    assert_eq!(table_path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(read_table_text(&table_path), "video,start,end,query\na,0,1,sits\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn labels_round_trip_and_formulas_are_escaped(
        sentence in "['=+@\",;#|-]{0,3}[a-zé猫]( ?['=\",;#|0-9a-z]){0,12}",
        start_ms in 0..9_000_000u32,
        duration_ms in 1..9_000u32,
        table_text in prop::sample::select(&["", GERMAN_TABLE_TEXT, "video\tstart\tend\tquery"][..]),
    ) {
        let (_temp_directory, table_path) = create_table_file(table_text);
        let span = Span::new(f64::from(start_ms) / 1e3, f64::from(start_ms + duration_ms) / 1e3);
        open_table(&table_path).append_label("a.mp4", span, &sentence).unwrap();
        let query = Annotations::read(&table_path, None, &DatasetMetadata::default()).unwrap().queries.pop().unwrap();
        prop_assert_eq!((query.sentence, query.windows[0]), (sentence.clone(), span));
        let is_escaped = !sentence.starts_with(['=', '+', '@', '-'])
            || read_table_text(&table_path).contains(&format!("'{}", &sentence[..1]));
        prop_assert!(is_escaped);
    }
}
