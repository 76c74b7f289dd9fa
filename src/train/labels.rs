//! `drft train LABELS`: fine-tunes the pretrained search on a label table.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use drft_core::HeadKind;
use drft_core::base::{Recipe, get_parent_directory};
use drft_data::{Annotations, Dataset, compute_mean_and_std};
use drft_search::{Error, Tuning, TuningReport, TuningRun};
use drft_video::load_recipe;
use serde_json::{Value, json};

use super::{TrainArgs, get_file_stem, get_seed_directory};
use crate::output::{self, CommandOutput, merge_objects};
use crate::progress::VideoProgress;
use crate::summaries::describe_tuning;
use crate::unused_flags::FlagChecker;

#[derive(clap::Args)]
#[command(next_help_heading = "Label table")]
pub struct AuxiliaryStreamFlags {
    /// Also train DRFT's network, with these auxiliary streams: flow, depth or flow,depth
    #[arg(id = "streams", long = "streams", value_name = "STREAMS", value_delimiter = ',')]
    stream_names: Vec<String>,
    /// The recipe that extracts the auxiliary streams: fast, fast-tvl1, paper, paper-c3d, or a TOML file [default: fast-tvl1 with flow, or else fast]
    #[arg(id = "recipe", long = "recipe", value_name = "NAME|FILE")]
    recipe_name: Option<String>,
}

impl AuxiliaryStreamFlags {
    /// Returns whether `--streams` was omitted.
    pub fn is_empty(&self) -> bool {
        self.stream_names.is_empty()
    }

    /// Returns the recipe of the auxiliary streams, or `None` if there are none.
    fn load_recipe(&self) -> Result<Option<Recipe>> {
        // The index always provides the rgb stream.
        let stream_names: Vec<_> =
            self.stream_names.iter().filter(|stream_name| *stream_name != "rgb").cloned().collect();
        if stream_names.is_empty() {
            return Ok(None);
        }
        // Both defaults compute the same depth features, which existing indexes store under the key of `fast`.
        let has_flow_stream = stream_names.iter().any(|stream_name| stream_name == "flow");
        let default_recipe_name = if has_flow_stream { "fast-tvl1" } else { "fast" };
        let recipe_name = self.recipe_name.as_deref().unwrap_or(default_recipe_name);
        Ok(Some(Recipe { streams: stream_names, ..load_recipe(recipe_name)? }))
    }
}

/// The outcome of fine-tuning with one seed.
struct TuningOutcome {
    report: TuningReport,
    model_path: PathBuf,
    /// Whether an existing model at `model_path` was retained, because the mIoU gain was not significant.
    is_previous_model_retained: bool,
}

impl TuningOutcome {
    fn new(report: TuningReport, model_path: PathBuf) -> Self {
        let is_previous_model_retained = !report.has_significant_gain
            && !matches!(TuningReport::from_model_file(&model_path), Ok(Some(stored_report)) if !stored_report.has_significant_gain);
        Self { report, model_path, is_previous_model_retained }
    }

    fn to_json(&self) -> Value {
        let details_json = json!({"model": self.model_path.to_string_lossy(), "kept_previous_model": self.is_previous_model_retained});
        merge_objects(json!(self.report), details_json)
    }

    fn to_lines(&self, has_auxiliary_streams: bool) -> Vec<String> {
        let mut lines = describe_tuning(&self.report);
        if self.report.has_significant_gain && has_auxiliary_streams && self.report.stream_names.is_empty() {
            lines.push(
                "the auxiliary streams did not improve the score, so the model does not use them".into(),
            );
        }
        let model_path = self.model_path.display();
        if self.is_previous_model_retained {
            lines.push(format!("kept the previous model in {model_path}"));
        } else if self.report.has_significant_gain {
            lines.push(format!("wrote {model_path}"));
        } else {
            lines.push(format!("wrote {model_path}, which is equivalent to the pretrained model"));
        }
        lines
    }
}

