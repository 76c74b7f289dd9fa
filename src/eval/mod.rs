//! `drft eval`: scores a model on a label table or on a dataset split.

mod results;
mod training_overlap;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drft_core::base::{Control, Protocol, get_parent_directory};
use drft_data::{AbsentQueries, Annotations, Dataset, DatasetMetadata, Predictions, find_best_constant_span};
use drft_train::{Evaluator, corpus_for, requires_text_encoder};
use indicatif::ProgressBar;
use serde_json::json;

use self::results::EvaluationResults;
use self::training_overlap::{count_training_queries_in_split, count_training_queries_in_table};
use crate::flags::parse_variant;
use crate::output::{self, CommandOutput, OutputFormat};
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{SearchFlags, is_model_path};

/// Score a model on a label table or on a dataset split, and compare it with the best constant span
#[derive(clap::Args)]
#[command(
    override_usage = "drft eval [OPTIONS] [MODEL] <LABELS>\n       drft eval [OPTIONS] <MODEL> <DATASET>"
)]
#[command(
    after_help = "Examples:\n  drft eval videos/labels.csv\n  drft eval runs/first data/charades --predictions test.jsonl"
)]
pub struct EvalArgs {
    /// A model file or run directory (omit it for the pretrained model). Then a label table in the directory of its
    /// videos, or a dataset: a directory with a dataset.toml, or a published download (LGI, SnAG, UniVTG, lighthouse)
    #[arg(id = "paths", required_unless_present = "absent", num_args = 1..=2, value_name = "PATH")]
    input_paths: Vec<PathBuf>,
    /// The split to score [default: a dataset's test split, or every row of a table without splits]
    #[arg(id = "split", long = "split", value_name = "SPLIT")]
    split_name: Option<String>,
    /// Also write the predictions, in lighthouse's JSON Lines format
    #[arg(id = "predictions", long = "predictions", value_name = "OUT.jsonl")]
    predictions_path: Option<PathBuf>,
    /// Zero the features, or shuffle each video's rows [default: the model's training setting]
    #[arg(long, value_name = "zero|shuffle", value_parser = parse_variant::<Control>)]
    control: Option<Control>,
    /// Whether to clamp times to the video's duration [default: the model's training setting]
    #[arg(long, value_name = "clamped|as-annotated", value_parser = parse_variant::<Protocol>)]
    protocol: Option<Protocol>,
    /// Skip videos whose features are missing or unreadable, and report the coverage
    #[arg(id = "skip_missing", long = "skip-missing")]
    should_skip_missing: bool,
    /// Also run queries that do not occur in their video, and report the AUC of present against absent queries.
    /// With a dataset, FILE lists such queries [default: the queries of other videos]
    #[arg(id = "absent", long = "absent", value_name = "FILE")]
    absent_argument: Option<Option<PathBuf>>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    search_flags: SearchFlags,
}

impl EvalArgs {
    pub fn run(mut self, flag_checker: FlagChecker) -> Result<()> {
        self.restore_positional_path();
        if let Some(predictions_path) = &self.predictions_path {
            check_predictions_path(predictions_path)?;
        }
        let (input_path, model_paths) =
            self.input_paths.split_last().context("expected a label table, or a MODEL and a dataset")?;
        let model_path = model_paths.first().map(PathBuf::as_path);
        if input_path.is_file() && !Dataset::is_dataset_path(input_path) {
            return self.evaluate_table(model_path, input_path, flag_checker);
        }
        ensure!(model_path.is_some() || input_path.exists(), "{}: no such file", input_path.display());
        let model_path = model_path.context(
            "the pretrained model takes videos as input, not a dataset's features; pass a label table, or a MODEL",
        )?;
        self.evaluate_dataset(model_path, input_path, flag_checker)
    }

