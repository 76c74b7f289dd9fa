//! Fixtures and assertions that the test modules share.

mod fixture;
mod timeout;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use drft_search::{Answer, Span};
use ignore::WalkBuilder;

pub use fixture::{Fixture, RED_SPAN_A, RED_SPAN_B};
pub use timeout::run_with_timeout;

/// The minimum score of a moment that is treated as a match.
pub const MIN_MATCH_SCORE: f64 = 0.5;

/// Asserts that `result` is an error whose message contains each of `expected_substrings`.
#[track_caller]
pub fn assert_error_contains<T>(result: drft_search::Result<T>, expected_substrings: &[&str]) {
    let Err(error) = result else { panic!("expected an error containing {expected_substrings:?}, got Ok") };
    let error_message = error.to_string();
    for substring in expected_substrings {
        assert!(error_message.contains(substring), "{error_message:?} does not contain {substring:?}");
    }
}

/// Returns the video file name and span of each moment that scores at least [`MIN_MATCH_SCORE`],
/// sorted by file name.
pub fn list_matches(answer: &Answer) -> Vec<(&str, Span)> {
    let mut matches: Vec<_> = answer
        .moments
        .iter()
        .filter(|moment| moment.score >= Some(MIN_MATCH_SCORE))
        .map(|moment| (moment.video.file_name().and_then(OsStr::to_str).unwrap(), moment.span))
        .collect();
    matches.sort_by_key(|&(file_name, _)| file_name);
    matches
}

/// Returns `root_directory` and every path below it, including hidden files, sorted by name.
pub fn list_paths_recursively(root_directory: &Path) -> Vec<PathBuf> {
    let entries =
        WalkBuilder::new(root_directory).standard_filters(false).sort_by_file_name(OsStr::cmp).build();
    entries.map(|entry| entry.unwrap().into_path()).collect()
}

pub fn truncate_file(path: &Path, byte_count: u64) {
    File::options().write(true).open(path).unwrap().set_len(byte_count).unwrap();
}
