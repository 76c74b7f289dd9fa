//! `drft serve`: runs the local web interface.

use std::path::PathBuf;

use anyhow::{Result, bail};
use drft_serve::{Error, Server, Settings};
use serde_json::json;

use crate::output::{self, CommandOutput, OutputFormat};
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{SearchFlags, split_model_and_video_paths};

/// The default TCP port. It is constant so that bookmarks remain valid across restarts.
const DEFAULT_PORT: u16 = 7737;

/// Search, play, label and fine-tune in the browser
#[derive(clap::Args)]
#[command(override_usage = "drft serve [OPTIONS] [MODEL] <PATH>...")]
#[command(after_help = "Example:\n  drft serve ~/videos")]
pub struct ServeArgs {
    /// Video files, and directories to search recursively. A model file or run directory before them replaces the pretrained model
    #[arg(id = "paths", required = true, value_name = "PATH")]
    input_paths: Vec<PathBuf>,
    /// The TCP port on 127.0.0.1; 0 selects a free port [default: 7737, or a free port if 7737 is in use]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Do not open a browser
    #[arg(id = "no_open", long = "no-open")]
    should_skip_browser_launch: bool,
    /// The label table to read and write [default: labels.csv in the first directory]
    #[arg(id = "labels", long = "labels", value_name = "FILE")]
    label_table_path: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    search_flags: SearchFlags,
}

impl ServeArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        let (model_path, video_paths) = split_model_and_video_paths(&self.input_paths)?;
        let options = self.search_flags.create_options(model_path, 0)?;
        flag_checker.check_video_search_flags(&options);
        flag_checker.print_warning();
        let bind_server = |port| {
            let settings = Settings {
                search_options: options.clone(),
                port,
                label_table_path: self.label_table_path.clone(),
            };
            let mut progress = VideoProgress::new_for_indexing();
            Server::bind(video_paths, settings, move |event| progress.show_event(event))
        };
        let server = match bind_server(self.port.unwrap_or(DEFAULT_PORT)) {
            Err(Error::BindFailed { .. }) if self.port.is_none() => bind_server(0)?,
            Err(error @ Error::BindFailed { .. }) => bail!("{error}; --port 0 selects a free port"),
            result => result?,
        };
        self.output_format.print_output(CommandOutput {
            json: json!({"url": server.url(), "token": server.token()}),
            lines: vec![format!("drft is listening at {} (press Ctrl-C to stop)", server.url())],
        })?;
        if !self.should_skip_browser_launch && open::that_detached(server.issue_single_use_url()).is_err() {
            output::print_note("no browser could be launched; open the URL manually");
        }
        Ok(server.run()?)
    }
}
