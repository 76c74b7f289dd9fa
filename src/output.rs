//! Writes results to standard output and diagnostics to standard error. Unlike `println!`, these functions do not
//! panic on a broken pipe.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use drft_core::base::get_parent_directory;
use serde_json::Value;

use crate::error_hints::get_hint;

/// A subcommand's result, as JSON and as lines of text.
pub struct CommandOutput {
    pub json: Value,
    pub lines: Vec<String>,
}

#[derive(clap::Args)]
pub struct OutputFormat {
    /// Print only JSON on standard output
    #[arg(id = "json", long = "json")]
    should_print_json: bool,
}

impl OutputFormat {
    /// Writes `output` to standard output as JSON if `--json` was passed, and as text otherwise.
    pub fn print_output(&self, output: CommandOutput) -> Result<()> {
        let text = if self.should_print_json {
            output.json.to_string()
        } else {
            replace_control_characters(&output.lines.join("\n"))
        };
        Ok(print_result(text)?)
    }
}

/// Writes `text` and a newline to standard output.
pub fn print_result(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Writes `message` and a newline to standard error.
pub fn print_note(message: impl Display) {
    let line = format!("{}\n", replace_control_characters(&message.to_string()));
    // A single write prevents the lines of concurrent processes from interleaving.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Writes `message` to standard error with the prefix `warning: `.
pub fn print_warning(message: impl Display) {
    print_note(format_args!("warning: {message}"));
}

/// Writes `error` and its hint, if any, to standard error. A broken pipe is not reported.
pub fn print_error(error: anyhow::Error) {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return;
    }
    match get_hint(&error) {
        Some(hint) => print_note(format_args!("error: {error:#}; {hint}")),
        None => print_note(format_args!("error: {error:#}")),
    }
}

/// Replaces the control characters in `text`, except newline and tab, with U+FFFD, so that a file name or a query
/// cannot inject terminal escape sequences.
pub fn replace_control_characters(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{fffd}")
}

/// Returns the JSON object `base_object` extended with the entries of `extension_object`.
pub fn merge_objects(mut base_object: Value, extension_object: Value) -> Value {
    if let (Some(entries), Value::Object(extension_entries)) = (base_object.as_object_mut(), extension_object)
    {
        entries.extend(extension_entries);
    }
    base_object
}

/// Fails if no regular file can be created at `path`. Subcommands call it before any long-running computation.
pub fn check_output_path(path: &Path) -> Result<()> {
    ensure!(get_parent_directory(path).is_dir(), "{}: the parent directory does not exist", path.display());
    ensure!(path.is_file() || !path.exists(), "{} is not a regular file", path.display());
    Ok(())
}
