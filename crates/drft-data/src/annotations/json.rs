//! Accessors for the fields of JSON objects, with errors that name the field or value.

use std::fmt;

use drft_base::Span;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::time::TimeReader;
use crate::error::ErrorContext;
use crate::text::enumerate_lines;
use crate::{Error, ErrorCause, Result};

/// Parses the entries of a top-level object. Unlike a map, the result retains duplicate keys.
pub(crate) fn parse_entries(json_text: &str) -> Result<Vec<(String, Value)>> {
    struct EntriesVisitor;
    impl<'de> Visitor<'de> for EntriesVisitor {
        type Value = Vec<(String, Value)>;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }
        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    let mut deserializer = serde_json::Deserializer::from_str(json_text);
    let entries = deserializer.deserialize_map(EntriesVisitor)?;
    deserializer.end()?;
    Ok(entries)
}

/// Applies `parse_object` to each element of `json_text`, which is JSON Lines or one JSON array.
pub(crate) fn parse_objects<T>(
    json_text: &str,
    parse_object: impl Fn(&Value) -> Result<T>,
) -> Result<Vec<T>> {
    if json_text.trim_start().starts_with('[') {
        let elements: Vec<Value> = serde_json::from_str(json_text)?;
        return (1_usize..)
            .zip(&elements)
            .map(|(element_number, element)| {
                parse_object(element).with_location(format_args!("item {element_number}"))
            })
            .collect();
    }
    let parse_line = |line: &str| -> Result<T> { parse_object(&serde_json::from_str::<Value>(line)?) };
    enumerate_lines(json_text)
        .map(|(line_number, line)| parse_line(line).with_location(format_args!("line {line_number}")))
        .collect()
}

/// Returns the field `field_name` of `json_object`, ignoring case, or `None` if it is missing or null.
pub(crate) fn get_field<'a>(json_object: &'a Value, field_name: &str) -> Option<&'a Value> {
    let (_, json_value) =
        json_object.as_object()?.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(field_name))?;
    Some(json_value).filter(|json_value| !json_value.is_null())
}

pub(crate) fn require_field<'a>(json_object: &'a Value, field_name: &str) -> Result<&'a Value> {
    get_field(json_object, field_name)
        .ok_or_else(|| ErrorCause::MissingField { field_name: field_name.into() }.into())
}

pub(crate) fn require_array<'a>(json_object: &'a Value, field_name: &str) -> Result<&'a [Value]> {
    match require_field(json_object, field_name)? {
        Value::Array(elements) => Ok(elements),
        _ => Err(ErrorCause::InvalidFieldType { field_name: field_name.into(), expected: "an array" }.into()),
    }
}

pub(crate) fn require_string(json_object: &Value, field_name: &str) -> Result<String> {
    parse_string(require_field(json_object, field_name)?)
}

pub(crate) fn get_optional_string(json_object: &Value, field_name: &str) -> Result<Option<String>> {
    get_field(json_object, field_name).map(parse_string).transpose()
}

pub(crate) fn get_optional_number(json_object: &Value, field_name: &str) -> Result<Option<f64>> {
    get_field(json_object, field_name).map(parse_number).transpose()
}

/// Returns a string `json_value` trimmed, or a numeric `json_value` formatted as a string.
pub(crate) fn parse_string(json_value: &Value) -> Result<String> {
    match json_value {
        Value::String(string_value) => Ok(string_value.trim().into()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(create_value_error("a string", json_value)),
    }
}

/// Returns a numeric `json_value`, or parses a string `json_value` as a time.
pub(crate) fn parse_number(json_value: &Value) -> Result<f64> {
    match json_value {
        Value::String(time_text) => TimeReader::DEFAULT.parse_seconds(time_text),
        _ => json_value.as_f64().ok_or_else(|| create_value_error("a number", json_value)),
    }
}

/// Parses `[start, end]` or `[start, end, score]`, ignoring the score.
pub(crate) fn parse_span(json_value: &Value) -> Result<Span> {
    match json_value.as_array().map(Vec::as_slice) {
        Some([start_json, end_json] | [start_json, end_json, _]) => {
            Ok(Span::new(parse_number(start_json)?, parse_number(end_json)?))
        }
        _ => Err(create_value_error("[start, end]", json_value)),
    }
}

fn create_value_error(expected: &'static str, actual: &Value) -> Error {
    ErrorCause::InvalidValue { expected, actual: actual.to_string() }.into()
}
