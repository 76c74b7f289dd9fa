//! Stubs for builds without the `mpi` feature, in which `World::size` is always 1.

use super::World;
use crate::{Error, Result};

pub(super) fn run_job<T, E>(
    _job: impl FnOnce(World) -> Result<T, E>,
    _report_error: impl FnOnce(E),
) -> Result<T> {
    Err(Error::MpiUnavailable)
}

pub(super) fn all_reduce_sum(_local_values: &[f32], _sums: &mut [f32]) {
    unreachable!("all_reduce_sum requires world.size > 1, which requires the `mpi` feature")
}

pub(super) fn all_gather_bytes(_local_bytes: &[u8]) -> Vec<u8> {
    unreachable!("all_gather_bytes requires world.size > 1, which requires the `mpi` feature")
}
