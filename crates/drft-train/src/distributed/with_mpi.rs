//! The calls into the MPI library.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::World;
use crate::{Error, Result};

const ERROR_EXIT_CODE: i32 = 1;
/// The exit code that the Rust runtime uses for a panic.
const PANIC_EXIT_CODE: i32 = 101;

/// Initializes MPI, runs `job` and finalizes MPI. Aborts all ranks if `job` fails or panics.
pub(super) fn run_job<T, E>(
    job: impl FnOnce(World) -> Result<T, E>,
    report_error: impl FnOnce(E),
) -> Result<T> {
    // MPI calls never overlap, but any worker thread of the CPU backend may make them.
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Serialized).ok_or(Error::MpiAlreadyInitialized)?;
    let communicator = universe.world();
    let world = World {
        rank: communicator.rank() as usize,
        size: communicator.size() as usize,
        local_rank: communicator.split_shared(communicator.rank()).rank() as usize,
    };
    // Dropping `universe` calls MPI_Finalize, which waits for all ranks, so only a successful rank may return.
    match catch_unwind(AssertUnwindSafe(|| job(world).map_err(report_error))) {
        Ok(Ok(job_output)) => Ok(job_output),
        Ok(Err(())) => communicator.abort(ERROR_EXIT_CODE),
        Err(_) => communicator.abort(PANIC_EXIT_CODE),
    }
}

/// Writes the elementwise sum of every rank's `local_values` to `sums`.
pub(super) fn all_reduce_sum(local_values: &[f32], sums: &mut [f32]) {
    SimpleCommunicator::world().all_reduce_into(local_values, sums, SystemOperation::sum());
}

/// Returns the concatenation of every rank's `local_bytes`, in rank order.
pub(super) fn all_gather_bytes(local_bytes: &[u8]) -> Vec<u8> {
    let communicator = SimpleCommunicator::world();
    let mut byte_counts = vec![0; communicator.size() as usize];
    communicator.all_gather_into(&(local_bytes.len() as mpi::Count), &mut byte_counts[..]);
    let byte_offsets: Vec<_> = (0..byte_counts.len()).map(|rank| byte_counts[..rank].iter().sum()).collect();
    let mut gathered_bytes = vec![0; byte_counts.iter().sum::<mpi::Count>() as usize];
    communicator.all_gather_varcount_into(
        local_bytes,
        &mut PartitionMut::new(&mut gathered_bytes[..], byte_counts, byte_offsets),
    );
    gathered_bytes
}
