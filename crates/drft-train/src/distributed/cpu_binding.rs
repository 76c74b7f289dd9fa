//! Detects CPUs that are idle because of Open MPI's default process binding.
//!
//! Without an explicit policy, `mpirun` binds each rank of a job with one or two ranks to a single core. The
//! thread pool is sized from the affinity mask, so such a rank computes on one core of the node.

use std::fmt;

/// Environment variables that are set if the user chose a binding, a mapping or a CPU set.
const EXPLICIT_POLICY_ENV_VARS: [&str; 6] = [
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_hwloc_base_cpu_set",
    "OMPI_MCA_rmaps_base_mapping_policy",
    "PRTE_MCA_hwloc_default_binding_policy",
    "PRTE_MCA_hwloc_default_cpu_list",
    "PRTE_MCA_rmaps_default_mapping_policy",
];

/// A warning that the launcher's default binding restricts each rank to fewer CPUs than its node can provide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuBindingWarning {
    /// The number of logical CPUs to which this rank is bound.
    pub bound_cpu_count: usize,
    /// The launcher's number of logical CPUs, divided by the number of ranks on the node.
    pub available_cpu_count: usize,
}

impl fmt::Display for CpuBindingWarning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bound_cpu_count, available_cpu_count } = self;
        write!(
            formatter,
            "Open MPI bound each rank to {bound_cpu_count} of the {available_cpu_count} CPUs available to it; to \
             use them all, start the job with `mpirun --bind-to none -x RAYON_NUM_THREADS={available_cpu_count}`"
        )
    }
}

/// Returns a warning if Open MPI's default binding leaves CPUs of this node idle.
///
/// Only local rank 0 of each node returns the warning. Returns `None` outside Open MPI and on systems without
/// Linux's `/proc`.
pub fn check_cpu_binding() -> Option<CpuBindingWarning> {
    if read_integer_env_var("OMPI_COMM_WORLD_LOCAL_RANK")? != 0 {
        return None;
    }
    let parent_process_id = read_process_status("self", "PPid:")?;
    let binding = CpuBinding {
        bound_cpu_count: count_allowed_cpus("self")?,
        launcher_cpu_count: count_allowed_cpus(&parent_process_id)?,
        local_rank_count: read_integer_env_var("OMPI_COMM_WORLD_LOCAL_SIZE")?,
        // Rayon treats `RAYON_NUM_THREADS=0` as unset.
        requested_thread_count: read_integer_env_var("RAYON_NUM_THREADS")
            .filter(|&thread_count| thread_count > 0),
        has_explicit_policy: EXPLICIT_POLICY_ENV_VARS
            .iter()
            .any(|variable_name| std::env::var_os(variable_name).is_some()),
    };
    binding.detect_idle_cpus()
}

#[derive(Clone, Copy)]
struct CpuBinding {
    bound_cpu_count: usize,
    /// The size of the parent process's affinity mask, which reflects cgroup and scheduler limits.
    launcher_cpu_count: usize,
    local_rank_count: usize,
    requested_thread_count: Option<usize>,
    has_explicit_policy: bool,
}

impl CpuBinding {
    fn detect_idle_cpus(self) -> Option<CpuBindingWarning> {
        let available_cpu_count = self.launcher_cpu_count.checked_div(self.local_rank_count)?;
        let usable_cpu_count = available_cpu_count.min(self.requested_thread_count.unwrap_or(usize::MAX));
        if self.has_explicit_policy || usable_cpu_count <= self.bound_cpu_count {
            return None;
        }
        Some(CpuBindingWarning { bound_cpu_count: self.bound_cpu_count, available_cpu_count })
    }
}

fn read_integer_env_var(variable_name: &str) -> Option<usize> {
    std::env::var(variable_name).ok()?.parse().ok()
}

/// Returns the value of the line that starts with `field_prefix` in `/proc/{process_id}/status`.
fn read_process_status(process_id: &str, field_prefix: &str) -> Option<String> {
    let status_text = std::fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    status_text.lines().find_map(|line| line.strip_prefix(field_prefix)).map(|value| value.trim().to_owned())
}

fn count_allowed_cpus(process_id: &str) -> Option<usize> {
    count_listed_cpus(&read_process_status(process_id, "Cpus_allowed_list:")?)
}

/// Returns the number of CPUs in a list such as `0-3,8`, or `None` if `cpu_list` is malformed.
fn count_listed_cpus(cpu_list: &str) -> Option<usize> {
    let mut cpu_count = 0;
    for cpu_range in cpu_list.split(',') {
        let (first_cpu_id, last_cpu_id) = cpu_range.split_once('-').unwrap_or((cpu_range, cpu_range));
        cpu_count += last_cpu_id.parse::<usize>().ok()?.checked_sub(first_cpu_id.parse().ok()?)? + 1;
    }
    Some(cpu_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two ranks on a node with 16 CPUs, each bound to one core.
    const DEFAULT_BINDING: CpuBinding = CpuBinding {
        bound_cpu_count: 1,
        launcher_cpu_count: 16,
        local_rank_count: 2,
        requested_thread_count: None,
        has_explicit_policy: false,
    };

    #[test]
    fn default_binding_with_idle_cpus_is_reported() {
        let warning = DEFAULT_BINDING.detect_idle_cpus().unwrap();
        assert_eq!(warning, CpuBindingWarning { bound_cpu_count: 1, available_cpu_count: 8 });
        assert!(warning.to_string().contains("--bind-to none -x RAYON_NUM_THREADS=8"), "{warning}");

        let hyperthreaded_binding = CpuBinding { bound_cpu_count: 2, ..DEFAULT_BINDING };
        assert!(hyperthreaded_binding.detect_idle_cpus().is_some());
        let oversubscribed_binding = CpuBinding { requested_thread_count: Some(4), ..DEFAULT_BINDING };
        assert!(oversubscribed_binding.detect_idle_cpus().is_some());
    }

    #[test]
    fn explicit_settings_are_not_reported() {
        assert_eq!(CpuBinding { has_explicit_policy: true, ..DEFAULT_BINDING }.detect_idle_cpus(), None);
        assert_eq!(
            CpuBinding { requested_thread_count: Some(1), ..DEFAULT_BINDING }.detect_idle_cpus(),
            None
        );
    }

    #[test]
    fn binding_without_idle_cpus_is_not_reported() {
        let unrestricted_binding = CpuBinding { bound_cpu_count: 16, ..DEFAULT_BINDING };
        let socket_binding = CpuBinding { bound_cpu_count: 8, local_rank_count: 4, ..DEFAULT_BINDING };
        let single_cpu_binding = CpuBinding { launcher_cpu_count: 2, ..DEFAULT_BINDING };
        for binding in [unrestricted_binding, socket_binding, single_cpu_binding] {
            assert_eq!(binding.detect_idle_cpus(), None);
        }
    }

    #[test]
    fn cpu_lists_are_counted() {
        assert_eq!(["0", "0-3,8", "0,16"].map(count_listed_cpus), [Some(1), Some(5), Some(2)]);
        assert_eq!(["", "3-1", "a"].map(count_listed_cpus), [None; 3]);
    }
}
