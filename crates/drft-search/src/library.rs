//! The public interface of indexing and search.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drft_base::{CancellationToken, Recipe, Span};
use drft_index::{Index, IndexEntry};
use drft_media::{Listing, VideoFile};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::copies::DistinctVideos;
use crate::discovery::{discover_videos, report_unreadable_directories};
use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::indexed_video::{FreshnessChecker, IndexedVideo};
use crate::models::{ModelKind, SearchModel};
use crate::options::{MomentSelection, Options};
use crate::pipeline::QueryBatch;
use crate::query::{Example, Query};
use crate::scheduler::{IndexingOutcome, IndexingScheduler};
use crate::tracks::frames::read_thumbnail;

/// The height in pixels of a thumbnail that is decoded from the video.
const THUMBNAIL_HEIGHT_PIXELS: usize = 180;

/// The counts of a library's videos.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LibrarySummary {
    /// The number of searchable videos.
    #[serde(rename = "videos")]
    pub video_count: usize,
    /// The number of videos that had to be decoded and embedded.
    #[serde(rename = "new")]
    pub new_video_count: usize,
    /// The number of videos and directories that could not be read.
    #[serde(rename = "failed")]
    pub failure_count: usize,
    /// The total duration of the searchable videos.
    #[serde(rename = "seconds")]
    pub duration_seconds: f64,
    /// The error message of each failure.
    pub failures: Vec<String>,
}

impl std::iter::Sum for LibrarySummary {
    fn sum<I: Iterator<Item = Self>>(shard_summaries: I) -> Self {
        shard_summaries.fold(Self::default(), |total_summary, shard_summary| Self {
            video_count: total_summary.video_count + shard_summary.video_count,
            new_video_count: total_summary.new_video_count + shard_summary.new_video_count,
            failure_count: total_summary.failure_count + shard_summary.failure_count,
            duration_seconds: total_summary.duration_seconds + shard_summary.duration_seconds,
            failures: [total_summary.failures, shard_summary.failures].concat(),
        })
    }
}

/// A set of indexed videos, and a model that searches them.
pub struct Library {
    pub(crate) model: SearchModel,
    index: Index,
    options: Options,
    state: Mutex<LibraryState>,
}

#[derive(Default)]
struct LibraryState {
    /// The state of each video, in insertion order, which breaks ties between equal scores.
    video_states_by_path: IndexMap<PathBuf, VideoState>,
    extracted_video_count: usize,
}

enum VideoState {
    Pending,
    Indexed(Arc<IndexedVideo>),
    Failed { error_message: String },
}

impl VideoState {
    fn as_indexed(&self) -> Option<&Arc<IndexedVideo>> {
        if let Self::Indexed(video) = self { Some(video) } else { None }
    }

    fn as_error_message(&self) -> Option<&String> {
        if let Self::Failed { error_message } = self { Some(error_message) } else { None }
    }
}

