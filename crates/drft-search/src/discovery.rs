use std::path::PathBuf;

use drft_media::Listing;

use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};

/// Lists the video files in `root_paths`, and recursively in each directory of `root_paths`. Reports files with an
/// unsupported extension to `observer`.
///
/// Fails with [`Error::EmptyVideoList`] if there is neither a video nor an unreadable directory.
pub fn discover_videos(root_paths: &[PathBuf], observer: Observer<'_>) -> Result<Listing> {
    let listing = drft_media::discover_videos(root_paths)?;
    if let Some(message) = listing.describe_skipped_files() {
        observer(ProgressEvent::UserMessage(&message));
    }
    if listing.video_paths.is_empty() && listing.unreadable_directories.is_empty() {
        return Err(Error::EmptyVideoList { searched_paths: root_paths.into() });
    }
    Ok(listing)
}

/// Reports each unreadable directory of `listing` to `observer`. Returns the error messages.
pub(crate) fn report_unreadable_directories(listing: &Listing, observer: Observer<'_>) -> Vec<String> {
    let error_messages: Vec<_> = listing.unreadable_directories.iter().map(ToString::to_string).collect();
    for error_message in &error_messages {
        observer(ProgressEvent::UserMessage(error_message));
    }
    error_messages
}
