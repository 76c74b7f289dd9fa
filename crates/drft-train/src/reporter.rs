//! Formats training events as lines of a plain-text log.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::{EpochMetrics, Event};

/// The minimum time from any log line to the next step status line.
const STATUS_LINE_INTERVAL: Duration = Duration::from_secs(30);

/// Formats [`Event`]s as log lines with an estimate of the remaining time. Using it is optional.
#[derive(Debug, Default)]
pub struct Reporter {
    progress: Option<RunProgress>,
}

#[derive(Debug)]
struct RunProgress {
    initial_step_count: u64,
    completed_step_count: u64,
    total_step_count: u64,
    total_epoch_count: usize,
    start_time: Instant,
    last_line_time: Instant,
}

impl Reporter {
    /// Writes the line for `event`, if it has one, to standard error. Step status lines are written at most
    /// every 30 seconds.
    pub fn show(&mut self, event: Event<'_>) {
        let Some(line) = self.format_event(event) else { return };
        if let Some(progress) = &mut self.progress {
            if matches!(event, Event::StepCompleted { .. })
                && progress.last_line_time.elapsed() < STATUS_LINE_INTERVAL
            {
                return;
            }
            progress.last_line_time = Instant::now();
        }
        // A failed log write, for example on a full disk, must not stop training.
        let _ = writeln!(std::io::stderr(), "{line}");
    }

    /// Records `event` and returns its line, if it has one. Writes nothing.
    pub fn format_event(&mut self, event: Event<'_>) -> Option<String> {
        match event {
            Event::Note(note) => Some(note.to_owned()),
            Event::Downloading {
                file_name,
                downloaded_byte_count: 0,
                total_byte_count: Some(byte_count),
            } => Some(format!("downloading {file_name} ({:.1} MB)", byte_count as f64 / 1e6)),
            Event::Downloading { file_name, downloaded_byte_count: 0, total_byte_count: None } => {
                Some(format!("downloading {file_name}"))
            }
            Event::Downloading { .. } => None,
            Event::Started { completed_step_count, total_step_count, total_epoch_count } => {
                self.progress = Some(RunProgress {
                    initial_step_count: completed_step_count,
                    completed_step_count,
                    total_step_count,
                    total_epoch_count,
                    start_time: Instant::now(),
                    last_line_time: Instant::now(),
                });
                (completed_step_count > 0)
                    .then(|| format!("resuming after step {completed_step_count} of {total_step_count}"))
            }
            Event::StepCompleted { completed_step_count, mean_loss } => {
                let progress = self.progress.as_mut()?;
                progress.completed_step_count = completed_step_count;
                let remaining_time_text = progress.format_remaining_time();
                Some(format!(
                    "step {completed_step_count}/{}  loss {mean_loss:.3}  {remaining_time_text}",
                    progress.total_step_count
                ))
            }
            Event::EpochEnded { metrics, is_best } => {
                Some(self.progress.as_ref()?.format_epoch_line(metrics, is_best))
            }
        }
    }
}

impl RunProgress {
    fn format_epoch_line(&self, metrics: &EpochMetrics, is_best: bool) -> String {
        let mean_loss = metrics.mean_losses.get(EpochMetrics::TOTAL_LOSS_KEY).copied().unwrap_or(f64::NAN);
        let scores_text = if metrics.is_validated() {
            let best_epoch_suffix = if is_best && !metrics.is_early { " (best)" } else { "" };
            format!(
                "validation R1@0.5 {:.1}, mIoU {:.1}{best_epoch_suffix}  ",
                metrics.validation.r1_05, metrics.validation.miou
            )
        } else {
            String::new()
        };
        let remaining_time_text = self.format_remaining_time();
        format!(
            "epoch {}/{}  loss {mean_loss:.3}  {scores_text}{remaining_time_text}",
            metrics.epoch_number, self.total_epoch_count
        )
    }

    fn format_remaining_time(&self) -> String {
        let elapsed_seconds = self.start_time.elapsed().as_secs_f64();
        let remaining_step_count = self.total_step_count.saturating_sub(self.completed_step_count);
        if remaining_step_count == 0 {
            return format!("done in {}", format_duration(elapsed_seconds));
        }
        let timed_step_count = self.completed_step_count.saturating_sub(self.initial_step_count).max(1);
        format!(
            "{} left",
            format_duration(elapsed_seconds * remaining_step_count as f64 / timed_step_count as f64)
        )
    }
}

/// Formats `duration_seconds` in the largest unit of which it is at least 1.5, such as `80s`, `12m` or `3h`.
fn format_duration(duration_seconds: f64) -> String {
    let (unit_seconds, unit_suffix) = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")]
        .into_iter()
        .find(|&(unit_seconds, _)| duration_seconds >= 1.5 * unit_seconds)
        .unwrap_or((1.0, "s"));
    format!("{:.0}{unit_suffix}", duration_seconds / unit_seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_unit_is_selected_by_magnitude() {
        assert_eq!(
            [0.2, 80.0, 720.0, 10_800.0, 172_800.0].map(format_duration),
            ["0s", "80s", "12m", "3h", "2d"]
        );
    }

    #[test]
    fn only_a_resumed_run_has_a_start_line() {
        let mut reporter = Reporter::default();
        let mut format_start_line = |completed_step_count| {
            reporter.format_event(Event::Started {
                completed_step_count,
                total_step_count: 9,
                total_epoch_count: 3,
            })
        };
        assert_eq!(format_start_line(0), None);
        assert_eq!(format_start_line(3).as_deref(), Some("resuming after step 3 of 9"));
    }
}
