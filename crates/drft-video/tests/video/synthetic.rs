//! Pseudorandom weights and inputs seeded by their names, so that networks can be tested without weight files.

use std::collections::HashMap;
use std::f64::consts::PI;

use burn::prelude::*;
use drft_base::derive_seed;
use drft_nn::Backend;
use drft_nn::file::Checkpoint;

/// Pairs of a name pattern and a gain. A weight uses the gain of the first pattern that its name contains.
type GainTable = &'static [(&'static str, f64)];

const RAFT_GAIN_TABLE: GainTable =
    &[("convc1", 0.25), ("mask.2", 8.0), ("gru.", 1.0), ("net.", 1.0), ("", 1.4)];
const MIDAS_GAIN_TABLE: GainTable = &[("conv_pwl", 0.7), ("scratch.", 0.9), ("", 1.4)];
const CLIP_GAIN_TABLE: GainTable = &[("", 1.3)];
const WAVES_PER_CHANNEL: usize = 12;
const PARAMETERS_PER_WAVE: usize = 4;

/// Returns the device that `DRFT_TEST_DEVICE` names, or else the fastest available one.
pub fn get_test_device() -> Device {
    std::env::var("DRFT_TEST_DEVICE")
        .map_or_else(|_| Backend::fastest(), |backend_name| backend_name.parse().unwrap())
        .device()
        .unwrap()
}

/// Returns an unbounded sequence of uniform values from -1 to 1: SplitMix64, seeded by the FNV-1a hash of `seed_name`.
pub fn generate_uniform_values(seed_name: &str) -> impl Iterator<Item = f64> + use<> {
    let hash_byte = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let seed = seed_name.bytes().fold(0xcbf2_9ce4_8422_2325, hash_byte);
    (0..u64::MAX).map(move |sample_index| (derive_seed(seed, sample_index) >> 40) as f64 / 8_388_608.0 - 1.0)
}

/// Returns every unsigned integer in `text`.
pub fn parse_integers(text: &str) -> Vec<usize> {
    text.split(|character: char| !character.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

/// A checkpoint with the tensor names and shapes of a published one, and pseudorandom values.
pub struct SyntheticCheckpoint {
    shapes_by_name: HashMap<&'static str, Vec<usize>>,
    gain_table: GainTable,
}

impl SyntheticCheckpoint {
    pub fn new(model_name: &str) -> Self {
        let (shape_table, gain_table) = match model_name {
            "raft" => (include_str!("../fixtures/raft.keys.tsv"), RAFT_GAIN_TABLE),
            "raft_small" => (include_str!("../fixtures/raft_small.keys.tsv"), RAFT_GAIN_TABLE),
            "midas_small" => (include_str!("../fixtures/midas_small.keys.tsv"), MIDAS_GAIN_TABLE),
            "i3d_rgb" => (include_str!("../fixtures/i3d_rgb.keys.tsv"), CLIP_GAIN_TABLE),
            "i3d_flow" => (include_str!("../fixtures/i3d_flow.keys.tsv"), CLIP_GAIN_TABLE),
            "i3d_charades" => (include_str!("../fixtures/i3d_charades.keys.tsv"), CLIP_GAIN_TABLE),
            "c3d" => (include_str!("../fixtures/c3d.keys.tsv"), CLIP_GAIN_TABLE),
            _ => panic!("no keys.tsv fixture exists for model_name {model_name:?}"),
        };
        let mut shapes_by_name = HashMap::new();
        for line in shape_table.lines().skip(1) {
            let mut columns = line.split('\t');
            let tensor_name = columns.next().unwrap().trim_start_matches("module.");
            shapes_by_name.insert(tensor_name, parse_integers(columns.next().unwrap()));
        }
        Self { shapes_by_name, gain_table }
    }
}

impl Checkpoint for SyntheticCheckpoint {
    fn get_shape(&self, tensor_name: &str) -> Option<&[usize]> {
        self.shapes_by_name.get(tensor_name).map(Vec::as_slice)
    }

    fn read_values(&self, tensor_name: &str, dims: &[usize]) -> drft_nn::Result<Vec<f32>> {
        assert_eq!(
            self.get_shape(tensor_name),
            Some(dims),
            "dims of {tensor_name} must equal its shape in the published checkpoint"
        );
        // RAFT's checkpoint stores the same batch norm as `downsample.1` and `norm3`.
        let tensor_name = tensor_name.replace(".downsample.1.", ".norm3.");
        let (center, amplitude) = if dims.len() >= 2 {
            let &(_, gain) =
                self.gain_table.iter().find(|&&(pattern, _)| tensor_name.contains(pattern)).unwrap();
            let fan_in: usize = dims[1..].iter().product();
            (0.0, gain * (3.0 / fan_in as f64).sqrt())
        } else if tensor_name.ends_with(".weight") || tensor_name.ends_with(".running_var") {
            (1.0, 0.25)
        } else {
            (0.0, 0.1)
        };
        let samples = generate_uniform_values(&tensor_name).take(dims.iter().product());
        Ok(samples.map(|sample| (center + amplitude * sample) as f32).collect())
    }
}

/// Returns frames of shape `dims` (`[T, H, W, C]`) whose channels are sums of plane waves, clamped to -1 and 1
/// and translated right and down by `shift_pixels`.
pub fn generate_texture(seed_name: &str, dims: [usize; 4], shift_pixels: [f64; 2]) -> Tensor<4> {
    let [frame_count, height, width, channel_count] = dims;
    let [shift_x, shift_y] = shift_pixels;
    let wave_parameters: Vec<f64> = generate_uniform_values(seed_name)
        .take(channel_count * WAVES_PER_CHANNEL * PARAMETERS_PER_WAVE)
        .collect();
    let (waves, _) = wave_parameters.as_chunks::<PARAMETERS_PER_WAVE>();
    let compute_value = |element_index: usize| {
        let pixel_index = element_index / channel_count;
        let channel_index = element_index % channel_count;
        let x = (pixel_index % width) as f64 - shift_x;
        let y = (pixel_index / width % height) as f64 - shift_y;
        let time = (pixel_index / (width * height)) as f64;
        let evaluate_wave = |wave_index: usize| {
            let [x_frequency, y_frequency, time_frequency, phase] =
                waves[channel_index * WAVES_PER_CHANNEL + wave_index];
            (0.05
                * (wave_index + 1) as f64
                * (x_frequency * x + y_frequency * y + 2.0 * time_frequency * time)
                + PI * phase)
                .sin()
        };
        ((0..WAVES_PER_CHANNEL).map(evaluate_wave).sum::<f64>() / 5.0).clamp(-1.0, 1.0) as f32
    };
    let values: Vec<f32> = (0..frame_count * height * width * channel_count).map(compute_value).collect();
    Tensor::from_data(TensorData::new(values, dims), &get_test_device())
}
