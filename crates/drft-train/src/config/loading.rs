//! Loads configs from built-in presets and TOML files, and applies `section.key=value` overrides.

use std::path::Path;

use drft_core::HeadKind;
use toml::{Table, Value};

use super::Config;
use crate::{ConfigError, Error, Result};

/// The name and the TOML text of each built-in config.
const BUILT_IN_CONFIGS: [(&str, &str); 6] = [
    ("default", include_str!("../../configs/default.toml")),
    ("dense", include_str!("../../configs/dense.toml")),
    ("labels", include_str!("../../configs/labels.toml")),
    ("paper-charades", include_str!("../../configs/paper-charades.toml")),
    ("paper-activitynet", include_str!("../../configs/paper-activitynet.toml")),
    ("small", include_str!("../../configs/small.toml")),
];

impl Config {
    /// Loads the built-in config named `name_or_path`, or else the TOML file at that path.
    ///
    /// A file's settings override those of the built-in config that its `base` key names, or, if it has no such key,
    /// of the default config for its `model.head`: `dense` for the dense and regression heads.
    pub fn load(name_or_path: &str) -> Result<Self> {
        Self::load_for_head(name_or_path, HeadKind::SpanMap)
    }

    /// Loads a config as [`load`](Self::load) does, but with the defaults for `head` in place of [`Config::DEFAULT`].
    pub fn load_for_head(name_or_path: &str, head: HeadKind) -> Result<Self> {
        let path = Path::new(name_or_path);
        let is_default = name_or_path.eq_ignore_ascii_case(Self::DEFAULT);
        let built_in_name = if is_default { Self::select_default_name(head) } else { name_or_path };
        let table = if let Some(toml_text) = find_built_in_config_text(built_in_name) {
            parse_config_with_base(toml_text, None)
        } else if path.exists() {
            parse_config_with_base(&drft_data::read_text(path)?, Some(head))
        } else {
            Err(ConfigError::NotFound { available_names: list_built_in_config_names() })
        };
        table
            .and_then(Self::from_table)
            .map_err(|cause| Error::InvalidConfig { source_description: name_or_path.into(), cause })
    }

    /// Returns this config with `assignment`, a `section.key=value` override, applied.
    ///
    /// A string value needs no quotes, and a list may be written as `a,b`.
    pub fn with(self, assignment: &str) -> Result<Self> {
        self.apply_override(assignment).map_err(|cause| Error::InvalidConfig {
            source_description: format!("setting {assignment}"),
            cause,
        })
    }

    fn apply_override(&self, assignment: &str) -> Result<Self, ConfigError> {
        let (qualified_key, value_text) = assignment.split_once('=').ok_or(ConfigError::MissingValue)?;
        let qualified_key = qualified_key.trim();
        let mut table = self.to_table()?;
        let Some((section_name, key)) = qualified_key.split_once('.') else {
            let section_name = find_section_name(&table, qualified_key).unwrap_or("SECTION");
            return Err(ConfigError::MissingSection {
                section_name: section_name.into(),
                key: qualified_key.into(),
            });
        };
        let is_list =
            table.get(section_name).and_then(|settings| settings.get(key)).is_some_and(Value::is_array);
        let settings = Table::from_iter([(key.to_owned(), parse_value(value_text, is_list))]);
        merge_sections(&mut table, Table::from_iter([(section_name.to_owned(), Value::Table(settings))]));
        Self::from_table(table)
    }

    pub(crate) fn to_table(&self) -> Result<Table, ConfigError> {
        Ok(Table::try_from(self)?)
    }

    fn from_table(table: Table) -> Result<Self, ConfigError> {
        table.try_into().map_err(|error: toml::de::Error| ConfigError::InvalidSetting {
            message: error.to_string().trim().replace('\n', " "),
        })
    }
}

pub(super) fn list_built_in_config_names() -> Vec<&'static str> {
    BUILT_IN_CONFIGS.iter().map(|&(config_name, _)| config_name).collect()
}

fn find_built_in_config_text(config_name: &str) -> Option<&'static str> {
    BUILT_IN_CONFIGS
        .iter()
        .find(|(built_in_name, _)| built_in_name.eq_ignore_ascii_case(config_name))
        .map(|&(_, toml_text)| toml_text)
}

/// Returns the name of the first section of `table` that contains `key`.
fn find_section_name<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    table
        .iter()
        .find(|(_, settings)| settings.get(key).is_some())
        .map(|(section_name, _)| section_name.as_str())
}

/// Parses `value_text` as a TOML value. The fallback is a comma-separated list if `is_list`, and otherwise a string.
fn parse_value(value_text: &str, is_list: bool) -> Value {
    match value_text.trim().parse::<Value>() {
        Ok(value) if !is_list || value.is_array() => value,
        _ if is_list => value_text.split(',').map(str::trim).collect::<Vec<_>>().into(),
        _ => value_text.trim().into(),
    }
}

/// Parses `toml_text` and merges it over the built-in config that its `base` key names, or else, if
/// `default_head` is given, over the default config for its own head or for `default_head`.
fn parse_config_with_base(toml_text: &str, default_head: Option<HeadKind>) -> Result<Table, ConfigError> {
    let mut overrides =
        toml_text.parse::<Table>().map_err(|error| ConfigError::InvalidSyntax(Box::new(error)))?;
    let head = overrides.get("model").and_then(|settings| settings.get("head")?.clone().try_into().ok());
    let default_base_name =
        default_head.map(|default_head| Config::select_default_name(head.unwrap_or(default_head)));
    let Some(base_value) = overrides.remove("base").or(default_base_name.map(Value::from)) else {
        return Ok(overrides);
    };
    let Some(base_text) = base_value.as_str().and_then(find_built_in_config_text) else {
        return Err(ConfigError::UnknownBase {
            base_name: base_value.to_string(),
            available_names: list_built_in_config_names(),
        });
    };
    let mut table = parse_config_with_base(base_text, None)?;
    merge_sections(&mut table, overrides);
    Ok(table)
}

fn merge_sections(table: &mut Table, overrides: Table) {
    // An explicit width is used as it is, unless `overrides` also enables `train.scale_width`.
    if overrides.get("model").is_some_and(|settings| settings.get("width").is_some())
        && let Some(Value::Table(settings)) = table.get_mut("train")
    {
        settings.remove("scale_width");
    }

    for (section_name, section_value) in overrides {
        match (table.get_mut(&section_name), section_value) {
            (Some(Value::Table(settings)), Value::Table(new_settings)) => settings.extend(new_settings),
            (_, section_value) => {
                table.insert(section_name, section_value);
            }
        }
    }
}
