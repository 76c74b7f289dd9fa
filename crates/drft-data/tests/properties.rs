//! Seeded property tests of the parsers, on valid files and on randomly corrupted files.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use drft_base::{Features, Span};
use drft_data::{Annotations, ArrayOptions, DatasetMetadata, Result, read_features, write_npy};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const PARSE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
struct AnnotationRow {
    video_id: String,
    span: Span,
    sentence: String,
}

/// Runs `parse_input` on another thread, and panics if it panics or does not return within `PARSE_TIMEOUT`.
fn run_with_timeout<T: Send + 'static>(parse_input: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        // The receiver is dropped after a timeout.
        let _ = sender.send(parse_input());
    });
    match receiver.recv_timeout(PARSE_TIMEOUT) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => panic!("the parser did not return within {PARSE_TIMEOUT:?}"),
        Err(RecvTimeoutError::Disconnected) => panic!("the parser panicked"),
    }
}

fn create_temp_file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    file
}

fn parse_annotations(content: impl AsRef<[u8]>) -> Result<Annotations> {
    let file = create_temp_file(content);
    run_with_timeout(move || Annotations::read(file.path(), None, &DatasetMetadata::default()))
}

fn parse_rows(content: impl AsRef<[u8]>) -> Vec<AnnotationRow> {
    let queries = parse_annotations(content).unwrap().queries;
    queries
        .into_iter()
        .map(|query| AnnotationRow {
            video_id: query.video,
            span: query.windows[0],
            sentence: query.sentence,
        })
        .collect()
}

fn parse_features(content: impl AsRef<[u8]>) -> Result<Features> {
    let file = create_temp_file(content);
    run_with_timeout(move || read_features(file.path(), &ArrayOptions::default()))
}

/// Formats `rows` as a table. `column_names` names the sentence, video, start and end columns, in that order.
fn format_table(
    rows: &[AnnotationRow],
    separator: &str,
    decimal_mark: &str,
    column_names: [&str; 4],
) -> String {
    let format_row = |AnnotationRow { video_id, span, sentence }: &AnnotationRow| {
        let [start_cell, end_cell] = [span.start, span.end]
            .map(|time_seconds| format!("\"{}\"", time_seconds.to_string().replace('.', decimal_mark)));
        [format!("\"{}\"", sentence.replace('"', "\"\"")), video_id.clone(), start_cell, end_cell]
            .join(separator)
            + "\n"
    };
    column_names.join(separator) + "\n" + &rows.iter().map(format_row).collect::<String>()
}

/// Formats `rows` as CSV, and in the Charades-STA, lighthouse, ActivityNet Captions and SnAG formats.
fn serialize_in_all_formats(rows: &[AnnotationRow]) -> [String; 5] {
    let mut charades_text = String::new();
    let mut lighthouse_text = String::new();
    let mut captions_entries = serde_json::Map::new();
    let mut snag_entries = serde_json::Map::new();
    for AnnotationRow { video_id, span, sentence } in rows {
        let window = [span.start, span.end];
        charades_text += &format!("{video_id} {} {}##{sentence}\n", span.start, span.end);
        lighthouse_text +=
            &format!("{}\n", json!({"vid": video_id, "query": sentence, "relevant_windows": [window]}));
        captions_entries.insert(video_id.clone(), json!({"timestamps": [window], "sentences": [sentence]}));
        snag_entries
            .insert(video_id.clone(), json!({"annotations": [{"segment": window, "sentence": sentence}]}));
    }
    [
        format_table(rows, ",", ".", ["query", "video", "start", "end"]),
        charades_text,
        lighthouse_text,
        format!("{:#}", Value::Object(captions_entries)),
        json!({"val": snag_entries}).to_string(),
    ]
}

