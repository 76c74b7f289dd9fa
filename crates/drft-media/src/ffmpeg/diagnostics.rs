//! Parses ffmpeg's standard error, and classifies failures.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::process::ExitStatus;

use crate::error::Error;

/// The number of lines retained from each end of the log. A corrupt video can produce millions of lines.
const RETAINED_LINE_COUNT: usize = 32;
/// The number of lines quoted in an error message.
const QUOTED_LINE_COUNT: usize = 3;
/// Operating system error messages that only a write can cause.
const WRITE_ERROR_KINDS_BY_MESSAGE: [(&str, ErrorKind); 4] = [
    ("No space left on device", ErrorKind::StorageFull),
    ("quota exceeded", ErrorKind::QuotaExceeded),
    ("File too large", ErrorKind::FileTooLarge),
    ("Read-only file system", ErrorKind::ReadOnlyFilesystem),
];
/// The exit code of an ffmpeg that handled SIGINT or SIGTERM. An error exit with this code also logs a message.
const INTERRUPTED_EXIT_CODE: i32 = 255;

/// The first and last lines of a process's standard error.
#[derive(Debug, Default)]
pub(super) struct FfmpegDiagnostics {
    log_lines: Vec<String>,
}

impl FfmpegDiagnostics {
    /// Reads `stderr` to its end. Removes `input_url` and the name of the logging component from each line.
    pub fn from_stderr(stderr: impl Read, input_url: &str) -> Self {
        let input_prefix = format!("{input_url}: ");
        let mut log_lines = Vec::new();
        let mut last_lines = VecDeque::new();
        for line_bytes in BufReader::new(stderr).split(b'\n').map_while(io::Result::ok) {
            let line = String::from_utf8_lossy(&line_bytes).replace(&input_prefix, "");
            let message = line.rsplit_once("] ").map_or(line.as_str(), |(_, message)| message).trim();
            if is_ignored_message(message) {
                continue;
            }
            if log_lines.len() < RETAINED_LINE_COUNT {
                log_lines.push(message.to_owned());
            } else {
                if last_lines.len() == RETAINED_LINE_COUNT {
                    last_lines.pop_front();
                }
                last_lines.push_back(message.to_owned());
            }
        }
        log_lines.extend(last_lines);
        Self { log_lines }
    }

    /// Returns the first logged error message, if any.
    pub fn get_first_line(&self) -> Option<&str> {
        self.log_lines.first().map(String::as_str)
    }

    /// Returns the cause of a failed write to the output file. Older versions of ffmpeg can exit with code 0 after such a write.
    pub fn find_write_error(&self, exit_status: ExitStatus) -> Option<io::Error> {
        if has_exceeded_file_size_limit(exit_status) {
            return Some(io::Error::new(ErrorKind::FileTooLarge, "file size limit exceeded"));
        }
        self.log_lines.iter().find_map(|line| {
            let is_output_error = line.contains("Input/output error")
                && ["writ", "closing", "muxer"]
                    .iter()
                    .any(|operation_keyword| line.contains(*operation_keyword));
            let matching_error =
                WRITE_ERROR_KINDS_BY_MESSAGE.iter().find(|(message, _)| line.contains(*message));
            let error_kind = matching_error
                .map(|&(_, error_kind)| error_kind)
                .or(is_output_error.then_some(ErrorKind::Other))?;
            let message = line.rsplit_once(": ").map_or(line.as_str(), |(_, message)| message);
            Some(io::Error::new(error_kind, message))
        })
    }

    /// Returns whether a signal ended the process that has `exit_status`.
    pub fn is_terminated(&self, exit_status: ExitStatus) -> bool {
        exit_status
            .code()
            .is_none_or(|exit_code| exit_code == INTERRUPTED_EXIT_CODE && self.log_lines.is_empty())
    }

    /// Returns the error for a process that failed with `exit_status` on the video at `video_path`.
    pub fn to_error(&self, exit_status: ExitStatus, video_path: &Path) -> Error {
        let path = video_path.to_owned();
        if self.is_terminated(exit_status) {
            return Error::FfmpegTerminated { path, exit_status };
        }
        if let Some(component_description) =
            self.log_lines.iter().find_map(|line| parse_missing_component(line))
        {
            return Error::MissingFfmpegComponent { component_description };
        }
        if let Some(line) = self.log_lines.iter().find(|line| is_missing_decoder(line)) {
            return Error::UnsupportedCodec { path, diagnostic_message: line.clone() };
        }
        let quoted_lines = &self.log_lines[..self.log_lines.len().min(QUOTED_LINE_COUNT)];
        let diagnostic_message =
            if quoted_lines.is_empty() { exit_status.to_string() } else { quoted_lines.join("; ") };
        Error::CorruptVideo { path, diagnostic_message }
    }
}