impl TrainArgs {
    /// Fine-tunes on the label table once for each seed, and prints the outcomes.
    pub(super) fn fine_tune_model(&self, mut flag_checker: FlagChecker) -> Result<()> {
        let device = self.search_flags.device_flags.open_training_device(0)?;
        let config = self.config_flags.load_config(Tuning::DEFAULT_CONFIG_NAME, HeadKind::Dense)?;
        let recipe = self.auxiliary_stream_flags.load_recipe()?;
        if recipe.is_none() {
            self.search_flags.reject_image_directory()?;
        }
        flag_checker.check_fine_tuning_flags(recipe.as_ref(), &device);
        flag_checker.print_warning();
        if let Some(recipe) = &recipe {
            // The network also reads the rgb stream of the index.
            let stream_count = recipe.streams.len() + 1;
            config.find_unused_settings(stream_count).iter().for_each(output::print_warning);
        }

        let table_path = &self.input_path;
        let labels = Annotations::read_training_annotations(table_path)?;
        let output_directory = match &self.run_directory {
            Some(run_directory) => run_directory.clone(),
            None => get_default_run_directory(table_path)?,
        };
        let first_seed = config.train.seed;
        let mut tuning =
            Tuning { options: self.search_flags.create_pretrained_options(device), config, recipe };
        let mut progress = VideoProgress::new_for_indexing();
        let mut outcomes = Vec::new();
        for seed in (first_seed..=u64::MAX).take(self.seed_count.unwrap_or(1).into()) {
            tuning.config.train.seed = seed;
            let run_directory = match self.seed_count {
                Some(_) => get_seed_directory(&output_directory, seed),
                None => output_directory.clone(),
            };
            let model_path = TuningRun::claim_directory(&run_directory, table_path)?.get_model_path();
            let video_directory = get_parent_directory(table_path);
            let report =
                tuning.run(&labels, video_directory, &model_path, &mut |event| progress.show_event(event))?;
            outcomes.push(TuningOutcome::new(report, model_path));
        }
        self.print_outcomes(&outcomes, tuning.recipe.is_some())
    }

    fn print_outcomes(&self, outcomes: &[TuningOutcome], has_auxiliary_streams: bool) -> Result<()> {
        let mut lines: Vec<_> =
            outcomes.iter().flat_map(|outcome| outcome.to_lines(has_auxiliary_streams)).collect();
        let miou_values: Vec<_> = outcomes.iter().map(|outcome| outcome.report.tuned_miou).collect();
        if let (mean, Some(standard_deviation)) = compute_mean_and_std(&miou_values) {
            lines.push(format!(
                "over {} seeds, the cross-validated mIoU after fine-tuning is {mean:.1} ± {standard_deviation:.1}",
                outcomes.len()
            ));
        }
        let json = match self.seed_count {
            Some(_) => json!({"runs": outcomes.iter().map(TuningOutcome::to_json).collect::<Value>()}),
            None => outcomes[0].to_json(),
        };
        self.output_format.print_output(CommandOutput { json, lines })
    }

    /// Appends a hint to `error` if a labeled video is missing.
    pub(super) fn add_missing_video_hint(&self, error: anyhow::Error) -> anyhow::Error {
        if !matches!(error.downcast_ref::<Error>(), Some(Error::MissingVideo { .. })) {
            return error;
        }
        match Dataset::find_dataset_in_parent_or_children(&self.input_path) {
            Some(dataset_path) => {
                anyhow!(
                    "{error}; {} is a dataset, and can be trained on without its videos",
                    dataset_path.display()
                )
            }
            None => anyhow!("{error}; --skip-missing skips its labels"),
        }
    }
}

/// Returns `runs/DIRECTORY-LABELS` for the label table at `table_path`.
fn get_default_run_directory(table_path: &Path) -> Result<PathBuf> {
    let table_directory = get_parent_directory(table_path).canonicalize()?;
    let directory_name = table_directory.file_name().unwrap_or_default().to_string_lossy();
    Ok(format!("runs/{directory_name}-{}", get_file_stem(table_path)).into())
}
