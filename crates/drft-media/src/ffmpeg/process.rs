//! The ffmpeg and ffprobe child processes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use drft_base::CancellationToken;
use serde_json::Value;

use super::diagnostics::FfmpegDiagnostics;
use super::version::check_installation;
use crate::error::{Error, Result};

/// Input options of ffmpeg and ffprobe. The probe limits are 60 s and 100 MB because a recording that starts between keyframes
/// has no frame size until the next keyframe. The whitelist stops a playlist file from accessing the network.
const COMMON_INPUT_OPTIONS: &str =
    "-loglevel error -analyzeduration 60M -probesize 100M -protocol_whitelist file";
/// Options of ffmpeg. A timestamp jump of up to an hour is preserved, and decoding errors are not fatal.
const FFMPEG_GLOBAL_OPTIONS: &str = "-nostdin -dts_delta_threshold 3600 -max_error_rate 1";
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A list of command-line arguments.
#[derive(Clone, Debug, Default)]
pub(crate) struct FfmpegArguments(Vec<OsString>);

impl FfmpegArguments {
    /// Splits `options` at whitespace.
    pub fn from_options(options: &str) -> Self {
        Self::default().with_options(options)
    }

    /// Appends `options`, split at whitespace.
    pub fn with_options(mut self, options: &str) -> Self {
        self.0.extend(options.split_whitespace().map(OsString::from));
        self
    }

    /// Appends the URL of the file at `path`.
    pub fn with_file(mut self, path: &Path) -> Self {
        self.0.push(format_file_url(path));
        self
    }
}

/// Returns `path` as a `file:` URL, so that ffmpeg parses neither a colon as a protocol nor a dash as an option.
fn format_file_url(path: &Path) -> OsString {
    let mut url = OsString::from("file:");
    url.push(path);
    url
}

/// A running ffmpeg or ffprobe that reads one video. Dropping it kills the process.
pub(crate) struct FfmpegProcess {
    program_name: &'static str,
    video_path: PathBuf,
    /// The path that a write error names. `None` if the process writes only to standard output.
    output_path: Option<PathBuf>,
    child_process: Child,
    stdout: BufReader<ChildStdout>,
    stderr_reader_thread: Option<JoinHandle<FfmpegDiagnostics>>,
    /// Empty until the process has exited.
    diagnostics: FfmpegDiagnostics,
}

impl FfmpegProcess {
    /// Starts ffmpeg with `input_options` before the input `video_path` and `output_options` after it.
    pub fn spawn_ffmpeg(
        video_path: &Path,
        input_options: &FfmpegArguments,
        output_options: &FfmpegArguments,
    ) -> Result<Self> {
        let mut command = Command::new("ffmpeg");
        command.args(FFMPEG_GLOBAL_OPTIONS.split_whitespace()).args(COMMON_INPUT_OPTIONS.split_whitespace());
        command.args(&input_options.0).arg("-i").arg(format_file_url(video_path)).args(&output_options.0);
        Self::spawn("ffmpeg", command, video_path)
    }

    /// Runs ffprobe with `options` on `video_path`, and returns its JSON report.
    pub fn run_ffprobe(video_path: &Path, options: &str) -> Result<Value> {
        let mut command = Command::new("ffprobe");
        command.args(COMMON_INPUT_OPTIONS.split_whitespace()).args(options.split_whitespace());
        command.args(["-of", "json"]).arg(format_file_url(video_path));
        let mut process = Self::spawn("ffprobe", command, video_path)?;
        let mut report_bytes = Vec::new();
        process
            .stdout
            .read_to_end(&mut report_bytes)
            .map_err(|cause| Error::from_read_error(video_path, cause))?;
        process.wait_for_exit()?;
        serde_json::from_str(&String::from_utf8_lossy(&report_bytes)).map_err(|cause| Error::CorruptVideo {
            path: video_path.into(),
            diagnostic_message: format!("invalid JSON report from ffprobe: {cause}"),
        })
    }

