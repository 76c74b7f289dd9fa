//! Parses times in common notations: `65.5`, `65,5`, `65.5 s`, `01:05.5`, `0:01:05,5` and `1,065.5`.

use crate::{ErrorCause, Result};

const DECIMAL_MARKS: [char; 2] = ['.', ','];

/// Parses and formats the times of one file. An ambiguous time such as `1,234` is interpreted with the
/// decimal mark of the file's other times.
#[derive(Clone, Copy)]
pub(crate) struct TimeReader {
    /// The decimal mark of the file's unambiguous times, if they all have the same one.
    inferred_mark: Option<char>,
    /// The conventional decimal mark of the file format.
    default_mark: char,
}

impl TimeReader {
    /// A reader with no inferred decimal mark, whose default is the period.
    pub const DEFAULT: Self = Self { inferred_mark: None, default_mark: '.' };

    /// Creates a reader that infers the decimal mark from `cells`, and falls back to `default_mark`.
    pub fn from_cells<'a>(cells: impl Iterator<Item = &'a str>, default_mark: char) -> Self {
        let decimal_marks: Vec<char> =
            cells.filter_map(|cell| find_unambiguous_mark(strip_unit(cell))).collect();
        let inferred_mark = decimal_marks
            .first()
            .copied()
            .filter(|first_mark| decimal_marks.iter().all(|mark| mark == first_mark));
        Self { inferred_mark, default_mark }
    }

    /// Formats `seconds`, rounded to milliseconds, with the file's decimal mark. Three decimals are padded to
    /// four, so that they cannot be read as a thousands group.
    pub fn format_seconds(self, seconds: f64) -> String {
        let mut time_text = ((seconds * 1000.0).round() / 1000.0).to_string();
        if time_text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) {
            time_text.push('0');
        }
        time_text.replace('.', &self.inferred_mark.unwrap_or(self.default_mark).to_string())
    }

    /// Parses `cell` as a finite number of seconds.
    pub fn parse_seconds(self, cell: &str) -> Result<f64> {
        let time_text = strip_unit(cell);
        let decimal_mark = match find_unambiguous_mark(time_text).or(self.inferred_mark) {
            Some(mark) => mark,
            None if time_text.contains(get_thousands_separator(self.default_mark)) => {
                return Err(ErrorCause::AmbiguousTime {
                    time_text: cell.into(),
                    decimal_mark: self.default_mark,
                }
                .into());
            }
            None => self.default_mark,
        };
        normalize_number(time_text, decimal_mark)
            .and_then(|time_text| parse_clock_time(&time_text))
            .filter(|seconds| seconds.is_finite())
            .ok_or_else(|| ErrorCause::InvalidTime { time_text: cell.into() }.into())
    }
}

fn strip_unit(cell: &str) -> &str {
    let cell = cell.trim();
    ["seconds", "sec", "s"].iter().find_map(|unit| cell.strip_suffix(unit)).unwrap_or(cell).trim_end()
}

fn get_thousands_separator(decimal_mark: char) -> char {
    if decimal_mark == '.' { ',' } else { '.' }
}

/// Returns the last period or comma in `time_text`, unless it could be a thousands separator.
fn find_unambiguous_mark(time_text: &str) -> Option<char> {
    let mark_index = time_text.rfind(DECIMAL_MARKS)?;
    let integer_part = time_text[..mark_index].trim_start_matches(['-', '+']);
    let fractional_part = &time_text[mark_index + 1..];
    let is_leading_group = (1..=3).contains(&integer_part.len())
        && integer_part.parse::<u16>().is_ok()
        && !integer_part.starts_with('0');
    if is_leading_group && fractional_part.len() == 3 { None } else { time_text[mark_index..].chars().next() }
}

/// Returns `time_text` with a period for `decimal_mark` and without thousands separators. Returns `None` if a
/// thousands group does not have three digits.
fn normalize_number(time_text: &str, decimal_mark: char) -> Option<String> {
    let (integer_part, fractional_part) = match time_text.rsplit_once(decimal_mark) {
        Some((integer_part, decimals)) => (integer_part, format!(".{decimals}")),
        None => (time_text, String::new()),
    };
    let separators = [get_thousands_separator(decimal_mark), ' ', '\u{a0}', '\u{202f}', '\''];
    let digit_groups: Vec<_> = integer_part.split(separators).collect();
    digit_groups[1..]
        .iter()
        .all(|digit_group| digit_group.len() == 3)
        .then(|| digit_groups.concat() + &fractional_part)
}

/// Parses `[[HOURS:]MINUTES:]SECONDS` as a number of seconds.
fn parse_clock_time(time_text: &str) -> Option<f64> {
    let Some((hours_and_minutes, seconds)) = time_text.rsplit_once(':') else {
        return time_text.parse().ok();
    };
    let (hours, minutes) = hours_and_minutes.split_once(':').unwrap_or(("0", hours_and_minutes));
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| (0.0..=60.0).contains(seconds))?;
    let parse_integer = |digits: &str| digits.parse::<u32>().ok().map(f64::from);
    Some(3600.0 * parse_integer(hours)? + 60.0 * parse_integer(minutes)? + seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_notations_parse_to_the_same_time() {
        for time_text in
            ["3665.5", "3665,5", " 3665.5 s", "61:05.5", "1:01:05,5", "3,665.5", "3.665,5", "3 665,5"]
        {
            assert_eq!(TimeReader::DEFAULT.parse_seconds(time_text).unwrap(), 3665.5, "{time_text}");
        }
    }

    #[test]
    fn other_cells_disambiguate_a_three_digit_group() {
        let parse_with_context =
            |context_cell| TimeReader::from_cells([context_cell].into_iter(), '.').parse_seconds("1,234");
        assert_eq!(parse_with_context("2,5").unwrap(), 1.234);
        assert_eq!(parse_with_context("2.5").unwrap(), 1234.0);
        assert!(parse_with_context("2").unwrap_err().to_string().contains("thousands separator"));
    }

    #[test]
    fn invalid_times_are_rejected() {
        for time_text in ["", "soon", "NaN", "inf", "1e999", "1.2.3", "1:75", "1:2:3:4", "5 ms", "1 2"] {
            assert!(TimeReader::DEFAULT.parse_seconds(time_text).is_err(), "{time_text}");
        }
    }
}
