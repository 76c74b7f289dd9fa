//! The state that all request handlers share, and the server's resource limits.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drft_media::VideoFile;
use drft_search::{Example, MomentSelection};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::api_error::{ApiError, ApiResult};
use crate::engine::JobEngine;
use crate::labels::LabelStore;
use crate::limiter::BlockingTaskLimiter;

const MAX_CACHED_IMAGE_EMBEDDING_COUNT: usize = 1024;
const MAX_CACHED_VIDEO_FILE_COUNT: usize = 4096;
const MAX_CACHED_MEDIA_BYTES: u64 = 64 << 20;
const ESTIMATED_CACHED_MEDIA_COUNT: usize = 64;

pub struct AppState {
    pub engine: Arc<JobEngine>,
    pub label_store: Mutex<LabelStore>,
    /// The moments that a search returns if the request has neither `top` nor `all=true`.
    pub default_moment_selection: MomentSelection,
    /// Separate from rayon's global pool, so that a search does not queue behind indexing.
    pub search_thread_pool: rayon::ThreadPool,
    pub search_limiter: BlockingTaskLimiter,
    pub label_limiter: BlockingTaskLimiter,
    /// Separate from `thumbnail_limiter`, so that playback does not queue behind thumbnail requests.
    pub segment_limiter: BlockingTaskLimiter,
    pub thumbnail_limiter: BlockingTaskLimiter,
    pub clip_limiter: BlockingTaskLimiter,
    /// Embeddings of uploaded images, by content hash.
    pub image_embedding_cache: Cache<String, Example>,
    /// Opened videos, by video id and file signature.
    pub video_file_cache: Cache<String, Arc<VideoFile>>,
    /// Encoded segments and thumbnails, by video id, file signature and position.
    pub encoded_media_cache: Cache<String, Vec<u8>, ByteCountWeighter>,
}

#[derive(Clone)]
pub struct ByteCountWeighter;

impl Weighter<String, Vec<u8>> for ByteCountWeighter {
    fn weight(&self, cache_key: &String, media_bytes: &Vec<u8>) -> u64 {
        (cache_key.len() + media_bytes.len()) as u64
    }
}

/// A video that can be searched.
pub struct IndexedVideo<'a> {
    pub path: &'a Path,
    pub duration_seconds: f64,
}

impl AppState {
    pub fn new(engine: Arc<JobEngine>, default_moment_selection: MomentSelection) -> std::io::Result<Self> {
        Ok(Self {
            label_store: Mutex::new(LabelStore::new(engine.label_table_path.clone())),
            engine,
            default_moment_selection,
            search_thread_pool: rayon::ThreadPoolBuilder::new().build().map_err(std::io::Error::other)?,
            search_limiter: BlockingTaskLimiter::new(2, Duration::from_secs(300)),
            label_limiter: BlockingTaskLimiter::new(1, Duration::from_secs(120)),
            segment_limiter: BlockingTaskLimiter::new(2, Duration::from_secs(120)),
            thumbnail_limiter: BlockingTaskLimiter::new(4, Duration::from_secs(120)),
            clip_limiter: BlockingTaskLimiter::new(1, Duration::from_secs(1800)),
            image_embedding_cache: Cache::new(MAX_CACHED_IMAGE_EMBEDDING_COUNT),
            video_file_cache: Cache::new(MAX_CACHED_VIDEO_FILE_COUNT),
            encoded_media_cache: Cache::with_weighter(
                ESTIMATED_CACHED_MEDIA_COUNT,
                MAX_CACHED_MEDIA_BYTES,
                ByteCountWeighter,
            ),
        })
    }

    /// Returns the path of `video_id`, or status 404 if no such video is served.
    pub fn get_video_path(&self, video_id: &str) -> ApiResult<&Path> {
        let video_path = self.engine.catalog.find_video_path(video_id);
        video_path.ok_or_else(|| {
            ApiError::new_not_found("unknown_video", format!("no video has the id {video_id:?}"))
        })
    }

    /// Returns the path and duration of `video_id`, or status 404 if it is unknown or not indexed.
    pub fn get_indexed_video(&self, video_id: &str) -> ApiResult<IndexedVideo<'_>> {
        let path = self.get_video_path(video_id)?;
        let duration_seconds = self.engine.get_library()?.get_duration(path);
        Ok(IndexedVideo {
            path,
            duration_seconds: duration_seconds.ok_or_else(|| self.create_not_indexed_error(path))?,
        })
    }

    pub fn create_not_indexed_error(&self, video_path: &Path) -> ApiError {
        ApiError::new_not_found(
            "not_indexed",
            format!("{} is not indexed yet", self.engine.catalog.format_video_name(video_path)),
        )
    }
}