    fn spawn(program_name: &'static str, mut command: Command, video_path: &Path) -> Result<Self> {
        // Opening a pipe or a device could block indefinitely.
        if !fs::metadata(video_path).map_err(|cause| Error::from_read_error(video_path, cause))?.is_file() {
            return Err(Error::NotRegularFile { path: video_path.into() });
        }
        // ffmpeg's exit status does not distinguish a denied permission from invalid data.
        File::open(video_path).map_err(|cause| Error::from_read_error(video_path, cause))?;

        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child_process =
            command.spawn().map_err(|cause| Error::FfmpegLaunchFailed { program_name, cause })?;
        let stdout = child_process.stdout.take().expect("stdout must be Stdio::piped()");
        let stderr = child_process.stderr.take().expect("stderr must be Stdio::piped()");
        let input_url = format_file_url(video_path).to_string_lossy().into_owned();
        Ok(Self {
            program_name,
            video_path: video_path.into(),
            output_path: None,
            child_process,
            stdout: BufReader::new(stdout),
            stderr_reader_thread: Some(std::thread::spawn(move || {
                FfmpegDiagnostics::from_stderr(stderr, &input_url)
            })),
            diagnostics: FfmpegDiagnostics::default(),
        })
    }

    /// Attributes the process's write errors to `output_path`.
    pub fn with_output_path(mut self, output_path: &Path) -> Self {
        self.output_path = Some(output_path.into());
        self
    }

    pub fn stdout(&mut self) -> &mut BufReader<ChildStdout> {
        &mut self.stdout
    }

    /// Waits for the process to succeed, and returns its standard output. Kills it when `cancellation_token` is cancelled.
    pub fn collect_output(mut self, cancellation_token: &CancellationToken) -> Result<Vec<u8>> {
        let stdout = &mut self.stdout;
        let child_process = &mut self.child_process;
        let (completion_sender, completion_receiver) = channel::<()>();
        let mut stdout_bytes = Vec::new();
        let read_result = std::thread::scope(|scope| {
            scope.spawn(move || {
                while completion_receiver.recv_timeout(CANCELLATION_POLL_INTERVAL)
                    == Err(RecvTimeoutError::Timeout)
                {
                    if cancellation_token.check_cancellation().is_err() {
                        let _ = child_process.kill();
                    }
                }
            });
            let read_result = stdout.read_to_end(&mut stdout_bytes);
            drop(completion_sender);
            read_result
        });
        read_result.map_err(|cause| Error::from_read_error(&self.video_path, cause))?;
        cancellation_token.check_cancellation()?;
        self.wait_for_exit()?;
        Ok(stdout_bytes)
    }

    /// Discards the remaining output and waits for the process to succeed. Returns its first error message, if any.
    pub fn wait_for_exit(&mut self) -> Result<Option<String>> {
        let exit_status = io::copy(&mut self.stdout, &mut io::sink())
            .and_then(|_| self.child_process.wait())
            .map_err(|cause| Error::from_read_error(&self.video_path, cause))?;
        if let Some(stderr_reader_thread) = self.stderr_reader_thread.take() {
            self.diagnostics = stderr_reader_thread.join().unwrap_or_default();
        }
        if let Some(output_path) = &self.output_path
            && let Some(cause) = self.diagnostics.find_write_error(exit_status)
        {
            return Err(Error::from_write_error(output_path, cause));
        }
        if exit_status.success() {
            return Ok(self.diagnostics.get_first_line().map(String::from));
        }
        if !self.diagnostics.is_terminated(exit_status) {
            check_installation(self.program_name)?;
        }
        Err(self.diagnostics.to_error(exit_status, &self.video_path))
    }
}

impl Drop for FfmpegProcess {
    fn drop(&mut self) {
        let _ = self.child_process.kill().and_then(|()| self.child_process.wait());
    }
}
