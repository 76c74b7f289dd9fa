//! Transcodes time ranges of a video into clips, playback segments and thumbnails.

mod audio;
mod clip;
mod color;
mod conversion;
mod frame_rate;
mod segments;
mod source_format;
mod thumbnail;
mod timecode;
mod transcode;

pub use self::clip::{ClipReport, export_clip};
pub use self::segments::SegmentPlan;
