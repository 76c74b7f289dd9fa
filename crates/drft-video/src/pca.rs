//! Principal component analysis of features. The paper reduces C3D's 4096 channels to 500.

use std::collections::BTreeMap;
use std::path::Path;

use burn::prelude::*;
use drft_base::{Features, derive_seed};
use drft_nn::file::{FileFormat, NamedTensor, StoragePrecision, TensorFile, write_tensors};
use drft_nn::{check_range, ops};
use nalgebra::DMatrix;

use crate::error::{Error, Result};

const PCA_FILE_FORMAT: FileFormat = FileFormat { metadata_key: "drft.pca", version: 1 };
/// The number of subspace iterations. Only the subspace has to converge, not the individual components.
const SUBSPACE_ITERATION_COUNT: usize = 20;

/// A projection onto principal components for each stream.
#[derive(Clone, Debug, Default)]
pub struct Pca {
    projections_by_stream: BTreeMap<String, PcaProjection>,
}

#[derive(Clone, Debug)]
struct PcaProjection {
    /// `[1, in]`.
    mean: Tensor<2>,
    /// `[in, out]`.
    components: Tensor<2>,
}

impl Pca {
    /// Fits `component_count` principal components to `sample_features`, which holds rows of the stream `stream_name`.
    pub fn fit_components(
        &mut self,
        stream_name: &str,
        sample_features: &Features,
        component_count: usize,
    ) -> Result<()> {
        let row_count = sample_features.rows();
        let dim = sample_features.dim();
        check_range(
            &format!("the number of components for {row_count} rows of {stream_name}"),
            component_count,
            1..=dim.min(row_count - 1),
        )?;
        let rows = create_matrix(sample_features.values(), dim);
        let mean = rows.clone().mean_dim(0);
        let centered_rows = rows - mean.clone();
        let covariance = centered_rows.clone().transpose().matmul(centered_rows) / row_count as f64;
        let components = compute_dominant_subspace(&covariance, component_count).transpose();
        self.projections_by_stream.insert(stream_name.into(), PcaProjection { mean, components });
        Ok(())
    }

    /// Projects `features` onto the components that were fitted to `stream_name`.
    pub fn project_features(&self, stream_name: &str, features: &Features) -> Result<Features> {
        let dim = features.dim();
        let PcaProjection { mean, components } = self
            .projections_by_stream
            .get(stream_name)
            .filter(|projection| projection.mean.dims() == [1, dim])
            .ok_or_else(|| Error::PcaNotFitted { stream_name: stream_name.into(), channel_count: dim })?;
        let [_, component_count] = components.dims();
        let projected_rows =
            (create_matrix(features.values(), dim) - mean.clone()).matmul(components.clone());
        Features::new(ops::copy_to_host(projected_rows), component_count)
            .map_err(|cause| Error::InvalidProjection { stream_name: stream_name.into(), cause })
    }

    /// Writes the projections atomically to the safetensors file `path`.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut shapes_by_stream = BTreeMap::new();
        let mut tensors = Vec::new();
        for (stream_name, PcaProjection { mean, components }) in &self.projections_by_stream {
            shapes_by_stream.insert(stream_name, components.dims());
            for (tensor_name, tensor) in [("mean", mean), ("components", components)] {
                tensors.push(NamedTensor {
                    name: format!("{stream_name}.{tensor_name}"),
                    dims: tensor.dims().into(),
                    values: tensor.clone().reshape([-1]),
                });
            }
        }
        Ok(write_tensors(path, PCA_FILE_FORMAT, &shapes_by_stream, &tensors, StoragePrecision::F32)?)
    }

    /// Reads a file written by [`save`](Self::save).
    pub fn load(path: &Path) -> Result<Self> {
        let (tensor_file, shapes_by_stream): (_, BTreeMap<String, [usize; 2]>) =
            TensorFile::open(path, PCA_FILE_FORMAT)?;
        let mut projections_by_stream = BTreeMap::new();
        for (stream_name, [dim, component_count]) in shapes_by_stream {
            let read_matrix = |tensor_name: &str, dims: [usize; 2]| {
                tensor_file
                    .read_tensor(&format!("{stream_name}.{tensor_name}"), &dims, &Device::flex())
                    .map(|values| values.reshape(dims))
            };
            let mean = read_matrix("mean", [1, dim])?;
            let components = read_matrix("components", [dim, component_count])?;
            projections_by_stream.insert(stream_name, PcaProjection { mean, components });
        }
        Ok(Self { projections_by_stream })
    }
}

/// Copies the row-major `values` into a CPU tensor with `column_count` columns.
fn create_matrix(values: &[f32], column_count: usize) -> Tensor<2> {
    let dims = [values.len() / column_count, column_count];
    Tensor::from_data(TensorData::new(values.to_vec(), dims), &Device::flex())
}

/// Returns `[component_count, dim]` orthonormal rows that span the dominant eigenvectors of `covariance`.
///
/// This is subspace iteration from a seeded random basis (Halko et al., 2011). Between multiplications, an LU
/// decomposition maintains a well-conditioned basis at about a quarter of the cost of QR. Only the final basis
/// is orthonormalized.
fn compute_dominant_subspace(covariance: &Tensor<2>, component_count: usize) -> Tensor<2> {
    let [dim, _] = covariance.dims();
    // nalgebra is column-major, so its `dim × component_count` matrix has the layout of the transposed tensor.
    let apply_covariance = |basis: &DMatrix<f32>| {
        let product = create_matrix(basis.as_slice(), dim).matmul(covariance.clone());
        DMatrix::<f32>::from_vec(dim, component_count, ops::copy_to_host(product))
    };
    let random_values: Vec<f32> = (0..component_count * dim)
        .map(|element_index| derive_seed(0, element_index as u64) as i32 as f32 / i32::MAX as f32)
        .collect();
    let mut basis = DMatrix::<f32>::from_vec(dim, component_count, random_values);
    for _ in 1..SUBSPACE_ITERATION_COUNT {
        let decomposition = apply_covariance(&basis).lu();
        basis = decomposition.l();
        decomposition.p().inv_permute_rows(&mut basis);
    }
    create_matrix(apply_covariance(&basis).qr().q().as_slice(), dim)
}
