//! Converts a stored array of any float type and axis order to a `[rows, dim]` feature matrix.

use drft_base::{Features, FeaturesError, normalize_unicode};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::{ArrayD, Axis, IxDyn, ShapeBuilder};

use crate::{ErrorCause, Result};

/// The maximum number of values in one stream of one video.
const MAX_VALUE_COUNT: u64 = 1 << 28;
/// The crop counts that feature extractors commonly use.
const COMMON_CROP_COUNTS: [usize; 2] = [5, 10];
const MAX_CROP_COUNT: usize = 12;
/// The maximum number of arrays that an error message lists.
const MAX_LISTED_ARRAY_COUNT: usize = 20;

/// Options that select and interpret the feature array in a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArrayOptions {
    /// The name of the array, for a file or HDF5 group that contains more than one.
    pub key: Option<String>,
    /// Whether channels are the first axis rather than the last.
    pub channels_first: bool,
    /// One letter per stored axis: `t` for time, `c` for channels, and `x` for an axis to average.
    pub axes: Option<String>,
}

/// The logical shape of a feature array, without its axes of size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeatureShape {
    /// The number of time steps.
    pub row_count: usize,
    /// The number of crops per time step, which are averaged.
    pub crop_count: usize,
    /// The number of channels.
    pub dim: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FloatType {
    F16,
    Bf16,
    F32,
    F64,
}

impl FloatType {
    /// Returns the IEEE 754 type whose values have `byte_size` bytes.
    pub fn from_byte_size(byte_size: u64) -> Option<Self> {
        [Self::F16, Self::F32, Self::F64].into_iter().find(|dtype| dtype.get_byte_size() as u64 == byte_size)
    }

    pub fn get_byte_size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// The header of a stored array.
#[derive(Clone, Debug, Default)]
pub(super) struct ArrayDescriptor {
    pub name: String,
    pub shape: Vec<usize>,
    /// `None` if the values are not floating point.
    pub dtype: Option<FloatType>,
    /// Whether this is a NumPy array in a PyTorch pickle, for which only the name can be read.
    pub is_pickled_numpy: bool,
}

/// The undecoded values of an array.
#[derive(Default)]
pub(super) struct RawArray {
    pub bytes: Vec<u8>,
    pub is_big_endian: bool,
    pub is_column_major: bool,
}

/// The indices of the time and channel axes. All other axes are averaged.
struct AxisRoles {
    /// `None` if there is only one time step.
    time_axis: Option<usize>,
    channel_axis: usize,
}

/// Returns the array named `key` or, without a `key`, the only one of `arrays` that can be a feature matrix.
pub(super) fn select_array<'a>(
    arrays: &'a [ArrayDescriptor],
    key: Option<&str>,
) -> Result<&'a ArrayDescriptor> {
    let candidate_arrays: Vec<&ArrayDescriptor> = match (key, arrays) {
        (_, [array]) if array.name.is_empty() => vec![array],
        (Some(key), _) => arrays.iter().filter(|array| array.has_name(key)).collect(),
        (None, [array]) => vec![array],
        (None, _) => match arrays.iter().find(|array| array.has_name("features")) {
            Some(array) => vec![array],
            None => arrays.iter().filter(|array| array.is_float_matrix() || array.is_pickled_numpy).collect(),
        },
    };
    let cause = match (candidate_arrays.as_slice(), key) {
        (&[array], _) => return Ok(array),
        (&[], Some(key)) => {
            ErrorCause::ArrayNotFound { key: key.into(), available_arrays: format_arrays(arrays.iter()) }
        }
        (&[], None) => ErrorCause::FeatureMatrixNotFound { available_arrays: format_arrays(arrays.iter()) },
        _ => ErrorCause::AmbiguousArray(format_arrays(candidate_arrays.iter().copied())),
    };
    Err(cause.into())
}

