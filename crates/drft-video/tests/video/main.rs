//! The crate's integration tests, in one binary so that they are linked once.

mod golden;
mod mocks;
mod pca;
mod pipeline;
mod siglip;
mod synthetic;
mod tvl1;
mod video_factory;
mod weights;

use std::path::{Path, PathBuf};

fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(relative_path)
}

/// Asserts that `result` is an error whose message contains each of `substrings`, and returns the error.
#[track_caller]
fn assert_error_contains<T, E: std::fmt::Display>(result: Result<T, E>, substrings: &[&str]) -> E {
    let Err(error) = result else { panic!("expected an error that contains {substrings:?}, got Ok") };
    let message = error.to_string();
    assert!(
        substrings.iter().all(|substring| message.contains(substring)),
        "expected an error that contains {substrings:?}, got {message:?}"
    );
    error
}
