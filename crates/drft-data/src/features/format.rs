//! Detects the format of a feature file, and opens it as an [`ArrayContainer`].

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use super::container::ArrayContainer;
use super::hdf5::{Hdf5Container, has_signature_after_user_block};
use super::numpy::{NpyContainer, NpzContainer};
use super::safetensors::SafetensorsContainer;
use super::torch::{TorchContainer, find_pickle_entry};
use crate::{ErrorCause, Result};

const FEATURE_EXTENSIONS: [&str; 8] = ["npy", "npz", "pt", "pth", "safetensors", "h5", "hdf5", "hdf"];
/// The extensions of workbooks that are zip archives, and therefore have the same signature as `.npz` files.
const WORKBOOK_EXTENSIONS: [&str; 4] = ["xlsx", "xlsm", "ods", "numbers"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FeatureFormat {
    Npy,
    Zip,
    LegacyTorch,
    Safetensors,
    Hdf5,
    LfsPointer,
}

impl FeatureFormat {
    /// Detects the format from the signature of the file at `path`, because published files often have incorrect extensions.
    pub fn detect_file_format(path: &Path) -> Result<Option<Self>> {
        let mut file_prefix = Vec::with_capacity(32);
        let mut file = File::open(path)?;
        (&file).take(32).read_to_end(&mut file_prefix)?;
        Ok(match &file_prefix[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [0x89, b'H', b'D', b'F', ..] => Some(Self::Hdf5),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Self::Safetensors),
            [0x80, 2..=5, ..] => Some(Self::LegacyTorch),
            bytes if bytes.starts_with(b"version https://git-lfs") => Some(Self::LfsPointer),
            _ => has_signature_after_user_block(&mut file)?.then_some(Self::Hdf5),
        })
    }
}

pub(super) fn open_container(path: &Path) -> Result<Box<dyn ArrayContainer>> {
    Ok(match FeatureFormat::detect_file_format(path)? {
        Some(FeatureFormat::Npy) => Box::new(NpyContainer::new(path)),
        Some(FeatureFormat::Zip) => {
            let archive = zip::ZipArchive::new(BufReader::new(File::open(path)?))
                .map_err(|error| ErrorCause::InvalidZip(error.into()))?;
            match find_pickle_entry(&archive) {
                Some(_) => Box::new(TorchContainer::open(path)?),
                None => Box::new(NpzContainer::new(archive)),
            }
        }
        Some(FeatureFormat::LegacyTorch) => Box::new(TorchContainer::open(path)?),
        Some(FeatureFormat::Safetensors) => Box::new(SafetensorsContainer::open(path)?),
        Some(FeatureFormat::Hdf5) => Box::new(Hdf5Container::open(path)?),
        Some(FeatureFormat::LfsPointer) => return Err(ErrorCause::UnresolvedGitLfsPointer.into()),
        None => return Err(ErrorCause::UnknownFeatureFormat.into()),
    })
}

/// Returns whether the file at `path` has the extension or the signature of a feature file.
pub fn is_feature_file(path: &Path) -> bool {
    has_feature_extension(path)
        || (!has_extension(path, &WORKBOOK_EXTENSIONS)
            && FeatureFormat::detect_file_format(path).is_ok_and(|format| format.is_some()))
}

pub(super) fn has_feature_extension(path: &Path) -> bool {
    has_extension(path, &FEATURE_EXTENSIONS)
}

fn has_extension(path: &Path, accepted_extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| {
        accepted_extensions
            .iter()
            .any(|accepted_extension| extension.eq_ignore_ascii_case(accepted_extension))
    })
}
