//! The indexing loop: computes the missing entries of a list of videos, for searching and for export.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drft_base::{CancellationToken, FileDigest, FileSignature};
use drft_index::{EntryHeader, Index, Journal};
use drft_media::VideoFile;

use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::indexed_video::IndexedVideo;
use crate::tracks::{ExtractionRequest, Track};
use crate::video_ids::list_unique_ids;

/// The delay before retrying when other processes hold the locks of all remaining videos.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The wait time after which `ProgressEvent::WaitingForLock` is sent.
const LOCK_REPORT_DELAY: Duration = Duration::from_secs(1);

pub struct IndexingScheduler<'a> {
    index: &'a Index,
    tracks: &'a [Track],
    cancellation_token: &'a CancellationToken,
    image_directories_by_video: HashMap<PathBuf, PathBuf>,
}

/// The outcome of indexing one video.
pub struct IndexingOutcome {
    pub video: IndexedVideo,
    /// Descriptions of the decoding errors.
    pub corruption_messages: Vec<String>,
    /// The row count of the first track that was extracted. `None` if every entry already existed or was imported.
    pub extracted_row_count: Option<usize>,
}

/// Receives a video's index in the list, and its outcome or an error that is [specific to it](Error::is_specific_to).
pub type OutcomeHandler<'a> = &'a mut dyn FnMut(usize, Result<IndexingOutcome>, Observer<'_>) -> Result<()>;

/// An entry that exists in a track's store.
struct StoredEntry {
    header: EntryHeader,
    extracted_row_count: Option<usize>,
}

/// One video that is being indexed.
struct VideoJob<'a> {
    video_path: &'a Path,
    file_digest: FileDigest,
    /// The open video. `None` until a track decodes it.
    video_file: Option<VideoFile>,
    progress_tracker: &'a ProgressTracker,
}

impl<'a> IndexingScheduler<'a> {
    /// Creates a scheduler for `tracks`, which must not be empty. The first track determines a video's duration.
    pub fn new(index: &'a Index, tracks: &'a [Track], cancellation_token: &'a CancellationToken) -> Self {
        Self { index, tracks, cancellation_token, image_directories_by_video: HashMap::new() }
    }

    /// If `image_root_directory` is given, tracks that write images are extracted again, into a subdirectory for
    /// each of `video_paths`.
    pub fn with_image_directory(
        mut self,
        image_root_directory: Option<&Path>,
        video_paths: &[PathBuf],
    ) -> Self {
        if let Some(image_root_directory) = image_root_directory {
            let image_directories = list_unique_ids(video_paths)
                .into_iter()
                .map(|video_ids| image_root_directory.join(&video_ids[0]));
            self.image_directories_by_video = video_paths.iter().cloned().zip(image_directories).collect();
        }
        self
    }

    fn get_image_directory(&self, track: &Track, video_path: &Path) -> Option<&Path> {
        self.image_directories_by_video
            .get(video_path)
            .filter(|_| track.extractor.can_write_images())
            .map(PathBuf::as_path)
    }

    fn read_reusable_header(
        &self,
        track: &Track,
        video_path: &Path,
        file_digest: &FileDigest,
    ) -> Option<EntryHeader> {
        track
            .read_header(&file_digest.digest)
            .filter(|_| self.get_image_directory(track, video_path).is_none())
    }

    /// Returns the video at `video_path` if its content hash is cached and all its entries exist. Does not read the
    /// video.
    pub fn get_indexed_video(&self, video_path: &Path) -> Option<IndexedVideo> {
        let file_digest = self.index.get_cached_digest(video_path)?;
        let headers =
            self.tracks.iter().map(|track| self.read_reusable_header(track, video_path, &file_digest));
        let duration = headers.collect::<Option<Vec<_>>>()?[0].duration;
        Some(IndexedVideo {
            path: video_path.into(),
            content_hash: file_digest.digest,
            duration,
            signature: file_digest.signature,
        })
    }

