//! The crate's integration tests, in one binary so that they are linked once.

mod audio;
mod clips;
mod discovery;
mod irregular_recordings;
mod regions;
mod support;
mod timestamps;
