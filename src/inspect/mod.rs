//! `drft inspect`: detects the type of a file or directory, and describes its contents.

mod annotations;
mod dataset;
mod features;
mod model;
mod video;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use drft_core::Model;
use drft_data::{Dataset, has_video_extension, is_feature_file};
use drft_search::{TuningReport, TuningRun};
use drft_train::{RunManifest, resolve_model_path};

use self::annotations::describe_annotations;
use self::dataset::describe_dataset;
use self::features::describe_features;
use self::model::{describe_model, describe_run, describe_tuned_model};
use self::video::describe_video;
use crate::flags::{AnnotationFlags, ArrayFlags};
use crate::output::{CommandOutput, OutputFormat};
use crate::unused_flags::FlagChecker;

/// Describe a video, a feature file or directory, an annotation file, a dataset, a model or a run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drft inspect data/charades\n  drft inspect features.hdf5 --json")]
pub struct InspectArgs {
    /// The file or directory to describe
    #[arg(id = "path", value_name = "PATH")]
    input_path: PathBuf,
    #[command(flatten)]
    annotation_flags: AnnotationFlags,
    #[command(flatten)]
    array_flags: ArrayFlags,
    #[command(flatten)]
    output_format: OutputFormat,
}

/// The kind of content at the inspected path, which determines the flags that apply.
#[derive(Clone, Copy, PartialEq)]
enum InputKind {
    Annotations,
    Features,
    Model,
    Video,
}

impl InspectArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        let (input_kind, description) = self.describe_input()?;
        if input_kind != InputKind::Features {
            flag_checker.check_non_feature_input();
        }
        if input_kind != InputKind::Annotations {
            flag_checker.check_non_annotation_input();
        }
        flag_checker.print_warning();
        self.output_format.print_output(description)
    }

    fn describe_input(&self) -> Result<(InputKind, CommandOutput)> {
        let input_path = self.input_path.as_path();
        if RunManifest::is_run_directory(input_path) {
            return Ok((InputKind::Model, describe_run(input_path)?));
        }
        if let Some(report) = read_tuning_report(input_path)? {
            return Ok((InputKind::Model, describe_tuned_model(&report)));
        }
        if Dataset::is_dataset_path(input_path) {
            let dataset = self.annotation_flags.open_dataset(input_path)?;
            return Ok((
                InputKind::Annotations,
                describe_dataset(&dataset, self.annotation_flags.split_name.as_deref())?,
            ));
        }
        if !input_path.is_dir() && has_video_extension(&input_path.to_string_lossy()) {
            return Ok((InputKind::Video, describe_video(input_path)?));
        }
        if Model::is_model_file(input_path) {
            return Ok((InputKind::Model, describe_model(input_path)?));
        }
        if input_path.is_dir() || is_feature_file(input_path) || input_path.to_string_lossy().contains("{id}")
        {
            let description = describe_features(input_path, self.array_flags.to_options())
                .map_err(|error| add_dataset_hint(error, input_path))?;
            return Ok((InputKind::Features, description));
        }
        match self.annotation_flags.read_annotations(input_path) {
            Ok(annotations) => Ok((InputKind::Annotations, describe_annotations(&annotations))),
            // A video may have any extension. If the file is not a video either, `annotation_error` is returned.
            Err(annotation_error) => {
                Ok((InputKind::Video, describe_video(input_path).map_err(|_| annotation_error)?))
            }
        }
    }
}

/// Returns the report of the fine-tuned model file or run directory at `input_path`, or `None` for any other content.
fn read_tuning_report(input_path: &Path) -> Result<Option<TuningReport>> {
    let model_path = if TuningRun::is_run_directory(input_path) {
        resolve_model_path(input_path)?
    } else {
        input_path.to_path_buf()
    };
    Ok(TuningReport::from_model_file(&model_path)?)
}

/// Appends to `error` the path of a dataset in the parent or a child of the directory `input_path`, if one exists.
fn add_dataset_hint(error: anyhow::Error, input_path: &Path) -> anyhow::Error {
    match Dataset::find_dataset_in_parent_or_children(input_path) {
        Some(dataset_path) if input_path.is_dir() => {
            anyhow!("{error}; {} is a dataset", dataset_path.display())
        }
        _ => error,
    }
}
