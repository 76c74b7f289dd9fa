//! Counts the evaluated queries whose videos a model was trained on.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use drft_core::base::{get_parent_directory, normalize_query};
use drft_core::{Device, Model, ModelCard};
use drft_data::{Dataset, Query, normalize_video_id};
use drft_search::{Evaluation, TuningReport, TuningRun};
use drft_train::{RunManifest, resolve_model_path};

use crate::output;

/// The extension of the model file that `drft serve` writes with the directory and file stem of the label table.
const TABLE_MODEL_EXTENSION: &str = "model.safetensors";

/// A query's normalized video id and sentence.
type QueryKey = (String, String);

/// Counts the training queries in `evaluation` of the table at `table_path`.
/// `model_or_run_path` is a model file or a run directory.
///
/// If the training videos of a fine-tuned model cannot be determined, prints a warning and returns 0.
pub fn count_training_queries_in_table(
    model_or_run_path: &Path,
    table_path: &Path,
    evaluation: &Evaluation,
) -> Result<usize> {
    if let Some(query_count) = evaluation.training_query_count {
        return Ok(query_count);
    }
    let queries = &evaluation.labels.queries;
    let model_path = resolve_model_path(model_or_run_path)?;
    if TuningReport::from_model_file(&model_path)?.is_some() {
        // A fine-tuned model of format 1 has no video hashes, so only `model_path` identifies its training table.
        let run_directory = get_run_directory(model_or_run_path);
        if is_table_model(&model_path, table_path) || TuningRun::is_trained_on(run_directory, table_path) {
            return Ok(queries.len());
        }
        if !TuningRun::is_run_directory(run_directory) {
            output::print_warning(format_args!(
                "{} does not list its training videos, so their overlap with the videos of {} is unknown",
                model_path.display(),
                table_path.display()
            ));
        }
        return Ok(0);
    }
    let model_card = Model::load(&model_path, &Device::flex())?.card;
    let training_keys = read_training_keys(model_or_run_path).unwrap_or_default();
    Ok(count_matching_queries(queries, &model_card, &training_keys))
}

/// Returns whether `model_path` is `TABLE_STEM.model.safetensors` in the directory of `table_path` or of its
/// symlink target.
fn is_table_model(model_path: &Path, table_path: &Path) -> bool {
    let (Ok(canonical_model_path), Ok(canonical_table_path)) =
        (model_path.canonicalize(), table_path.canonicalize())
    else {
        return false;
    };
    [table_path, canonical_table_path.as_path()]
        .into_iter()
        .filter_map(|path| path.with_extension(TABLE_MODEL_EXTENSION).canonicalize().ok())
        .any(|path| path == canonical_model_path)
}

/// Counts the training queries among a dataset split's `queries`.
/// `model_or_run_path` is the model file or run directory of `model_card`.
pub fn count_training_queries_in_split(
    model_or_run_path: &Path,
    model_card: &ModelCard,
    queries: &[Query],
) -> usize {
    // The training dataset is opened only if `model_card.training_video_hashes` is empty, as in a model from an
    // earlier release.
    let training_keys = if model_card.training_video_hashes.is_empty() {
        read_training_keys(model_or_run_path)
    } else {
        None
    };
    count_matching_queries(queries, model_card, &training_keys.unwrap_or_default())
}

fn count_matching_queries(
    queries: &[Query],
    model_card: &ModelCard,
    training_keys: &HashSet<QueryKey>,
) -> usize {
    queries
        .iter()
        .filter(|query| {
            model_card.training_video_hashes.contains(&query.compute_video_hash())
                || training_keys.contains(&create_query_key(query))
        })
        .count()
}

/// Returns the keys of the training split of `model_or_run_path`, or `None` if it has no run directory
/// or the run's dataset cannot be opened.
fn read_training_keys(model_or_run_path: &Path) -> Option<HashSet<QueryKey>> {
    let run = RunManifest::read(get_run_directory(model_or_run_path)).ok()?;
    let dataset = Dataset::open(&run.dataset_path).ok()?;
    let training_split = dataset.split("train").ok()?;
    Some(training_split.queries.iter().map(create_query_key).collect())
}

fn get_run_directory(model_or_run_path: &Path) -> &Path {
    if model_or_run_path.is_dir() { model_or_run_path } else { get_parent_directory(model_or_run_path) }
}

fn create_query_key(query: &Query) -> QueryKey {
    (normalize_video_id(&query.video), normalize_query(&query.sentence))
}
