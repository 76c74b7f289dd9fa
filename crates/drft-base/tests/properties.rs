//! Span arithmetic and resampling: example-based tests and seeded property tests.

use drft_base::{Control, Features, Preparation, Sampling, Segments, Span, Stream, VideoWindow};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Creates single-channel features in which each value is its row index.
fn create_row_index_features(row_count: usize) -> Features {
    Features::new((0..row_count).map(|row_index| row_index as f32).collect(), 1).unwrap()
}

fn prepare_segments(
    sampling: Sampling,
    segment_count: usize,
    stream_features: &[&Features],
    jitter: f64,
) -> Segments {
    let stream = Stream::new("rgb", 1);
    let streams: Vec<_> = stream_features.iter().map(|&features| (&stream, features)).collect();
    Preparation { segment_count, sampling, ..Default::default() }
        .prepare(&streams, VideoWindow { jitter, ..VideoWindow::from_duration(7.3) })
}

#[test]
fn stride_sampling_rounds_ties_to_even() {
    assert_eq!(
        prepare_segments(Sampling::Stride, 4, &[&create_row_index_features(10)], 0.0).values_by_stream[0],
        [0.0, 2.0, 5.0, 8.0]
    );
    assert_eq!(
        prepare_segments(Sampling::Stride, 4, &[&create_row_index_features(10)], 0.99).values_by_stream[0],
        [1.0, 4.0, 6.0, 8.0]
    );
}

#[test]
fn linear_sampling_matches_pytorch_without_aligned_corners() {
    assert_eq!(
        prepare_segments(Sampling::Linear, 4, &[&create_row_index_features(2)], 0.0).values_by_stream[0],
        [0.0, 0.25, 0.75, 1.0]
    );
    assert_eq!(
        prepare_segments(Sampling::Linear, 2, &[&create_row_index_features(8)], 0.0).values_by_stream[0],
        [1.5, 5.5]
    );
}

#[test]
fn downsampling_includes_every_row() {
    for impulse_row_index in 0..100 {
        let features =
            Features::new((0..100).map(|row_index| f32::from(row_index == impulse_row_index)).collect(), 1)
                .unwrap();
        let segments = &prepare_segments(Sampling::Linear, 4, &[&features], 0.0).values_by_stream[0];
        assert!(
            (segments[impulse_row_index / 25] - 1.0 / 25.0).abs() < 1e-6,
            "row {impulse_row_index}: {segments:?}"
        );
    }
}

#[test]
fn centering_subtracts_the_mean_then_scales() {
    let stream = Stream { scale: vec![2.0], ..Stream::new("rgb", 1) };
    let preparation = Preparation { should_center: true, ..Default::default() };
    assert_eq!(
        preparation
            .prepare(&[(&stream, &create_row_index_features(3))], VideoWindow::from_duration(1.0))
            .values_by_stream[0],
        [-2.0, 0.0, 2.0]
    );
}

#[test]
fn window_is_sampled_and_centered_independently() {
    let stream = Stream::new("rgb", 1);
    let video_window = VideoWindow { window: Span::new(20.0, 40.0), ..VideoWindow::from_duration(50.0) };
    for sampling in [Sampling::Linear, Sampling::Stride] {
        let prepare_window = |should_center| {
            Preparation { segment_count: 4, sampling, should_center, ..Default::default() }
                .prepare(&[(&stream, &create_row_index_features(10))], video_window)
        };
        assert_eq!(prepare_window(false).values_by_stream[0], [4.0, 5.0, 6.0, 7.0]);
        assert_eq!(prepare_window(true).values_by_stream[0], [-1.5, -0.5, 0.5, 1.5]);
    }
    assert_eq!(
        video_window.to_seconds(video_window.to_fractions(Span::new(25.0, 30.0))),
        Span::new(25.0, 30.0)
    );
}

#[test]
fn moment_covers_at_least_two_segments_unless_it_starts_in_the_last_segment() {
    let segments = Segments {
        segment_count: 10,
        duration_seconds: 1.0,
        values_by_stream: vec![],
        context_vectors: vec![],
    };
    assert_eq!(segments.find_indices_inside(Span::new(0.25, 0.26)), 2..=3);
    assert_eq!(segments.find_indices_inside(Span::new(0.35, 1.2)), 4..=9);
    assert_eq!(segments.find_indices_inside(Span::new(0.99, 1.0)), 9..=9);
}

