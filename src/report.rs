//! `drft report`: writes an HTML report of a training run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drft_core::Grounder;
use drft_data::Dataset;
use drft_train::{EpochMetrics, RunManifest};
use serde_json::{Value, json};

use crate::flags::{BackendFlag, resolve_trained_model_path};
use crate::output::merge_objects;
use crate::pages;
use crate::summaries::describe_protocol;

/// The lower bound on a chart's value range, which prevents a division by zero.
const MIN_CHART_RANGE: f64 = 1e-9;

/// Write a self-contained HTML report of a run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drft report runs/all --out report.html --beside runs/rgb runs/flow")]
pub struct ReportArgs {
    /// A run directory
    #[arg(value_name = "RUN")]
    run_directory: PathBuf,
    /// The HTML file to write
    #[arg(long = "out", value_name = "FILE.html")]
    output_path: PathBuf,
    /// The dataset to score on [default: the run's training dataset]
    #[arg(long = "dataset", value_name = "DATASET")]
    dataset_path: Option<PathBuf>,
    /// The split to score [default: test, or else val, or else the videos held out for validation]
    #[arg(long = "split", value_name = "SPLIT")]
    split_name: Option<String>,
    /// Other models or runs to compare with, such as single-stream models
    #[arg(long = "beside", value_name = "MODEL", num_args = 1..)]
    comparison_paths: Vec<PathBuf>,
    #[command(flatten)]
    backend_flag: BackendFlag,
}

impl ReportArgs {
    pub fn run(self) -> Result<()> {
        pages::check_page_path(&self.output_path)?;
        let device = self.backend_flag.resolve_backend().device()?;
        let load_grounder = |model_path: &Path| -> Result<Grounder> {
            Ok(Grounder::load(resolve_trained_model_path(model_path)?, &device)?)
        };
        let grounder = load_grounder(&self.run_directory)?;
        let run = RunManifest::read(&self.run_directory)?;
        let epoch_metrics = RunManifest::read_epoch_metrics(&self.run_directory)?;
        let mut comparison_models = Vec::new();
        for model_path in &self.comparison_paths {
            comparison_models.push((model_path.display().to_string(), load_grounder(model_path)?));
        }
        let dataset = match &self.dataset_path {
            Some(dataset_path) => Dataset::open(dataset_path)?,
            None => {
                Dataset::open(&run.dataset_path).context("if the run's dataset has moved, pass --dataset")?
            }
        };
        let report = drft_train::report::Report::new(
            &grounder,
            &comparison_models,
            &dataset,
            self.split_name.as_deref(),
            run.config.data.should_skip_missing,
        )?;

        let best_epoch =
            EpochMetrics::find_best_epoch(&epoch_metrics).context("the run has no finished epoch")?;
        let mut charts =
            vec![create_chart("Training loss", &epoch_metrics, |epoch| epoch.mean_losses["total"])];
        if best_epoch.is_validated() {
            charts.push(create_chart("Validation mIoU", &epoch_metrics, |epoch| epoch.validation.miou));
        }
        let run_directory = self.run_directory.canonicalize()?;
        let details_json = json!({
            "title": run_directory.file_name().unwrap_or_default().to_string_lossy(),
            "protocol": describe_protocol(report.protocol),
            "has_first_half_epochs": epoch_metrics.iter().any(|epoch| epoch.is_early),
            "best_epoch_number": best_epoch.epoch_number,
            "is_validated": best_epoch.is_validated(),
            "charts": charts,
            "comparison_names": comparison_models.iter().map(|(model_name, _)| model_name.as_str()).collect::<Value>(),
        });
        pages::write_page(&self.output_path, "report.html", merge_objects(json!(report), details_json))
    }
}

/// Returns the line chart `chart_name` of `get_metric` over `epoch_metrics`, with its points normalized to the unit
/// square.
fn create_chart(
    chart_name: &str,
    epoch_metrics: &[EpochMetrics],
    get_metric: fn(&EpochMetrics) -> f64,
) -> Value {
    let min_value = epoch_metrics.iter().map(get_metric).fold(f64::MAX, f64::min);
    let max_value = epoch_metrics.iter().map(get_metric).fold(f64::MIN, f64::max);
    let x_range = (epoch_metrics.len() - 1).max(1) as f64;
    let y_range = (max_value - min_value).max(MIN_CHART_RANGE);
    let points: Vec<_> = epoch_metrics
        .iter()
        .enumerate()
        .map(|(epoch_index, epoch)| [epoch_index as f64 / x_range, (get_metric(epoch) - min_value) / y_range])
        .collect();
    json!({"name": chart_name, "min_value": min_value, "max_value": max_value, "points": points})
}
