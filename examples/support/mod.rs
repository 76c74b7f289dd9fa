//! The shared code of the `charades` and `activitynet` examples: training, evaluation and sample predictions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use drft_core::base::Control;
use drft_core::{Backend, Grounder, Span};
use drft_data::synthetic::{self, Layout};
use drft_data::{Dataset, Scores};
use drft_train::{Config, Evaluation, Evaluator, Reporter, corpus_for, train};

const SYNTHETIC_VIDEO_COUNT: usize = 600;
const SAMPLE_PREDICTION_COUNT: usize = 4;
/// The width of a timeline, in characters.
const TIMELINE_COLUMN_COUNT: u32 = 60;

#[derive(Parser)]
struct ExampleArgs {
    /// Train on this dataset instead of a synthetic one
    #[arg(id = "data", long = "data", value_name = "DIR")]
    dataset_path: Option<PathBuf>,
    /// A built-in config or a TOML file; requires --data
    #[arg(long = "config", value_name = "CONFIG", default_value = Config::DEFAULT, requires = "data")]
    config_name: String,
    /// The run directory; requires --data
    #[arg(long = "out", value_name = "RUN", requires = "data")]
    run_directory: Option<PathBuf>,
    /// The backend: cpu, wgpu, cuda or ndarray
    #[arg(long = "device", value_name = "DEVICE", default_value = "cpu")]
    backend: Backend,
}

/// Runs an example. `example_name` sets the default run directory, and `layout` the format of the synthetic dataset.
pub fn run_example(example_name: &str, layout: Layout) -> Result<()> {
    let arguments = ExampleArgs::parse();
    let Some(dataset_path) = &arguments.dataset_path else {
        return train_on_synthetic_data(layout, arguments.backend);
    };
    let run_directory = arguments.run_directory.unwrap_or_else(|| Path::new("runs").join(example_name));
    train_on_dataset(dataset_path, &arguments.config_name, &run_directory, arguments.backend)
}

fn train_on_dataset(
    dataset_path: &Path,
    config_name: &str,
    run_directory: &Path,
    backend: Backend,
) -> Result<()> {
    let dataset = Dataset::open(dataset_path)?;
    let device = backend.device()?;
    let config = Config::load(config_name)?;
    let mut reporter = Reporter::default();
    let outcome = train(&dataset, &config, run_directory, &device, |event| reporter.show(event))?;
    println!("\nThe model file is {}.", outcome.model.display());
    print_evaluation(&dataset, &Grounder::load(outcome.model, &device)?, &[])
}

/// Writes a synthetic dataset in `layout`, trains on `backend` one model with all streams and one with each single
/// stream, and compares their scores.
fn train_on_synthetic_data(layout: Layout, backend: Backend) -> Result<()> {
    let temporary_directory = tempfile::tempdir()?;
    let device = backend.device()?;
    println!(
        "This data is SYNTHETIC: {SYNTHETIC_VIDEO_COUNT} generated videos in the real file layout. Most actions are"
    );
    println!(
        "visible in only one stream, so the scores demonstrate fusion; they do not predict accuracy on real videos."
    );
    println!("For real data, add `-- --data DIR`.\n");
    let dataset_path = temporary_directory.path().join("data");
    synthetic::write(&dataset_path, layout, SYNTHETIC_VIDEO_COUNT, 0)?;
    let dataset = Dataset::open(dataset_path)?;

    let setting_overrides =
        ["model.width=32", "model.dropout=0.1", "train.epochs=10", "train.batch=32", "train.rate=2e-3"];
    let config =
        setting_overrides.iter().try_fold(Config::load("small")?, |config, setting| config.with(setting))?;
    let mut reporter = Reporter::default();
    let fused_outcome =
        train(&dataset, &config, &temporary_directory.path().join("all"), &device, |event| {
            reporter.show(event)
        })?;
    let mut single_stream_models = Vec::new();
    for (stream_name, ..) in synthetic::STREAMS {
        eprintln!("training on {stream_name} alone");
        let config = config.clone().with(&format!("data.streams={stream_name}"))?;
        let outcome =
            train(&dataset, &config, &temporary_directory.path().join(stream_name), &device, |_| {})?;
        single_stream_models.push((format!("{stream_name} alone"), Grounder::load(outcome.model, &device)?));
    }
    print_evaluation(&dataset, &Grounder::load(fused_outcome.model, &device)?, &single_stream_models)
}

/// Prints the test scores of `grounder`, of `comparison_models` and of two baselines, then sample predictions.
fn print_evaluation(
    dataset: &Dataset,
    grounder: &Grounder,
    comparison_models: &[(String, Grounder)],
) -> Result<()> {
    let queries = &dataset.split("test")?.queries;
    let evaluate_model = |grounder: &Grounder, control| -> Result<Evaluation> {
        let corpus = corpus_for(grounder.model(), dataset, "test", false)?;
        let mut evaluator = Evaluator::new(grounder, &corpus);
        evaluator.control = control;
        Ok(evaluator.run(queries, |_| {})?)
    };
    let model_card = &grounder.model().card;
    let evaluation = evaluate_model(grounder, None)?;
    println!("\n{:<22}{}", format!("{} test queries", queries.len()), Scores::HEADER);
    println!("{:<22}{}", model_card.stream_names().join(" + "), evaluation.scores);
    for (model_name, comparison_grounder) in comparison_models {
        println!("{model_name:<22}{}", evaluate_model(comparison_grounder, None)?.scores);
    }
    println!("{:<22}{}", "features zeroed", evaluate_model(grounder, Some(Control::Zero))?.scores);
    let (constant_span, _) = dataset.constant_span("test", model_card.protocol)?;
    println!(
        "{:<22}{}",
        "best constant span",
        Scores::of_constant(queries, constant_span, model_card.protocol)
    );

    for (query, answer) in queries.iter().zip(&evaluation.answers).take(SAMPLE_PREDICTION_COUNT) {
        println!("\n{}: {:?}", query.video, query.sentence);
        println!("  expected  {}", format_timeline(query.windows[0], query.duration));
        println!("  predicted {}", format_timeline(answer.span(), query.duration));
    }
    Ok(())
}

/// Formats `span` as a bar within a video of `duration_seconds`, followed by its start and end times.
fn format_timeline(span: Span, duration_seconds: f64) -> String {
    let format_column = |column_index: u32| {
        let time_seconds =
            (f64::from(column_index) + 0.5) / f64::from(TIMELINE_COLUMN_COUNT) * duration_seconds;
        if (span.start..span.end).contains(&time_seconds) { '#' } else { '.' }
    };
    format!("|{}| {span}", (0..TIMELINE_COLUMN_COUNT).map(format_column).collect::<String>())
}
