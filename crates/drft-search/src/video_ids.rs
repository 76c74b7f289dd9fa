//! Video ids. A video's id is its file stem, prefixed with directory names if the stem is not unique.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use drft_base::get_parent_directory;
use drft_data::{DIRECTORY_SEPARATOR, normalize_video_id};

/// Returns the file name of `video_path` without its extension.
pub fn get_video_id(video_path: &Path) -> String {
    video_path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the absolute path of `video_path`, resolving symbolic links in its directory but not in its file name.
pub(crate) fn resolve_source_path(video_path: &Path) -> String {
    let directory = get_parent_directory(video_path);
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.into());
    directory.join(video_path.file_name().unwrap_or_default()).to_string_lossy().into_owned()
}

/// Returns the candidate ids of `video_path` in ascending order of length, followed by the same ids with the file
/// extension appended, which distinguishes files with equal stems in one directory.
pub(crate) fn list_candidate_ids(video_path: &Path) -> Vec<String> {
    let source_path = PathBuf::from(resolve_source_path(video_path));
    let mut candidate_ids = vec![get_video_id(video_path)];
    for component in source_path.components().rev().skip(1) {
        if let Component::Normal(directory_name) = component {
            candidate_ids.push(format!(
                "{}{DIRECTORY_SEPARATOR}{}",
                directory_name.to_string_lossy(),
                candidate_ids[candidate_ids.len() - 1]
            ));
        }
    }
    let extension = video_path.extension().unwrap_or_default().to_string_lossy();
    let ids_with_extension: Vec<_> =
        candidate_ids.iter().map(|video_id| format!("{video_id}_{extension}")).collect();
    [candidate_ids, ids_with_extension].concat()
}

/// Returns, for each of `video_paths`, the candidate ids that no other video has. If a video has no
/// unique id, returns all its candidate ids.
pub(crate) fn list_unique_ids(video_paths: &[PathBuf]) -> Vec<Vec<String>> {
    let mut ids_by_video: Vec<_> =
        video_paths.iter().map(|video_path| list_candidate_ids(video_path)).collect();
    let mut video_counts_by_id = HashMap::<_, usize>::new();
    for video_id in ids_by_video.iter().flatten() {
        *video_counts_by_id.entry(normalize_video_id(video_id)).or_default() += 1;
    }
    let is_unique = |video_id: &String| video_counts_by_id[&normalize_video_id(video_id)] == 1;
    for candidate_ids in &mut ids_by_video {
        if candidate_ids.iter().any(is_unique) {
            candidate_ids.retain(is_unique);
        }
    }
    ids_by_video
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicate_stems_get_the_shortest_unique_prefix_or_their_extension() {
        let video_paths =
            ["a/1/cam.mp4", "a/2/CAM.mp4", "b/2/cam.mp4", "a/1/door.mp4", "a/1/yard.mp4", "a/1/yard.mov"];
        let ids_by_video =
            list_unique_ids(&video_paths.map(|video_path| Path::new("/nonexistent").join(video_path)));
        let shortest_ids: Vec<_> = ids_by_video.iter().map(|candidate_ids| &candidate_ids[0]).collect();
        assert_eq!(shortest_ids, ["1__cam", "a__2__CAM", "b__2__cam", "door", "yard_mp4", "yard_mov"]);
        assert_eq!(normalize_video_id("1/cam.mp4"), normalize_video_id(shortest_ids[0]));
    }
}
