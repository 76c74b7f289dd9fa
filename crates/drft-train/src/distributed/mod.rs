//! Data-parallel execution across the ranks of an MPI job.

#[cfg(feature = "mpi")]
#[path = "with_mpi.rs"]
mod backend;
#[cfg(not(feature = "mpi"))]
#[path = "without_mpi.rs"]
mod backend;
mod cpu_binding;
mod gradients;

use burn::optim::GradientsParams;
use burn::prelude::*;
use drft_core::ops;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::cpu_binding::{CpuBindingWarning, check_cpu_binding};
use self::gradients::{flatten_gradients, unflatten_gradients};
use crate::Error;

/// Environment variables of which an MPI launcher sets at least one.
const LAUNCHER_ENV_VARS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"];
/// Environment variables that hold the number of launched processes, in order of precedence.
const WORLD_SIZE_ENV_VARS: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];

/// This process's rank in `MPI_COMM_WORLD`, and the communicator's collective operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct World {
    /// This process's rank, starting at 0. Only rank 0 writes the run directory.
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    /// This process's rank among those on the same node, which selects its GPU.
    pub local_rank: usize,
}

impl World {
    /// A world of one rank, which does not use MPI.
    pub const SINGLE_PROCESS: Self = Self { rank: 0, size: 1, local_rank: 0 };

    /// Runs `job` as one rank of the MPI job that launched this process, or as a single process if there is no
    /// such job. Call it at most once in a process.
    ///
    /// In a single process, an error of `job` is returned. In an MPI job, the error is passed to `report_error`
    /// and then `MPI_Abort` terminates all ranks, which would otherwise block in their next collective
    /// operation. A panic in `job` also terminates all ranks.
    pub fn run_job<T, E: From<Error>>(
        job: impl FnOnce(Self) -> Result<T, E>,
        report_error: impl FnOnce(E),
    ) -> Result<T, E> {
        let world_size_text =
            WORLD_SIZE_ENV_VARS.iter().find_map(|variable_name| std::env::var(variable_name).ok());
        let has_launcher =
            LAUNCHER_ENV_VARS.iter().any(|variable_name| std::env::var_os(variable_name).is_some());
        if !has_launcher || world_size_text.as_deref() == Some("1") {
            job(Self::SINGLE_PROCESS)
        } else {
            Ok(backend::run_job(job, report_error)?)
        }
    }

    /// Returns this rank's shard of `items`. Shards are contiguous, and differ in length by at most 1.
    pub fn select_shard<T>(self, items: &[T]) -> &[T] {
        let start_index = items.len() * self.rank / self.size;
        let end_index = items.len() * (self.rank + 1) / self.size;
        &items[start_index..end_index]
    }

    /// Returns every rank's `value` in rank order, transferred as JSON. All ranks must call it.
    pub fn all_gather<T: Serialize + DeserializeOwned>(self, value: T) -> Vec<T> {
        if self.size == 1 {
            return vec![value];
        }
        let json_lines = backend::all_gather_bytes(format!("{}\n", serde_json::json!(value)).as_bytes());
        let values = serde_json::Deserializer::from_slice(&json_lines).into_iter();
        values.map(|value| value.expect("the JSON from every rank must deserialize as T")).collect()
    }

    /// Returns rank 0's `value`. All ranks must call it.
    pub(crate) fn broadcast_value<T: Serialize + DeserializeOwned>(self, value: T) -> T {
        self.all_gather(value).swap_remove(0)
    }

    /// Averages `gradients` and the running statistics of `module` over the ranks, in one all-reduce. All ranks
    /// must call it.
    pub fn average_gradients<M: Module>(self, module: M, gradients: GradientsParams) -> (M, GradientsParams) {
        if self.size == 1 {
            return (module, gradients);
        }
        let local_tensor_data = flatten_gradients(&module, &gradients).into_data();
        let local_values =
            local_tensor_data.as_slice::<f32>().expect("the flattened gradients must have dtype f32");
        let gradient_sums = ops::build_tensor([local_values.len()], &Device::flex(), |gradient_sums| {
            backend::all_reduce_sum(local_values, gradient_sums)
        });
        let gradient_means =
            (gradient_sums / self.size as f32).to_device(&module.devices()[0].clone().without_autodiff());
        unflatten_gradients(module, gradients, gradient_means)
    }
}
