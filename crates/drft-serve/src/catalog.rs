//! The videos that are served. Requests refer to a video only by its id, so they cannot access any other file.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

pub struct VideoCatalog {
    /// The paths of the videos, in discovery order.
    video_paths: Vec<PathBuf>,
    /// The deepest directory that contains all videos. Video names are relative to it.
    root_directory: PathBuf,
    video_index_by_id: HashMap<String, usize>,
    video_index_by_canonical_path: HashMap<PathBuf, usize>,
}

/// Returns the id of the video at `video_path`. It depends only on `video_path`, so URLs remain valid across restarts.
pub fn compute_video_id(video_path: &Path) -> String {
    blake3::hash(video_path.as_os_str().as_encoded_bytes()).to_hex()[..16].into()
}

pub fn format_path_with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Returns the case-insensitive comparison key of a video or directory name.
pub fn normalize_path_name(relative_name: &str) -> String {
    drft_base::normalize_unicode(relative_name).to_lowercase()
}

impl VideoCatalog {
    pub fn new(video_paths: Vec<PathBuf>) -> Self {
        let mut ancestors =
            video_paths.first().into_iter().flat_map(|video_path| video_path.ancestors().skip(1));
        let common_ancestor = ancestors
            .find(|directory| video_paths.iter().all(|video_path| video_path.starts_with(directory)));
        let root_directory = common_ancestor.map(Path::to_path_buf).unwrap_or_default();
        let canonical_paths = video_paths
            .iter()
            .map(|video_path| video_path.canonicalize().unwrap_or_else(|_| video_path.clone()));
        let video_index_by_canonical_path = canonical_paths.zip(0..).collect();
        let video_index_by_id =
            video_paths.iter().map(|video_path| compute_video_id(video_path)).zip(0..).collect();
        Self { video_paths, root_directory, video_index_by_id, video_index_by_canonical_path }
    }

    pub fn video_paths(&self) -> &[PathBuf] {
        &self.video_paths
    }

    pub fn find_video_path(&self, video_id: &str) -> Option<&Path> {
        Some(&self.video_paths[*self.video_index_by_id.get(video_id)?])
    }

    /// Returns the served path that resolves to the same file as `path`.
    pub fn find_served_path(&self, path: &Path) -> Option<&Path> {
        Some(&self.video_paths[*self.video_index_by_canonical_path.get(&path.canonicalize().ok()?)?])
    }

    /// Returns the display name of `video_path`: its path relative to the root directory, with `/` separators.
    pub fn format_video_name(&self, video_path: &Path) -> String {
        format_path_with_slashes(video_path.strip_prefix(&self.root_directory).unwrap_or(video_path))
    }

    /// Returns the video named `relative_name`, or the videos under the directory named `relative_name`. An exact match takes precedence over
    /// a case-insensitive match.
    pub fn select_video_paths(&self, relative_name: &str) -> Vec<&Path> {
        let select_videos_by_normalized_name = |normalize_name: fn(&str) -> String| -> Vec<&Path> {
            let name_prefix = normalize_name(relative_name);
            let video_paths = self.video_paths.iter().map(PathBuf::as_path);
            video_paths
                .filter(|video_path| {
                    Path::new(&normalize_name(&self.format_video_name(video_path))).starts_with(&name_prefix)
                })
                .collect()
        };
        let exact_matches = select_videos_by_normalized_name(str::to_owned);
        if exact_matches.is_empty() {
            select_videos_by_normalized_name(normalize_path_name)
        } else {
            exact_matches
        }
    }

    /// Maps the name of each video and directory to the videos that it selects.
    pub fn group_videos_by_name(&self) -> BTreeMap<String, Vec<&Path>> {
        let mut video_paths_by_name = BTreeMap::<String, Vec<&Path>>::new();
        for video_path in &self.video_paths {
            let video_name = self.format_video_name(video_path);
            for (separator_offset, _) in
                video_name.match_indices('/').filter(|&(separator_offset, _)| separator_offset > 0)
            {
                video_paths_by_name
                    .entry(video_name[..separator_offset].into())
                    .or_default()
                    .push(video_path);
            }
            video_paths_by_name.entry(video_name).or_default().push(video_path);
        }
        video_paths_by_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selection_prefers_exact_case_and_matches_complete_components() {
        let video_paths = ["videos/homes/a.mp4", "videos/Trips/b.mp4", "videos/trips/c.mp4"];
        let catalog = VideoCatalog::new(video_paths.map(PathBuf::from).into());
        assert_eq!(catalog.select_video_paths("Homes/"), [Path::new(video_paths[0])]);
        assert_eq!(catalog.select_video_paths("Trips"), [Path::new(video_paths[1])]);
        assert_eq!(catalog.select_video_paths("TRIPS").len(), 2);
        assert!(catalog.select_video_paths("home").is_empty());
    }
}
