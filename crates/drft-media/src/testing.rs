//! Support for the tests that run ffmpeg, in this crate and in its dependents.

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

static IS_FFMPEG_INSTALLED: LazyLock<bool> = LazyLock::new(|| {
    ["ffmpeg", "ffprobe"]
        .iter()
        .all(|program_name| Command::new(program_name).arg("-version").output().is_ok())
});

/// Returns whether ffmpeg and ffprobe are on `PATH`. If they are not, reports that the current test is skipped.
pub fn check_ffmpeg_for_test() -> bool {
    if !*IS_FFMPEG_INSTALLED {
        let current_thread = std::thread::current();
        let test_name = current_thread.name().unwrap_or("a test");
        let skip_message = format!("skipped {test_name}: ffmpeg and ffprobe are not on PATH\n");
        // The test harness captures `eprintln!`, but not a direct write.
        let _ = std::io::stderr().write_all(skip_message.as_bytes());
    }
    *IS_FFMPEG_INSTALLED
}

/// Returns from the enclosing test, with a message on standard error, if ffmpeg or ffprobe is not on `PATH`.
///
/// The optional argument is the value to return, for a test whose return type is not `()`.
#[doc(hidden)]
#[macro_export]
macro_rules! require_ffmpeg {
    ($($return_value:expr)?) => {
        if !$crate::check_ffmpeg_for_test() {
            return $($return_value)?;
        }
    };
}
