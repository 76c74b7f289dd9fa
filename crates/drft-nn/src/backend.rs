//! The names of the compute backends.

use std::fmt;

/// A compute backend. Every backend except `Cpu` requires the cargo feature of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Burn's `flex` backend, with drft's fused CPU kernels.
    Cpu,
    /// Vulkan, Metal or DirectX 12.
    Wgpu,
    /// NVIDIA GPUs.
    Cuda,
    /// Burn's deprecated `ndarray` CPU backend, as a baseline for benchmarks.
    NdArray,
}

impl Backend {
    /// Every backend, whether or not it is compiled in.
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Wgpu, Self::Cuda, Self::NdArray];

    /// Returns true if this build includes the backend.
    pub fn is_compiled_in(self) -> bool {
        let optional_backends = [
            (Self::Wgpu, cfg!(feature = "wgpu")),
            (Self::Cuda, cfg!(feature = "cuda")),
            (Self::NdArray, cfg!(feature = "ndarray")),
        ];
        !optional_backends.contains(&(self, false))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
            Self::NdArray => "ndarray",
        })
    }
}
