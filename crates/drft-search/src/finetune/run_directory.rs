use std::io;
use std::path::{Path, PathBuf};

use drft_base::{read_text, write_atomically};

use crate::error::{DirectoryConflict, Error, Result};

/// The name of the file that stores the canonical path of the run's label file.
const LABEL_PATH_FILE_NAME: &str = "labels.path";
/// The model's file name, which runs on a dataset also use.
const MODEL_FILE_NAME: &str = "best.safetensors";

/// The run directory of a model that is fine-tuned on one label file. Later runs on that file reuse it.
#[derive(Clone, Debug)]
pub struct TuningRun {
    directory: PathBuf,
}

fn format_canonical_path(path: &Path) -> io::Result<String> {
    Ok(path.canonicalize()?.display().to_string())
}

impl TuningRun {
    /// Returns whether `directory` is the run directory of a fine-tuned model.
    pub fn is_run_directory(directory: &Path) -> bool {
        directory.join(LABEL_PATH_FILE_NAME).is_file()
    }

    /// Returns whether `directory` is the run directory for the label file at `label_path`.
    pub fn is_trained_on(directory: &Path, label_path: &Path) -> bool {
        let stored_path = read_text(&directory.join(LABEL_PATH_FILE_NAME));
        stored_path
            .is_ok_and(|stored_path| format_canonical_path(label_path).is_ok_and(|path| path == stored_path))
    }

    /// Assigns `directory` to the label file at `label_path`. The directory must be missing, empty, or already
    /// assigned to that file.
    pub fn claim_directory(directory: &Path, label_path: &Path) -> Result<Self> {
        let label_path = format_canonical_path(label_path).map_err(Error::from_io(label_path))?;
        let record_path = directory.join(LABEL_PATH_FILE_NAME);
        std::fs::create_dir_all(directory).map_err(Error::from_io(directory))?;
        let mut entries = std::fs::read_dir(directory).map_err(Error::from_io(directory))?.flatten();
        let has_other_files = entries.any(|entry| {
            entry.file_name() != LABEL_PATH_FILE_NAME
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        let conflict = match read_text(&record_path) {
            Ok(stored_path) if stored_path == label_path => None,
            Ok(stored_path) => Some(DirectoryConflict::LabelFileMismatch { label_path: stored_path }),
            Err(_) => Some(DirectoryConflict::NonEmptyDirectory),
        };
        if let Some(conflict) = conflict.filter(|_| has_other_files) {
            return Err(Error::DirectoryInUse { directory: directory.into(), conflict });
        }
        write_atomically(&record_path, |writer| writer.write_all(label_path.as_bytes()))
            .map_err(Error::from_io(&record_path))?;
        Ok(Self { directory: directory.into() })
    }

    /// Returns the path of the model file in the run directory.
    pub fn get_model_path(&self) -> PathBuf {
        self.directory.join(MODEL_FILE_NAME)
    }
}