    /// Indexes `video_paths`, and calls `handle_outcome` once for each. Videos that another process has locked are
    /// deferred.
    pub fn index_videos(
        &self,
        video_paths: &[&Path],
        observer: Observer<'_>,
        handle_outcome: OutcomeHandler<'_>,
    ) -> Result<()> {
        let mut progress_tracker = ProgressTracker::new(video_paths);
        let mut pending_path_indices: VecDeque<_> = (0..video_paths.len()).collect();
        let mut lock_wait_state = LockWaitState::default();
        while let Some(path_index) = pending_path_indices.pop_front() {
            self.cancellation_token.check_cancellation()?;
            let video_path = video_paths[path_index];
            if lock_wait_state.start_time.is_none() {
                observer(progress_tracker.create_event(video_path, 0.0));
            }
            let outcome = match self.try_index_video(video_path, &progress_tracker, observer) {
                Ok(Some(outcome)) => Ok(outcome),
                Ok(None) => {
                    pending_path_indices.push_back(path_index);
                    lock_wait_state.record_attempt(video_path, pending_path_indices.len(), observer);
                    continue;
                }
                Err(error) if error.is_specific_to(video_path) => Err(error),
                Err(error) => return Err(error),
            };
            lock_wait_state = LockWaitState::default();
            progress_tracker.finish_video(
                video_path,
                outcome.as_ref().is_ok_and(|outcome| outcome.extracted_row_count.is_some()),
            );
            handle_outcome(path_index, outcome, observer)?;
        }
        Ok(())
    }

    /// Indexes `video_path`. Returns `None` if another process holds the lock of one of the video's entries.
    fn try_index_video(
        &self,
        video_path: &Path,
        progress_tracker: &ProgressTracker,
        observer: Observer<'_>,
    ) -> Result<Option<IndexingOutcome>> {
        let mut job = VideoJob {
            video_path,
            file_digest: self.index.compute_digest(video_path)?,
            video_file: None,
            progress_tracker,
        };
        let mut entries = Vec::new();
        for track_index in 0..self.tracks.len() {
            let Some(entry) = self.try_store_entry(track_index, &mut job, observer)? else { return Ok(None) };
            entries.push(entry);
        }
        job.check_unchanged()?;
        let extracted_row_count = entries.iter().find_map(|entry| entry.extracted_row_count);
        let header = entries.swap_remove(0).header;
        let video = IndexedVideo {
            path: video_path.into(),
            content_hash: job.file_digest.digest,
            duration: header.duration,
            signature: job.file_digest.signature,
        };
        Ok(Some(IndexingOutcome {
            video,
            corruption_messages: header.corruption_messages,
            extracted_row_count,
        }))
    }

    /// Reuses, imports or extracts the entry of the track at `track_index`. Returns `None` if another process holds
    /// its lock.
    fn try_store_entry(
        &self,
        track_index: usize,
        job: &mut VideoJob<'_>,
        observer: Observer<'_>,
    ) -> Result<Option<StoredEntry>> {
        let track = &self.tracks[track_index];
        let reuse_entry = |header| Ok(Some(StoredEntry { header, extracted_row_count: None }));
        if let Some(header) = self.read_reusable_header(track, job.video_path, &job.file_digest) {
            return reuse_entry(header);
        }
        let entry_path = track.store.get_entry_path(&job.file_digest.digest);
        let Some(mut journal) = Journal::try_lock(&entry_path, track.extractor.get_version())? else {
            return Ok(None);
        };
        // The previous holder of the lock may have finished the entry.
        if let Some(header) = self.read_reusable_header(track, job.video_path, &job.file_digest) {
            journal.discard_checkpoints();
            return reuse_entry(header);
        }
        if self.get_image_directory(track, job.video_path).is_none() {
            if let Some((header, imported_table)) = track.extractor.import_entry(&job.file_digest.digest) {
                journal.commit_entry(&header, |table| *table = imported_table)?;
                return reuse_entry(header);
            }
            journal.load_checkpoints();
        }
        match self.extract_rows(track_index, job, &mut journal, observer) {
            Ok(header) => {
                let row_count =
                    journal.commit_entry(&header, |table| track.extractor.finalize_table(table))?;
                Ok(Some(StoredEntry { header, extracted_row_count: Some(row_count) }))
            }
            Err(error) => {
                // The rows stay valid after a cancellation or a killed decoder, but not after a change of the file.
                if journal.end_time() > 0.0 && job.check_unchanged().is_ok() {
                    journal.save_checkpoint()?;
                } else {
                    journal.discard_checkpoints();
                }
                Err(error)
            }
        }
    }

