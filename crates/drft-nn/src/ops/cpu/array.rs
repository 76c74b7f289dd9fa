//! The tensor type that the CPU kernels read and write.

use std::ops::Deref;

use burn::Tensor;
use burn::backend::Flex;
use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::{DType, Shape};
use ndarray::{ArrayView, ArrayViewMut, Dimension, IntoDimension};
use rayon::prelude::*;

use super::{TASK_CHUNK_LEN, memory};

/// A contiguous, copy-on-write f32 tensor outside the autodiff graph.
#[derive(Clone)]
pub struct CpuArray {
    pub tensor: FlexTensor,
    /// True if the array came from a kernel input that requires a gradient.
    pub requires_grad: bool,
}

impl CpuArray {
    /// Allocates an array of shape `dims` with unspecified values. The caller must overwrite every element.
    pub fn allocate(dims: &[usize]) -> Self {
        let bytes = memory::allocate_floats(dims.iter().product());
        Self::from(FlexTensor::new(bytes, Layout::contiguous(Shape::from(dims.to_vec())), DType::F32))
    }

    /// Copies `values` into a new array of shape `dims`.
    pub fn from_slice(values: &[f32], dims: &[usize]) -> Self {
        let mut array = Self::allocate(dims);
        array
            .values_mut()
            .par_chunks_mut(TASK_CHUNK_LEN)
            .zip(values.par_chunks(TASK_CHUNK_LEN))
            .for_each(|(destination, source)| destination.copy_from_slice(source));
        array
    }

    /// Detaches `tensor`, which must be on the CPU backend, from the autodiff graph and wraps its values.
    pub fn from_tensor<const D: usize>(tensor: Tensor<D>) -> Self {
        tensor
            .without_autodiff()
            .try_into_primitive::<Flex>()
            .expect("all inputs of a CPU kernel are on the CPU backend")
            .into()
    }

    pub fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.tensor)
    }

    pub fn shape(&self) -> &[usize] {
        self.tensor.layout().shape().as_slice()
    }

    pub fn dims<const D: usize>(&self) -> [usize; D] {
        self.tensor.layout().shape().dims()
    }

    /// Returns the length of the last axis.
    pub fn get_last_axis_len(&self) -> usize {
        self.shape().last().copied().unwrap_or(1)
    }

    /// Returns the values for writing. The buffer is copied first if it is shared.
    pub fn values_mut(&mut self) -> &mut [f32] {
        if !self.tensor.is_unique() {
            *self = Self::from_slice(self, self.shape());
        }
        let start_offset = self.tensor.layout().start_offset();
        let element_count = self.len();
        &mut self.tensor.storage_mut()[start_offset..][..element_count]
    }

    /// Returns a view of shape `dims`, which must have the same element count as the array.
    pub fn view<D: Dimension>(&self, dims: impl IntoDimension<Dim = D>) -> ArrayView<'_, f32, D> {
        let dims = dims.into_dimension();
        assert_eq!(dims.size(), self.len(), "cannot view a tensor of shape {:?} as {dims:?}", self.shape());
        ArrayView::from_shape(dims, self).expect("`dims.size()` equals the element count of the array")
    }

    /// Returns a mutable view of shape `dims`, which must have the same element count as the array.
    pub fn view_mut<D: Dimension>(&mut self, dims: impl IntoDimension<Dim = D>) -> ArrayViewMut<'_, f32, D> {
        let dims = self.view(dims).raw_dim();
        ArrayViewMut::from_shape(dims, self.values_mut())
            .expect("`dims.size()` equals the element count of the array")
    }
}

impl From<FlexTensor> for CpuArray {
    fn from(tensor: FlexTensor) -> Self {
        let tensor = if tensor.is_contiguous() { tensor } else { tensor.to_contiguous() };
        Self { tensor, requires_grad: false }
    }
}

impl Deref for CpuArray {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.tensor.as_slice().expect("a CpuArray is contiguous f32")
    }
}
