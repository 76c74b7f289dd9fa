//! Displays the progress of indexing, extraction and fine-tuning on standard error: as a progress bar on a terminal,
//! and as plain log lines otherwise.

use std::path::Path;
use std::time::{Duration, Instant};

use drft_search::ProgressEvent;
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};

use crate::output;

/// The interval between progress lines if standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// The length of a progress bar that displays a fraction.
const PROGRESS_BAR_LENGTH: u64 = 10_000;

/// Displays the events of `drft_search`.
pub struct VideoProgress {
    /// The name of the operation on each video: `index` or `extract`.
    operation_name: &'static str,
    /// Whether the video count is printed even if no video is pending.
    should_report_empty_plan: bool,
    progress_bar: Option<ProgressBar>,
    download_progress_bar: Option<ProgressBar>,
    /// The first measurement after loading and resuming, from which the remaining time is extrapolated.
    first_measurement: Option<ProgressMeasurement>,
    completed_fraction: f64,
    last_log_time: Instant,
    finished_video_count: usize,
    pending_video_count: usize,
}

#[derive(Clone, Copy)]
struct ProgressMeasurement {
    time: Instant,
    completed_fraction: f64,
}

fn create_progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("`template` is a valid indicatif template");
    ProgressBar::new(length).with_style(style)
}

fn clear_progress_bar(progress_bar: &mut Option<ProgressBar>) {
    if let Some(progress_bar) = progress_bar.take() {
        progress_bar.finish_and_clear();
    }
}

impl VideoProgress {
    /// Returns a `VideoProgress` that prints nothing if every video is already indexed.
    pub fn new_for_indexing() -> Self {
        Self {
            operation_name: "index",
            should_report_empty_plan: false,
            progress_bar: None,
            download_progress_bar: None,
            first_measurement: None,
            completed_fraction: 0.0,
            last_log_time: Instant::now(),
            finished_video_count: 0,
            pending_video_count: 0,
        }
    }

    /// Returns a `VideoProgress` that prints the video count even if every video is already extracted.
    pub fn new_for_extraction() -> Self {
        Self { operation_name: "extract", should_report_empty_plan: true, ..Self::new_for_indexing() }
    }

    /// Displays `event`.
    pub fn show_event(&mut self, event: ProgressEvent<'_>) {
        match event {
            ProgressEvent::DownloadProgress { file_name, downloaded_byte_count, total_byte_count } => {
                return self.show_download_progress(file_name, downloaded_byte_count, total_byte_count);
            }
            ProgressEvent::TuningProgress { fraction } => return self.show_training_progress(fraction),
            ProgressEvent::UserMessage(message) => self.print_line(message),
            ProgressEvent::WaitingForLock { path } => {
                self.print_line(&format!(
                    "waiting for another process that holds the lock on {}",
                    path.display()
                ));
            }
            ProgressEvent::IndexingPlanned { pending_video_count, stored_video_count }
                if pending_video_count > 0 || self.should_report_empty_plan =>
            {
                self.show_plan(pending_video_count, stored_video_count);
            }
            ProgressEvent::VideoProgress { video_path, fraction } => {
                self.show_video_progress(video_path, fraction);
            }
            ProgressEvent::VideoFinished { video_name, duration, row_count, corruption_messages } => {
                self.finished_video_count += 1;
                if let Some(row_count) = row_count {
                    let has_pending_videos = self.finished_video_count < self.pending_video_count;
                    let remaining_time_suffix =
                        if has_pending_videos { self.format_remaining_time() } else { String::new() };
                    self.print_numbered_line(&format!(
                        "{video_name}: {duration:.1} s, {row_count} rows{remaining_time_suffix}"
                    ));
                }
                for corruption_message in corruption_messages {
                    self.print_line(&format!("{video_name} was read, but {corruption_message}"));
                }
            }
            ProgressEvent::VideoFailed(error) => {
                self.finished_video_count += 1;
                self.print_numbered_line(&format!("failed: {error}"));
            }
            _ => {}
        }
        clear_progress_bar(&mut self.download_progress_bar);
        if self.finished_video_count == self.pending_video_count {
            clear_progress_bar(&mut self.progress_bar);
        }
    }

