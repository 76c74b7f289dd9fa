//! Backend selection and device discovery.

use std::str::FromStr;

#[cfg(feature = "wgpu")]
use burn::tensor::DeviceKind;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
use burn::tensor::DeviceType;
use burn::tensor::{Device, FloatDType};

use crate::{Backend, DeviceError, Error, Result};

impl Backend {
    /// Returns the first of `Cuda` and `Wgpu` that is compiled in and has a GPU, or else `Cpu`.
    pub fn fastest() -> Self {
        [Self::Cuda, Self::Wgpu].into_iter().find(|backend| backend.has_gpu()).unwrap_or(Self::Cpu)
    }

    /// Returns true if the backend has a GPU. Software Vulkan adapters are excluded, because they are slower
    /// than the CPU backend.
    pub fn has_gpu(self) -> bool {
        match self {
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Device::enumerate(DeviceType::Wgpu)
                .iter()
                .any(|adapter| *adapter != Device::wgpu(DeviceKind::Cpu)),
            Self::Cpu | Self::NdArray => false,
            _ => self.device().is_ok(),
        }
    }

    /// Returns the backend's first device, or [`Error::DeviceUnavailable`].
    pub fn device(self) -> Result<Device> {
        self.get_device_by_index(0)
    }

    /// Returns the GPU at `gpu_index` modulo the number of GPUs. CPU backends have one device and ignore `gpu_index`.
    #[cfg_attr(not(any(feature = "wgpu", feature = "cuda")), expect(unused_variables))]
    pub fn get_device_by_index(self, gpu_index: usize) -> Result<Device> {
        let device = match self {
            Self::Cpu => Ok(Device::flex()),
            #[cfg(feature = "ndarray")]
            #[allow(deprecated)]
            Self::NdArray => Ok(Device::ndarray()),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => {
                let software_adapter = Device::wgpu(DeviceKind::Cpu);
                let mut adapters = Device::enumerate(DeviceType::Wgpu).into_vec();
                // Index 0 selects wgpu's default device, which is the highest-performance adapter.
                let default_device = (!adapters.is_empty()).then(|| Device::wgpu(DeviceKind::DefaultDevice));
                adapters.retain(|adapter| *adapter != software_adapter && gpu_index > 0);
                adapters
                    .into_iter()
                    .cycle()
                    .nth(gpu_index)
                    .or(default_device)
                    .ok_or(DeviceError::AdapterNotFound)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda if !cfg!(feature = "cuda-nvrtc") && !has_libdevice() => {
                Err(DeviceError::MissingLibdevice)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda => {
                let gpus = Device::enumerate(DeviceType::Cuda).into_vec();
                gpus.into_iter().cycle().nth(gpu_index).ok_or(DeviceError::CudaGpuNotFound)
            }
            #[allow(unreachable_patterns)]
            _ => Err(DeviceError::FeatureDisabled { feature: self.to_string() }),
        };
        device.map_err(|cause| Error::DeviceUnavailable { backend: self, cause })
    }

    /// Returns the backend's first GPU, configured for inference in f16.
    ///
    /// Burn fixes a device's precision for the lifetime of the process, so call this before any other use of the
    /// device.
    pub fn get_half_precision_device(self) -> Result<Device> {
        self.get_half_precision_device_by_index(0)
    }

    /// Returns the GPU at `gpu_index` modulo the number of GPUs, configured for inference in f16.
    ///
    /// Burn fixes a device's precision for the lifetime of the process, so call this before any other use of the
    /// device.
    pub fn get_half_precision_device_by_index(self, gpu_index: usize) -> Result<Device> {
        let mut device = self.get_device_by_index(gpu_index)?;
        let cause = if matches!(self, Self::Cpu | Self::NdArray) {
            DeviceError::HalfPrecisionRequiresGpu
        } else if let Err(error) = device.configure(FloatDType::F16) {
            DeviceError::HalfPrecisionSetupFailed { reason: error.to_string() }
        } else if !device.supports_dtype(FloatDType::F16) {
            DeviceError::HalfPrecisionUnsupported
        } else {
            return Ok(device);
        };
        Err(Error::DeviceUnavailable { backend: self, cause })
    }
}

/// Returns true if libdevice, the math library that CUDA kernels link against, is on CubeCL's search path.
#[cfg(feature = "cuda")]
fn has_libdevice() -> bool {
    const DEFAULT_TOOLKIT_DIRECTORIES: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda", "/usr"];
    let contains_libdevice = |toolkit_directory: &str| {
        std::path::Path::new(toolkit_directory).join("nvvm/libdevice/libdevice.10.bc").is_file()
    };
    match std::env::var("CUDA_PATH") {
        Ok(toolkit_directory) => contains_libdevice(&toolkit_directory),
        Err(_) => DEFAULT_TOOLKIT_DIRECTORIES.into_iter().any(contains_libdevice),
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(backend_name: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|backend| backend.to_string().eq_ignore_ascii_case(backend_name))
            .ok_or_else(|| Error::UnknownBackend { name: backend_name.into() })
    }
}
