//! Runs a subcommand on every MPI rank.

use anyhow::Result;
use drft_train::{World, check_cpu_binding};

use crate::output;

/// Runs `job` on this process's rank. If `world.size` exceeds 1, an error is printed and aborts all ranks.
pub fn run_job_on_all_ranks<T>(job: impl FnOnce(World) -> Result<T>) -> Result<T> {
    if let Some(warning) = check_cpu_binding() {
        output::print_note(warning);
    }
    World::run_job(job, output::print_error)
}
