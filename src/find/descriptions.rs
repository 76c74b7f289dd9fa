//! Describes copies and unlisted occurrences, for both the text output and the HTML page.

use std::path::PathBuf;

use drft_search::{Answer, MomentSelection};

/// The maximum number of copy paths that are shown for one moment. The JSON output has all of them.
const MAX_SHOWN_COPY_COUNT: usize = 3;

/// Returns one line for each of the first `MAX_SHOWN_COPY_COUNT` of `copy_paths`, and one that counts the others.
pub fn describe_copies(copy_paths: &[PathBuf]) -> Vec<String> {
    let shown_paths = copy_paths.iter().take(MAX_SHOWN_COPY_COUNT);
    let mut lines: Vec<_> = shown_paths.map(|path| format!("also at: {}", path.display())).collect();
    match copy_paths.len().saturating_sub(MAX_SHOWN_COPY_COUNT) {
        0 => {}
        1 => lines.push("and 1 more copy".into()),
        omitted_count => lines.push(format!("and {omitted_count} more copies")),
    }
    lines
}

/// Returns a line about the occurrences that are not in `answer.moments`, or `None` if there are certainly none.
/// `moment_selection` is the selection that produced `answer`.
pub fn describe_unlisted_occurrences(answer: &Answer, moment_selection: MomentSelection) -> Option<String> {
    Some(match (answer.count_unlisted_occurrences(), answer.is_unlisted_count_exact) {
        (0, true) => return None,
        _ if moment_selection == MomentSelection::AllOccurrences => {
            "there may be more occurrences; the search reached its limit for one video".into()
        }
        (0, false) => "there may be more occurrences; --all lists them".into(),
        (1, true) => "1 more occurrence; --all lists it".into(),
        (1, false) => "at least 1 more occurrence; --all lists them".into(),
        (unlisted_count, true) => format!("{unlisted_count} more occurrences; --all lists them"),
        (unlisted_count, false) => format!("at least {unlisted_count} more occurrences; --all lists them"),
    })
}
