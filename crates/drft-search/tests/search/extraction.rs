//! Feature extraction: cancellation, resumption, and videos that change while they are read.

use std::path::PathBuf;

use drft_core::Device;
use drft_search::{CancellationToken, Error, Extraction, FeatureFolder, Observer, ProgressEvent, Shard};

use crate::support::Fixture;

/// Returns an extraction of the `siglip` recipe, which has one row for each second.
fn create_extraction(fixture: &Fixture) -> Extraction {
    let weight_files = fixture.create_options().weight_files;
    let mut recipe = drft_video::load_recipe("siglip").unwrap();
    weight_files.pin(&mut recipe, &mut |_, _, _| {}).unwrap();
    Extraction {
        recipe,
        weight_files,
        device: Device::flex(),
        shard: Shard::ALL,
        image_directory: None,
        cancellation_token: CancellationToken::default(),
    }
}

fn get_output_directory(fixture: &Fixture) -> PathBuf {
    fixture.get_root_directory().join("features")
}

/// Extracts the videos of `fixture` into its output directory. Returns one message for each failed video.
fn run_extraction(
    fixture: &Fixture,
    cancellation_token: &CancellationToken,
    observer: Observer<'_>,
) -> drft_search::Result<Vec<String>> {
    let extraction =
        Extraction { cancellation_token: cancellation_token.clone(), ..create_extraction(fixture) };
    extraction.run(&[fixture.get_video_directory()], &get_output_directory(fixture), observer)
}

#[track_caller]
fn assert_extraction_succeeds(fixture: &Fixture, observer: Observer<'_>) {
    let error_messages = run_extraction(fixture, &CancellationToken::default(), observer).unwrap();
    assert!(error_messages.is_empty(), "{error_messages:?}");
}

fn open_output_directory(fixture: &Fixture) -> FeatureFolder {
    FeatureFolder::open(&get_output_directory(fixture), &create_extraction(fixture).recipe).unwrap()
}

fn list_extracted_ids(fixture: &Fixture) -> Vec<String> {
    open_output_directory(fixture).list_content_hashes().unwrap().into_keys().collect()
}

#[test]
fn cancelled_extraction_retains_finished_videos_and_resumes_with_the_remaining_videos() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let cancellation_token = CancellationToken::default();
    let result = run_extraction(&fixture, &cancellation_token, &mut |event| {
        if matches!(event, ProgressEvent::VideoProgress { video_path, .. } if video_path.ends_with("b.mp4")) {
            cancellation_token.cancel();
        }
    });
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    assert_eq!(list_extracted_ids(&fixture), ["a"]);

    assert_extraction_succeeds(&fixture, &mut |_| {});
    assert_eq!(list_extracted_ids(&fixture), ["a", "b"]);
}

#[test]
fn cancelled_extraction_resumes_within_a_video_and_produces_identical_features() {
    drft_media::require_ffmpeg!();
    const CANCELLATION_PROGRESS_FRACTION: f64 = 0.5;
    let reference_fixture = Fixture::create_empty();
    reference_fixture.write_scrolling_video("bars.mp4", 17.6);
    assert_extraction_succeeds(&reference_fixture, &mut |_| {});
    let expected_features =
        open_output_directory(&reference_fixture).read_video_features("bars").unwrap().unwrap();

    let interrupted_fixture = Fixture::create_empty();
    std::fs::create_dir(interrupted_fixture.get_video_directory()).unwrap();
    std::fs::copy(
        reference_fixture.get_video_path("bars.mp4"),
        interrupted_fixture.get_video_path("bars.mp4"),
    )
    .unwrap();
    let cancellation_token = CancellationToken::default();
    let result = run_extraction(&interrupted_fixture, &cancellation_token, &mut |event| {
        if matches!(event, ProgressEvent::VideoProgress { fraction, .. } if fraction >= CANCELLATION_PROGRESS_FRACTION)
        {
            cancellation_token.cancel();
        }
    });
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    assert!(list_extracted_ids(&interrupted_fixture).is_empty());

    let mut resumed_fractions = Vec::new();
    assert_extraction_succeeds(&interrupted_fixture, &mut |event| {
        if let ProgressEvent::VideoProgress { fraction, .. } = event
            && fraction > 0.0
        {
            resumed_fractions.push(fraction);
        }
    });
    assert!(resumed_fractions[0] > CANCELLATION_PROGRESS_FRACTION, "{resumed_fractions:?}");
    assert_eq!(
        open_output_directory(&interrupted_fixture).read_video_features("bars").unwrap(),
        Some(expected_features)
    );
}

#[test]
fn video_whose_size_changes_during_extraction_is_rejected_and_has_no_record() {
    drft_media::require_ffmpeg!();
    let fixture = Fixture::with_two_videos();
    let mut is_padded = false;
    let result = run_extraction(&fixture, &CancellationToken::default(), &mut |event| {
        if let ProgressEvent::VideoProgress { video_path, fraction } = event
            && video_path.ends_with("a.mp4")
            && fraction > 0.0
            && !is_padded
        {
            fixture.pad_video("a.mp4", fixture.get_video_size("a.mp4") + 1024);
            is_padded = true;
        }
    });
    let error_messages = result.unwrap();
    assert_eq!(error_messages.len(), 1, "{error_messages:?}");
    assert!(
        error_messages[0].contains("a.mp4: the file changed while it was being read"),
        "{error_messages:?}"
    );
    assert_eq!(list_extracted_ids(&fixture), ["b"]);
    assert!(!get_output_directory(&fixture).join("videos/a.json").exists());
    assert!(!get_output_directory(&fixture).join("rgb/a.npy").exists());

    assert_extraction_succeeds(&fixture, &mut |_| {});
    assert_eq!(list_extracted_ids(&fixture), ["a", "b"]);
}