    /// Moves the value of `--absent` to `input_paths` if it is a positional argument that follows the flag, as in
    /// `drft eval --absent MODEL DATASET`.
    fn restore_positional_path(&mut self) {
        let Some(Some(path)) = self.absent_argument.clone() else { return };
        let insertion_index = match self.input_paths.as_slice() {
            [] => 0,
            [_] if is_model_path(&path) => 0,
            [first_path] if is_model_path(first_path) => 1,
            _ => return,
        };
        self.input_paths.insert(insertion_index, path);
        self.absent_argument = Some(None);
    }

    fn get_absent_query_path(&self) -> Option<&Path> {
        self.absent_argument.as_ref()?.as_deref()
    }

    fn evaluate_table(
        &self,
        model_path: Option<&Path>,
        table_path: &Path,
        mut flag_checker: FlagChecker,
    ) -> Result<()> {
        ensure!(
            self.control.is_none()
                && !self.should_skip_missing
                && self.protocol != Some(Protocol::AsAnnotated),
            "--control, --protocol and --skip-missing apply to a dataset, not to a label table"
        );
        ensure!(
            self.get_absent_query_path().is_none(),
            "--absent FILE applies to a dataset, not to a label table"
        );
        let labels = Annotations::read(table_path, self.split_name.as_deref(), &DatasetMetadata::default())?;
        let options = self.search_flags.create_options(model_path, 0)?;
        flag_checker.check_video_search_flags(&options);
        flag_checker.print_warning();
        let mut progress = VideoProgress::new_for_indexing();
        let video_directory = get_parent_directory(table_path);
        let evaluation = drft_search::evaluate(&labels, video_directory, options, &mut |event| {
            progress.show_event(event)
        })?;

        let labels = &evaluation.labels;
        let answers = &evaluation.answers;
        labels.drop_messages.iter().for_each(output::print_note);
        let results = EvaluationResults {
            queries: &labels.queries,
            scores: evaluation.scores,
            protocol: Protocol::Clamped,
            constant_span: find_best_constant_span(&labels.queries, Protocol::Clamped),
            constant_span_source_name: "these labels",
            unknown_word_query_count: answers
                .iter()
                .filter(|answer| !answer.unknown_words.is_empty())
                .count(),
            truncated_query_count: answers.iter().filter(|answer| !answer.cut_off_words.is_empty()).count(),
            training_query_count: match model_path {
                Some(model_path) => count_training_queries_in_table(model_path, table_path, &evaluation)?,
                None => 0,
            },
            presence_auc: if self.absent_argument.is_some() {
                evaluation.compute_presence_auc()?
            } else {
                None
            },
        };
        let video_count = labels.collect_video_ids().len();
        let found_query_count = answers.iter().filter(|answer| answer.found).count();
        let input_summary = CommandOutput {
            json: json!({
                "split": self.split_name,
                "videos": video_count,
                "dropped": labels.span_counts.dropped_count,
                "clamped": labels.span_counts.clamped_count,
                "skipped": 0,
                "coverage": 100.0,
                "control": null,
                "found": found_query_count,
            }),
            lines: vec![format!(
                "{} queries in {video_count} videos; {found_query_count} are reported as found",
                labels.queries.len()
            )],
        };
        self.write_results(&results, &evaluation.predictions, input_summary)
    }

