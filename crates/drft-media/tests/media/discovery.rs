//! Tests the listing, exclusion and error reporting of `discover_videos`.

use std::fs;
use std::path::{Path, PathBuf};

use drft_media::{Error, discover_videos};

/// The first bytes of an MPEG program stream.
const PROGRAM_STREAM_HEADER_BYTES: &[u8] = &[0x00, 0x00, 0x01, 0xba, 0x44];

fn create_file(root_directory: &Path, relative_path: &str, file_content: &[u8]) -> PathBuf {
    let path = root_directory.join(relative_path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, file_content).unwrap();
    path
}

#[test]
fn skips_system_directories_unless_passed_explicitly() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let root_directory = temporary_directory.path();
    let video_path = create_file(root_directory, "trip.mp4", PROGRAM_STREAM_HEADER_BYTES);
    for entry_name in ["@eaDir", "#Recycle", "#snapshot", "@Recently-Snapshot", "$Recycle.Bin", ".Trashes"] {
        let excluded_video_path =
            create_file(root_directory, &format!("{entry_name}/1/old.mp4"), PROGRAM_STREAM_HEADER_BYTES);
        assert_eq!(
            discover_videos(&[root_directory.join(entry_name)]).unwrap().video_paths,
            [excluded_video_path]
        );
    }
    assert_eq!(discover_videos(&[root_directory.to_owned()]).unwrap().video_paths, [video_path]);
}

#[test]
fn lists_camcorder_files_but_not_source_code_with_the_same_extensions() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let root_directory = temporary_directory.path();
    let expected_video_paths = ["MOV001.MOD", "MOV002.TOD", "a.ts"]
        .map(|entry_name| create_file(root_directory, entry_name, PROGRAM_STREAM_HEADER_BYTES));
    create_file(root_directory, "go.mod", b"module example\n");
    create_file(root_directory, "index.ts", b"export const count = 1;\n");
    create_file(root_directory, "MOV001.MOI", b"V6");
    create_file(root_directory, "notes.XYZ", b"");
    // `discover_videos` does not apply the patterns in `.ignore` files.
    create_file(root_directory, ".ignore", b"*\n");

    let listing = discover_videos(&[root_directory.to_owned()]).unwrap();
    assert_eq!(listing.video_paths, expected_video_paths);
    assert!(listing.describe_skipped_files().unwrap().contains("(1 .xyz)"));
}

#[test]
fn skips_duplicates_and_clips_of_listed_videos() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let root_directory = temporary_directory.path();
    let video_path = create_file(root_directory, "trip.mp4", PROGRAM_STREAM_HEADER_BYTES);
    let clip_path = create_file(root_directory, "trip_a-car_1_2.00-4.00.mp4", PROGRAM_STREAM_HEADER_BYTES);
    assert_eq!(
        discover_videos(&[root_directory.to_owned(), video_path.clone()]).unwrap().video_paths,
        [video_path.as_path()]
    );
    assert_eq!(
        discover_videos(&[root_directory.to_owned(), clip_path.clone()]).unwrap().video_paths,
        [video_path, clip_path]
    );
}

#[test]
fn a_missing_path_is_an_error() {
    let temporary_directory = tempfile::tempdir().unwrap();
    assert!(matches!(
        discover_videos(&[temporary_directory.path().join("missing")]),
        Err(Error::ReadFailed { .. })
    ));
}

#[cfg(unix)]
#[test]
fn reports_an_unreadable_directory_and_ignores_a_link_cycle() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let temporary_directory = tempfile::tempdir().unwrap();
    let root_directory = temporary_directory.path();
    symlink(root_directory, root_directory.join("cycle")).unwrap();
    let private_directory = root_directory.join("private");
    fs::create_dir(&private_directory).unwrap();
    fs::set_permissions(&private_directory, fs::Permissions::from_mode(0o000)).unwrap();
    // Permissions do not apply to the superuser.
    let is_readable = private_directory.read_dir().is_ok();

    let listing = discover_videos(&[root_directory.to_owned()]).unwrap();
    fs::set_permissions(&private_directory, fs::Permissions::from_mode(0o700)).unwrap();
    let actual_paths: Vec<PathBuf> = listing
        .unreadable_directories
        .into_iter()
        .map(|unreadable_directory| unreadable_directory.path)
        .collect();
    let expected_paths = if is_readable { Vec::new() } else { vec![private_directory] };
    assert_eq!(actual_paths, expected_paths);
}