/// Returns whether `message` is unrelated to the input. In concatenated recordings, the null output that
/// selects the audio streams reports non-monotonic timestamps.
fn is_ignored_message(message: &str) -> bool {
    message.is_empty() || message.contains("dts to muxer") || message.starts_with("Last message repeated")
}

fn is_missing_decoder(line: &str) -> bool {
    line.contains("no decoder found") || (line.starts_with("Decoder (codec") && line.contains("not found"))
}

/// Returns the encoder, filter or option that `line` reports as unknown, for example `encoder libx264`.
fn parse_missing_component(line: &str) -> Option<String> {
    let component_name = line.split('\'').nth(1)?;
    if line.starts_with("Unknown encoder") {
        Some(format!("encoder {component_name}"))
    } else if line.starts_with("No such filter") {
        Some(format!("filter {component_name}"))
    } else if !line.starts_with("Unrecognized option") {
        None
    } else if ["preset", "crf"].contains(&component_name) {
        // These options belong to libx264, and are rejected before the encoder is looked up.
        Some("encoder libx264".into())
    } else {
        Some(format!("option -{component_name}"))
    }
}

#[cfg(unix)]
fn has_exceeded_file_size_limit(exit_status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;

    const SIGXFSZ: i32 = 25;
    exit_status.signal() == Some(SIGXFSZ)
}

#[cfg(not(unix))]
fn has_exceeded_file_size_limit(_: ExitStatus) -> bool {
    false
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn parse_log(stderr_text: &str) -> FfmpegDiagnostics {
        FfmpegDiagnostics::from_stderr(stderr_text.as_bytes(), "file:a.mp4")
    }

    fn classify_failure(stderr_text: &str) -> Error {
        parse_log(stderr_text).to_error(ExitStatus::from_raw(1 << 8), Path::new("a.mp4"))
    }

    #[test]
    fn missing_components_are_attributed_to_the_installation() {
        for (stderr_text, expected_component) in [
            ("[vost#0:0 @ 0x1] Unknown encoder 'libx264'", "encoder libx264"),
            ("Unrecognized option 'preset'.", "encoder libx264"),
            ("[AVFilterGraph @ 0x1] No such filter: 'yadif'", "filter yadif"),
        ] {
            let error = classify_failure(stderr_text);
            assert!(error.to_string().contains(expected_component), "unexpected error: {error}");
            assert!(error.video_path().is_none(), "unexpected error: {error}");
        }
    }

    #[test]
    fn invalid_data_is_attributed_to_the_video() {
        let error = classify_failure("[mov @ 0x1] moov atom not found\nfile:a.mp4: Invalid data\n");
        assert_eq!(
            error.to_string(),
            "a.mp4: the video is broken or truncated: moov atom not found; Invalid data"
        );
        assert_eq!(error.video_path(), Some(Path::new("a.mp4")));
    }

    #[test]
    fn a_missing_decoder_is_not_reported_as_corruption() {
        let error = classify_failure("Decoder (codec av1) not found for input stream #0:0");
        assert!(matches!(error, Error::UnsupportedCodec { .. }), "unexpected error: {error}");
    }

    #[test]
    fn a_full_disk_is_detected_after_many_decoding_errors_and_exit_code_zero() {
        let stderr_text =
            "concealing errors\n".repeat(1000) + "Error writing trailer: No space left on device\n";
        let cause = parse_log(&stderr_text).find_write_error(ExitStatus::from_raw(0)).unwrap();
        assert_eq!(cause.kind(), ErrorKind::StorageFull);
    }

    #[test]
    fn the_file_size_limit_is_a_write_error_and_a_failed_read_is_not() {
        assert!(parse_log("").find_write_error(ExitStatus::from_raw(25)).is_some());
        let read_failure_diagnostics = parse_log("file:a.mp4: Input/output error");
        assert!(read_failure_diagnostics.find_write_error(ExitStatus::from_raw(1 << 8)).is_none());
    }
}
