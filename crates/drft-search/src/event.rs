//! Progress events of long-running operations.

use std::path::Path;

use crate::error::Error;

/// A progress event of indexing, extraction or fine-tuning.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ProgressEvent<'a> {
    /// A message for the user.
    UserMessage(&'a str),
    /// `downloaded_byte_count` bytes of the weight file `file_name` have been downloaded. The count is 0 in the first
    /// event for each file.
    DownloadProgress { file_name: &'a str, downloaded_byte_count: u64, total_byte_count: Option<u64> },
    /// `pending_video_count` videos will be read, and `stored_video_count` are already stored.
    IndexingPlanned { pending_video_count: usize, stored_video_count: usize },
    /// The video at `video_path` is being read, and `fraction` of all pending videos is complete, weighted by file
    /// size.
    VideoProgress { video_path: &'a Path, fraction: f64 },
    /// No progress is possible until another process releases its lock on `path`, a video or an output directory.
    WaitingForLock { path: &'a Path },
    /// The video `video_name` has been processed. `row_count` is `None` if stored rows with the same content hash
    /// were reused.
    VideoFinished {
        video_name: &'a str,
        duration: f64,
        row_count: Option<usize>,
        corruption_messages: &'a [String],
    },
    /// `fraction` of fine-tuning is complete.
    TuningProgress { fraction: f64 },
    /// One video cannot be read. Processing continues with the remaining videos.
    VideoFailed(&'a Error),
}

/// A callback that receives each [`ProgressEvent`].
pub type Observer<'a> = &'a mut dyn FnMut(ProgressEvent<'_>);

/// Returns a download progress callback that sends [`ProgressEvent::DownloadProgress`] to `observer`.
pub(crate) fn forward_downloads<'a>(observer: Observer<'a>) -> impl FnMut(&str, u64, Option<u64>) + 'a {
    |file_name, downloaded_byte_count, total_byte_count| {
        observer(ProgressEvent::DownloadProgress { file_name, downloaded_byte_count, total_byte_count })
    }
}
