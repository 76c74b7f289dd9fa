//! `drft ablate`: runs the paper's ablation study.

use std::path::PathBuf;

use anyhow::Result;
use drft_data::Dataset;
use drft_train::run_ablations;
use serde_json::json;

use crate::flags::BackendFlag;
use crate::output::{CommandOutput, OutputFormat};
use crate::summaries::{format_score_header, format_score_row};
use crate::train::ConfigFlags;
use crate::train::progress::TrainingProgress;
use crate::unused_flags::FlagChecker;

/// Train and score each row of the paper's ablation table once per seed; rerun to resume
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drft ablate data/charades --out runs/table --config small --seeds 3")]
pub struct AblateArgs {
    /// A directory with a dataset.toml, or a published download (LGI, SnAG, UniVTG, lighthouse)
    #[arg(value_name = "DATASET")]
    dataset_path: PathBuf,
    /// The output directory, which receives one run for each row and seed
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    /// The number of consecutive seeds for each row, starting at --seed
    #[arg(long = "seeds", value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=100))]
    seed_count: u8,
    /// The split to score
    #[arg(long = "split", value_name = "SPLIT", default_value = "test")]
    split_name: String,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    backend_flag: BackendFlag,
    #[command(flatten)]
    output_format: OutputFormat,
}

impl AblateArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        let config = self.config_flags.load_dataset_config()?;
        let first_run_directory = self.output_directory.join(format!("full-model-{}", config.train.seed));
        let config = self.config_flags.match_stored_head(config, &first_run_directory)?;
        flag_checker.check_config_overrides();
        flag_checker.print_warning();
        let device = self.backend_flag.resolve_backend().device()?;
        let dataset = Dataset::open(&self.dataset_path)?;
        let mut progress = TrainingProgress::default();
        let ablation_results = run_ablations(
            &dataset,
            &config,
            &self.split_name,
            self.seed_count.into(),
            &self.output_directory,
            &device,
            |event| progress.show_event(event),
        )?;
        let mut lines = format_score_header(&self.split_name);
        lines.extend(
            ablation_results.iter().map(|result| format_score_row(&result.name, &result.scores_by_seed)),
        );
        self.output_format.print_output(CommandOutput { json: json!(ablation_results), lines })
    }
}
