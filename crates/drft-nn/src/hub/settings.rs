//! Hub settings from the environment variables that `huggingface_hub` defines.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_ENDPOINT_URL: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;

/// The hub's address, credentials and cache location.
#[derive(Clone)]
#[non_exhaustive]
pub struct HubSettings {
    /// `HF_HUB_CACHE`, or `hub` in `HF_HOME`. `HF_HOME` defaults to `huggingface` in `XDG_CACHE_HOME` or in
    /// `~/.cache`. `None` if none of these is known.
    pub cache_directory: Option<PathBuf>,
    /// `HF_ENDPOINT`, without a trailing slash.
    pub endpoint_url: String,
    /// `HF_TOKEN`, or the content of the file `HF_TOKEN_PATH`, which defaults to `token` in `HF_HOME`.
    pub access_token: Option<String>,
    /// `HF_HUB_OFFLINE`: if true, no request is sent.
    pub is_offline: bool,
    /// `HF_HUB_DOWNLOAD_TIMEOUT`: the time limit for connecting and for each read. The default is 30 s.
    pub timeout: Duration,
}

impl HubSettings {
    /// Reads the settings from the process's environment.
    pub fn from_env() -> Self {
        Self::from_variables(&|variable_name| std::env::var_os(variable_name), dirs::home_dir().as_deref())
    }

    /// Reads the settings through `get_variable`. An empty variable is treated as unset.
    pub(super) fn from_variables(
        get_variable: &dyn Fn(&str) -> Option<OsString>,
        home_directory: Option<&Path>,
    ) -> Self {
        let get_text_variable = |variable_name: &str| -> Option<String> {
            let text = get_variable(variable_name)?.into_string().ok()?;
            trim_nonempty_text(&text)
        };
        let get_path_variable = |variable_name: &str| -> Option<PathBuf> {
            let value = get_variable(variable_name).filter(|value| !value.is_empty())?;
            Some(expand_tilde(Path::new(&value), home_directory))
        };

        let user_cache_directory = get_path_variable("XDG_CACHE_HOME")
            .or_else(|| home_directory.map(|directory| directory.join(".cache")));
        let hf_home_directory = get_path_variable("HF_HOME")
            .or_else(|| user_cache_directory.map(|directory| directory.join("huggingface")));
        let cache_directory = get_path_variable("HF_HUB_CACHE")
            .or_else(|| get_path_variable("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| hf_home_directory.as_ref().map(|directory| directory.join("hub")));
        let token_path = get_path_variable("HF_TOKEN_PATH")
            .or_else(|| hf_home_directory.map(|directory| directory.join("token")));
        let access_token = get_text_variable("HF_TOKEN")
            .or_else(|| trim_nonempty_text(&std::fs::read_to_string(token_path?).ok()?));
        let endpoint_url = get_text_variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT_URL.into());
        let is_offline = get_text_variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        let timeout_seconds = get_text_variable("HF_HUB_DOWNLOAD_TIMEOUT")
            .and_then(|value| value.parse::<u64>().ok())
            .filter(|&timeout_seconds| timeout_seconds > 0)
            .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        Self {
            cache_directory,
            endpoint_url: endpoint_url.trim_end_matches('/').into(),
            access_token,
            is_offline,
            timeout: Duration::from_secs(timeout_seconds.min(MAX_TIMEOUT_SECONDS)),
        }
    }
}

impl fmt::Debug for HubSettings {
    /// Formats every field except `access_token`.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("HubSettings")
            .field("cache_directory", &self.cache_directory)
            .field("endpoint_url", &self.endpoint_url)
            .field("is_offline", &self.is_offline)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

fn trim_nonempty_text(text: &str) -> Option<String> {
    let trimmed_text = text.trim();
    (!trimmed_text.is_empty()).then(|| trimmed_text.to_owned())
}

fn expand_tilde(path: &Path, home_directory: Option<&Path>) -> PathBuf {
    match (path.strip_prefix("~"), home_directory) {
        (Ok(relative_path), Some(directory)) => directory.join(relative_path),
        _ => path.into(),
    }
}
