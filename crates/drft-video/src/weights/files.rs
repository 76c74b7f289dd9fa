//! Resolves weight files from the caller's paths, the cache, or the publishers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use drft_base::{ClipNetwork, FlowQuantization, Recipe, get_cache_directory, write_atomically};
use drft_nn::hub::{DownloadLock, DownloadProgressCallback, compute_sha256, is_sha256};

use super::published::PublishedFile;
use crate::error::{Error, RecipeError, Result, WeightsError};
use crate::recipes::validate_recipe;

/// The network names that identify weight files in recipes and in [`WeightFiles::network_paths`].
pub const NETWORKS: [&str; 6] = ["i3d-rgb", "i3d-flow", "c3d", "raft", "midas", "pca"];

const PCA_FILE_NAME: &str = "pca.safetensors";
/// Each clip encoder's name, which is the prefix of its networks' names, and a built-in recipe that uses it.
const RECIPE_NAMES_BY_ENCODER: [(&str, &str); 3] =
    [("i3d", "paper"), ("c3d", "paper-c3d"), ("siglip", "siglip")];

/// Locates each network's weights.
///
/// Every file that a recipe names is copied into the cache under its SHA-256, so a stored recipe can later be
/// resolved with the default settings.
#[derive(Clone, Debug, Default)]
pub struct WeightFiles {
    /// For each network name, a weight file, or a directory that has the file under its published name.
    pub network_paths: BTreeMap<String, PathBuf>,
    /// A directory to search for any network's file under its published name.
    pub search_directory: Option<PathBuf>,
    /// A SigLIP checkpoint: a directory, or `owner/model` or `owner/model@revision` on the Hugging Face hub.
    pub pretrained: Option<PathBuf>,
    /// A base URL that serves the publishers' downloads under their original names, and replaces their URLs.
    pub mirror_url: Option<String>,
    /// If true, nothing is downloaded.
    pub is_offline: bool,
    /// Overrides the user's cache directory.
    pub cache_directory: Option<PathBuf>,
}

/// Returns the SHA-256 that the pinned `recipe` records for `network_name`.
pub(super) fn get_pinned_hash<'a>(recipe: &'a Recipe, network_name: &str) -> Result<&'a str> {
    let hash = recipe.weights.get(network_name).map(String::as_str).filter(|hash| is_sha256(hash));
    hash.ok_or_else(|| RecipeError::MissingHash { network_name: network_name.into() }.into())
}

impl WeightFiles {
    /// Records in `recipe` the SHA-256 of each required weight file that was supplied or has no hash yet,
    /// downloading files if necessary. Without a flow stream, it also resets `flow_quantization`, so that the
    /// unused setting does not change the key of index entries.
    ///
    /// Returns an error if weights were supplied for a clip encoder that `recipe` does not use.
    pub fn pin(&self, recipe: &mut Recipe, on_progress: DownloadProgressCallback<'_>) -> Result<()> {
        validate_recipe(recipe)?;
        self.check_encoder_weights(recipe)?;
        if !recipe.streams.iter().any(|stream_name| stream_name == "flow") {
            recipe.flow_quantization = FlowQuantization::default();
        }
        let mut network_names = recipe.networks();
        if self.network_paths.contains_key("pca") && !network_names.contains(&"pca") {
            network_names.push("pca");
        }
        for network_name in network_names {
            let is_pinned = recipe.weights.contains_key(network_name);
            if network_name == "siglip" {
                if self.pretrained.is_some() || !is_pinned {
                    self.pin_siglip(recipe, on_progress)?;
                }
            } else if self.network_paths.contains_key(network_name) || !is_pinned {
                let source_path = self.locate_source_file(network_name, recipe, on_progress)?;
                recipe.weights.insert(network_name.into(), self.copy_file_to_cache(&source_path)?);
            }
        }
        Ok(())
    }