#[test]
fn centered_indices_fall_back_to_the_containing_segment() {
    let segments = Segments {
        segment_count: 32,
        duration_seconds: 1.0,
        values_by_stream: vec![],
        context_vectors: vec![],
    };
    assert_eq!(segments.find_indices_centered_in(Span::new(0.25, 0.5)), 8..=15);
    assert_eq!(segments.find_indices_centered_in(Span::new(0.02, 0.03)), 0..=0);
    assert_eq!(segments.find_indices_centered_in(Span::new(0.999, 1.2)), 31..=31);
}

#[test]
fn iou_matches_expected_values() {
    assert_eq!(Span::new(0.0, 4.0).iou(Span::new(2.0, 8.0)), 0.25);
    assert_eq!(Span::new(6.0, 3.0).iou(Span::new(2.0, 8.0)), 0.0);
    assert_eq!(Span::new(3.0, 3.0).iou(Span::new(3.0, 3.0)), 0.0);
}

fn generate_span() -> impl Strategy<Value = Span> {
    (-50.0..150.0, -50.0..150.0).prop_map(|(start, end)| Span::new(start, end))
}

fn generate_sampling() -> impl Strategy<Value = Sampling> {
    prop_oneof![Just(Sampling::Stride), Just(Sampling::Linear)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn iou_is_symmetric_bounded_and_scale_invariant(first_span in generate_span(), second_span in generate_span(), scale_factor in 0.1..10.0) {
        prop_assert_eq!(first_span.iou(second_span), second_span.iou(first_span));
        prop_assert!((0.0..=1.0).contains(&first_span.iou(second_span)));
        prop_assert!((first_span.scale_times(scale_factor).iou(second_span.scale_times(scale_factor)) - first_span.iou(second_span)).abs() < 1e-9);
    }

    #[test]
    fn clamped_span_is_ordered_and_in_bounds(span in generate_span(), duration in 0.1..100.0) {
        let clamped_span = span.clamp_to_duration(duration);
        prop_assert!(0.0 <= clamped_span.start && clamped_span.start <= clamped_span.end && clamped_span.end <= duration);
        prop_assert_eq!(clamped_span.clamp_to_duration(duration), clamped_span);
    }

    #[test]
    fn stride_sampling_selects_uninterpolated_rows_in_order(row_count in 1..600usize, segment_count in 1..130usize, jitter in 0.0..1.0) {
        let selected_rows = &prepare_segments(Sampling::Stride, segment_count, &[&create_row_index_features(row_count)], jitter).values_by_stream[0];
        prop_assert_eq!(selected_rows.len(), row_count.min(segment_count));
        prop_assert!(selected_rows.iter().all(|row| row.fract() == 0.0 && (*row as usize) < row_count));
        prop_assert!(selected_rows.is_sorted_by(|previous_row, next_row| previous_row < next_row));
    }

    #[test]
    fn streams_with_different_rates_are_aligned_in_time(
        first_row_count in 1..400usize, second_row_count in 1..400usize, segment_count in 1..130usize, sampling in generate_sampling(),
    ) {
        let segments = prepare_segments(sampling, segment_count, &[&create_row_index_features(first_row_count), &create_row_index_features(second_row_count)], 0.0);
        for (first_row_position, second_row_position) in segments.values_by_stream[0].iter().zip(&segments.values_by_stream[1]) {
            let time_difference = (first_row_position + 0.5) / first_row_count as f32 - (second_row_position + 0.5) / second_row_count as f32;
            prop_assert!(time_difference.abs() <= 0.5 / first_row_count.min(second_row_count) as f32 + 1e-5);
        }
    }

    #[test]
    fn every_moment_contains_an_unpadded_segment(span in generate_span(), segment_count in 1..200usize) {
        let segment_indices = Segments { segment_count, duration_seconds: 1.0, values_by_stream: vec![], context_vectors: vec![] }.find_indices_inside(span.scale_times(0.01));
        prop_assert!(!segment_indices.is_empty() && *segment_indices.end() < segment_count);
    }

    #[test]
    fn shuffle_is_a_nontrivial_permutation(row_count in 20..200usize, seed: u64) {
        let mut shuffled_values = Control::Shuffle.transform_features(&create_row_index_features(row_count), seed).values().to_vec();
        prop_assert!(!shuffled_values.is_sorted());
        shuffled_values.sort_by(f32::total_cmp);
        prop_assert_eq!(shuffled_values, create_row_index_features(row_count).values().to_vec());
    }
}