fn format_arrays<'a>(arrays: impl Iterator<Item = &'a ArrayDescriptor>) -> String {
    let array_descriptions: Vec<_> = arrays
        .take(MAX_LISTED_ARRAY_COUNT)
        .map(|array| format!("{} {:?}", array.name, array.shape))
        .collect();
    array_descriptions.join(", ")
}

impl ArrayDescriptor {
    /// Returns whether the array's name is `array_name`, or ends with `/` followed by `array_name`.
    fn has_name(&self, array_name: &str) -> bool {
        normalize_unicode(&self.name)
            .strip_suffix(normalize_unicode(array_name).as_str())
            .is_some_and(|group_prefix| group_prefix.is_empty() || group_prefix.ends_with('/'))
    }

    fn is_float_matrix(&self) -> bool {
        self.dtype.is_some() && self.shape.len() >= 2
    }

    fn require_dtype(&self) -> Result<FloatType> {
        match self.dtype {
            Some(dtype) => Ok(dtype),
            None if self.is_pickled_numpy => Err(ErrorCause::NumpyArrayInTorchFile.into()),
            None => Err(ErrorCause::UnsupportedDtype.into()),
        }
    }

    /// Returns the data size that the header implies, or 0 if the values are not floating point.
    pub fn compute_byte_size(&self) -> u64 {
        let value_size_bytes = self.dtype.map_or(0, FloatType::get_byte_size) as u64;
        self.shape
            .iter()
            .fold(value_size_bytes, |byte_count, &axis_length| byte_count.saturating_mul(axis_length as u64))
    }

    /// Returns an error if the header implies more data than `available_bytes`.
    pub fn check_size(&self, available_bytes: u64) -> Result<()> {
        if self.compute_byte_size() > available_bytes {
            return Err(ErrorCause::TruncatedFile {
                expected: self.compute_byte_size(),
                actual: available_bytes,
            }
            .into());
        }
        Ok(())
    }

    fn resolve_axes(&self, options: &ArrayOptions) -> Result<AxisRoles> {
        match &options.axes {
            Some(axis_letters) => self.parse_axes(&axis_letters.to_lowercase()),
            None => self.infer_axes(options.channels_first),
        }
    }

    fn parse_axes(&self, axis_letters: &str) -> Result<AxisRoles> {
        let non_averaged_letters = axis_letters.replace('x', "");
        let is_valid = axis_letters.len() == self.shape.len()
            && (non_averaged_letters == "tc" || non_averaged_letters == "ct");
        match axis_letters.find('c') {
            Some(channel_axis) if is_valid => {
                Ok(AxisRoles { time_axis: axis_letters.find('t'), channel_axis })
            }
            _ => Err(ErrorCause::InvalidAxes { axes: axis_letters.into(), shape: self.shape.clone() }.into()),
        }
    }

    fn infer_axes(&self, is_channels_first: bool) -> Result<AxisRoles> {
        let rank = self.shape.len();
        let mut non_unit_axes: Vec<usize> =
            (0..rank).filter(|&axis_index| self.shape[axis_index] > 1).collect();
        // The last axis of a matrix is the channel axis, even if its size is 1.
        let candidate_axis =
            if is_channels_first { non_unit_axes.first() } else { non_unit_axes.last().filter(|_| rank > 2) };
        let channel_axis =
            candidate_axis.copied().or(rank.checked_sub(1)).ok_or(ErrorCause::UnsupportedScalarArray)?;
        non_unit_axes.retain(|&axis_index| axis_index != channel_axis);
        let is_crop_axis = |row_count: usize, crop_count: usize| {
            COMMON_CROP_COUNTS.contains(&crop_count)
                || (crop_count <= MAX_CROP_COUNT && !COMMON_CROP_COUNTS.contains(&row_count))
        };
        // The output of a 3-D convolutional network is [batch, channels, time, height, width].
        let is_conv3d_output =
            !is_channels_first && rank == 5 && channel_axis == 2 && non_unit_axes.contains(&1);
        match non_unit_axes[..] {
            _ if is_conv3d_output => Err(ErrorCause::AmbiguousAxes(self.shape.clone()).into()),
            [] | [_] => Ok(AxisRoles { time_axis: non_unit_axes.first().copied(), channel_axis }),
            [time_axis, crop_axis] if is_crop_axis(self.shape[time_axis], self.shape[crop_axis]) => {
                Ok(AxisRoles { time_axis: Some(time_axis), channel_axis })
            }
            _ => Err(ErrorCause::AmbiguousAxes(self.shape.clone()).into()),
        }
    }

