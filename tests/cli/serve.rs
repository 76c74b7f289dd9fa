//! Tests of `drft serve`, through its HTTP API.

mod access;
mod harness;
mod label_model;
mod labels;
mod media;
mod occurrences;
mod search;
mod training;

#[cfg(feature = "browser-tests")]
mod browser {
    use std::process::Command;

    use crate::sandbox::run_process;

    fn run_browser_suite(browser_name: &str) {
        let script_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/run.py");
        run_process(Command::new("python3").args([
            "-B",
            script_path,
            env!("CARGO_BIN_EXE_drft"),
            browser_name,
        ]));
    }

    #[test]
    fn browser_suite_passes_in_chromium() {
        run_browser_suite("chromium");
    }

    #[test]
    fn browser_suite_passes_in_firefox() {
        run_browser_suite("firefox");
    }
}
