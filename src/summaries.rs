//! Formats the summaries that are shared between subcommands.

use drft_core::base::Protocol;
use drft_data::{Scores, compute_mean_and_std};
use drft_search::TuningReport;

/// Returns a line that names and defines `protocol`.
pub fn describe_protocol(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Clamped => "protocol: clamped (ground-truth and predicted spans are clamped to the video)",
        Protocol::AsAnnotated => "protocol: as-annotated (no span is clamped, as in LGI and the paper)",
    }
}

/// Returns the label count, the cross-validated scores and the outcome in `report`, one per line.
pub fn describe_tuning(report: &TuningReport) -> Vec<String> {
    let outcome_line = if !report.has_significant_gain {
        "the labels did not help: the gain over the pretrained model is not statistically significant".into()
    } else if report.stream_names.is_empty() {
        "the labels helped, through the matcher alone".into()
    } else {
        format!(
            "the labels helped, through the matcher and DRFT's network on {}",
            report.stream_names.join(", ")
        )
    };
    vec![
        format!("fine-tuned on {} labels in {} videos", report.label_count, report.video_count),
        format!(
            "cross-validated mIoU on {} queries: {:.1} before, {:.1} after",
            report.held_out_query_count, report.pretrained_miou, report.tuned_miou
        ),
        outcome_line,
    ]
}

/// Returns the header lines of a Markdown table of the scores on `split_name`.
pub fn format_score_header(split_name: &str) -> Vec<String> {
    vec![
        format!("| {split_name} | R1@0.3 | R1@0.5 | R1@0.7 | mIoU | mAP |"),
        "|---|---|---|---|---|---|".into(),
    ]
}

/// Returns the Markdown table row `row_name`, with the mean and standard deviation of each metric over
/// `scores_by_seed`.
pub fn format_score_row(row_name: &str, scores_by_seed: &[Scores]) -> String {
    let metric_getters: [fn(&Scores) -> f64; 5] = [
        |scores| scores.r1_03,
        |scores| scores.r1_05,
        |scores| scores.r1_07,
        |scores| scores.miou,
        |scores| scores.map,
    ];
    let cells = metric_getters.map(|get_metric| {
        let metric_values: Vec<_> = scores_by_seed.iter().map(get_metric).collect();
        match compute_mean_and_std(&metric_values) {
            (mean, Some(standard_deviation)) => format!("{mean:.1} ± {standard_deviation:.1}"),
            (mean, None) => format!("{mean:.1}"),
        }
    });
    format!("| {row_name} | {} |", cells.join(" | "))
}