impl Library {
    /// Opens the video files and directories in `paths` recursively, and indexes the new and changed videos. A video
    /// that cannot be read is not an error; it is listed in the [`summary`](Self::summary).
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>, options: Options) -> Result<Self> {
        Self::open_with(paths, options, &mut |_| {})
    }

    /// Opens `paths` like [`open`](Self::open), and reports progress to `observer`.
    pub fn open_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: Options,
        observer: Observer<'_>,
    ) -> Result<Self> {
        let root_paths: Vec<_> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        // Discovery precedes any download, so that an invalid path fails immediately.
        let listing = match discover_videos(&root_paths, observer) {
            Err(error @ Error::EmptyVideoList { .. }) => {
                Index::open(options.weight_files.cache_directory.as_deref())?
                    .remove_deleted_thumbnails(&root_paths, &[])?;
                return Err(error);
            }
            listing => listing?,
        };
        let library = Self::empty(options, observer)?;
        library.add_listing(&root_paths, &listing, observer)?;
        Ok(library)
    }

    /// Loads `options.model`, and returns a library without videos.
    pub fn empty(options: Options, observer: Observer<'_>) -> Result<Self> {
        let index = Index::open(options.weight_files.cache_directory.as_deref())?;
        let model = SearchModel::load(&index, &options, observer)?;
        Ok(Self::from_model(model, index, options))
    }

    pub(crate) fn from_model(model: SearchModel, index: Index, options: Options) -> Self {
        Self { model, index, options, state: Mutex::default() }
    }

    /// Adds the videos that [`discover_videos`] found in `root_paths`, and records its unreadable directories as
    /// failures. Then removes the thumbnails of videos that have been deleted from `root_paths`.
    pub fn add_listing(
        &self,
        root_paths: &[PathBuf],
        listing: &Listing,
        observer: Observer<'_>,
    ) -> Result<()> {
        let error_messages = report_unreadable_directories(listing, observer);
        for (directory, error_message) in listing.unreadable_directories.iter().zip(error_messages) {
            self.lock_state()
                .video_states_by_path
                .insert(directory.path.clone(), VideoState::Failed { error_message });
        }
        self.index_videos(&listing.video_paths, observer)?;
        self.remove_deleted_thumbnails(root_paths, &listing.video_paths, observer);
        Ok(())
    }

    /// Indexes the files `video_paths`. Other threads can search each as soon as it is indexed. A video that is
    /// already in the library is refreshed: it is embedded again only if its content has changed.
    pub fn add(&self, video_paths: &[PathBuf], observer: Observer<'_>) -> Result<()> {
        let indexed_paths: Vec<_> =
            video_paths.iter().filter(|path| self.get_video(path).is_ok()).cloned().collect();
        self.index_videos(video_paths, observer)?;
        if !indexed_paths.is_empty() {
            let existing_paths: Vec<_> = indexed_paths.iter().filter(|path| path.exists()).cloned().collect();
            self.remove_deleted_thumbnails(&indexed_paths, &existing_paths, observer);
        }
        Ok(())
    }

    /// Removes the thumbnails of videos under `root_paths` that are not in `video_paths`. Reports a failure to
    /// `observer` instead of returning it, because searching must work with a full or read-only cache.
    fn remove_deleted_thumbnails(
        &self,
        root_paths: &[PathBuf],
        video_paths: &[PathBuf],
        observer: Observer<'_>,
    ) {
        if let Err(error) = self.index.remove_deleted_thumbnails(root_paths, video_paths) {
            observer(ProgressEvent::UserMessage(&format!(
                "the thumbnails of deleted videos could not be removed: {error}"
            )));
        }
    }

    fn index_videos(&self, video_paths: &[PathBuf], observer: Observer<'_>) -> Result<()> {
        let shard_paths: Vec<_> = self.options.shard.select_items(video_paths).collect();
        let scheduler = IndexingScheduler::new(&self.index, self.model.get_tracks(), &self.options.cancel)
            .with_image_directory(self.options.image_directory.as_deref(), video_paths);
        let cached_videos: Vec<_> =
            shard_paths.par_iter().map(|path| scheduler.get_indexed_video(path)).collect();
        let mut pending_paths = Vec::new();
        let mut state = self.lock_state();
        for (&path, cached_video) in shard_paths.iter().zip(cached_videos) {
            if cached_video.is_none() {
                pending_paths.push(path.as_path());
            }
            let video_state =
                cached_video.map_or(VideoState::Pending, |video| VideoState::Indexed(video.into()));
            state.video_states_by_path.insert(path.clone(), video_state);
        }
        drop(state);
        observer(ProgressEvent::IndexingPlanned {
            pending_video_count: pending_paths.len(),
            stored_video_count: shard_paths.len() - pending_paths.len(),
        });
        scheduler.index_videos(&pending_paths, observer, &mut |path_index, outcome, observer| {
            self.record_outcome(pending_paths[path_index], outcome, observer);
            Ok(())
        })?;
        self.model.prepare_search(self.summary().video_count, observer)
    }

    fn record_outcome(&self, video_path: &Path, outcome: Result<IndexingOutcome>, observer: Observer<'_>) {
        match outcome {
            Ok(IndexingOutcome { video, corruption_messages, extracted_row_count }) => {
                let duration = video.duration;
                let mut state = self.lock_state();
                state.video_states_by_path.insert(video_path.into(), VideoState::Indexed(video.into()));
                state.extracted_video_count += usize::from(extracted_row_count.is_some());
                drop(state);
                let video_name = &video_path.to_string_lossy();
                observer(ProgressEvent::VideoFinished {
                    video_name,
                    duration,
                    row_count: extracted_row_count,
                    corruption_messages: &corruption_messages,
                });
            }
            Err(error) => {
                self.lock_state()
                    .video_states_by_path
                    .insert(video_path.into(), VideoState::Failed { error_message: error.to_string() });
                observer(ProgressEvent::VideoFailed(&error));
            }
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, LibraryState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a snapshot of the searchable videos, so that a search holds no lock.
    pub(crate) fn list_indexed_videos(&self) -> Vec<Arc<IndexedVideo>> {
        self.lock_state().video_states_by_path.values().filter_map(VideoState::as_indexed).cloned().collect()
    }

    fn get_video(&self, video_path: &Path) -> Result<Arc<IndexedVideo>> {
        let video =
            self.lock_state().video_states_by_path.get(video_path).and_then(VideoState::as_indexed).cloned();
        video.ok_or_else(|| Error::UnindexedVideo { video_path: video_path.into() })
    }

    /// Returns the path of each searchable video, and its duration in seconds.
    pub fn list_video_durations(&self) -> Vec<(PathBuf, f64)> {
        self.list_indexed_videos().iter().map(|video| (video.path.clone(), video.duration)).collect()
    }

    /// Returns the duration of `video_path` in seconds, or `None` if it is not searchable.
    pub fn get_duration(&self, video_path: &Path) -> Option<f64> {
        Some(self.get_video(video_path).ok()?.duration)
    }

    /// Returns the paths of the videos whose file has changed or been deleted since it was indexed.
    pub fn find_stale_videos(&self) -> Vec<PathBuf> {
        self.partition_by_freshness(self.list_indexed_videos()).1
    }

    /// Returns the unchanged videos in `videos`, and the paths of the stale videos.
    fn partition_by_freshness(
        &self,
        videos: Vec<Arc<IndexedVideo>>,
    ) -> (Vec<Arc<IndexedVideo>>, Vec<PathBuf>) {
        let checker = FreshnessChecker::new(&self.index);
        let (fresh_videos, stale_videos): (Vec<_>, Vec<_>) =
            videos.into_par_iter().partition(|video| checker.is_fresh(video));
        (fresh_videos, stale_videos.iter().map(|video| video.path.clone()).collect())
    }

    fn is_fresh(&self, video: &IndexedVideo) -> bool {
        FreshnessChecker::new(&self.index).is_fresh(video)
    }

    /// Opens the searchable video at `video_path` for playback or clips, using the container metadata in the index
    /// if possible.
    pub fn open_video(&self, video_path: &Path) -> Result<VideoFile> {
        let video = self.get_video(video_path)?;
        let header =
            self.model.get_tracks()[0].read_header(&video.content_hash).filter(|_| self.is_fresh(&video));
        Ok(match header {
            Some(header) => VideoFile::reopen(&video.path, header.duration, header.container_metadata)?,
            None => VideoFile::open(&video.path)?,
        })
    }

    /// Returns a JPEG thumbnail of the searchable video at `video_path` near `time_seconds`. The video is
    /// decoded only if the index has no stored thumbnail.
    pub fn thumbnail(
        &self,
        video_path: &Path,
        time_seconds: f64,
        cancellation_token: &CancellationToken,
    ) -> Result<Vec<u8>> {
        let indexed_video = self.get_video(video_path)?;
        let entry_path = self.model.get_tracks()[0].store.get_entry_path(&indexed_video.content_hash);
        if self.get_model_kind() != ModelKind::Trained
            && self.is_fresh(&indexed_video)
            && let Ok(entry) = IndexEntry::read(&entry_path, &mut Vec::new())
            && let Some(jpeg_bytes) = read_thumbnail(&entry, time_seconds)
        {
            return Ok(jpeg_bytes);
        }
        Ok(self.open_video(video_path)?.render_thumbnail(
            time_seconds,
            THUMBNAIL_HEIGHT_PIXELS,
            cancellation_token,
        )?)
    }

    /// Returns the video counts, total duration and error messages of the library.
    pub fn summary(&self) -> LibrarySummary {
        let state = self.lock_state();
        let videos = state.video_states_by_path.values().filter_map(VideoState::as_indexed);
        let failures: Vec<_> =
            state.video_states_by_path.values().filter_map(VideoState::as_error_message).cloned().collect();
        LibrarySummary {
            video_count: videos.clone().count(),
            new_video_count: state.extracted_video_count,
            failure_count: failures.len(),
            duration_seconds: videos.fold(0.0, |total_seconds, video| total_seconds + video.duration),
            failures,
        }
    }

    /// Returns the kind of the library's model. A fine-tuned model without a significant mIoU gain is reported as
    /// pretrained.
    pub fn get_model_kind(&self) -> ModelKind {
        self.model.get_kind()
    }

    /// Returns the recipe of a trained model's features, or of a fine-tuned model's auxiliary streams.
    pub fn get_recipe(&self) -> Option<&Recipe> {
        self.model.get_recipe()
    }

    /// Finds the moments that `query` describes. Videos that have changed since they were indexed are not searched,
    /// and are listed in [`Answer::stale_video_paths`].
    pub fn find(&self, query: &str) -> Result<Answer> {
        Ok(self.find_all(&[query])?.swap_remove(0))
    }

    /// Answers each of `queries` in one batch, which is faster than one [`find`](Self::find) call for each query.
    pub fn find_all(&self, queries: &[impl AsRef<str>]) -> Result<Vec<Answer>> {
        let LibrarySummary { video_count, failures, .. } = self.summary();
        if video_count == 0 && !failures.is_empty() {
            return Err(Error::AllVideosUnreadable { error_messages: failures });
        }
        let queries = queries.iter().map(|query| Query::Sentence(query.as_ref())).collect();
        self.search_videos(queries, self.list_indexed_videos(), self.options.moment_selection)
    }

    /// Finds the moments of `moment_selection` for `query` in the videos whose path satisfies `path_filter`.
    pub fn search(
        &self,
        query: Query<'_>,
        moment_selection: MomentSelection,
        path_filter: impl Fn(&Path) -> bool,
    ) -> Result<Answer> {
        let mut videos = self.list_indexed_videos();
        videos.retain(|video| path_filter(&video.path));
        Ok(self.search_videos(vec![query], videos, moment_selection)?.swap_remove(0))
    }

    fn search_videos(
        &self,
        queries: Vec<Query<'_>>,
        videos: Vec<Arc<IndexedVideo>>,
        moment_selection: MomentSelection,
    ) -> Result<Vec<Answer>> {
        let (fresh_videos, stale_paths) = self.partition_by_freshness(videos);
        let distinct_videos = DistinctVideos::new(fresh_videos);
        let mut answers = self
            .model
            .search_batches(&[QueryBatch { queries, videos: &distinct_videos.videos }], moment_selection)?;
        for answer in &mut answers {
            answer.retain_min_score(self.options.min_score);
            distinct_videos.add_copy_paths(answer);
            answer.stale_video_paths.extend_from_slice(&stale_paths);
        }
        Ok(answers)
    }

    /// Embeds `span` of the searchable video at `video_path`, to search for similar moments.
    pub fn embed_moment(&self, video_path: &Path, span: Span) -> Result<Example> {
        self.model.as_siglip()?.embed_moment(self.get_video(video_path)?.as_ref(), span)
    }

    /// Embeds the image at `image_path`, in any format that ffmpeg decodes, to search for similar moments.
    pub fn embed_image(&self, image_path: &Path) -> Result<Example> {
        Ok(Example {
            embedding: self.model.as_siglip()?.frame_extractor.embed_image(image_path)?,
            source_moment: None,
        })
    }
}
