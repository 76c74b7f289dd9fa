//! Displays training progress on standard error.

use std::io::Write;

use drft_train::{Event, Reporter};
use indicatif::{ProgressBar, ProgressStyle};

/// Displays training events with a progress bar on a terminal, and as plain log lines otherwise.
#[derive(Default)]
pub struct TrainingProgress {
    reporter: Reporter,
    /// `None` outside a run, and if standard error is not a terminal.
    progress_bar: Option<ProgressBar>,
    total_epoch_count: usize,
}

impl TrainingProgress {
    /// Displays `event`.
    pub fn show_event(&mut self, event: Event<'_>) {
        match event {
            Event::Started { completed_step_count, total_step_count, total_epoch_count } => {
                self.total_epoch_count = total_epoch_count;
                self.progress_bar = create_progress_bar(completed_step_count, total_step_count);
            }
            Event::EpochEnded { metrics, .. } if metrics.epoch_number == self.total_epoch_count => {
                self.clear_progress_bar();
            }
            _ => {}
        }
        let Some(progress_bar) = &self.progress_bar else { return self.reporter.show(event) };
        let Some(log_line) = self.reporter.format_event(event) else { return };
        if let Event::StepCompleted { completed_step_count, .. } = event {
            progress_bar.set_position(completed_step_count);
            progress_bar.set_message(log_line);
        } else {
            // A write error is ignored, so that a closed standard error does not abort training.
            let _ = progress_bar.suspend(|| writeln!(std::io::stderr(), "{log_line}"));
        }
    }

    fn clear_progress_bar(&mut self) {
        if let Some(progress_bar) = self.progress_bar.take() {
            progress_bar.finish_and_clear();
        }
    }
}

/// Returns a progress bar at `completed_step_count` of `total_step_count`, or `None` if standard error is not a
/// terminal.
fn create_progress_bar(completed_step_count: u64, total_step_count: u64) -> Option<ProgressBar> {
    let style =
        ProgressStyle::with_template("{wide_bar} {msg}").expect("the argument is a valid indicatif template");
    let progress_bar =
        ProgressBar::new(total_step_count).with_style(style).with_position(completed_step_count);
    (!progress_bar.is_hidden()).then_some(progress_bar)
}
