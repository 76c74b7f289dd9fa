//! Tests pruning and thumbnail removal, with text files as stub videos.

use std::fs;
use std::path::PathBuf;

use drft_index::{EntryHeader, Index, Journal, PruneOptions, TrackStore, TrackTable};
use serde_json::json;
use tempfile::TempDir;

struct IndexFixture {
    temp_directory: TempDir,
    index: Index,
    store: TrackStore,
}

impl IndexFixture {
    fn new() -> Self {
        let temp_directory = tempfile::tempdir().unwrap();
        let index = Index::open(Some(&temp_directory.path().join("cache"))).unwrap();
        let store = index.open_store("test".into(), json!("test")).unwrap();
        Self { temp_directory, index, store }
    }

    fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.temp_directory.path().canonicalize().unwrap().join(relative_path)
    }

    /// Writes `content` to `relative_path` and indexes it with one thumbnail. Returns the entry's path.
    fn add_video(&self, relative_path: &str, content: &str) -> PathBuf {
        let video_path = self.resolve_path(relative_path);
        fs::create_dir_all(video_path.parent().unwrap()).unwrap();
        fs::write(&video_path, content).unwrap();
        let entry_path = self.store.get_entry_path(&self.index.compute_digest(&video_path).unwrap().digest);
        let mut journal = Journal::try_lock(&entry_path, 1).unwrap().unwrap();
        let mut table = TrackTable::default();
        table.push_thumbnail(b"\xff\xd8\xff\xd9");
        journal.append_rows(table, 1.0).unwrap();
        journal.commit_entry(&EntryHeader::default(), |_| {}).unwrap();
        entry_path
    }

    fn remove_deleted_thumbnails(&self, relative_root_path: &str, relative_video_paths: &[&str]) {
        let video_paths: Vec<_> = relative_video_paths.iter().map(|path| self.resolve_path(path)).collect();
        self.index.remove_deleted_thumbnails(&[self.resolve_path(relative_root_path)], &video_paths).unwrap();
    }
}

const INCLUDE_OFFLINE_OPTIONS: PruneOptions =
    PruneOptions { is_dry_run: false, should_include_offline: true };

#[test]
fn prune_removes_deleted_and_replaced_videos_and_dry_run_returns_an_equal_report() {
    let fixture = IndexFixture::new();
    let deleted_entry_path = fixture.add_video("videos/deleted.mp4", "deleted");
    let replaced_entry_path = fixture.add_video("videos/replaced.mp4", "replaced");
    let touched_entry_path = fixture.add_video("videos/touched.mp4", "touched");
    fs::remove_file(fixture.resolve_path("videos/deleted.mp4")).unwrap();
    fs::write(fixture.resolve_path("videos/replaced.mp4"), "different content").unwrap();
    fs::write(fixture.resolve_path("videos/touched.mp4"), "touched").unwrap();

    let dry_run_report = fixture
        .index
        .prune_with_options(PruneOptions { is_dry_run: true, ..PruneOptions::default() })
        .unwrap();
    assert!(deleted_entry_path.exists() && replaced_entry_path.exists());
    let report = fixture.index.prune().unwrap();
    assert_eq!(dry_run_report, report);
    assert_eq!((report.removed_entry_count, report.deleted_video_paths.len()), (2, 2));
    assert_eq!(
        [deleted_entry_path.exists(), replaced_entry_path.exists(), touched_entry_path.exists()],
        [false, false, true]
    );
    assert!(!deleted_entry_path.with_extension("thumbnails").exists());
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 0);
    assert!(touched_entry_path.exists());
}

#[test]
fn prune_removes_the_last_video_of_a_directory() {
    let fixture = IndexFixture::new();
    fixture.add_video("videos/only.mp4", "only");
    fs::remove_file(fixture.resolve_path("videos/only.mp4")).unwrap();
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 1);
}

#[test]
fn prune_retains_videos_of_a_missing_or_replaced_directory_unless_offline_videos_are_included() {
    let fixture = IndexFixture::new();
    let entry_path = fixture.add_video("drive/video.mp4", "video");
    let assert_entry_is_retained = || {
        let report = fixture.index.prune().unwrap();
        assert_eq!((report.removed_entry_count, report.offline_video_paths.len()), (0, 1));
        fixture.remove_deleted_thumbnails("drive", &[]);
        assert!(entry_path.exists() && entry_path.with_extension("thumbnails").exists());
    };
    fs::rename(fixture.resolve_path("drive"), fixture.resolve_path("unmounted")).unwrap();
    assert_entry_is_retained();
    // Simulate an empty mount point, and then a different drive at the same mount point.
    fs::create_dir(fixture.resolve_path("drive")).unwrap();
    assert_entry_is_retained();
    fs::write(fixture.resolve_path("drive/other.mp4"), "other").unwrap();
    assert_entry_is_retained();
    assert_eq!(fixture.index.prune_with_options(INCLUDE_OFFLINE_OPTIONS).unwrap().removed_entry_count, 1);
}

#[cfg(unix)]
#[test]
fn prune_retains_videos_that_fail_with_an_io_error_even_if_offline_videos_are_included() {
    let fixture = IndexFixture::new();
    fixture.add_video("videos/video.mp4", "video");
    fs::rename(fixture.resolve_path("videos"), fixture.resolve_path("original")).unwrap();
    std::os::unix::fs::symlink("videos", fixture.resolve_path("videos")).unwrap();
    let report = fixture.index.prune_with_options(INCLUDE_OFFLINE_OPTIONS).unwrap();
    assert_eq!((report.removed_entry_count, report.read_error_messages.len()), (0, 1));
}

