//! The `recipe.json` file in the parent directory of extracted streams.

use std::path::Path;

use drft_base::{Recipe, write_atomically};
use serde_json::{Value, json};

use crate::error::ErrorContext;
use crate::features::ID_PLACEHOLDER;
use crate::{Error, ErrorCause, Result, read_text};

const RECIPE_FILE_NAME: &str = "recipe.json";
const FORMAT_VERSION: u64 = 1;

/// Reads the `recipe.json` in `directory`. Returns `None` if the file does not exist.
pub fn read_recipe(directory: &Path) -> Result<Option<Recipe>> {
    let recipe_path = directory.join(RECIPE_FILE_NAME);
    if !recipe_path.is_file() {
        return Ok(None);
    }
    parse_recipe(&read_text(&recipe_path)?).map(Some).with_path(&recipe_path)
}

fn parse_recipe(json_text: &str) -> Result<Recipe> {
    let mut document: Value = serde_json::from_str(json_text)?;
    if document["format"].as_u64() != Some(FORMAT_VERSION) {
        let actual_version = document["format"].to_string();
        return Err(
            ErrorCause::UnsupportedRecipeFormat { actual_version, expected_version: FORMAT_VERSION }.into()
        );
    }
    serde_json::from_value(document["recipe"].take()).map_err(|error| Error::from_parser("recipe", error))
}

/// Atomically writes `recipe` to the `recipe.json` in `directory`.
pub fn write_recipe(directory: &Path, recipe: &Recipe) -> Result<()> {
    let recipe_path = directory.join(RECIPE_FILE_NAME);
    let document = json!({"format": FORMAT_VERSION, "recipe": recipe});
    write_atomically(&recipe_path, |writer| writeln!(writer, "{document:#}")).with_path(&recipe_path)
}

/// Merges the recipes of streams that may have been extracted separately.
#[derive(Debug, Default)]
pub struct RecipeMerger {
    merged_recipe: Option<Recipe>,
}

impl RecipeMerger {
    /// Merges the recipe of `stream_name`, whose features are in the directory or path pattern `features_path`.
    /// Does nothing if the parent directory has no recipe that includes `stream_name`.
    pub fn add_stream(&mut self, stream_name: &str, features_path: &Path) -> Result<()> {
        let has_no_placeholder = |path: &&Path| !path.to_string_lossy().contains(ID_PLACEHOLDER);
        let stream_directory = features_path.ancestors().find(has_no_placeholder).unwrap_or(features_path);
        let Some(stored_recipe) = stream_directory.parent().map(read_recipe).transpose()?.flatten() else {
            return Ok(());
        };
        let Some(stored_stream_name) =
            stored_recipe.streams.iter().find(|candidate_name| stream_directory.ends_with(candidate_name))
        else {
            return Ok(());
        };
        let Some(stream_recipe) = stored_recipe.select_streams(&[stream_name.into()]) else { return Ok(()) };
        if stored_stream_name != stream_name {
            return Err(ErrorCause::StreamMismatch {
                expected: stream_name.into(),
                actual: stored_stream_name.clone(),
            })
            .with_path(stream_directory);
        }
        let merged_recipe =
            self.merged_recipe.get_or_insert_with(|| Recipe { streams: Vec::new(), ..stream_recipe.clone() });
        if stream_name == "flow" {
            merged_recipe.flow_method = stream_recipe.flow_method;
            merged_recipe.flow_quantization = stream_recipe.flow_quantization;
            merged_recipe.flow_iteration_count = stream_recipe.flow_iteration_count;
            merged_recipe.uses_small_raft = stream_recipe.uses_small_raft;
        }
        merged_recipe.streams.push(stream_name.into());
        for (network_name, weights_hash) in &stream_recipe.weights {
            merged_recipe.weights.entry(network_name.clone()).or_insert_with(|| weights_hash.clone());
        }
        match merged_recipe.describe_mismatch(&stream_recipe) {
            Some(mismatch_description) => {
                Err(ErrorCause::RecipeMismatch { mismatch_description }).with_path(stream_directory)
            }
            None => Ok(()),
        }
    }

    /// Returns the merged recipe, or `None` if no stream had a recipe.
    pub fn into_recipe(self) -> Option<Recipe> {
        self.merged_recipe
    }
}
