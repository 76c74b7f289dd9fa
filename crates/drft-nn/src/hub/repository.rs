//! Fetches the files of a model repository into the hub's cache.

use std::fs;
use std::path::PathBuf;

use super::cache::{RepositoryCache, create_parent_directory, is_commit_hash, is_valid_entry};
use super::download::{LINKED_ETAG_HEADER, get_header};
use super::{
    DownloadError, DownloadLock, DownloadProgressCallback, DownloadRequest, Downloader, Error, HubSettings,
    is_sha256,
};

/// One revision of a model on the Hugging Face hub.
#[derive(Clone, Debug)]
pub struct Repository {
    /// `owner/model`.
    id: String,
    revision: String,
    settings: HubSettings,
}

/// The hub's response to a HEAD request for a file.
struct FileMetadata {
    commit_hash: String,
    /// The SHA-256 of a Git LFS file, or else the Git object id.
    etag: String,
    size_bytes: Option<u64>,
}

impl Repository {
    /// Parses `repository_name`, which is `owner/model` or `owner/model@revision`, with settings from the environment.
    pub fn new(repository_name: &str) -> Result<Self, Error> {
        Self::with_settings(repository_name, HubSettings::from_env())
    }

    /// Parses `repository_name`, which is `owner/model` or `owner/model@revision`, with explicit `settings`.
    pub fn with_settings(repository_name: &str, settings: HubSettings) -> Result<Self, Error> {
        let (id, revision) = repository_name.split_once('@').unwrap_or((repository_name, "main"));
        let (owner_name, model_name) = id.split_once('/').unwrap_or_default();
        if ![owner_name, model_name, revision].into_iter().all(is_safe_path_component) {
            return Err(Error::InvalidRepositoryName { name: repository_name.into() });
        }
        Ok(Self { id: id.into(), revision: revision.into(), settings })
    }

    /// Disables downloads if `is_offline` is true. It does not override `HF_HUB_OFFLINE`.
    pub fn with_offline(mut self, is_offline: bool) -> Self {
        self.settings.is_offline |= is_offline;
        self
    }

    /// Returns a directory that contains `file_names`, all from one commit, and downloads any that are
    /// missing or invalid. If all are cached, no request is sent.
    pub fn fetch_files(
        &self,
        file_names: &[&str],
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<PathBuf, Error> {
        let cache_directory = self.settings.cache_directory.as_deref().ok_or(Error::CacheDirectoryUnknown)?;
        let cache = RepositoryCache::new(cache_directory, &self.id);
        let mut commit_hash = cache.resolve_revision(&self.revision);
        for &file_name in file_names {
            let is_cached = commit_hash.as_deref().is_some_and(|commit_hash| {
                is_valid_entry(&cache.get_snapshot_directory(commit_hash).join(file_name), file_name)
            });
            if is_cached {
                continue;
            }
            if self.settings.is_offline {
                return Err(Error::NotCachedWhileOffline {
                    repository_id: self.id.clone(),
                    file_name: file_name.into(),
                });
            }
            let download_result =
                self.download_file(&cache, commit_hash.as_deref(), file_name, report_progress);
            commit_hash = Some(download_result.map_err(|cause| Error::DownloadFailed {
                repository_id: self.id.clone(),
                file_name: file_name.into(),
                cause: Box::new(cause),
            })?);
        }
        Ok(cache.get_snapshot_directory(commit_hash.as_deref().unwrap_or(&self.revision)))
    }

    /// Adds `file_name` to the snapshot of `known_commit_hash`, or of the revision's current commit if that is
    /// `None`. Returns the commit hash.
    fn download_file(
        &self,
        cache: &RepositoryCache,
        known_commit_hash: Option<&str>,
        file_name: &str,
        report_progress: DownloadProgressCallback<'_>,
    ) -> Result<String, DownloadError> {
        let downloader = Downloader::new(self.settings.timeout)?;
        let metadata =
            self.fetch_metadata(&downloader, known_commit_hash.unwrap_or(&self.revision), file_name)?;
        let commit_hash = known_commit_hash.unwrap_or(&metadata.commit_hash);
        let etag = metadata.etag.as_str();

        let lock_path = cache.get_lock_path(etag);
        let lock = DownloadLock::acquire(&lock_path, file_name, report_progress)
            .map_err(DownloadError::map_io_error(&lock_path))?;
        let blob_path = cache.get_blob_path(etag);
        let has_expected_size = fs::metadata(&blob_path).is_ok_and(|blob_metadata| {
            metadata.size_bytes.is_none_or(|size_bytes| size_bytes == blob_metadata.len())
        });
        if !has_expected_size || !is_valid_entry(&blob_path, file_name) {
            let partial_path = if lock.is_exclusive() {
                cache.get_blob_path(&format!("{etag}.incomplete"))
            } else {
                cache.get_blob_path(&format!("{etag}.{}.incomplete", std::process::id()))
            };
            create_parent_directory(&partial_path)?;
            let url = self.format_url(commit_hash, file_name);
            let request = DownloadRequest {
                url: &url,
                file_name,
                access_token: self.settings.access_token.as_deref(),
                expected_size_bytes: metadata.size_bytes,
                expected_sha256: is_sha256(etag).then_some(etag),
            };
            downloader.download_file(request, &partial_path, report_progress)?;
            drft_base::rename_with_retry(&partial_path, &blob_path)
                .map_err(DownloadError::map_io_error(&blob_path))?;
        }
        cache.link_blob(etag, commit_hash, file_name)?;
        if known_commit_hash.is_none() {
            cache.write_ref(&self.revision, commit_hash)?;
        }
        Ok(commit_hash.to_owned())
    }

    fn fetch_metadata(
        &self,
        downloader: &Downloader,
        revision: &str,
        file_name: &str,
    ) -> Result<FileMetadata, DownloadError> {
        let url = self.format_url(revision, file_name);
        let response = downloader.fetch_headers(&url, self.settings.access_token.as_deref())?;
        // The commit and the ETag become file names, so both are validated.
        let commit_hash = get_header(&response, "x-repo-commit")
            .filter(|commit_hash| is_commit_hash(commit_hash))
            .ok_or(DownloadError::InvalidHeader { header_name: "X-Repo-Commit" })?;
        let etag = get_header(&response, LINKED_ETAG_HEADER)
            .or_else(|| get_header(&response, "etag"))
            .map(|etag| etag.trim_start_matches("W/").trim_matches('"'))
            .filter(|etag| is_safe_path_component(etag))
            .ok_or(DownloadError::InvalidHeader { header_name: "ETag" })?;
        // The Content-Length of a redirect is not the file's size.
        let content_length =
            get_header(&response, "content-length").filter(|_| response.status().is_success());
        let size_bytes = get_header(&response, "x-linked-size")
            .or(content_length)
            .and_then(|size_bytes| size_bytes.parse().ok());
        Ok(FileMetadata { commit_hash: commit_hash.into(), etag: etag.into(), size_bytes })
    }

    fn format_url(&self, revision: &str, file_name: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file_name}", self.settings.endpoint_url, self.id)
    }
}

/// Returns true if `component` can be used as a file name and as a URL path segment without escaping.
fn is_safe_path_component(component: &str) -> bool {
    !component.is_empty()
        && !component.starts_with('.')
        && component.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}
