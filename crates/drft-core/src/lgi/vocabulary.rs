//! Finds and reads LGI's vocabulary file, `train_info_*.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use drft_base::Vocabulary;
use drft_nn::FileError;
use ignore::{DirEntry, WalkBuilder};
use serde::Deserialize;

use crate::error::{ImportError, Result};

/// The maximum directory depth at which `find_vocabulary` searches.
const MAX_SEARCH_DEPTH: usize = 5;

#[derive(Deserialize)]
struct VocabularyFile {
    #[serde(rename = "wtoi")]
    ids_by_word: BTreeMap<String, usize>,
}

/// Reads the vocabulary at `vocabulary_path`, which must have `expected_size` entries, including the reserved tokens.
pub(super) fn read_vocabulary(vocabulary_path: &Path, expected_size: usize) -> Result<Vocabulary> {
    let json_bytes =
        std::fs::read(vocabulary_path).map_err(|error| FileError::Io(error).with_path(vocabulary_path))?;
    let vocabulary_file: VocabularyFile = serde_json::from_slice(&json_bytes)
        .map_err(|error| ImportError::InvalidVocabulary(error).with_path(vocabulary_path))?;
    let vocabulary_size = vocabulary_file.ids_by_word.len();
    if vocabulary_size != expected_size {
        return Err(ImportError::VocabularySizeMismatch { expected_size, actual_size: vocabulary_size }
            .with_path(vocabulary_path));
    }
    let words_by_id: BTreeMap<usize, String> =
        vocabulary_file.ids_by_word.into_iter().map(|(word, token_id)| (token_id, word)).collect();
    if !words_by_id.keys().copied().eq(0..vocabulary_size) {
        return Err(ImportError::NonConsecutiveIds { vocabulary_size }.with_path(vocabulary_path));
    }
    Ok(words_by_id.into_values().skip(Vocabulary::RESERVED_ID_COUNT).collect::<Vec<_>>().into())
}

/// Searches `search_directory` recursively for a unique vocabulary with `expected_size` entries.
///
/// If there are vocabulary files but none is valid, returns the error of the first file.
pub(super) fn find_vocabulary(search_directory: &Path, expected_size: usize) -> Result<Vocabulary> {
    let candidate_paths = list_vocabulary_paths(search_directory);
    let mut read_results: Vec<_> =
        candidate_paths.iter().map(|path| read_vocabulary(path, expected_size)).collect();
    let vocabularies: Vec<_> = read_results.iter().flatten().collect();
    if vocabularies.windows(2).any(|vocabulary_pair| vocabulary_pair[0] != vocabulary_pair[1]) {
        let vocabulary_paths = candidate_paths
            .into_iter()
            .zip(&read_results)
            .filter_map(|(path, result)| result.is_ok().then_some(path))
            .collect();
        return Err(ImportError::AmbiguousVocabulary { vocabulary_paths }.with_path(search_directory));
    }
    read_results.sort_by_key(Result::is_err);
    read_results
        .into_iter()
        .next()
        .unwrap_or_else(|| Err(ImportError::VocabularyNotFound.with_path(search_directory)))
}

fn list_vocabulary_paths(search_directory: &Path) -> Vec<PathBuf> {
    let directory_entries = WalkBuilder::new(search_directory)
        .standard_filters(false)
        .follow_links(true)
        .max_depth(Some(MAX_SEARCH_DEPTH))
        .sort_by_file_name(|left_name, right_name| left_name.cmp(right_name))
        .build();
    directory_entries.flatten().map(DirEntry::into_path).filter(|path| is_vocabulary_file(path)).collect()
}

fn is_vocabulary_file(path: &Path) -> bool {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    file_name.contains("_info_") && file_name.ends_with(".json")
}
