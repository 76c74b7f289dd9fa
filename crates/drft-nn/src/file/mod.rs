//! Checkpoint loading and saving.
//!
//! - [`Checkpoint`] reads tensors by name from a safetensors or `torch.save` file, and [`ModuleLoader`]
//!   resolves names relative to a submodule. The pretrained networks load their weights through these.
//! - [`write_tensors`] and [`TensorFile::open`] write and read drft's own files: safetensors with a versioned
//!   JSON header and a checksum.

mod checkpoint;
mod header;
mod loader;
mod named_tensor;
mod read;
#[cfg(feature = "pytorch")]
mod torch;
mod write;

pub use checkpoint::Checkpoint;
pub use header::FileFormat;
pub use loader::ModuleLoader;
pub use named_tensor::{NamedTensor, collect_shapes, collect_tensors, replace_tensors};
pub use read::{MappedTensor, TensorFile};
#[cfg(feature = "pytorch")]
pub use torch::TorchFile;
pub use write::{StoragePrecision, write_tensors};

/// Opens the safetensors or `torch.save` file at `path`. The format is detected from the content.
#[cfg(feature = "pytorch")]
pub fn open_checkpoint(path: &std::path::Path) -> crate::Result<Box<dyn Checkpoint>> {
    if read::has_safetensors_signature(path) {
        Ok(Box::new(TensorFile::open_without_header(path)?))
    } else {
        Ok(Box::new(TorchFile::open(path)?))
    }
}
