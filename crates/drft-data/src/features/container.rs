//! The interface that every feature file format implements.

use super::array::{ArrayDescriptor, RawArray};
use crate::Result;

/// A file that contains named arrays.
pub(super) trait ArrayContainer: Send + Sync {
    /// Returns the descriptor of every array, reading only headers.
    fn list_arrays(&self) -> Result<Vec<ArrayDescriptor>>;
    /// Reads the bytes of `array`. The caller must first validate its size with `ArrayDescriptor::resolve_shape`.
    fn read_array(&self, array: &ArrayDescriptor) -> Result<RawArray>;
}
