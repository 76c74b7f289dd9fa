use burn::tensor::Device;

/// The numeric type of a layer's matrix multiplications at inference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputePrecision {
    /// The device's floating-point type.
    Float,
    /// 8-bit integers, on the CPU only: two to four times as fast as f32, with a relative error of about 1%.
    Int8,
}

impl ComputePrecision {
    /// Returns `self` if `device` is the CPU backend, and `Float` otherwise: only the CPU has int8 kernels.
    pub fn resolve_for_device(self, device: &Device) -> Self {
        if *device == Device::flex() { self } else { Self::Float }
    }
}
