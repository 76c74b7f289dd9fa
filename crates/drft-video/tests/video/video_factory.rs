//! Generates small test videos with ffmpeg.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// Returns ffmpeg's input options for a black video of `duration_seconds` that is white for 0.1 s from
/// `flash_time_seconds`. More filters can be appended after a comma.
pub fn format_flash_input(duration_seconds: f64, flash_time_seconds: f64) -> String {
    let flash_filter = format!(
        "drawbox=c=white:t=fill:enable='between(t,{},{})'",
        flash_time_seconds - 0.01,
        flash_time_seconds + 0.09
    );
    format!("-f lavfi -i color=black:s=64x48:r=20:d={duration_seconds},format=rgb24,{flash_filter}")
}

/// Creates videos in a temporary directory.
pub struct VideoFactory {
    temporary_directory: TempDir,
}

impl VideoFactory {
    pub fn new() -> Self {
        Self { temporary_directory: tempfile::tempdir().unwrap() }
    }

    pub fn directory_path(&self) -> &Path {
        self.temporary_directory.path()
    }

    /// Runs ffmpeg with the space-separated `ffmpeg_options` to write `file_name`. Returns ffmpeg's stderr on failure.
    pub fn try_create_video(&self, file_name: &str, ffmpeg_options: &str) -> Result<PathBuf, String> {
        let output = Command::new("ffmpeg")
            .current_dir(self.directory_path())
            .args(["-nostdin", "-loglevel", "error", "-y"])
            .args(ffmpeg_options.split(' '))
            .arg(format!("file:{file_name}"))
            .output()
            .unwrap();
        if output.status.success() {
            Ok(self.directory_path().join(file_name))
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    }

    #[track_caller]
    pub fn create_video(&self, file_name: &str, ffmpeg_options: &str) -> PathBuf {
        self.try_create_video(file_name, ffmpeg_options).unwrap()
    }

    /// Creates a video with a variable frame rate. ffmpeg 5.1 replaced `-vsync` with `-fps_mode`.
    #[track_caller]
    pub fn create_variable_rate_video(&self, file_name: &str, ffmpeg_options: &str) -> PathBuf {
        self.try_create_video(file_name, &format!("{ffmpeg_options} -fps_mode vfr"))
            .or_else(|_| self.try_create_video(file_name, &format!("{ffmpeg_options} -vsync vfr")))
            .unwrap()
    }
}
