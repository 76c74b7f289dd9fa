#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod api_error;
mod auth;
mod catalog;
mod engine;
mod labels;
mod limiter;
mod mutex;
mod page;
mod routes;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drft_base::get_parent_directory;
use drft_data::LabelTable;
use drft_search::{Options, ProgressEvent, discover_videos};

use self::auth::Authenticator;
use self::engine::JobEngine;
use self::routes::{AppState, build_router};

/// An error in starting or running a server.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    VideoDiscoveryFailed(#[from] drft_search::Error),
    #[error("cannot listen on port {port}: {cause}")]
    BindFailed { port: u16, cause: io::Error },
    #[error("{}: cannot open the label table's directory: {cause}", path.display())]
    InaccessibleLabelDirectory { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    IoFailed(#[from] io::Error),
}

/// The configuration of a [`Server`]. Start from `Settings::default()`.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The model, and the indexing and search options.
    pub search_options: Options,
    /// The TCP port on 127.0.0.1; 0 selects a free port.
    pub port: u16,
    /// The path of the label table. The default is `labels.csv` in the directory of the first input path.
    pub label_table_path: Option<PathBuf>,
}

/// A server that is bound to its port. [`run`](Self::run) starts it.
pub struct Server {
    listener: TcpListener,
    local_address: SocketAddr,
    authenticator: Arc<Authenticator>,
    app_state: AppState,
}

/// Returns `label_table_path`, or the default for `first_input_path` if it is `None`, with its directory canonicalized.
fn resolve_label_table_path(
    label_table_path: Option<PathBuf>,
    first_input_path: &Path,
) -> Result<PathBuf, Error> {
    let default_directory =
        if first_input_path.is_dir() { first_input_path } else { get_parent_directory(first_input_path) };
    let label_table_path = label_table_path.unwrap_or_else(|| default_directory.join("labels.csv"));
    let table_directory = get_parent_directory(&label_table_path);
    let canonical_directory = table_directory
        .canonicalize()
        .map_err(|cause| Error::InaccessibleLabelDirectory { path: table_directory.into(), cause })?;
    Ok(canonical_directory.join(label_table_path.file_name().unwrap_or_default()))
}

impl Server {
    /// Discovers the videos under `input_paths` and binds the port. `observer` receives the events of the background jobs.
    pub fn bind(
        input_paths: &[PathBuf],
        settings: Settings,
        mut observer: impl FnMut(ProgressEvent<'_>) + Send + 'static,
    ) -> Result<Self, Error> {
        let Settings { search_options, port, label_table_path } = settings;
        // This fails if `input_paths` contains no video, so `input_paths` is not empty below.
        let video_listing = discover_videos(input_paths, &mut observer)?;
        let label_table_path = resolve_label_table_path(label_table_path, &input_paths[0])?;
        if let Err(error) = LabelTable::open(&label_table_path) {
            observer(ProgressEvent::UserMessage(&format!(
                "labels cannot be listed or saved until this error is fixed: {error}"
            )));
        }

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|cause| Error::BindFailed { port, cause })?;
        let default_moment_selection = search_options.moment_selection;
        let engine = JobEngine::new(
            input_paths.to_vec(),
            video_listing,
            search_options,
            label_table_path,
            Box::new(observer),
        );
        Ok(Self {
            local_address: listener.local_addr()?,
            listener,
            authenticator: Arc::new(Authenticator::new()),
            app_state: AppState::new(Arc::new(engine), default_moment_selection)?,
        })
    }

    /// Returns the page's URL, which contains the token.
    pub fn url(&self) -> String {
        format!("http://{}/?token={}", self.local_address, self.token())
    }

    /// Returns a URL that redirects to [`url`](Self::url) once. Pass it to a browser, whose command line other users can read.
    pub fn issue_single_use_url(&self) -> String {
        format!("http://{}/?ticket={}", self.local_address, self.authenticator.issue_ticket())
    }

    /// Returns the token that API requests must send as `Authorization: Bearer TOKEN`. Each server generates a new one.
    pub fn token(&self) -> &str {
        self.authenticator.token()
    }

    /// Starts indexing in the background, and serves requests until the process exits.
    pub fn run(self) -> Result<(), Error> {
        let Self { listener, authenticator, app_state, .. } = self;
        app_state.engine.start_indexing_job();
        let router = build_router(app_state, authenticator);
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })?;
        Ok(())
    }
}