    /// Validates the header, and returns the logical shape of the array under `options`.
    pub fn resolve_shape(&self, options: &ArrayOptions) -> Result<FeatureShape> {
        let value_count = self.compute_byte_size() / self.require_dtype()?.get_byte_size() as u64;
        if value_count > MAX_VALUE_COUNT {
            return Err(ErrorCause::SizeLimitExceeded {
                subject: "array",
                unit: "values",
                actual: value_count,
                limit: MAX_VALUE_COUNT,
            }
            .into());
        }
        if self.shape.contains(&0) {
            return Err(FeaturesError::EmptyMatrix.into());
        }
        let axis_roles = self.resolve_axes(options)?;
        let row_count = axis_roles.time_axis.map_or(1, |time_axis| self.shape[time_axis]);
        let dim = self.shape[axis_roles.channel_axis];
        Ok(FeatureShape { row_count, crop_count: value_count as usize / row_count / dim, dim })
    }

    /// Decodes `raw_array`, transposes it to `[rows, crops, dim]`, and averages the crops.
    pub fn decode_features(&self, raw_array: RawArray, options: &ArrayOptions) -> Result<Features> {
        let FeatureShape { row_count, crop_count, dim } = self.resolve_shape(options)?;
        let AxisRoles { time_axis, channel_axis } = self.resolve_axes(options)?;
        self.check_size(raw_array.bytes.len() as u64)?;
        let stored_shape = IxDyn(&self.shape).set_f(raw_array.is_column_major);
        let array = ArrayD::from_shape_vec(stored_shape, decode_values(raw_array, self.require_dtype()?))?;
        let mut permutation: Vec<_> = (0..array.ndim()).collect();
        permutation.sort_by_key(|&axis_index| (axis_index == channel_axis, Some(axis_index) != time_axis));
        let array = array.permuted_axes(permutation);
        let array = if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() };
        let array = array.into_shape_with_order((row_count, crop_count, dim))?;
        let (values, _) = match crop_count {
            1 => array.into_raw_vec_and_offset(),
            _ => (array.sum_axis(Axis(1)) / crop_count as f32).into_raw_vec_and_offset(),
        };
        Ok(Features::new(values, dim)?)
    }
}

fn decode_values(RawArray { mut bytes, is_big_endian, .. }: RawArray, dtype: FloatType) -> Vec<f32> {
    if is_big_endian {
        bytes.chunks_exact_mut(dtype.get_byte_size()).for_each(<[u8]>::reverse);
    }
    match dtype {
        FloatType::F16 => decode_chunks(&bytes, f16::from_le_bytes).to_f32_vec(),
        FloatType::Bf16 => decode_chunks(&bytes, |chunk| bf16::from_le_bytes(chunk).to_f32()),
        FloatType::F32 => decode_chunks(&bytes, f32::from_le_bytes),
        FloatType::F64 => decode_chunks(&bytes, |chunk| f64::from_le_bytes(chunk) as f32),
    }
}

fn decode_chunks<const N: usize, T>(bytes: &[u8], decode_value: impl Fn([u8; N]) -> T) -> Vec<T> {
    let (chunks, _) = bytes.as_chunks::<N>();
    chunks.iter().map(|&chunk| decode_value(chunk)).collect()
}
