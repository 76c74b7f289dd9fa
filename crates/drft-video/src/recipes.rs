//! Built-in recipes, recipe files, and recipe validation.

use std::path::Path;

use drft_base::{ClipNetwork, FlowMethod, FlowQuantization, Framing, Placement, Recipe};
use drft_nn::check_range;

use crate::clip::C3d;
use crate::error::{Error, RecipeError, Result};

const STREAM_NAMES: [&str; 3] = ["rgb", "flow", "depth"];
/// The total downsampling factor of the convolutional networks.
const CROP_SIZE_MULTIPLE: usize = 32;

fn find_built_in_recipe(recipe_name: &str) -> Option<Recipe> {
    let paper_recipe = Recipe {
        streams: STREAM_NAMES.map(Into::into).into(),
        fps: 24.0,
        framing: Framing::Whole,
        short_side: 256,
        crop: 224,
        window: 16,
        stride: 8,
        placement: Placement::Even,
        encoder: ClipNetwork::I3d,
        flow_method: FlowMethod::Raft,
        flow_quantization: FlowQuantization::Symmetric,
        uses_small_raft: false,
        flow_iteration_count: 20,
        weights: Default::default(),
    };
    match recipe_name.to_lowercase().as_str() {
        "paper" => Some(paper_recipe),
        "paper-c3d" => Some(Recipe { encoder: ClipNetwork::C3d, ..paper_recipe }),
        "fast" => Some(Recipe {
            fps: 12.0,
            short_side: 160,
            crop: 160,
            stride: 6,
            uses_small_raft: true,
            flow_iteration_count: 6,
            ..paper_recipe
        }),
        "fast-tvl1" => Some(Recipe {
            flow_method: FlowMethod::Tvl1,
            flow_iteration_count: 1,
            ..find_built_in_recipe("fast")?
        }),
        "siglip" => Some(Recipe {
            streams: vec!["rgb".into()],
            fps: 1.0,
            window: 1,
            stride: 1,
            encoder: ClipNetwork::Siglip,
            ..paper_recipe
        }),
        _ => None,
    }
}

/// Returns the built-in recipe `fast`, `fast-tvl1`, `paper`, `paper-c3d` or `siglip`, or reads a TOML file.
///
/// A file overrides settings of the built-in recipe that its `base` key names, which defaults to `paper`.
pub fn load_recipe(name_or_path: &str) -> Result<Recipe> {
    if let Some(recipe) = find_built_in_recipe(name_or_path) {
        return Ok(recipe);
    }
    let path = Path::new(name_or_path);
    if !path.is_file() {
        return Err(RecipeError::UnknownName { recipe_name: name_or_path.into() }.into());
    }
    let create_recipe_error =
        |cause: toml::de::Error| Error::InvalidRecipeFile { path: path.into(), cause: cause.into() };
    let toml_text = drft_base::read_text(path).map_err(Error::create_io_mapper(path))?;
    let mut overrides: toml::Table = toml_text.parse().map_err(create_recipe_error)?;
    let base_value = overrides.remove("base");
    let base_name = base_value.as_ref().map_or("paper", |value| value.as_str().unwrap_or_default());
    let base_recipe = find_built_in_recipe(base_name)
        .ok_or_else(|| RecipeError::UnknownName { recipe_name: base_name.into() })?;
    let mut table = toml::Table::try_from(base_recipe).expect("base_recipe must serialize to a TOML table");
    table.extend(overrides);
    table.try_into().map_err(create_recipe_error)
}

/// Returns an error if a setting of `recipe` is out of range or is not supported by its encoder.
pub(crate) fn validate_recipe(recipe: &Recipe) -> Result<()> {
    check_range("fps", recipe.fps, 0.1..=120.0)?;
    check_range("crop", recipe.crop, 32..=512)?;
    if recipe.framing == Framing::Centre {
        check_range("short_side", recipe.short_side, recipe.crop..=1024)?;
    }
    check_range("window", recipe.window, 1..=128)?;
    check_range("stride", recipe.stride, 1..=1024)?;
    check_range("flow_iterations", recipe.flow_iteration_count, 1..=100)?;
    let valid_stream_count = STREAM_NAMES
        .iter()
        .filter(|&supported_name| recipe.streams.iter().any(|stream_name| stream_name == supported_name))
        .count();
    if valid_stream_count == 0 || valid_stream_count != recipe.streams.len() {
        return Err(RecipeError::InvalidStreams { stream_names: recipe.streams.clone() }.into());
    }
    if !recipe.crop.is_multiple_of(CROP_SIZE_MULTIPLE) {
        return Err(RecipeError::UnalignedCrop { actual: recipe.crop, multiple: CROP_SIZE_MULTIPLE }.into());
    }
    if recipe.encoder == ClipNetwork::C3d && recipe.window != C3d::FRAME_COUNT {
        return Err(
            RecipeError::C3dWindowMismatch { expected: C3d::FRAME_COUNT, actual: recipe.window }.into()
        );
    }
    if recipe.encoder == ClipNetwork::Siglip && recipe.streams != ["rgb"] {
        return Err(RecipeError::UnsupportedSiglipStreams { stream_names: recipe.streams.clone() }.into());
    }
    Ok(())
}