    /// Returns the path of the cached file whose SHA-256 the pinned `recipe` records for `network_name`.
    pub fn resolve_file(
        &self,
        network_name: &str,
        recipe: &Recipe,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<PathBuf> {
        let expected_hash = get_pinned_hash(recipe, network_name)?;
        let cached_path = self.create_weights_directory()?.join(expected_hash);
        if self.network_paths.contains_key(network_name) || !has_hash(&cached_path, expected_hash)? {
            let path = self.locate_source_file(network_name, recipe, on_progress)?;
            let actual_hash = self.copy_file_to_cache(&path)?;
            if actual_hash != expected_hash {
                return Err(Error::WeightsMismatch {
                    path,
                    network_name: network_name.into(),
                    expected_hash: expected_hash.into(),
                    actual_hash,
                });
            }
        }
        Ok(cached_path)
    }

    fn check_encoder_weights(&self, recipe: &Recipe) -> Result<(), RecipeError> {
        let encoder_name = match recipe.encoder {
            ClipNetwork::I3d => "i3d",
            ClipNetwork::C3d => "c3d",
            ClipNetwork::Siglip => "siglip",
        };
        let supplied_siglip_name = self.pretrained.as_ref().map(|_| "siglip");
        for network_name in self.network_paths.keys().map(String::as_str).chain(supplied_siglip_name) {
            for (name_prefix, matching_recipe_name) in RECIPE_NAMES_BY_ENCODER {
                if network_name.starts_with(name_prefix) && name_prefix != encoder_name {
                    return Err(RecipeError::UnusedWeights {
                        network_name: network_name.into(),
                        encoder_name,
                        matching_recipe_name,
                    });
                }
            }
        }
        Ok(())
    }

    fn resolve_cache_directory(&self) -> Result<PathBuf> {
        let cache_directory = self.cache_directory.clone().map_or_else(get_cache_directory, Ok);
        cache_directory.map_err(Error::create_io_mapper(Path::new("weights")))
    }

    /// Returns the cache's `weights` directory, creating it if necessary.
    pub(super) fn create_weights_directory(&self) -> Result<PathBuf> {
        let weights_directory = self.resolve_cache_directory()?.join("weights");
        std::fs::create_dir_all(&weights_directory).map_err(Error::create_io_mapper(&weights_directory))?;
        Ok(weights_directory)
    }

    /// Copies `source_path` into the cache under its SHA-256, and returns that hash.
    fn copy_file_to_cache(&self, source_path: &Path) -> Result<String> {
        let hash = compute_sha256(source_path).map_err(Error::create_io_mapper(source_path))?;
        let cached_path = self.create_weights_directory()?.join(&hash);
        if !has_hash(&cached_path, &hash)? {
            write_atomically(&cached_path, |writer| {
                io::copy(&mut File::open(source_path)?, writer).map(drop)
            })
            .map_err(Error::create_io_mapper(&cached_path))?;
        }
        Ok(hash)
    }

    /// Returns a file for `network_name` from `network_paths`, `search_directory`, the cache or a download, in that
    /// order.
    fn locate_source_file(
        &self,
        network_name: &str,
        recipe: &Recipe,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<PathBuf> {
        if let Some(search_directory) =
            self.search_directory.as_ref().filter(|search_directory| !search_directory.is_dir())
        {
            return Err(Error::MissingWeightsDirectory { path: search_directory.clone() });
        }
        let published_file = PublishedFile::find_file_for_network(network_name, recipe);
        let create_missing_weights_error = |cause: WeightsError| Error::MissingWeights {
            network_name: network_name.into(),
            cause: Box::new(cause),
            source_hint: match published_file {
                Some(published_file) => {
                    format!("{} from {}", published_file.file_name, published_file.format_url(None))
                }
                None => format!("the {PCA_FILE_NAME} that was written with the reduced features"),
            },
        };
        let file_name = published_file.map_or(PCA_FILE_NAME, |published_file| published_file.file_name);
        let Some(path) = self.find_supplied_path(network_name, file_name) else {
            let published_file =
                published_file.ok_or_else(|| create_missing_weights_error(WeightsError::NotCached))?;
            let recipe_hash = recipe.weights.get(network_name).map(String::as_str);
            return self
                .fetch_published_file(&published_file, recipe_hash, on_progress)
                .map_err(create_missing_weights_error);
        };
        if !path.is_file() {
            return Err(create_missing_weights_error(WeightsError::FileNotFound { path }));
        }
        if let Some(published_file) = published_file {
            published_file.check_architecture(&path)?;
        }
        Ok(path)
    }

    fn find_supplied_path(&self, network_name: &str, file_name: &str) -> Option<PathBuf> {
        match self.network_paths.get(network_name) {
            Some(path) if path.is_dir() => Some(path.join(file_name)),
            Some(path) => Some(path.clone()),
            None => Some(self.search_directory.as_ref()?.join(file_name)).filter(|path| path.is_file()),
        }
    }

    /// Returns the path of `published_file` in the cache, downloading it if there is no valid copy.
    fn fetch_published_file(
        &self,
        published_file: &PublishedFile,
        recipe_hash: Option<&str>,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<PathBuf, WeightsError> {
        let weights_directory = self.create_weights_directory()?;
        let cached_path = weights_directory.join(published_file.file_name);
        if published_file.is_valid_copy(&cached_path, recipe_hash) {
            return Ok(cached_path);
        }
        if self.is_offline {
            return Err(WeightsError::NotCached);
        }
        let lock_path = self
            .resolve_cache_directory()?
            .join("download-locks")
            .join(format!("{}.lock", published_file.file_name));
        let _download_lock = DownloadLock::acquire(&lock_path, published_file.file_name, on_progress)
            .map_err(Error::create_io_mapper(&lock_path))?;
        // Another process may have downloaded the file while it held the lock.
        if !published_file.is_valid_copy(&cached_path, recipe_hash) {
            published_file.download_file(
                &published_file.format_url(self.mirror_url.as_deref()),
                &weights_directory,
                recipe_hash,
                on_progress,
            )?;
        }
        Ok(cached_path)
    }
}

/// Returns true if `path` is a file whose SHA-256 is `expected_hash`.
fn has_hash(path: &Path, expected_hash: &str) -> Result<bool> {
    Ok(path.is_file() && compute_sha256(path).map_err(Error::create_io_mapper(path))? == expected_hash)
}
