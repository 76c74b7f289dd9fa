//! Maps the video names in a label file to paths.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use drft_data::{has_video_extension, normalize_video_id};

use crate::error::{Error, Result};

/// Resolves video names to the files under one directory.
pub struct VideoResolver<'a> {
    video_directory: &'a Path,
    /// The videos below `video_directory`, by the normalized id of every suffix of their relative paths.
    video_paths_by_id: OnceLock<HashMap<String, Vec<PathBuf>>>,
}

impl<'a> VideoResolver<'a> {
    /// Creates a resolver for `video_directory`, which is scanned only if a video name is not a relative path in it.
    pub fn new(video_directory: &'a Path) -> Self {
        Self { video_directory, video_paths_by_id: OnceLock::new() }
    }

    fn group_video_paths_by_id(&self) -> HashMap<String, Vec<PathBuf>> {
        let mut video_paths_by_id = HashMap::<_, Vec<_>>::new();
        for video_path in
            drft_media::discover_videos(&[self.video_directory.into()]).unwrap_or_default().video_paths
        {
            let relative_path = video_path.strip_prefix(self.video_directory).unwrap_or(&video_path);
            let components: Vec<_> =
                relative_path.iter().map(|component| component.to_string_lossy()).collect();
            for start_index in 0..components.len() {
                let video_id = normalize_video_id(&components[start_index..].join("/"));
                video_paths_by_id.entry(video_id).or_default().push(video_path.clone());
            }
        }
        video_paths_by_id
    }

    /// Returns `video_directory/video_name` if that file exists, and otherwise the unique video whose id is
    /// `video_name`.
    ///
    /// If `video_name` has an extension, a video with another extension matches only at the same relative path, as
    /// after transcoding. Cameras reuse file names, so such a video in another directory is probably a different
    /// recording.
    pub fn resolve_video_path(&self, video_name: &str) -> Result<PathBuf> {
        let direct_path = self.video_directory.join(video_name);
        if direct_path.is_file() {
            return Ok(direct_path);
        }
        let expected_extension = direct_path.extension().filter(|_| has_video_extension(video_name));
        let is_compatible = |video_path: &&PathBuf| {
            expected_extension.is_none_or(|extension| {
                video_path
                    .extension()
                    .is_some_and(|actual_extension| actual_extension.eq_ignore_ascii_case(extension))
                    || video_path.parent() == direct_path.parent()
            })
        };
        let video_paths_by_id = self.video_paths_by_id.get_or_init(|| self.group_video_paths_by_id());
        let video_paths = video_paths_by_id.get(&normalize_video_id(video_name)).into_iter().flatten();
        match video_paths.filter(is_compatible).collect::<Vec<_>>()[..] {
            [video_path] => Ok(video_path.clone()),
            [first_path, second_path, ..] => Err(Error::AmbiguousVideo {
                video_directory: self.video_directory.into(),
                video_name: video_name.into(),
                first_path: first_path.clone(),
                second_path: second_path.clone(),
            }),
            _ => Err(Error::MissingVideo {
                video_directory: self.video_directory.into(),
                video_name: video_name.into(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_with_an_extension_does_not_match_another_format_in_another_directory() {
        let video_directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(video_directory.path().join("other")).unwrap();
        for video_name in ["other/C0001.mov", "transcoded.mkv"] {
            std::fs::write(video_directory.path().join(video_name), "").unwrap();
        }
        let resolver = VideoResolver::new(video_directory.path());
        for video_name in ["C0001", "c0001.MOV", "other/C0001.mp4"] {
            assert_eq!(
                resolver.resolve_video_path(video_name).unwrap(),
                video_directory.path().join("other/C0001.mov")
            );
        }
        assert_eq!(
            resolver.resolve_video_path("transcoded.mp4").unwrap(),
            video_directory.path().join("transcoded.mkv")
        );
        assert!(matches!(resolver.resolve_video_path("C0001.mp4"), Err(Error::MissingVideo { .. })));
    }
}
