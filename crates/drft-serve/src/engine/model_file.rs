//! The location of the fine-tuned model, its backups, and its migration from the cache directory of earlier releases.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use drft_base::write_atomically;

/// Returns the path of the model that is fine-tuned on `label_table_path`: `labels.model.safetensors` for `labels.csv`.
pub fn get_model_path(label_table_path: &Path) -> PathBuf {
    label_table_path.with_extension("model.safetensors")
}

/// Returns the path at which earlier releases stored the model for `label_table_path` and `checkpoint_path`.
pub fn get_legacy_model_path(
    cache_directory: &Path,
    label_table_path: &Path,
    checkpoint_path: Option<&Path>,
) -> PathBuf {
    let hash_hex = blake3::hash(format!("{label_table_path:?} {checkpoint_path:?}").as_bytes()).to_hex();
    cache_directory.join("tuned").join(format!("{}.safetensors", &hash_hex[..32]))
}

/// Moves `source_path` to `model_path`, which may be on another file system. `model_path` is replaced atomically.
pub fn move_model(source_path: &Path, model_path: &Path) -> io::Result<()> {
    let model_bytes = std::fs::read(source_path)?;
    write_atomically(model_path, |writer| writer.write_all(&model_bytes))?;
    // The model is saved, so a source that cannot be removed is not an error.
    let _ = std::fs::remove_file(source_path);
    Ok(())
}

/// Renames `model_path` to the first unused name of the form `labels.model.backup-N.safetensors`. Returns the new path.
pub fn rename_model_to_backup(model_path: &Path) -> io::Result<PathBuf> {
    let mut backup_number = 1_usize;
    loop {
        let backup_path = model_path.with_extension(format!("backup-{backup_number}.safetensors"));
        // Exclusive creation reserves the name, so that the rename cannot replace another process's backup.
        match File::create_new(&backup_path) {
            Ok(placeholder_file) => drop(placeholder_file),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                backup_number += 1;
                continue;
            }
            Err(error) => return Err(error),
        }
        if let Err(error) = std::fs::rename(model_path, &backup_path) {
            let _ = std::fs::remove_file(&backup_path);
            return Err(error);
        }
        return Ok(backup_path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legacy_path_is_keyed_by_table_and_checkpoint() {
        let hash_hex = blake3::hash(br#""/videos/labels.csv" Some("checkpoint")"#).to_hex();
        let legacy_model_path = get_legacy_model_path(
            Path::new("cache"),
            Path::new("/videos/labels.csv"),
            Some(Path::new("checkpoint")),
        );
        assert_eq!(legacy_model_path, PathBuf::from(format!("cache/tuned/{}.safetensors", &hash_hex[..32])));
    }

    #[test]
    fn source_is_removed_only_after_a_successful_move() {
        let temporary_directory = tempfile::tempdir().unwrap();
        let source_path = temporary_directory.path().join("legacy.safetensors");
        std::fs::write(&source_path, "weights").unwrap();
        assert!(
            move_model(&source_path, &temporary_directory.path().join("missing/model.safetensors")).is_err()
        );
        move_model(&source_path, &get_model_path(&temporary_directory.path().join("labels.csv"))).unwrap();
        assert_eq!(
            std::fs::read(temporary_directory.path().join("labels.model.safetensors")).unwrap(),
            b"weights"
        );
        assert!(!source_path.exists());
    }
}
