//! A video file with its parsed header and timeline.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::error::Result;
use crate::probe::{VideoHeader, VideoStream};
use crate::timeline::{self, Timeline};

/// A video file whose header and timeline have been read. Opening it decodes no frames.
#[derive(Clone, Debug)]
pub struct VideoFile {
    path: PathBuf,
    pub(crate) header: VideoHeader,
    pub(crate) timeline: Timeline,
    /// The index of the first decodable audio stream. It is determined by the first export.
    pub(crate) decodable_audio_stream_index: OnceLock<Option<u64>>,
}

impl VideoFile {
    /// The maximum duration of a video: 48 hours.
    pub const MAX_DURATION_SECONDS: f64 = timeline::MAX_DURATION_SECONDS;

    /// Reads the header and the packet timestamps of the file at `path`.
    ///
    /// A corrupt file opens if it has any video frames; [`find_corruption`](Self::find_corruption) describes the corruption.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let header = VideoHeader::probe(path)?;
        let timeline = Timeline::scan(path, &header)?;
        Ok(Self { path: path.into(), header, timeline, decodable_audio_stream_index: OnceLock::new() })
    }

    /// Returns the serialized header, for [`reopen`](Self::reopen).
    pub fn serialize_header(&self) -> serde_json::Value {
        serde_json::json!(self.header)
    }

    /// Opens a file from its stored [`duration`](Self::duration) and [serialized header](Self::serialize_header).
    ///
    /// A file that has a seek index is not read. If `serialized_header` is invalid or incomplete, the file is probed again.
    pub fn reopen(
        path: impl AsRef<Path>,
        duration_seconds: f64,
        serialized_header: serde_json::Value,
    ) -> Result<Self> {
        let path = path.as_ref();
        let header: VideoHeader =
            serde_json::from_value(serialized_header).or_else(|_| VideoHeader::probe(path))?;
        let timeline = if header.has_seek_index {
            Timeline::from_duration(duration_seconds)
        } else {
            Timeline::scan(path, &header)?
        };
        Ok(Self { path: path.into(), header, timeline, decodable_audio_stream_index: OnceLock::new() })
    }

    /// Returns the path that the file was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the time at which the last frame ends, in seconds.
    pub fn duration(&self) -> f64 {
        self.timeline.duration
    }

    /// Returns the video stream that is decoded.
    pub fn stream(&self) -> &VideoStream {
        &self.header.video_stream
    }

    /// Returns the number of frames after resampling to `frame_rate` frames per second, which is at least 1.
    pub fn count_frames(&self, frame_rate: f64) -> usize {
        ((self.duration() * frame_rate).round() as usize).max(1)
    }

    /// Returns [`Timeline::burst_frame_rate`]. Scans the packets if [`reopen`](Self::reopen) did not.
    pub(crate) fn find_burst_frame_rate(&self) -> Result<Option<f64>> {
        if self.timeline.is_scanned {
            return Ok(self.timeline.burst_frame_rate);
        }
        Ok(Timeline::scan(&self.path, &self.header)?.burst_frame_rate)
    }
}
