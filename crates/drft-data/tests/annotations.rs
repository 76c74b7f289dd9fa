//! Tests the parsing of annotation files in the formats of other tools and datasets. All rows are synthetic.

use std::collections::BTreeSet;
use std::path::Path;

use drft_base::Span;
use drft_data::{AbsentQuerySampler, Annotations, DatasetMetadata, Result, SpanCounts};
use serde_json::json;
use tempfile::NamedTempFile;

fn create_temp_file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    file
}

fn parse_annotations(content: impl AsRef<[u8]>) -> Result<Annotations> {
    Annotations::read(create_temp_file(content).path(), None, &DatasetMetadata::default())
}

fn read_fixture_annotations(file_name: &str) -> Result<Annotations> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(file_name);
    Annotations::read(&path, None, &DatasetMetadata::default())
}

/// Asserts that `parse_result` has the reference queries "rears up" and "grooms", on a video of `duration_seconds`.
#[track_caller]
fn assert_reference_queries(parse_result: Result<Annotations>, duration_seconds: f64) {
    let annotations = parse_result.unwrap();
    let actual_queries: Vec<_> = annotations
        .queries
        .iter()
        .map(|query| (&*query.video, query.windows[0], &*query.sentence, query.duration))
        .collect();
    let expected_queries = [
        ("a.mp4", Span::new(1.5, 65.0), "rears up", duration_seconds),
        ("a.mp4", Span::new(2.0, 3.5), "grooms", duration_seconds),
    ];
    assert_eq!(actual_queries, expected_queries);
}

#[track_caller]
fn assert_error_contains(parse_result: Result<Annotations>, expected_substrings: &[&str]) {
    let error_message = parse_result.unwrap_err().to_string();
    assert!(
        expected_substrings.iter().all(|substring| error_message.contains(substring)),
        "expected {expected_substrings:?} in {error_message:?}"
    );
}

#[test]
fn boris_aggregated_events_are_parsed() {
    let header = "Observation id,Description,Media duration (s),Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s),Media file name";
    let row_text = "one,a cage,90,m1,rears_up,STATE,1.5,65,63.5,C:\\films\\a.mp4\none,a cage,90,m1,grooms,STATE,2,3.5,1.5,/films/a.mp4\none,a cage,90,m1,blinks,POINT,4,4,NA,a.mp4";
    assert_reference_queries(parse_annotations(format!("{header}\n{row_text}")), 90.0);
    assert_error_contains(
        parse_annotations(format!("{header}\n{}", row_text.replace(",90,", ",40|50,"))),
        &["line 2", "more than one media file"],
    );
}

#[test]
fn boris_start_and_stop_events_are_paired() {
    let events = [
        ("1.5", "rears up", "START"),
        ("2", "grooms", "START"),
        ("3", "blinks", "POINT"),
        ("3.5", "grooms", "STOP"),
        ("65", "rears up", "STOP"),
        ("70", "grooms", "START"),
    ];
    let row_text: String = events
        .iter()
        .map(|(time, behavior, status)| format!("{time}\t/films/a.mp4\t90\tm1\t{behavior}\t{status}\n"))
        .collect();
    let file_content = format!(
        "Observation id\tone\n\nTime\tMedia file path\tTotal length\tSubject\tBehavior\tStatus\n{row_text}"
    );
    assert_eq!(parse_annotations(&file_content).unwrap().span_counts.dropped_count, 2);
    assert_reference_queries(parse_annotations(file_content), 90.0);
}

#[test]
fn tvr_lines_are_parsed() {
    let create_tvr_line = |span: [f64; 2], sentence: &str| json!({"vid_name": "a.mp4", "duration": 90, "ts": span, "desc": sentence, "desc_id": sentence});
    let file_content =
        format!("{}\n{}", create_tvr_line([1.5, 65.0], "rears up"), create_tvr_line([2.0, 3.5], "grooms"));
    assert_reference_queries(parse_annotations(file_content), 90.0);
}

#[test]
fn ego4d_clips_are_parsed() {
    let create_query_json = |start_seconds: f64, end_seconds: f64, sentence: Option<&str>| json!({"clip_start_sec": start_seconds, "clip_end_sec": end_seconds, "query": sentence});
    let queries = [
        create_query_json(1.5, 65.0, Some("rears up")),
        create_query_json(0.0, 9.0, None),
        create_query_json(2.0, 3.5, Some("grooms")),
    ];
    let annotation = json!({"annotation_uid": "x", "language_queries": queries});
    let clip = json!({"clip_uid": "a.mp4", "video_start_sec": 10, "video_end_sec": 100, "annotations": [annotation]});
    let document = json!({"version": "1", "videos": [{"video_uid": "v", "clips": [clip]}]});
    assert_reference_queries(parse_annotations(document.to_string()), 90.0);
    assert_reference_queries(parse_annotations(format!("{document:#}")), 90.0);
}

