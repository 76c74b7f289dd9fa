//! Matching of video ids whose case, prefix, extension or Unicode form differs between files.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

const VIDEO_EXTENSIONS: &[&str] = &[
    "mp4", "mkv", "avi", "mov", "webm", "m4v", "mpg", "mpeg", "wmv", "ts", "mts", "m2ts", "flv", "3gp",
    "ogv", "3g2", "asf", "dav", "divx", "dv", "f4v", "gif", "h264", "h265", "hevc", "insv", "ivf", "m1v",
    "m2t", "m2v", "mjpeg", "mjpg", "mod", "mxf", "nut", "ogm", "qt", "rm", "rmvb", "tod", "vob", "wtv",
    "y4m",
];
/// Replaces the path separator in a video id that includes a directory name to make it unique.
pub const DIRECTORY_SEPARATOR: &str = "__";

fn strip_video_extension(file_name: &str) -> Option<&str> {
    let (stem, extension) = file_name.rsplit_once('.')?;
    VIDEO_EXTENSIONS
        .iter()
        .any(|video_extension| video_extension.eq_ignore_ascii_case(extension))
        .then_some(stem)
}

/// Returns whether `file_name` has the extension of a video file, ignoring case.
pub fn has_video_extension(file_name: &str) -> bool {
    strip_video_extension(file_name).is_some()
}

/// Returns the key by which video ids are matched: `video_id` in lowercase NFKC, with [`DIRECTORY_SEPARATOR`]
/// for each path separator, and without a `v_` prefix, a video extension or trailing periods.
pub fn normalize_video_id(video_id: &str) -> String {
    let video_id =
        video_id.nfkc().collect::<String>().to_lowercase().replace(['/', '\\'], DIRECTORY_SEPARATOR);
    strip_video_extension(&video_id)
        .unwrap_or(&video_id)
        .trim_start_matches("v_")
        .trim_end_matches('.')
        .into()
}

/// Resolves equivalent forms of a video id to the stored id.
#[derive(Clone, Debug, Default)]
pub(crate) struct VideoIdResolver {
    /// The stored id for each normalized id, or `None` if more than one stored id has that normalized id.
    stored_ids_by_normalized_id: HashMap<String, Option<String>>,
}

impl VideoIdResolver {
    pub fn new<'a>(video_ids: impl IntoIterator<Item = &'a str>) -> Self {
        let mut stored_ids_by_normalized_id = HashMap::new();
        for video_id in video_ids {
            stored_ids_by_normalized_id
                .entry(normalize_video_id(video_id))
                .and_modify(|stored_id| *stored_id = None)
                .or_insert_with(|| Some(video_id.into()));
        }
        Self { stored_ids_by_normalized_id }
    }

    /// Returns whether `video_id` matches at least one stored id.
    pub fn contains(&self, video_id: &str) -> bool {
        self.stored_ids_by_normalized_id.contains_key(&normalize_video_id(video_id))
    }

    /// Calls `find_value` with `video_id` and, if that returns `None`, with the unique stored id that matches `video_id`.
    pub fn resolve_id<T>(&self, video_id: &str, find_value: impl Fn(&str) -> Option<T>) -> Option<T> {
        find_value(video_id).or_else(|| {
            find_value(self.stored_ids_by_normalized_id.get(&normalize_video_id(video_id))?.as_ref()?)
        })
    }
}
