//! Searches files with the same content once.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::answer::Answer;
use crate::indexed_video::IndexedVideo;

pub struct DistinctVideos {
    /// The first video with each content hash.
    pub videos: Vec<Arc<IndexedVideo>>,
    /// The paths of the other videos with the same content, by the path of the first.
    copy_paths_by_path: HashMap<PathBuf, Vec<PathBuf>>,
}

impl DistinctVideos {
    pub fn new(all_videos: Vec<Arc<IndexedVideo>>) -> Self {
        let mut videos = Vec::new();
        let mut first_paths_by_hash = HashMap::new();
        let mut copy_paths_by_path = HashMap::<_, Vec<_>>::new();
        for video in &all_videos {
            let first_path = *first_paths_by_hash.entry(&video.content_hash).or_insert(&video.path);
            if *first_path == video.path {
                videos.push(video.clone());
            } else {
                copy_paths_by_path.entry(first_path.clone()).or_default().push(video.path.clone());
            }
        }
        Self { videos, copy_paths_by_path }
    }

    /// Sets the `copy_paths` of each moment of `answer`, and marks the copies of its stale videos as stale.
    pub fn add_copy_paths(&self, answer: &mut Answer) {
        let get_copy_paths = |path: &PathBuf| self.copy_paths_by_path.get(path).cloned().unwrap_or_default();
        for moment in &mut answer.moments {
            moment.copy_paths = get_copy_paths(&moment.video);
        }
        let stale_copy_paths: Vec<_> = answer.stale_video_paths.iter().flat_map(get_copy_paths).collect();
        answer.stale_video_paths.extend(stale_copy_paths);
    }
}
