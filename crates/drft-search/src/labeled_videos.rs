//! Annotations, and a `Library` of the videos that they reference.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_data::Annotations;

use crate::error::{Error, Result};
use crate::event::{Observer, ProgressEvent};
use crate::indexed_video::IndexedVideo;
use crate::library::Library;
use crate::video_resolver::VideoResolver;

pub struct LabeledVideos {
    /// The labels, validated against the durations of their videos.
    pub labels: Annotations,
    /// The videos, by their names in `labels`.
    pub videos_by_name: HashMap<String, Arc<IndexedVideo>>,
    pub library: Library,
}

impl LabeledVideos {
    /// Resolves the videos of `labels` under `video_directory`, and indexes them. Calls `create_library` only after
    /// all videos are resolved, because it may download a model.
    /// A video that cannot be read is an error, unless `should_skip_unreadable_videos`
    /// is set, in which case its labels are dropped.
    pub fn open(
        labels: &Annotations,
        video_directory: &Path,
        should_skip_unreadable_videos: bool,
        create_library: impl FnOnce(Observer<'_>) -> Result<Library>,
        observer: Observer<'_>,
    ) -> Result<Self> {
        let resolver = VideoResolver::new(video_directory);
        let video_names = labels.collect_video_ids();
        let video_paths: Vec<PathBuf> = video_names
            .iter()
            .map(|video_name| resolver.resolve_video_path(video_name))
            .collect::<Result<_>>()?;
        let library = create_library(observer)?;
        library.add(&drft_media::discover_videos(&video_paths)?.video_paths, observer)?;
        if !should_skip_unreadable_videos
            && let Some(error_message) = library.summary().failures.into_iter().next()
        {
            return Err(Error::UnreadableLabeledVideo {
                video_directory: video_directory.into(),
                error_message,
            });
        }

        // Different names may refer to one file, which the library contains once.
        let canonicalize_path = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let videos_by_path: HashMap<_, _> = library
            .list_indexed_videos()
            .into_iter()
            .map(|video| (canonicalize_path(&video.path), video))
            .collect();
        let mut videos_by_name = HashMap::new();
        for (video_name, video_path) in video_names.iter().zip(video_paths) {
            if let Some(video) = videos_by_path.get(&canonicalize_path(&video_path)) {
                videos_by_name.insert(video_name.to_string(), video.clone());
            } else if should_skip_unreadable_videos {
                observer(ProgressEvent::UserMessage(&format!(
                    "skipped the labels of {video_name}, which cannot be read"
                )));
            } else {
                return Err(Error::UnindexedVideo { video_path });
            }
        }
        let mut labels = labels.clone();
        labels.queries.retain(|query| videos_by_name.contains_key(&query.video));
        let labels = labels.with_durations(|video_name| Some(videos_by_name.get(video_name)?.duration));
        if labels.queries.is_empty() {
            return Err(Error::AllLabelsDropped {
                video_directory: video_directory.into(),
                drop_messages: labels.drop_messages,
            });
        }
        Ok(Self { labels, videos_by_name, library })
    }
}
