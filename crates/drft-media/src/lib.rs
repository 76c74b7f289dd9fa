//! Video files, read through the `ffmpeg` and `ffprobe` programs. All times are presentation times in seconds.
//!
//! Each stage is an iterator over the output of the previous stage:
//!
//! | Stage | Item |
//! |---|---|
//! | [`discover_videos`] | The path of each video in the given directory trees |
//! | [`VideoFile::open`] | The header and the timeline of one video |
//! | [`FrameDecoder`] | A [`Frame`] at a fixed frame rate |
//! | [`Sampler`] | A [`Sample`] for each segment of nominally 1 s, with boundaries at shot cuts |
//! | [`deduplicate_frames`] | A [`FrameGroup`] of samples that need one embedding and one [thumbnail](encode_thumbnail) |
//! | [`extract_regions`] | A [`FrameGroup`] that, on a fixed camera, also has the pixels of the region that changed |
//!
//! [`VideoFile`] also exports [clips](VideoFile::export_clip) and [playback segments](VideoFile::encode_segment).

#![forbid(unsafe_code)]

mod box_filter;
mod cell_grid;
mod cell_means;
mod decoder;
mod deduplication;
mod discovery;
mod error;
mod export;
mod ffmpeg;
mod filters;
mod fixed_camera;
mod probe;
mod region_detection;
mod region_extraction;
mod sampling;
mod shot_detection;
mod testing;
mod thumbnail;
mod timeline;
mod video_file;

pub use decoder::{Frame, FrameDecoder, FrameGeometry};
pub use deduplication::{FrameGroup, deduplicate_frames};
pub use discovery::{Listing, UnreadableDirectory, discover_videos, has_video_extension};
pub use error::{Error, Result};
pub use export::{ClipReport, SegmentPlan, export_clip};
pub use ffmpeg::MIN_FFMPEG_VERSION;
pub use probe::{HdrTransfer, VideoStream};
pub use region_extraction::extract_regions;
pub use sampling::{SAMPLER_VERSION, Sample, Sampler};
#[doc(hidden)]
pub use testing::check_ffmpeg_for_test;
pub use thumbnail::encode_thumbnail;
pub use video_file::VideoFile;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
