//! Describes a video file.

use std::path::Path;

use anyhow::Result;
use drft_media::VideoFile;
use serde_json::json;

use crate::output::{CommandOutput, merge_objects};

/// Returns the duration, the video stream's properties and any corruption of the video at `video_path`.
pub fn describe_video(video_path: &Path) -> Result<CommandOutput> {
    let video_file = VideoFile::open(video_path)?;
    let corruption_messages = video_file.find_corruption()?;
    let stream = video_file.stream();
    let mut lines = vec![
        format!("duration: {:.2} s", video_file.duration()),
        format!(
            "track {}: {}, {} x {}, {:.2} frames per second",
            stream.index, stream.codec_name, stream.width, stream.height, stream.frame_rate
        ),
    ];
    if stream.rotation_degrees != 0 {
        lines.push(format!("display rotation: {} degrees", stream.rotation_degrees));
    }
    if stream.hdr_transfer.is_some() {
        lines.push("high dynamic range, which is tone-mapped".into());
    }
    lines.push(format!(
        "corruption: {}",
        if corruption_messages.is_empty() { "none".into() } else { corruption_messages.join("; ") }
    ));
    let details_json =
        json!({"duration": video_file.duration(), "track": stream.index, "damage": corruption_messages});
    Ok(CommandOutput { json: merge_objects(details_json, json!(stream)), lines })
}
