//! `drft score`: scores a predictions file against annotations.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use drft_core::base::Protocol;
use drft_data::{Annotations, Dataset, MatchedScores, Predictions, Scores, SpanCounts};
use serde_json::json;

use crate::flags::{AnnotationFlags, parse_variant};
use crate::output::{self, CommandOutput, OutputFormat, merge_objects};
use crate::summaries::describe_protocol;

/// Score a predictions file against annotations
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drft score charades_sta_test.txt test.jsonl --metadata Charades_v1_test.csv"
)]
pub struct ScoreArgs {
    /// An annotation file, or a dataset (its test split by default)
    #[arg(value_name = "ANNOTATIONS")]
    annotations_path: PathBuf,
    /// A JSON Lines file with the keys qid, vid, query and pred_relevant_windows
    #[arg(value_name = "PREDICTIONS")]
    predictions_path: PathBuf,
    #[command(flatten)]
    annotation_flags: AnnotationFlags,
    /// Whether to clamp times to the video's duration
    #[arg(long, value_name = "clamped|as-annotated", default_value = "clamped", value_parser = parse_variant::<Protocol>)]
    protocol: Protocol,
    #[command(flatten)]
    output_format: OutputFormat,
}

impl ScoreArgs {
    pub fn run(self) -> Result<()> {
        let Annotations { queries, span_counts: SpanCounts { dropped_count, clamped_count }, .. } =
            self.read_annotations()?;
        let missing_duration_count = queries.iter().filter(|query| query.duration.is_infinite()).count();
        let protocol =
            if missing_duration_count == queries.len() { Protocol::AsAnnotated } else { self.protocol };
        let MatchedScores { scores, missing_query_ids, unmatched_prediction_count } =
            Predictions::read(&self.predictions_path)?.compute_matched_scores(&queries, protocol);

        if let Some(first_query_id) = missing_query_ids.first() {
            output::print_note(format_args!(
                "{} queries have no prediction and count as misses; the first is qid {first_query_id}",
                missing_query_ids.len()
            ));
        }
        if unmatched_prediction_count > 0 {
            output::print_note(format_args!(
                "{unmatched_prediction_count} predictions match no query or are duplicates, and are ignored"
            ));
        }
        if missing_duration_count > 0 && self.protocol == Protocol::Clamped {
            output::print_note(format_args!(
                "{missing_duration_count} queries cannot be clamped, because their videos have no duration; see --metadata"
            ));
        }
        let lines = vec![
            format!(
                "{} queries, {} without a prediction; {dropped_count} moments dropped, {clamped_count} extend outside their video",
                scores.query_count,
                missing_query_ids.len()
            ),
            describe_protocol(protocol).into(),
            format!("\n{}\n{scores}", Scores::HEADER),
        ];
        let details_json = json!({
            "missing": missing_query_ids.len(),
            "unmatched": unmatched_prediction_count,
            "dropped": dropped_count,
            "clamped": clamped_count,
            "protocol": protocol,
        });
        self.output_format
            .print_output(CommandOutput { json: merge_objects(json!(scores), details_json), lines })
    }

    /// Reads the queries of one split. Repeated rows of a label table are merged, as in `drft eval`.
    fn read_annotations(&self) -> Result<Annotations> {
        let annotations_path = &self.annotations_path;
        let annotations = if Dataset::is_dataset_path(annotations_path) {
            let dataset = self.annotation_flags.open_dataset(annotations_path)?;
            dataset.split(self.annotation_flags.split_name.as_deref().unwrap_or("test"))?.clone()
        } else {
            self.annotation_flags.read_annotations(annotations_path)?
        };
        ensure!(
            annotations.split_names.len() < 2 || annotations_path.is_dir(),
            "{} contains the splits {:?}; select one with --split",
            annotations_path.display(),
            annotations.split_names
        );
        ensure!(
            !annotations.queries.is_empty(),
            "{}: there are no usable queries",
            annotations_path.display()
        );
        Ok(if annotations.is_label_table { annotations.merge_repeated_queries() } else { annotations })
    }
}
