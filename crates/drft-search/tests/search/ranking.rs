//! The moments, scores and timelines of an answer.

use std::fs;

use drft_search::{MomentSelection, Options, Query, Span};
use indexmap::IndexSet;

use crate::support::{Fixture, MIN_MATCH_SCORE, RED_SPAN_A, RED_SPAN_B, assert_error_contains, list_matches};

#[test]
fn search_returns_exact_spans_across_videos_and_reports_absent_queries() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let library = fixture.open_library();
    let [red_answer, blue_answer, yellow_answer] =
        library.find_all(&["RED", "a blue wall", "yellow"]).unwrap().try_into().unwrap();

    assert!(red_answer.found);
    assert_eq!(list_matches(&red_answer), [("a.mp4", RED_SPAN_A), ("b.mp4", RED_SPAN_B)]);
    assert!(red_answer.moments.is_sorted_by(|left, right| left.score >= right.score));
    assert!(blue_answer.found);
    assert_eq!(list_matches(&blue_answer), [("b.mp4", Span::new(0.0, 12.0))]);
    assert!(!yellow_answer.found);
    assert_eq!(yellow_answer.moments.len(), 3);

    assert_eq!(library.find("RED").unwrap(), red_answer);
    assert_error_contains(library.find(" "), &["no words"]);
}

#[test]
fn max_moment_count_and_min_score_select_a_prefix_of_the_ranking() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let default_moments = fixture.open_library().find("RED").unwrap().moments;
    let find_moments = |max_moment_count, min_score| {
        let library = fixture.open_library_with_options(Options {
            moment_selection: MomentSelection::Top(max_moment_count),
            min_score,
            ..fixture.create_options()
        });
        library.find("RED").unwrap().moments
    };
    assert_eq!(find_moments(1, 0.0), default_moments[..1]);
    assert_eq!(find_moments(50, 0.0)[..3], default_moments);
    assert_eq!(find_moments(50, MIN_MATCH_SCORE), default_moments[..2]);
}

#[test]
fn found_is_false_if_min_score_removes_every_moment() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let unfiltered_answer = fixture.open_library().find("red").unwrap();
    assert!(unfiltered_answer.found);

    let min_score = unfiltered_answer.moments[0].score.unwrap().next_up();
    let library = fixture.open_library_with_options(Options { min_score, ..fixture.create_options() });
    let answer = library.find("red").unwrap();
    assert!(!answer.found);
    assert!(answer.moments.is_empty(), "{:?}", answer.moments);
    assert!(answer.timelines.is_empty(), "{:?}", answer.timelines);
}

#[test]
fn top_1000_returns_descending_scores_and_one_timeline_for_each_video() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let options = Options { moment_selection: MomentSelection::Top(1000), ..fixture.create_options() };
    let answer = fixture.open_library_with_options(options).find("red").unwrap();
    assert!(answer.moments.is_sorted_by(|left, right| left.score >= right.score));
    let total_seconds: f64 = answer.moments.iter().map(|moment| moment.span.length()).sum();
    assert!((total_seconds - 17.6 - 23.6).abs() < 1e-6, "the moments cover {total_seconds} s");

    let ranked_video_paths: IndexSet<_> = answer.moments.iter().map(|moment| &moment.video).collect();
    let timeline_video_paths: Vec<_> = answer.timelines.iter().map(|timeline| &timeline.video_path).collect();
    assert_eq!(timeline_video_paths, Vec::from_iter(ranked_video_paths));
}

#[test]
fn copies_of_a_video_are_one_result_and_do_not_change_its_score() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let mut expected_moments = fixture.open_library().find("red").unwrap().moments;
    let copy_paths = ["copy_1.mp4", "copy_2.mp4"].map(|video_name| fixture.get_video_path(video_name));
    for copy_path in &copy_paths {
        fs::copy(fixture.get_video_path("a.mp4"), copy_path).unwrap();
    }
    for moment in expected_moments.iter_mut().filter(|moment| moment.video.ends_with("a.mp4")) {
        moment.copy_paths = copy_paths.to_vec();
    }
    let library = fixture.open_library();
    assert_eq!(library.find("red").unwrap().moments, expected_moments);

    let copy_answer = library
        .search(Query::Sentence("red"), MomentSelection::Top(1), |path| path == copy_paths[1])
        .unwrap();
    assert_eq!(copy_answer.moments[0].video, copy_paths[1]);
}

#[test]
fn every_occurrence_is_listed_in_time_order_or_counted() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::create_empty();
    // The occurrences are a short shot, a long one, and the last frame.
    let shots = [("green", 4.0), ("red", 0.6), ("blue", 5.0), ("red", 40.0), ("green", 6.0), ("red", 0.2)];
    fixture.write_color_video("a.mp4", &shots);
    fixture.write_color_video("b.mp4", &[("red", 2.0), ("blue", 3.0)]);
    let library = fixture.open_library();
    let search_library = |sentence, moment_selection| {
        library.search(Query::Sentence(sentence), moment_selection, |_| true).unwrap()
    };

    let answer = search_library("red", MomentSelection::AllOccurrences);
    let expected_matches =
        [("a.mp4", 4.0, 4.6), ("a.mp4", 9.6, 49.6), ("a.mp4", 55.6, 55.8), ("b.mp4", 0.0, 2.0)]
            .map(|(video_name, start, end)| (video_name, Span::new(start, end)));
    assert_eq!(list_matches(&answer), expected_matches);
    assert_eq!(answer.moments.len(), 4);
    assert!(answer.found && answer.count_unlisted_occurrences() == 0);
    for moment in &answer.moments {
        assert!((moment.span.start..moment.span.end).contains(&moment.best_frame_time), "{moment:?}");
    }

    let top_answer = search_library("red", MomentSelection::Top(1));
    assert_eq!((top_answer.count_unlisted_occurrences(), top_answer.is_unlisted_count_exact), (3, true));

    let absent_answer = search_library("yellow", MomentSelection::AllOccurrences);
    assert!(!absent_answer.found && absent_answer.moments.is_empty() && absent_answer.timelines.is_empty());
}
