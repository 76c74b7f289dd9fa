//! `drft train`: fine-tunes on a label table, or trains on a dataset.

mod config_flags;
mod labels;
pub mod progress;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drft_data::Dataset;
use drft_train::{Config, SeedSweep, TrainingOutcome, World, train_distributed};
use serde_json::json;

pub use self::config_flags::ConfigFlags;
use self::labels::AuxiliaryStreamFlags;
use self::progress::TrainingProgress;
use crate::mpi_job::run_job_on_all_ranks;
use crate::output::{CommandOutput, OutputFormat};
use crate::summaries::{format_score_header, format_score_row};
use crate::unused_flags::FlagChecker;
use crate::video_flags::SearchFlags;

/// Fine-tune the search on a label table, train a model on a dataset, or resume a run
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drft train videos/labels.csv --out runs/mine\n  drft train data/charades --out runs/first\n  \
    drft train data/charades --out runs/paper --config paper-charades --set model.co_attention=false"
)]
pub struct TrainArgs {
    /// A label table in the directory of its videos, or that directory if the table is labels.csv; or a dataset: a
    /// directory with a dataset.toml, or a published download (LGI, SnAG, UniVTG, lighthouse)
    #[arg(value_name = "LABELS|DATASET")]
    input_path: PathBuf,
    /// The run directory [default: runs/DATASET-CONFIG-SEED, or runs/DIRECTORY-LABELS]
    #[arg(long = "out", value_name = "RUN")]
    run_directory: Option<PathBuf>,
    /// Train N consecutive seeds from --seed, each in RUN/seed-N, and report the mean and standard deviation of their scores
    #[arg(long = "seeds", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    seed_count: Option<u8>,
    /// The dataset split that --seeds scores
    #[arg(id = "split", long = "split", value_name = "SPLIT", default_value = "test")]
    split_name: String,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    auxiliary_stream_flags: AuxiliaryStreamFlags,
    #[command(flatten)]
    search_flags: SearchFlags,
}

impl TrainArgs {
    pub fn run(mut self, flag_checker: FlagChecker) -> Result<()> {
        if !Dataset::is_dataset_path(&self.input_path) && self.input_path.join("labels.csv").is_file() {
            self.input_path.push("labels.csv");
        }
        let is_label_table = self.input_path.is_file() && !Dataset::is_dataset_path(&self.input_path);
        run_job_on_all_ranks(|world| {
            if !is_label_table {
                return self.train_model_on_dataset(world, flag_checker);
            }
            ensure!(
                world.size == 1,
                "fine-tuning on a label table runs in one process; `drft index` can index its videos on more than one rank first"
            );
            self.fine_tune_model(flag_checker).map_err(|error| self.add_missing_video_hint(error))
        })
    }

    fn train_model_on_dataset(&self, world: World, mut flag_checker: FlagChecker) -> Result<()> {
        ensure!(
            self.auxiliary_stream_flags.is_empty(),
            "--streams applies to a label table; for a dataset, use --set data.streams=rgb,flow"
        );
        let config = self.config_flags.load_dataset_config()?;
        let device = self.search_flags.device_flags.open_training_device(world.local_rank)?;
        if world.rank == 0 {
            flag_checker.check_dataset_training_flags(&device);
            flag_checker.print_warning();
        }
        let dataset = Dataset::open(&self.input_path)?;
        let run_directory = self.resolve_run_directory(&dataset, &config)?;
        let first_run_directory = match self.seed_count {
            Some(_) => get_seed_directory(&run_directory, config.train.seed),
            None => run_directory.clone(),
        };
        let config = self.config_flags.match_stored_head(config, &first_run_directory)?;
        let mut progress = TrainingProgress::default();
        if let Some(seed_count) = self.seed_count {
            ensure!(world.size == 1, "--seeds runs in one process; under MPI, train each seed separately");
            let sweep = SeedSweep {
                dataset: &dataset,
                split_name: &self.split_name,
                seed_count: seed_count.into(),
                device: &device,
            };
            let scores_by_seed = sweep.run(
                &config,
                |seed| get_seed_directory(&run_directory, seed),
                |event| progress.show_event(event),
            )?;
            let mut lines = format_score_header(&self.split_name);
            lines.push(format_score_row(&format!("{seed_count} seeds"), &scores_by_seed));
            return self.output_format.print_output(CommandOutput {
                json: json!({"split": self.split_name, "runs": scores_by_seed}),
                lines,
            });
        }
        let outcome = train_distributed(world, &dataset, &config, &run_directory, &device, |event| {
            progress.show_event(event)
        })?;
        // Only rank 0 has an outcome.
        let Some(TrainingOutcome { best: best_epoch, model: model_path }) = outcome else { return Ok(()) };
        self.output_format.print_output(CommandOutput {
            json: json!({"best": best_epoch, "model": model_path.to_string_lossy()}),
            lines: vec![format!("{}: {}", best_epoch.describe_best_epoch(), model_path.display())],
        })
    }

    /// Returns `--out`, or `runs/DATASET-CONFIG-SEED` by default.
    fn resolve_run_directory(&self, dataset: &Dataset, config: &Config) -> Result<PathBuf> {
        if let Some(run_directory) = &self.run_directory {
            return Ok(run_directory.clone());
        }
        let dataset_name = get_file_stem(&dataset.root_directory().join(".").canonicalize()?);
        let config_name =
            get_file_stem(Path::new(self.config_flags.config_name.as_deref().unwrap_or(Config::DEFAULT)));
        Ok(format!("runs/{dataset_name}-{config_name}-{}", config.train.seed).into())
    }
}

fn get_seed_directory(run_directory: &Path, seed: u64) -> PathBuf {
    run_directory.join(format!("seed-{seed}"))
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
