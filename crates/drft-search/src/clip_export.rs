//! Exports the moments of an answer as video files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use drft_base::CancellationToken;
use drft_media::VideoFile;

use crate::answer::{Answer, Moment};
use crate::error::{Error, Result};
use crate::video_ids::get_video_id;

/// The maximum length of the query in a clip's file name, which most file systems limit to 255 bytes.
const MAX_QUERY_CHARACTER_COUNT: usize = 30;
/// The maximum length of the video id in a clip's file name.
const MAX_VIDEO_ID_BYTE_COUNT: usize = 100;

/// A clip that [`Answer::export_clips`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportedClip {
    /// The path of the MP4 file.
    pub path: PathBuf,
    /// Warnings about content that was omitted from the clip, such as audio that cannot be decoded.
    pub warnings: Vec<String>,
}

/// Returns the file name for `moment`, which has the 1-based `rank` in the answer to `query`.
/// Video discovery recognizes this pattern, and skips such files.
fn format_clip_file_name(query: &str, rank: usize, moment: &Moment) -> String {
    let query_slug: String = drft_base::words(query)
        .join("-")
        .chars()
        .filter(|&character| character.is_alphanumeric() || character == '-')
        .take(MAX_QUERY_CHARACTER_COUNT)
        .collect();
    let video_id = get_video_id(&moment.video);
    let video_id = &video_id[..video_id.floor_char_boundary(MAX_VIDEO_ID_BYTE_COUNT)];
    format!("{video_id}_{query_slug}_{rank}_{:.2}-{:.2}.mp4", moment.span.start, moment.span.end)
}

impl Answer {
    /// Writes each moment as an MP4 file in `output_directory`. A file name contains the video's id, the query, the
    /// rank and the times, so a later search replaces only a clip of the same span.
    pub fn export_clips(&self, output_directory: &Path) -> Result<Vec<ExportedClip>> {
        std::fs::create_dir_all(output_directory).map_err(Error::from_io(output_directory))?;
        let mut video_files_by_path = HashMap::new();
        let mut clips = Vec::new();
        for (rank, moment) in (1..).zip(&self.moments) {
            let video_file = match video_files_by_path.entry(&moment.video) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(VideoFile::open(&moment.video)?),
            };
            let clip_path = output_directory.join(format_clip_file_name(&self.query, rank, moment));
            let report = video_file.export_clip(moment.span, &clip_path, &CancellationToken::default())?;
            clips.push(ExportedClip { path: clip_path, warnings: report.warnings });
        }
        Ok(clips)
    }
}
