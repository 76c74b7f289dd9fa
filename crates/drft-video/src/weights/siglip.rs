//! Resolves a SigLIP checkpoint from a directory or from the Hugging Face hub.

use std::path::{Path, PathBuf};

use drft_base::{DigestCache, Recipe, write_atomically};
use drft_nn::hub::{DownloadProgressCallback, Repository, compute_sha256};

use super::files::{WeightFiles, get_pinned_hash};
use crate::error::{Error, Result};
use crate::siglip::Siglip;

const DEFAULT_REPOSITORY_NAME: &str = "google/siglip2-base-patch16-224";
const DEFAULT_REVISION: &str = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2";
/// The SHA-256 of the default revision's large files, checked independently of the hashes that a server reports.
const DEFAULT_DIGESTS_BY_FILE_NAME: [(&str, &str); 2] = [
    (Siglip::WEIGHTS_FILE_NAME, "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b"),
    ("tokenizer.json", "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322"),
];

/// A SigLIP checkpoint on the local file system.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SiglipFiles {
    /// The repository name or directory path by which the checkpoint was requested.
    pub name: String,
    /// The directory to pass to [`Siglip::open`].
    pub directory: PathBuf,
    /// The SHA-256 of the weights file.
    pub weights_digest: String,
}

impl SiglipFiles {
    /// Returns whether the weights are those of the default checkpoint, under any name.
    pub fn has_default_weights(&self) -> bool {
        DEFAULT_DIGESTS_BY_FILE_NAME.contains(&(Siglip::WEIGHTS_FILE_NAME, &self.weights_digest))
    }
}

impl WeightFiles {
    /// Returns the checkpoint that [`pretrained`](Self::pretrained) names, which defaults to SigLIP 2's base
    /// model. Downloads it if necessary.
    pub fn resolve_siglip(&self, on_progress: DownloadProgressCallback<'_>) -> Result<SiglipFiles> {
        let directory_or_repository = self
            .pretrained
            .clone()
            .or_else(|| self.find_default_siglip_directory())
            .unwrap_or_else(|| DEFAULT_REPOSITORY_NAME.into());
        let name = directory_or_repository.to_string_lossy().into_owned();
        let is_default_repository = directory_or_repository == Path::new(DEFAULT_REPOSITORY_NAME);
        let directory = if directory_or_repository.is_dir() {
            directory_or_repository
                .canonicalize()
                .map_err(Error::create_io_mapper(&directory_or_repository))?
        } else {
            let repository_name = if is_default_repository {
                format!("{DEFAULT_REPOSITORY_NAME}@{DEFAULT_REVISION}")
            } else {
                name.clone()
            };
            Repository::new(&repository_name)?
                .with_offline(self.is_offline)
                .fetch_files(&Siglip::REQUIRED_FILE_NAMES, on_progress)?
        };
        if is_default_repository {
            self.verify_default_digests(&directory)?;
        }
        let weights_digest = self.compute_digest(&directory.join(Siglip::WEIGHTS_FILE_NAME))?;
        Ok(SiglipFiles { name, directory, weights_digest })
    }

    /// Returns the checkpoint whose weights have the SHA-256 `expected_digest`. It is the one that
    /// [`pretrained`](Self::pretrained) names, or else the one at the recorded location, or else the default.
    pub fn resolve_siglip_by_digest(
        &self,
        expected_digest: &str,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<SiglipFiles> {
        let recorded_directory = std::fs::read_to_string(self.get_location_record_path(expected_digest)?)
            .ok()
            .map(PathBuf::from)
            .filter(|directory| directory.is_dir());
        let pretrained = self.pretrained.clone().or(recorded_directory);
        let siglip_files = Self { pretrained, ..self.clone() }.resolve_siglip(on_progress)?;
        if siglip_files.weights_digest != expected_digest {
            return Err(Error::WeightsMismatch {
                path: siglip_files.directory,
                network_name: "siglip".into(),
                expected_hash: expected_digest.into(),
                actual_hash: siglip_files.weights_digest,
            });
        }
        Ok(siglip_files)
    }

    /// Records the directory of `siglip_files` for [`resolve_siglip_by_digest`](Self::resolve_siglip_by_digest). Unlike
    /// other weights, a SigLIP checkpoint is not copied into the cache, because of its size.
    pub fn record_location(&self, siglip_files: &SiglipFiles) -> Result<()> {
        let record_path = self.get_location_record_path(&siglip_files.weights_digest)?;
        write_atomically(&record_path, |writer| write!(writer, "{}", siglip_files.directory.display()))
            .map_err(Error::create_io_mapper(&record_path))
    }

    /// Returns the checkpoint whose hash the pinned `recipe` records.
    pub(crate) fn resolve_recipe_siglip(
        &self,
        recipe: &Recipe,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<SiglipFiles> {
        self.resolve_siglip_by_digest(get_pinned_hash(recipe, "siglip")?, on_progress)
    }

    /// Records the checkpoint's hash and image size in `recipe`.
    pub(super) fn pin_siglip(
        &self,
        recipe: &mut Recipe,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<()> {
        let siglip_files = self.resolve_siglip(on_progress)?;
        self.record_location(&siglip_files)?;
        recipe.crop = Siglip::open(&siglip_files.directory)?.image_size();
        recipe.weights.insert("siglip".into(), siglip_files.weights_digest);
        Ok(())
    }

    /// Returns the subdirectory of `search_directory` that is named after the default model, if it exists.
    fn find_default_siglip_directory(&self) -> Option<PathBuf> {
        let path = self.search_directory.as_ref()?.join(Path::new(DEFAULT_REPOSITORY_NAME).file_name()?);
        path.is_dir().then_some(path)
    }

    fn verify_default_digests(&self, directory: &Path) -> Result<()> {
        for (file_name, expected_hash) in DEFAULT_DIGESTS_BY_FILE_NAME {
            let path = directory.join(file_name);
            let actual_hash = self.compute_digest(&path)?;
            if actual_hash != expected_hash {
                let blob_path = path.canonicalize().map_err(Error::create_io_mapper(&path))?;
                return Err(Error::CorruptSiglipFile {
                    path: blob_path,
                    file_name,
                    expected_hash,
                    actual_hash,
                });
            }
        }
        Ok(())
    }

    /// Returns the SHA-256 of the file at `path`, from the digest cache if the file is unchanged.
    fn compute_digest(&self, path: &Path) -> Result<String> {
        let digest_cache = DigestCache::new(self.create_weights_directory()?.join("digests"));
        Ok(digest_cache.get_or_compute(path, compute_sha256).map_err(Error::create_io_mapper(path))?.digest)
    }

    fn get_location_record_path(&self, digest: &str) -> Result<PathBuf> {
        Ok(self.create_weights_directory()?.join(format!("{digest}.path")))
    }
}
