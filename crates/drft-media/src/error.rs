//! The crate's error type.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

/// The result of reading or exporting a video.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or export a video.
///
/// [`Error::video_path`] distinguishes a failure of one video from a failure of the environment.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    ReadFailed { path: PathBuf, cause: io::Error },
    #[error("{}: not a regular file", path.display())]
    NotRegularFile { path: PathBuf },
    #[error("{}: the file has no video track", path.display())]
    MissingVideoTrack { path: PathBuf },
    #[error("{}: the video is broken or truncated: {diagnostic_message}", path.display())]
    CorruptVideo { path: PathBuf, diagnostic_message: String },
    #[error("{}: the installed ffmpeg has no decoder for this video: {diagnostic_message}", path.display())]
    UnsupportedCodec { path: PathBuf, diagnostic_message: String },
    #[error("{}: the duration exceeds the limit of {} hours", path.display(), max_duration_seconds / 3600.0)]
    DurationExceedsLimit { path: PathBuf, max_duration_seconds: f64 },
    #[error("{}: time {time_seconds:.2} s exceeds the duration of the video ({duration_seconds:.2} s)", path.display())]
    TimeOutOfRange { path: PathBuf, time_seconds: f64, duration_seconds: f64 },
    #[error("{}: no frame could be decoded at {time_seconds:.2} s", path.display())]
    FrameUnavailable { path: PathBuf, time_seconds: f64 },
    #[error("{}: ffmpeg was terminated while processing the video ({exit_status})", path.display())]
    FfmpegTerminated { path: PathBuf, exit_status: ExitStatus },
    #[error("{}: ffmpeg failed to transcode the video: {diagnostic_message}", path.display())]
    EncodingFailed { path: PathBuf, diagnostic_message: String },
    #[error(
        "{program_name} could not be run ({cause}); install ffmpeg and ffprobe from https://ffmpeg.org or your package manager"
    )]
    FfmpegLaunchFailed { program_name: &'static str, cause: io::Error },
    #[error("ffmpeg {actual_version} is unsupported; install version {minimum_version} or later")]
    UnsupportedFfmpegVersion { actual_version: String, minimum_version: &'static str },
    #[error(
        "the installed ffmpeg does not provide the {component_description}; install a build that includes it"
    )]
    MissingFfmpegComponent { component_description: String },
    #[error("cannot write {}: {cause}", path.display())]
    WriteFailed { path: PathBuf, cause: io::Error },
    #[error("the operation was cancelled")]
    Cancelled,
}

impl Error {
    /// Returns the path of the video if the failure is specific to it, so that other videos can still be processed.
    ///
    /// Returns `None` if the environment failed (the ffmpeg installation or an output file), and for a cancellation.
    pub fn video_path(&self) -> Option<&Path> {
        match self {
            Self::ReadFailed { path, .. }
            | Self::NotRegularFile { path }
            | Self::MissingVideoTrack { path }
            | Self::CorruptVideo { path, .. }
            | Self::UnsupportedCodec { path, .. }
            | Self::DurationExceedsLimit { path, .. }
            | Self::TimeOutOfRange { path, .. }
            | Self::FrameUnavailable { path, .. }
            | Self::FfmpegTerminated { path, .. }
            | Self::EncodingFailed { path, .. } => Some(path.as_path()),
            Self::FfmpegLaunchFailed { .. }
            | Self::UnsupportedFfmpegVersion { .. }
            | Self::MissingFfmpegComponent { .. }
            | Self::WriteFailed { .. }
            | Self::Cancelled => None,
        }
    }

    pub(crate) fn from_read_error(path: &Path, cause: io::Error) -> Self {
        Self::ReadFailed { path: path.into(), cause }
    }

    pub(crate) fn from_write_error(path: &Path, cause: io::Error) -> Self {
        Self::WriteFailed { path: path.into(), cause }
    }
}

impl From<drft_base::Cancelled> for Error {
    fn from(_: drft_base::Cancelled) -> Self {
        Self::Cancelled
    }
}
