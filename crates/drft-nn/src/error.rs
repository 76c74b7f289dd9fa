//! Errors from opening a device, reading a checkpoint or validating a setting.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::Backend;

/// A result whose error type defaults to this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from opening a device, reading or writing a checkpoint, or validating a setting.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    FileOperationFailed { path: PathBuf, cause: FileError },
    #[error("{name} must be from {min} to {max}, not {value}")]
    OutOfRange { name: String, value: String, min: String, max: String },
    #[error("unknown device {name:?}; expected cpu, wgpu, cuda or ndarray")]
    UnknownBackend { name: String },
    #[error("device {backend} is not available: {cause}")]
    DeviceUnavailable { backend: Backend, cause: DeviceError },
}

/// An error from opening a backend's device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DeviceError {
    #[error("this build does not include it; rebuild with the cargo feature \"{feature}\"")]
    FeatureDisabled { feature: String },
    #[error("no Vulkan, Metal or DirectX 12 adapter was found")]
    AdapterNotFound,
    #[error("no NVIDIA driver or GPU was found")]
    CudaGpuNotFound,
    #[error(
        "the CUDA toolkit's nvvm/libdevice/libdevice.10.bc was not found; install the toolkit, or set CUDA_PATH"
    )]
    MissingLibdevice,
    #[error("only GPUs compute in f16")]
    HalfPrecisionRequiresGpu,
    #[error("the device cannot be configured for f16: {reason}")]
    HalfPrecisionSetupFailed { reason: String },
    #[error("the GPU does not support f16")]
    HalfPrecisionUnsupported,
}

/// An error from reading or writing a model file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("invalid or truncated safetensors file: {0}")]
    InvalidSafetensors(String),
    #[error("not a drft file: the metadata has no {0:?} entry")]
    MissingMetadata(&'static str),
    #[error("format version is {actual}, but this drft supports versions up to {max_version}; upgrade drft")]
    UnsupportedVersion { actual: u64, max_version: u64 },
    #[error("checksum mismatch: the file is corrupt; copy or download it again")]
    ChecksumMismatch,
    #[error("{0}")]
    MalformedContent(String),
    #[error("tensor {0} is missing")]
    MissingTensor(String),
    #[error("tensor {name} has shape {actual:?}, expected {expected:?}")]
    ShapeMismatch { name: String, expected: Vec<usize>, actual: Vec<usize> },
    #[error("tensor {name} has dtype {actual}, expected {expected}")]
    UnsupportedDtype { name: String, expected: &'static str, actual: String },
    #[error("tensor {0} has values that are not finite, or that overflow the selected precision")]
    NonFiniteValues(String),
}

impl FileError {
    /// Converts this error into an [`Error::FileOperationFailed`] for the file at `path`.
    pub fn with_path(self, path: &Path) -> Error {
        Error::FileOperationFailed { path: path.into(), cause: self }
    }
}

/// Returns [`Error::OutOfRange`] for the setting `setting_name` if `value` is NaN or outside `valid_range`.
pub fn check_range<T: PartialOrd + Display>(
    setting_name: &str,
    value: T,
    valid_range: RangeInclusive<T>,
) -> Result<()> {
    if valid_range.contains(&value) {
        return Ok(());
    }
    Err(Error::OutOfRange {
        name: setting_name.into(),
        value: value.to_string(),
        min: valid_range.start().to_string(),
        max: valid_range.end().to_string(),
    })
}