fn generate_rows() -> impl Strategy<Value = Vec<AnnotationRow>> {
    let row_field_strategy = (0..400_000u32, 1..10_000u32, "[a-zé]{1,6}( [a-z=,;#|\"']{1,6}){0,4}");
    let create_row =
        |(row_index, (start_centiseconds, length_centiseconds, sentence)): (usize, (u32, u32, String))| {
            AnnotationRow {
                video_id: format!("V{row_index}"),
                span: Span::new(
                    f64::from(start_centiseconds) / 100.0,
                    f64::from(start_centiseconds + length_centiseconds) / 100.0,
                ),
                sentence,
            }
        };
    prop::collection::vec(row_field_strategy, 1..8)
        .prop_map(move |rows| rows.into_iter().enumerate().map(create_row).collect())
}

/// Overwrites the bytes at the indices in `mutations`, and then truncates at `truncation_index`.
fn corrupt_bytes(mut bytes: Vec<u8>, mutations: &[(Index, u8)], truncation_index: Option<Index>) -> Vec<u8> {
    for (byte_index, byte) in mutations {
        *byte_index.get_mut(&mut bytes) = *byte;
    }
    bytes.truncate(truncation_index.map_or(usize::MAX, |byte_index| byte_index.index(bytes.len())));
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn all_formats_parse_to_the_same_queries(
        rows in generate_rows(),
        line_ending in select(&["\n", "\r\n", "\r", "\n\n"][..]),
        byte_order_mark in select(&["", "\u{feff}"][..]),
    ) {
        for file_content in serialize_in_all_formats(&rows) {
            prop_assert_eq!(&parse_rows(format!("{byte_order_mark}{}", file_content.replace('\n', line_ending))), &rows);
        }
    }

    #[test]
    fn all_table_dialects_parse_to_the_same_queries(
        rows in generate_rows(),
        separator in select(&[",", ";", "\t", "|"][..]),
        decimal_mark in select(&[".", ","][..]),
        title_lines in select(&["", "My labels\n", "sep=;\n", "Video labels, start of May;;;\n;;;\n\n"][..]),
        column_names in select(&[["QUERY", "VIDEO", "START", "END"], ["Sentence", " Video ID", "Start (s)", "end_time"]][..]),
        is_utf16: bool,
    ) {
        let file_content = format!("{title_lines}{}{}\n", format_table(&rows, separator, decimal_mark, column_names), separator.repeat(3));
        let bytes: Vec<u8> = if is_utf16 {
            format!("\u{feff}{file_content}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else {
            file_content.into_bytes()
        };
        prop_assert_eq!(parse_rows(bytes), rows);
    }

    #[test]
    fn corrupt_annotations_produce_valid_queries_or_an_error_with_the_path(
        rows in generate_rows(),
        mutations in prop::collection::vec((any::<Index>(), 0..128u8), 0..4),
        truncation_index: Option<Index>,
    ) {
        for file_content in serialize_in_all_formats(&rows) {
            match parse_annotations(corrupt_bytes(file_content.into_bytes(), &mutations, truncation_index)) {
                Ok(annotations) => {
                    let mut spans = annotations.queries.iter().flat_map(|query| &query.windows);
                    prop_assert!(spans.all(|span| span.length() > 0.0));
                }
                Err(error) => prop_assert!(error.path.is_some()),
            }
        }
    }

    #[test]
    fn npy_files_round_trip_and_corruption_does_not_panic(
        row_count in 1..9usize,
        dim in 1..9usize,
        mutations in prop::collection::vec((any::<Index>(), any::<u8>()), 0..4),
        truncation_index: Option<Index>,
    ) {
        let temp_directory = tempfile::tempdir().unwrap();
        let features_path = temp_directory.path().join("features.npy");
        let features = Features::new((0..row_count * dim).map(|value| value as f32).collect(), dim).unwrap();
        write_npy(&features_path, &features).unwrap();
        let bytes = std::fs::read(&features_path).unwrap();
        prop_assert_eq!(parse_features(&bytes).unwrap(), features);
        match parse_features(corrupt_bytes(bytes, &mutations, truncation_index)) {
            Ok(parsed_features) => prop_assert!(parsed_features.values().len() <= 2 * row_count * dim),
            Err(error) => prop_assert!(error.path.is_some()),
        }
    }
}
