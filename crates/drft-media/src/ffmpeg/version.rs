//! The version of the installed ffmpeg.

use std::io;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::error::{Error, Result};

/// The oldest supported release of ffmpeg. Older releases drop the last frames of a file after a seek.
pub const MIN_FFMPEG_VERSION: &str = "4.3";
/// The major and minor version of libavfilter in [`MIN_FFMPEG_VERSION`].
const MIN_LIBAVFILTER_VERSION: (u64, u64) = (7, 85);
/// The major and minor version of libavfilter at the start of ffmpeg 7.
const FFMPEG_7_LIBAVFILTER_VERSION: (u64, u64) = (10, 0);

#[derive(Debug, PartialEq)]
pub(crate) struct FfmpegVersion {
    /// The release name, such as `5.1.9`.
    release_name: String,
    /// The major and minor version of libavfilter. Unlike `release_name`, it is also comparable in development builds.
    libavfilter_version: (u64, u64),
}

impl FfmpegVersion {
    /// The ffprobe options that add the version to a JSON report, which avoids a separate process.
    pub const FFPROBE_VERSION_OPTIONS: &str = "-show_program_version -show_library_versions";

    /// Reads the version from the JSON `probe_report` of an ffprobe that ran with [`Self::FFPROBE_VERSION_OPTIONS`].
    pub fn from_report(probe_report: &Value) -> Option<Self> {
        let library_sections = probe_report["library_versions"].as_array()?;
        let library_section =
            library_sections.iter().find(|library_section| library_section["name"] == "libavfilter")?;
        Some(Self {
            release_name: probe_report["program_version"]["version"].as_str()?.into(),
            libavfilter_version: (library_section["major"].as_u64()?, library_section["minor"].as_u64()?),
        })
    }

    /// Parses the output of `ffmpeg -version`.
    fn from_version_output(version_output: &str) -> Option<Self> {
        let release_name = version_output.split_whitespace().nth(2)?;
        let library_version_text =
            version_output.lines().find_map(|line| line.strip_prefix("libavfilter"))?;
        let mut version_components =
            library_version_text.split('.').map(|component_text| component_text.trim().parse::<u64>().ok());
        let major_version = version_components.next()??;
        let minor_version = version_components.next()??;
        Some(Self { release_name: release_name.into(), libavfilter_version: (major_version, minor_version) })
    }

    /// Fails if this version is older than [`MIN_FFMPEG_VERSION`].
    pub fn check_minimum_version(&self) -> Result<()> {
        if self.libavfilter_version < MIN_LIBAVFILTER_VERSION {
            return Err(Error::UnsupportedFfmpegVersion {
                actual_version: self.release_name.clone(),
                minimum_version: MIN_FFMPEG_VERSION,
            });
        }
        Ok(())
    }

    /// Returns whether ffmpeg replaces each frame's sample aspect ratio with that of the start of the stream.
    pub fn has_sample_aspect_ratio_override(&self) -> bool {
        self.libavfilter_version >= FFMPEG_7_LIBAVFILTER_VERSION
    }
}

/// Fails if `program_name` cannot start or is older than [`MIN_FFMPEG_VERSION`].
///
/// It launches a process, so call it only after a failure.
pub(super) fn check_installation(program_name: &'static str) -> Result<()> {
    let output = Command::new(program_name)
        .arg("-version")
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| Error::FfmpegLaunchFailed { program_name, cause })?;
    if !output.status.success() {
        let error_message = format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
        return Err(Error::FfmpegLaunchFailed { program_name, cause: io::Error::other(error_message) });
    }
    match FfmpegVersion::from_version_output(&String::from_utf8_lossy(&output.stdout)) {
        Some(version) => version.check_minimum_version(),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_version_output(release_name: &str, libavfilter_version: &str) -> Result<()> {
        let version_output = format!(
            "ffmpeg version {release_name} Copyright\nlibavfilter    {libavfilter_version} / {libavfilter_version}\n"
        );
        FfmpegVersion::from_version_output(&version_output).unwrap().check_minimum_version()
    }

    #[test]
    fn rejects_unsupported_versions_and_reports_the_minimum() {
        let error = check_version_output("2.8.6", " 5. 40.101").unwrap_err();
        assert_eq!(error.to_string(), "ffmpeg 2.8.6 is unsupported; install version 4.3 or later");
        assert!(error.video_path().is_none());
        assert!(check_version_output("4.2", " 7. 57.100").is_err());
    }

    #[test]
    fn accepts_the_minimum_version_and_development_builds() {
        check_version_output("4.3", " 7. 85.100").unwrap();
        check_version_output("N-120000-g0123abc", "11.  4.100").unwrap();
    }
}
