//! The recipe track: one `f32` column for each stream of a [`Recipe`], with rows at equal intervals.

use std::collections::HashMap;
use std::sync::OnceLock;

use drft_base::Recipe;
use drft_core::Device;
use drft_index::{EntryHeader, Index, TrackTable};
use drft_video::{Extractor, WeightFiles};
use serde_json::json;

use super::{ExtractionRequest, RowSink, TrackExtractor, get_float_dtype_name};
use crate::error::Result;
use crate::event::{Observer, forward_downloads};
use crate::feature_directory::FeatureFolder;

pub struct RecipeExtractor {
    recipe: Recipe,
    weight_files: WeightFiles,
    device: Device,
    index: Index,
    extractor: OnceLock<Extractor>,
    import_sources: OnceLock<Vec<ImportSource>>,
}

/// A directory of features that were extracted with a compatible recipe.
struct ImportSource {
    feature_directory: FeatureFolder,
    ids_by_content_hash: HashMap<String, String>,
}

/// Returns `weight_files` without the SigLIP checkpoint, unless `recipe` uses SigLIP. The frame track may need that
/// checkpoint when the recipe does not.
pub fn select_recipe_weights(weight_files: &WeightFiles, recipe: &Recipe) -> WeightFiles {
    let is_siglip_required = recipe.networks().contains(&"siglip");
    WeightFiles {
        pretrained: weight_files.pretrained.clone().filter(|_| is_siglip_required),
        ..weight_files.clone()
    }
}

impl RecipeExtractor {
    pub fn new(recipe: &Recipe, weight_files: &WeightFiles, device: &Device, index: &Index) -> Self {
        Self {
            recipe: recipe.clone(),
            weight_files: select_recipe_weights(weight_files, recipe),
            device: device.clone(),
            index: index.clone(),
            extractor: OnceLock::new(),
            import_sources: OnceLock::new(),
        }
    }

    fn list_import_sources(&self) -> Vec<ImportSource> {
        let feature_directories = self.index.list_feature_directories().unwrap_or_default();
        let import_sources = feature_directories.iter().filter_map(|directory| {
            let feature_directory = FeatureFolder::open_read_only(directory, &self.recipe)?;
            let content_hashes_by_id = feature_directory.list_content_hashes().ok()?;
            let ids_by_content_hash = content_hashes_by_id
                .into_iter()
                .map(|(video_id, content_hash)| (content_hash, video_id))
                .collect();
            Some(ImportSource { feature_directory, ids_by_content_hash })
        });
        import_sources.collect()
    }
}

impl TrackExtractor for RecipeExtractor {
    fn describe_track(&self) -> String {
        let Recipe { streams, encoder, fps, .. } = &self.recipe;
        let dtype_name = get_float_dtype_name(&self.device);
        format!("features {} by {encoder:?} at {fps} frames per second, in {dtype_name}", streams.join("+"))
    }

    fn create_store_key(&self) -> serde_json::Value {
        json!({"recipe": self.recipe, "arithmetic": get_float_dtype_name(&self.device)})
    }

    fn load_networks(&self, observer: Observer<'_>) -> Result<()> {
        if self.extractor.get().is_none() {
            let extractor = Extractor::load(
                &self.recipe,
                &self.weight_files,
                &self.device,
                &mut forward_downloads(observer),
            )?;
            self.extractor.get_or_init(|| extractor);
        }
        Ok(())
    }

    fn extract_rows(&self, request: &ExtractionRequest<'_>, sink: RowSink<'_>) -> Result<Vec<String>> {
        let extractor = self.extractor.get().expect("load_networks is called before extract_rows");
        let mut row_iterator = extractor
            .rows(request.video, request.start_time..)?
            .with_image_directory(request.image_directory);
        for row in &mut row_iterator {
            let row = row?;
            let mut table = TrackTable::default();
            for (stream_name, values) in &row.values_by_stream {
                table.push_column_rows(stream_name, values.len(), values);
            }
            sink(table, row.span.end)?;
        }
        Ok(row_iterator.finish()?)
    }

    fn import_entry(&self, content_hash: &str) -> Option<(EntryHeader, TrackTable)> {
        let import_sources = self.import_sources.get_or_init(|| self.list_import_sources());
        let extracted_features = import_sources.iter().find_map(|source| {
            let video_id = source.ids_by_content_hash.get(content_hash)?;
            // The id may have been assigned to a different video since the directory was listed.
            source
                .feature_directory
                .read_record(video_id)
                .filter(|record| record.fingerprint == content_hash)?;
            source.feature_directory.read_video_features(video_id).ok()?
        })?;
        let mut table = TrackTable::default();
        for (stream_name, features) in &extracted_features.streams {
            table.push_column_rows(stream_name, features.dim(), features.values());
        }
        let header = EntryHeader {
            duration: extracted_features.duration,
            extractor_version: self.get_version(),
            ..EntryHeader::default()
        };
        Some((header, table))
    }

    fn can_write_images(&self) -> bool {
        true
    }
}