    fn evaluate_dataset(
        &self,
        model_path: &Path,
        dataset_path: &Path,
        mut flag_checker: FlagChecker,
    ) -> Result<()> {
        let mut grounder = self.search_flags.device_flags.load_grounder(model_path)?;
        let dataset = Dataset::open(dataset_path)?;
        let split_name = self.split_name.as_deref().unwrap_or("test");
        let corpus = corpus_for(grounder.model(), &dataset, split_name, self.should_skip_missing)?;
        corpus.tolerated_validation_errors().iter().for_each(output::print_note);
        let split = corpus.split(split_name)?;
        let absent_queries = match self.get_absent_query_path() {
            Some(absent_query_path) => AbsentQueries::read(absent_query_path, &split.queries)?,
            None => AbsentQueries::default(),
        };
        let card = &grounder.model().card;
        if requires_text_encoder(card, &corpus, &split.queries)
            || requires_text_encoder(card, &corpus, &absent_queries.queries)
        {
            flag_checker.accept_text_encoder_flags();
            grounder = self.search_flags.attach_text_encoder(grounder)?;
        }
        flag_checker.check_stored_feature_flags(grounder.device());
        flag_checker.print_warning();

        let mut evaluator = Evaluator::new(&grounder, &corpus);
        evaluator.protocol = self.protocol.unwrap_or(evaluator.protocol);
        evaluator.control = self.control.or(evaluator.control);
        let progress_bar = ProgressBar::new((split.queries.len() + absent_queries.queries.len()) as u64);
        let show_progress = |query_count: usize| progress_bar.inc(query_count as u64);
        let evaluation = evaluator.run(&split.queries, show_progress)?;
        let presence_auc = match &self.absent_argument {
            None => None,
            Some(None) => evaluator.compute_presence_auc(&evaluation)?,
            Some(Some(_)) => {
                evaluator.compute_auc_against(&evaluation, &absent_queries.queries, show_progress)?
            }
        };
        progress_bar.finish_and_clear();

        let answers = &evaluation.answers;
        let (constant_span, constant_span_source_name) =
            dataset.constant_span(split_name, evaluator.protocol)?;
        let results = EvaluationResults {
            queries: &split.queries,
            scores: evaluation.scores,
            protocol: evaluator.protocol,
            constant_span,
            constant_span_source_name,
            unknown_word_query_count: answers
                .iter()
                .filter(|answer| !answer.tokens.unknown.is_empty())
                .count(),
            truncated_query_count: answers.iter().filter(|answer| !answer.tokens.cut_off.is_empty()).count(),
            training_query_count: count_training_queries_in_split(
                model_path,
                &grounder.model().card,
                &split.queries,
            ),
            presence_auc,
        };
        let mut lines = vec![split.to_string()];
        if let Some(control_name) = json!(evaluator.control).as_str() {
            lines.push(format!("control: {control_name}"));
        }
        let mut json = json!({
            "split": split.name,
            "videos": split.collect_video_ids().len(),
            "dropped": split.span_counts.dropped_count,
            "clamped": split.span_counts.clamped_count,
            "skipped": split.skipped_query_count,
            "coverage": 100.0 * split.compute_coverage(),
            "control": evaluator.control,
        });
        if let Some(absent_query_path) = self.get_absent_query_path() {
            lines.push(format!(
                "{}: {} absent queries; {} more are on videos outside this split",
                absent_query_path.display(),
                absent_queries.queries.len(),
                absent_queries.skipped_query_count
            ));
            json["absent_queries"] = json!(absent_queries.queries.len());
        }
        self.write_results(&results, &evaluation.to_predictions(), CommandOutput { json, lines })
    }

    fn write_results(
        &self,
        results: &EvaluationResults<'_>,
        predictions: &Predictions,
        input_summary: CommandOutput,
    ) -> Result<()> {
        if let Some(predictions_path) = &self.predictions_path {
            predictions.write(predictions_path)?;
        }
        ensure!(
            results.presence_auc.is_some() || self.absent_argument.is_none(),
            "--absent requires a model that produces scores, such as a dense head, and videos with different queries"
        );
        if results.training_query_count > 0 {
            output::print_warning(format_args!(
                "{} of {} queries are on videos that the model was trained on, so the scores overestimate its \
                 accuracy on new videos",
                results.training_query_count,
                results.queries.len()
            ));
        }
        self.output_format.print_output(results.to_output(input_summary))
    }
}

/// Fails if writing predictions to `path` would overwrite a file that does not contain predictions.
fn check_predictions_path(path: &Path) -> Result<()> {
    output::check_output_path(path)?;
    ensure!(
        !path.exists() || Predictions::read(path).is_ok(),
        "{} exists and does not contain predictions",
        path.display()
    );
    Ok(())
}
