//! Runs ffmpeg and ffprobe, and attributes each failure to the video, the output file or the installation.

mod diagnostics;
mod process;
mod version;

pub(crate) use self::process::{FfmpegArguments, FfmpegProcess};
pub(crate) use self::version::FfmpegVersion;
pub use self::version::MIN_FFMPEG_VERSION;