    fn extract_rows(
        &self,
        track_index: usize,
        job: &mut VideoJob<'_>,
        journal: &mut Journal,
        observer: Observer<'_>,
    ) -> Result<EntryHeader> {
        let track = &self.tracks[track_index];
        let video_file = job.video_file.take().map_or_else(|| VideoFile::open(job.video_path), Ok)?;
        track.extractor.load_networks(observer)?;
        let request = ExtractionRequest {
            video: &video_file,
            start_time: journal.end_time(),
            image_directory: self.get_image_directory(track, job.video_path),
        };
        let corruption_messages = track.extractor.extract_rows(&request, &mut |row_table, end_time| {
            job.check_unchanged()?;
            if row_table.row_count() > 0 {
                journal.append_rows(row_table, end_time)?;
            }
            let video_fraction =
                (track_index as f64 + end_time / video_file.duration()) / self.tracks.len() as f64;
            observer(job.progress_tracker.create_event(job.video_path, video_fraction));
            Ok(self.cancellation_token.check_cancellation()?)
        })?;
        job.check_unchanged()?;
        let header = EntryHeader {
            duration: video_file.duration(),
            corruption_messages,
            container_metadata: video_file.serialize_header(),
            extractor_version: track.extractor.get_version(),
        };
        job.video_file = Some(video_file);
        Ok(header)
    }
}

impl VideoJob<'_> {
    fn check_unchanged(&self) -> Result<()> {
        match FileSignature::from_path(self.video_path) {
            Ok(signature) if signature.has_same_size_and_mtime(&self.file_digest.signature) => Ok(()),
            _ => Err(Error::VideoChanged { video_path: self.video_path.into() }),
        }
    }
}

/// The state of a sequence of attempts that all failed to acquire a lock.
#[derive(Default)]
struct LockWaitState {
    attempt_count: usize,
    /// The start of the wait. `None` until a lock attempt has failed for every queued video.
    start_time: Option<Instant>,
    reported_paths: HashSet<PathBuf>,
}

impl LockWaitState {
    /// Records that `video_path` is locked. Sleeps if all `queue_length` remaining videos are locked.
    fn record_attempt(&mut self, video_path: &Path, queue_length: usize, observer: Observer<'_>) {
        self.attempt_count += 1;
        if self.attempt_count < queue_length {
            return;
        }
        let wait_duration = self.start_time.get_or_insert_with(Instant::now).elapsed();
        if wait_duration >= LOCK_REPORT_DELAY && self.reported_paths.insert(video_path.into()) {
            observer(ProgressEvent::WaitingForLock { path: video_path });
        }
        std::thread::sleep(LOCK_POLL_INTERVAL);
    }
}

/// Converts the progress in one video to the progress in all videos, weighted by file size.
struct ProgressTracker {
    completed_byte_count: u64,
    total_byte_count: u64,
}

fn get_file_size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

impl ProgressTracker {
    fn new(video_paths: &[&Path]) -> Self {
        Self {
            completed_byte_count: 0,
            total_byte_count: video_paths.iter().map(|video_path| get_file_size(video_path)).sum(),
        }
    }

    fn create_event<'a>(&self, video_path: &'a Path, video_fraction: f64) -> ProgressEvent<'a> {
        let completed_byte_count =
            self.completed_byte_count as f64 + video_fraction * get_file_size(video_path) as f64;
        ProgressEvent::VideoProgress {
            video_path,
            fraction: (completed_byte_count / self.total_byte_count.max(1) as f64).min(1.0),
        }
    }

    /// Adds the size of `video_path` to `completed_byte_count` if `is_extracted`. Otherwise subtracts it from
    /// `total_byte_count`, so that it does not bias the estimate of the remaining time.
    fn finish_video(&mut self, video_path: &Path, is_extracted: bool) {
        if is_extracted {
            self.completed_byte_count += get_file_size(video_path);
        } else {
            self.total_byte_count = self.total_byte_count.saturating_sub(get_file_size(video_path));
        }
    }
}
