//! Runs the `drft` binary in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use drft_data::synthetic::{self, Layout};
use serde_json::Value;

/// Training flags for a model of width 8 with the paper's regression head.
pub const WIDTH_8_MODEL_FLAGS: &str =
    "--config small --set model.width=8 --set model.word_dim=8 --set train.batch=16";
/// The header row of a label table.
pub const LABEL_TABLE_HEADER: &str = "video,start,end,query\n";
const SYNTHETIC_VIDEO_COUNT: usize = 30;

/// The captured output streams of a process.
pub struct CommandOutput {
    pub stdout: String,
    pub stderr: String,
}

/// Returns the absolute path of `tests/fixtures/FIXTURE_NAME`.
pub fn get_fixture_path(fixture_name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture_name)
}

/// Runs `command`, asserts that its exit status is 0, and returns its output.
#[track_caller]
pub fn run_process(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    CommandOutput { stdout, stderr }
}

/// Returns `value` as an `f64`, or panics if it is not a JSON number.
#[track_caller]
pub fn get_number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("expected a number, got {value}"))
}

/// Asserts that `text` contains every string in `expected_substrings`.
#[track_caller]
pub fn assert_contains(text: &str, expected_substrings: &[&str]) {
    for expected_substring in expected_substrings {
        assert!(text.contains(expected_substring), "expected {expected_substring:?} in: {text}");
    }
}

fn copy_directory(source_directory: &Path, destination_directory: &Path) {
    std::fs::create_dir_all(destination_directory).unwrap();
    for entry in std::fs::read_dir(source_directory).unwrap().map(Result::unwrap) {
        let entry_path = entry.path();
        let destination_path = destination_directory.join(entry.file_name());
        if entry_path.is_dir() {
            copy_directory(&entry_path, &destination_path);
        } else {
            std::fs::copy(entry_path, destination_path).unwrap();
        }
    }
}

/// A temporary working directory for `drft`. Its subdirectory `cache` is `DRFT_CACHE`.
pub struct Sandbox {
    working_directory: tempfile::TempDir,
}

impl Sandbox {
    /// Creates an empty sandbox.
    pub fn new() -> Self {
        Self { working_directory: tempfile::tempdir().unwrap() }
    }

    /// Creates a sandbox with a synthetic dataset in `data`, with `SYNTHETIC_VIDEO_COUNT` videos in `layout`.
    pub fn with_dataset(layout: Layout) -> Self {
        let sandbox = Self::new();
        synthetic::write(&sandbox.resolve_path("data"), layout, SYNTHETIC_VIDEO_COUNT, 0).unwrap();
        sandbox
    }

    /// Creates a sandbox with a copy of the contents of `tests/fixtures/DIRECTORY_NAME`.
    pub fn with_fixtures(directory_name: &str) -> Self {
        let sandbox = Self::new();
        copy_directory(&get_fixture_path(directory_name), sandbox.working_directory.path());
        sandbox
    }

    pub fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.working_directory.path().join(relative_path)
    }

    pub fn read_text(&self, relative_path: &str) -> String {
        std::fs::read_to_string(self.resolve_path(relative_path)).unwrap()
    }

    pub fn read_bytes(&self, relative_path: &str) -> Vec<u8> {
        std::fs::read(self.resolve_path(relative_path)).unwrap()
    }

    /// Returns the parsed lines of the JSON Lines file at `relative_path`.
    pub fn read_json_lines(&self, relative_path: &str) -> Vec<Value> {
        self.read_text(relative_path).lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn count_directory_entries(&self, relative_directory: &str) -> usize {
        std::fs::read_dir(self.resolve_path(relative_directory)).unwrap().count()
    }

    pub fn create_parent_directory(&self, relative_path: &str) {
        std::fs::create_dir_all(self.resolve_path(relative_path).parent().unwrap()).unwrap();
    }

    /// Writes `content` to `relative_path`, creating the parent directory if it is missing.
    pub fn write_file(&self, relative_path: &str, content: impl AsRef<[u8]>) {
        self.create_parent_directory(relative_path);
        std::fs::write(self.resolve_path(relative_path), content).unwrap();
    }

    /// Replaces every occurrence of `pattern` with `replacement` in the text file at `relative_path`.
    pub fn replace_text(&self, relative_path: &str, pattern: &str, replacement: &str) {
        self.write_file(relative_path, self.read_text(relative_path).replace(pattern, replacement));
    }

    /// Moves the file or directory at `source_path` to `destination_path`, creating its parent directory if needed.
    pub fn move_path(&self, source_path: &str, destination_path: &str) {
        self.create_parent_directory(destination_path);
        std::fs::rename(self.resolve_path(source_path), self.resolve_path(destination_path)).unwrap();
    }

    /// Builds a `drft` command. `arguments` is split at whitespace, except between single quotes.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drft"));
        for (substring_index, substring) in arguments.split('\'').enumerate() {
            let is_quoted = substring_index % 2 == 1;
            if is_quoted {
                command.arg(substring);
            } else {
                command.args(substring.split_whitespace());
            }
        }
        self.set_environment(&mut command);
        command
    }

    /// Sets the working directory and `DRFT_CACHE` of `command`.
    pub fn set_environment(&self, command: &mut Command) {
        command.current_dir(self.working_directory.path()).env("DRFT_CACHE", self.resolve_path("cache"));
    }

    /// Runs `drft ARGUMENTS`, asserts that its exit status is 0, and returns its output.
    #[track_caller]
    pub fn run_command(&self, arguments: &str) -> CommandOutput {
        run_process(&mut self.build_command(arguments))
    }

    /// Runs `drft ARGUMENTS --json`, asserts that its exit status is 0, and returns its parsed output.
    #[track_caller]
    pub fn run_json_command(&self, arguments: &str) -> Value {
        self.run_command(&format!("{arguments} --json")).stdout.parse().unwrap()
    }

    /// Runs `command` on two MPI ranks, asserts that the exit status is 0, and returns the output of both ranks.
    #[cfg(feature = "mpi")]
    #[track_caller]
    pub fn run_command_on_two_ranks(&self, command: &Command) -> CommandOutput {
        let mut mpirun_command = Command::new("mpirun");
        mpirun_command.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "300", "-n", "2"]);
        mpirun_command.arg(command.get_program()).args(command.get_args());
        self.set_environment(&mut mpirun_command);
        run_process(&mut mpirun_command)
    }

    /// Asserts that `drft ARGUMENTS` exits with status 1 or 2, and that stderr contains each of `expected_substrings`.
    #[track_caller]
    pub fn assert_command_fails(&self, arguments: &str, expected_substrings: &[&str]) {
        let output = self.build_command(arguments).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "drft {arguments}: {}, {stderr}", output.status);
        for expected_substring in expected_substrings {
            assert!(
                stderr.contains(expected_substring),
                "drft {arguments}: expected {expected_substring:?} in: {stderr}"
            );
        }
    }
}