    /// Displays that `downloaded_byte_count` bytes of `file_name` have been downloaded.
    /// `file_size_bytes` is its size in bytes, if known.
    pub fn show_download_progress(
        &mut self,
        file_name: &str,
        downloaded_byte_count: u64,
        file_size_bytes: Option<u64>,
    ) {
        if downloaded_byte_count == 0 {
            clear_progress_bar(&mut self.download_progress_bar);
            let size_suffix =
                file_size_bytes.map_or(String::new(), |byte_count| format!(" ({})", HumanBytes(byte_count)));
            self.print_line(&format!("downloading {file_name}{size_suffix}"));
            self.download_progress_bar = file_size_bytes.map(|byte_count| {
                create_progress_bar(byte_count, "{bar:30} {bytes} of {total_bytes}, {eta} remaining")
            });
        }
        if let Some(progress_bar) = &self.download_progress_bar {
            progress_bar.set_position(downloaded_byte_count);
        }
    }

    fn show_plan(&mut self, pending_video_count: usize, stored_video_count: usize) {
        self.print_line(&format!(
            "{pending_video_count} videos to {}; {stored_video_count} are done already",
            self.operation_name
        ));
        self.finished_video_count = 0;
        self.pending_video_count = pending_video_count;
        self.first_measurement = None;
        self.completed_fraction = 0.0;
        self.progress_bar =
            Some(create_progress_bar(PROGRESS_BAR_LENGTH, "{bar:30} {percent:>3}% {wide_msg}"));
    }

    fn show_video_progress(&mut self, video_path: &Path, fraction: f64) {
        if fraction > self.completed_fraction && self.first_measurement.is_none() {
            self.first_measurement =
                Some(ProgressMeasurement { time: Instant::now(), completed_fraction: fraction });
        }
        self.completed_fraction = fraction;
        let Some(progress_bar) = &self.progress_bar else { return };
        let video_name = output::replace_control_characters(&video_path.to_string_lossy());
        let message = format!("{video_name}{}", self.format_remaining_time());
        progress_bar.set_position((fraction * PROGRESS_BAR_LENGTH as f64) as u64);
        progress_bar.set_message(message.clone());
        if progress_bar.is_hidden() && self.last_log_time.elapsed() > LOG_INTERVAL {
            self.print_line(&format!("{:.0}%: {message}", 100.0 * fraction));
        }
    }

    fn show_training_progress(&mut self, fraction: f64) {
        let progress_bar = self.progress_bar.get_or_insert_with(|| {
            create_progress_bar(PROGRESS_BAR_LENGTH, "{bar:30} {percent:>3}% training, {eta} remaining")
        });
        progress_bar.set_position((fraction * PROGRESS_BAR_LENGTH as f64) as u64);
        if fraction >= 1.0 {
            clear_progress_bar(&mut self.progress_bar);
        } else if progress_bar.is_hidden() && self.last_log_time.elapsed() > LOG_INTERVAL {
            self.print_line(&format!("{:.0}%: training", 100.0 * fraction));
        }
    }

    /// Returns a suffix such as `; 3m remaining`, or an empty string if there is no estimate yet.
    fn format_remaining_time(&self) -> String {
        let Some(first_measurement) = self.first_measurement else { return String::new() };
        let elapsed_seconds = first_measurement.time.elapsed().as_secs_f64();
        let measured_fraction = self.completed_fraction - first_measurement.completed_fraction;
        let remaining_seconds = elapsed_seconds * (1.0 - self.completed_fraction) / measured_fraction;
        match Duration::try_from_secs_f64(remaining_seconds) {
            Ok(remaining_time) => format!("; {:#} remaining", HumanDuration(remaining_time)),
            Err(_) => String::new(),
        }
    }

    fn print_numbered_line(&mut self, message: &str) {
        self.print_line(&format!("[{}/{}] {message}", self.finished_video_count, self.pending_video_count));
    }

    fn print_line(&mut self, message: &str) {
        self.last_log_time = Instant::now();
        match &self.progress_bar {
            Some(progress_bar) => progress_bar.suspend(|| output::print_note(message)),
            None => output::print_note(message),
        }
    }
}
