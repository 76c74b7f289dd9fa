//! Formats the results of an evaluation.

use drft_core::base::{Protocol, Span};
use drft_data::{Query, Scores};
use serde_json::json;

use crate::output::{CommandOutput, merge_objects};
use crate::summaries::describe_protocol;

/// The results of evaluating a model on a label table or on a dataset split.
pub struct EvaluationResults<'a> {
    pub queries: &'a [Query],
    pub scores: Scores,
    pub protocol: Protocol,
    /// The baseline prediction, as fractions of a video's duration.
    pub constant_span: Span,
    /// The name of the queries to which `constant_span` was fitted.
    pub constant_span_source_name: &'a str,
    /// The number of queries with a word that is not in the model's vocabulary.
    pub unknown_word_query_count: usize,
    /// The number of queries that exceed the model's token limit.
    pub truncated_query_count: usize,
    /// The number of queries on videos that the model was trained on.
    pub training_query_count: usize,
    /// The AUC of the top score for present against absent queries, if it was computed.
    pub presence_auc: Option<f64>,
}

impl EvaluationResults<'_> {
    /// Returns `input_summary`, which describes the evaluated queries, extended with these results.
    pub fn to_output(&self, input_summary: CommandOutput) -> CommandOutput {
        let baseline_scores = Scores::of_constant(self.queries, self.constant_span, self.protocol);
        let baseline_span_percentages = self.constant_span.scale_times(100.0);
        let mut lines = input_summary.lines;
        lines.extend([
            format!(
                "{} queries have out-of-vocabulary words; {} are truncated to the model's token limit",
                self.unknown_word_query_count, self.truncated_query_count
            ),
            describe_protocol(self.protocol).into(),
            format!("\n               {}", Scores::HEADER),
            format!("model          {}", self.scores),
            format!(
                "constant span  {baseline_scores}   ({:.0}% to {:.0}% of each video, the best on {})",
                baseline_span_percentages.start,
                baseline_span_percentages.end,
                self.constant_span_source_name
            ),
        ]);
        if self.scores.miou < baseline_scores.miou {
            lines.push("\nthe model scores worse than the constant span, which ignores the video".into());
        }
        if let Some(auc) = self.presence_auc {
            lines.push(format!("\nthe score separates present from absent queries with AUC {auc:.3}"));
        }
        let baseline_json = merge_objects(
            json!(baseline_scores),
            json!({"fractions": self.constant_span, "fitted_on": self.constant_span_source_name}),
        );
        let details_json = json!({
            "auc": self.presence_auc,
            "with_unknown_words": self.unknown_word_query_count,
            "cut_off": self.truncated_query_count,
            "training_queries": self.training_query_count,
            "protocol": self.protocol,
            "constant_span": baseline_json,
        });
        let json = merge_objects(merge_objects(json!(self.scores), input_summary.json), details_json);
        CommandOutput { json, lines }
    }
}