#[test]
fn workbooks_are_parsed_unless_ambiguous() {
    assert_reference_queries(read_fixture_annotations("labels.xlsx"), f64::INFINITY);
    assert_error_contains(read_fixture_annotations("hours.xlsx"), &["hours.xlsx", "1:05"]);
    assert_error_contains(read_fixture_annotations("two_sheets.xlsx"), &["first", "second"]);
}

#[test]
fn duration_column_with_span_lengths_is_ignored() {
    let file_content = "video,start,end,duration,query\na.mp4,1.5,65,63.5,rears up\na.mp4,2,3.5,1.5,grooms";
    assert_reference_queries(parse_annotations(file_content), f64::INFINITY);
}

#[test]
fn unclosed_quotes_are_rejected_but_multiline_cells_are_accepted() {
    for last_cell in ["lifts a 12\" pan", "lifts a pan of 12\""] {
        let file_content =
            format!("video,start,end,query\na,1,2,\"hello he says\nb,3,4,sits\nc,5,6,{last_cell}\n");
        assert_error_contains(parse_annotations(file_content), &["line 2", "quotation mark"]);
    }
    let file_content = "video,start,end,query\na.mp4,1.5,65,\"rears\nup\"\na.mp4,2,3.5,grooms";
    assert_reference_queries(parse_annotations(file_content), f64::INFINITY);
}

#[test]
fn unknown_formats_report_the_specific_cause() {
    assert_error_contains(
        parse_annotations("{\"film\": \"a\", \"at\": [1, 2]}\n".repeat(2)),
        &["line 1", "\"vid\""],
    );
    assert_error_contains(parse_annotations(b"\0\0\0\x18ftypmp42\xff"), &["not a text file"]);
}

#[test]
fn invalid_input_errors_name_the_location_and_cause() {
    let cases: [(&[u8], &[&str]); 10] = [
        (b"video,start,end,query\n\na,1,2,one, two\n", &["line 3", "quotes"]),
        (b"video,start,end,query\na,1,2,\"one\nb,1,2,two\n", &["line 2", "unclosed quotation mark"]),
        (b"video,start,end,query\na,\"1,234\",2000,one\n", &["line 2", "thousands"]),
        (b"video,start,end,query\na,1,,one\n", &["line 2", "end"]),
        (b"video,start,finish,query\na,1,2,one\n", &["not found: end"]),
        (b"video,start,end,end,query\na,1,2,3,one\n", &["two columns"]),
        (b"video,start,end,duration,query\na,1,3,20,one\na,1,3,30,two\n", &["video a", "20 and 30"]),
        (b"a 1 2##caf\xe9\n", &["UTF-8"]),
        (b"{\"vid\": \"a\", \"query\": \"one\"}\n", &["line 1", "relevant_windows"]),
        (b"video,start,end,query\n", &["no queries"]),
    ];
    for (content, expected_substrings) in cases {
        assert_error_contains(parse_annotations(content), expected_substrings);
    }
}

#[test]
fn paraphrases_are_not_sampled_as_absent_queries() {
    let row_prefixes = [
        "a,a person opens the door",
        "b,person opened a door",
        "c,a person eats",
        "d,a person pours water",
        "e,a person sits on the bed",
    ];
    let file_content = format!(
        "video,query,start,end\n{}",
        row_prefixes.map(|row_prefix| format!("{row_prefix},1,2\n")).concat()
    );
    let queries = parse_annotations(file_content).unwrap().queries;
    let metadata = DatasetMetadata::default();
    let sampler = AbsentQuerySampler::new(&queries, &metadata);
    let sampled_video_ids: BTreeSet<_> =
        (0..50).map(|seed| &*sampler.sample_dissimilar_query("a", seed).unwrap().video).collect();
    assert_eq!(sampled_video_ids, ["c", "d", "e"].into());
}

#[test]
fn metadata_supplies_durations_and_categories_and_rejects_mismatched_durations() {
    let charades_file = create_temp_file("id,actions,length\na,c001 1 4;c002 2 4;c003 2 5;c004 8 31,30\n");
    let activitynet_file = create_temp_file(
        json!({"database": {"b": {"duration": 50, "annotations": [{"label": "rowing"}]}}}).to_string(),
    );
    let metadata = DatasetMetadata::read(&[charades_file.path(), activitynet_file.path()]).unwrap();
    let parse_with_metadata =
        |file_content: &str| Annotations::read(create_temp_file(file_content).path(), None, &metadata);

    let queries =
        parse_with_metadata("a 2 5##sits\na 8 30##leaves\na 3 9##waves\nv_b 0 1##rows\n").unwrap().queries;
    let actual_queries: Vec<_> =
        queries.iter().map(|query| (query.duration, query.category.as_deref())).collect();
    assert_eq!(
        actual_queries,
        [(30.0, Some("c003")), (30.0, Some("c004")), (30.0, None), (50.0, Some("rowing"))]
    );

    let parse_with_duration = |duration_seconds: f64| {
        parse_with_metadata(&format!("video,start,end,duration,query\na,0,0.2,{duration_seconds},sits\n"))
    };
    assert_eq!(parse_with_duration(33.9).unwrap().queries[0].duration, 33.9);
    assert_error_contains(parse_with_duration(34.1), &["34.1 s here", "30 s in the metadata"]);
    assert_error_contains(parse_with_duration(0.5), &["0.5 s here"]);
}

