//! Evaluation of a model on a label table.

use std::fs;

use drft_data::{Annotations, DatasetMetadata};
use drft_search::{Span, evaluate};

use crate::support::{Fixture, RED_SPAN_A, RED_SPAN_B};

#[test]
fn rows_with_the_same_video_and_sentence_count_as_one_query() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let label_path = fixture.get_video_path("labels.csv");
    // The top moment matches only the last row of a.mp4, so recall is 100% only if its rows are merged.
    let label_csv = "video,start,end,query\n\
                 a.mp4,0,2,red\n\
                 more/b.mp4,12,21.6,red\n\
                 a.mp4,6.4,9.6,Red\n";
    fs::write(&label_path, label_csv).unwrap();
    let labels = Annotations::read(&label_path, None, &DatasetMetadata::default()).unwrap();
    assert_eq!(labels.queries.len(), 3);

    let evaluation =
        evaluate(&labels, &fixture.get_video_directory(), fixture.create_options(), &mut |_| {}).unwrap();
    let queries = &evaluation.labels.queries;
    assert_eq!(queries.len(), 2);
    assert_eq!(queries[0].windows, [Span::new(0.0, 2.0), RED_SPAN_A]);
    assert_eq!(queries[1].windows, [RED_SPAN_B]);
    assert_eq!(evaluation.answers.len(), 2);
    assert_eq!(evaluation.scores.query_count, 2);
    assert_eq!(evaluation.scores.r1_07, 100.0);
}