#[test]
fn prune_retains_entries_if_their_path_records_are_corrupt_or_unreadable() {
    let fixture = IndexFixture::new();
    let entry_path = fixture.add_video("videos/video.mp4", "video");
    let records_directory = fixture.index.directory().join("files");
    for record_file in fs::read_dir(&records_directory).unwrap() {
        fs::write(record_file.unwrap().path(), "{").unwrap();
    }
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 0);

    fs::remove_dir_all(&records_directory).unwrap();
    fs::write(&records_directory, "not a directory").unwrap();
    assert!(fixture.index.prune().is_err());
    assert!(entry_path.exists());
}

#[test]
fn thumbnails_are_removed_when_the_last_copy_of_a_video_is_deleted_or_replaced() {
    let fixture = IndexFixture::new();
    let entry_path = fixture.add_video("videos/trip/video.mp4", "video");
    let thumbnails_path = entry_path.with_extension("thumbnails");
    fixture.add_video("backup/copy.mp4", "video");
    let replaced_thumbnails_path =
        fixture.add_video("videos/other.mp4", "old content").with_extension("thumbnails");
    fixture.remove_deleted_thumbnails("videos", &["videos/other.mp4", "videos/trip/video.mp4"]);
    assert!(thumbnails_path.exists() && replaced_thumbnails_path.exists());

    fs::remove_file(fixture.resolve_path("videos/trip/video.mp4")).unwrap();
    let new_thumbnails_path =
        fixture.add_video("videos/other.mp4", "new content").with_extension("thumbnails");
    fixture.remove_deleted_thumbnails("videos", &["videos/other.mp4"]);
    assert_eq!(
        [thumbnails_path.exists(), replaced_thumbnails_path.exists(), new_thumbnails_path.exists()],
        [true, false, true]
    );

    fs::remove_file(fixture.resolve_path("backup/copy.mp4")).unwrap();
    fixture.remove_deleted_thumbnails("backup", &[]);
    assert!(!thumbnails_path.exists() && entry_path.exists());
}

#[test]
fn checkpoints_resume_only_with_the_same_extractor_version() {
    let fixture = IndexFixture::new();
    let entry_path = fixture.store.get_entry_path("content");
    let mut journal = Journal::try_lock(&entry_path, 1).unwrap().unwrap();
    assert!(Journal::try_lock(&entry_path, 1).unwrap().is_none());
    let mut table = TrackTable::default();
    table.push_embedding(&[1.0, 0.0]);
    journal.append_rows(table, 2.5).unwrap();
    journal.save_checkpoint().unwrap();
    drop(journal);

    for (extractor_version, expected_end_time) in [(2, 0.0), (1, 2.5)] {
        let mut journal = Journal::try_lock(&entry_path, extractor_version).unwrap().unwrap();
        journal.load_checkpoints();
        assert_eq!(journal.end_time(), expected_end_time);
    }
}

#[test]
fn prune_retains_both_drives_with_the_same_mount_point_and_file_name() {
    let fixture = IndexFixture::new();
    let swap_drives = |unmounted_directory_name: &str, mounted_directory_name: &str| {
        fs::rename(fixture.resolve_path("card"), fixture.resolve_path(unmounted_directory_name)).unwrap();
        fs::rename(fixture.resolve_path(mounted_directory_name), fixture.resolve_path("card")).unwrap();
    };
    let first_entry_path = fixture.add_video("card/C0001.mp4", "first card");
    // Directories are distinguished by creation time, which has a resolution of at most 10 ms.
    std::thread::sleep(std::time::Duration::from_millis(20));
    fs::create_dir(fixture.resolve_path("second")).unwrap();
    fs::write(fixture.resolve_path("second/C0001.mp4"), "second card").unwrap();
    swap_drives("first", "second");
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 0);

    let second_entry_path = fixture.add_video("card/C0001.mp4", "second card");
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 0);
    swap_drives("second", "first");
    fixture.add_video("card/C0001.mp4", "first card");
    let report = fixture.index.prune().unwrap();
    assert_eq!((report.removed_entry_count, report.offline_video_paths.len()), (0, 1));
    assert_eq!(fixture.index.prune_with_options(INCLUDE_OFFLINE_OPTIONS).unwrap().removed_entry_count, 1);
    assert!(first_entry_path.exists() && !second_entry_path.exists());
}

#[test]
fn prune_retains_a_video_that_was_renamed_within_its_directory() {
    let fixture = IndexFixture::new();
    fixture.add_video("videos/old.mp4", "video");
    let new_path = fixture.resolve_path("videos/new.mp4");
    fs::rename(fixture.resolve_path("videos/old.mp4"), &new_path).unwrap();
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 0);
    assert_eq!(fixture.index.list_models().unwrap()[0].videos[0].paths, [new_path.to_string_lossy()]);
    fs::write(&new_path, "other").unwrap();
    assert_eq!(fixture.index.prune().unwrap().removed_entry_count, 1);
}

#[test]
fn thumbnails_are_removed_for_a_deleted_subdirectory_but_not_for_an_empty_mount_point() {
    let fixture = IndexFixture::new();
    let deleted_thumbnails_path =
        fixture.add_video("videos/trip/video.mp4", "deleted").with_extension("thumbnails");
    let offline_thumbnails_path =
        fixture.add_video("videos/drive/trip/video.mp4", "offline").with_extension("thumbnails");
    fs::remove_dir_all(fixture.resolve_path("videos/trip")).unwrap();
    fs::rename(fixture.resolve_path("videos/drive"), fixture.resolve_path("unmounted")).unwrap();
    fs::create_dir(fixture.resolve_path("videos/drive")).unwrap();
    fixture.remove_deleted_thumbnails("videos", &[]);
    assert_eq!([deleted_thumbnails_path.exists(), offline_thumbnails_path.exists()], [false, true]);
}