#[test]
fn split_is_selected_and_frame_counts_are_converted_to_durations() {
    let create_video_json = |fps: u32| json!({"num_frames": 250, "fps": fps, "annotations": [{"segment": [1, 2], "sentence": "sits"}]});
    let file = create_temp_file(
        json!({"train": {"a": create_video_json(25)}, "test": {"b": create_video_json(10)}}).to_string(),
    );
    let read_split =
        |split_name: &str| Annotations::read(file.path(), Some(split_name), &DatasetMetadata::default());
    let test_split = read_split("TEST").unwrap();
    assert_eq!(test_split.collect_video_ids(), BTreeSet::from(["b"]));
    assert_eq!(test_split.queries[0].duration, 25.0);
    assert_error_contains(read_split("val"), &["no split \"val\"", "train"]);
    assert_error_contains(
        parse_annotations(json!({"train": {"a": create_video_json(0)}}).to_string()),
        &["\"fps\" above 0"],
    );
}

#[test]
fn dropped_spans_clamped_spans_and_similar_video_ids_are_reported() {
    let row_text =
        "a,1,2,10,?\na,3,3,10,sits\na,11,12,10,sits\na,9,12,10,nods\na,1,14,10,waves\nA,1,2,10,sits\n";
    let annotations = parse_annotations(format!("video,start,end,duration,query\n{row_text}")).unwrap();
    let drop_reasons: Vec<_> = annotations
        .drop_messages
        .iter()
        .map(|drop_message| drop_message.split("which ").nth(1).unwrap())
        .collect();
    assert_eq!(
        drop_reasons,
        ["has no words", "does not end after it starts", "lies outside the video's 10.0 s"]
    );
    let (_, most_clamped_span) = annotations.find_most_clamped_span().unwrap();
    assert_eq!(most_clamped_span, Span::new(1.0, 14.0));
    assert_eq!(annotations.find_similar_video_ids(), [["A", "a"]]);
    assert_eq!(
        annotations.with_durations(|_| Some(5.0)).span_counts,
        SpanCounts { dropped_count: 4, clamped_count: 1 }
    );
}

#[test]
fn clamped_and_dropped_spans_are_counted() {
    let file_content = "video,start,end,query,duration\na,-1,5,early,10\na,5,12,late\na,11,12,after\na,3,3,empty\na,4,2,inverted\na,1,2,?\na,1,2,fine\n";
    let annotations = parse_annotations(file_content).unwrap();
    assert_eq!(annotations.queries.len(), 3);
    assert_eq!(annotations.span_counts, SpanCounts { dropped_count: 4, clamped_count: 2 });
    assert_eq!(annotations.compute_mean_span_seconds(), 11.0 / 3.0);
}

#[test]
fn duplicate_video_keys_retain_all_queries() {
    let entry = r#""a": {"timestamps": [[1, 2]], "sentences": ["x"]}"#;
    assert_eq!(parse_annotations(format!("{{{entry}, {entry}}}")).unwrap().queries.len(), 2);
}

#[test]
fn rows_with_the_same_video_and_sentence_merge_into_one_query() {
    let row_text = "a,1,2,In the caf\u{e9}\nb,1,2,in the caf\u{e9}\na,5,6,in  the CAFE\u{301}\n./a,1,2,in the caf\u{e9}\na,7,8,sits\n";
    let annotations = parse_annotations(format!("video,start,end,query\n{row_text}")).unwrap();
    assert!(annotations.is_label_table && annotations.with_durations(|_| Some(10.0)).is_label_table);
    assert_eq!(annotations.queries.len(), 5);

    let merged_annotations = annotations.merge_repeated_queries();
    let query_ids: Vec<_> = merged_annotations.queries.iter().map(|query| query.id.to_string()).collect();
    assert_eq!(query_ids, ["0", "1", "4"]);
    assert_eq!(merged_annotations.queries[0].sentence, "In the caf\u{e9}");
    assert_eq!(merged_annotations.queries[0].windows, [Span::new(1.0, 2.0), Span::new(5.0, 6.0)]);
    assert_eq!(merged_annotations.clone().merge_repeated_queries(), merged_annotations);
    assert!(!parse_annotations("a 1 2##sits\na 3 4##sits\n").unwrap().is_label_table);
}
