//! The interfaces that extraction requires of its networks, and their implementations, which include each
//! network's input normalization.

use std::sync::Arc;

use burn::prelude::*;
use drft_base::{ClipNetwork, FlowMethod, Recipe};
use drft_nn::ComputePrecision;
use drft_nn::file::{Checkpoint, open_checkpoint};
use drft_nn::hub::DownloadProgressCallback;
use drft_nn::vision::{PixelAlignment, resize_frames};

use crate::clip::{C3d, I3d};
use crate::depth::Midas;
use crate::error::{RecipeError, Result};
use crate::flow::{Raft, Tvl1};
use crate::siglip::{ImageTower, Siglip};
use crate::weights::WeightFiles;

/// The number of frames in a batch on the CPU, where a larger batch would exceed the CPU cache.
const CPU_BATCH_SIZE: usize = 4;
const GPU_BATCH_SIZE: usize = 16;
const C3D_MEAN_BGR: [f32; 3] = [90.25, 97.66, 101.41];
const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

/// A network that encodes a clip as one feature vector.
pub trait ClipEncoder: Send + Sync {
    /// Encodes `clip`, which is `[T, H, W, C]` with values from -1 to 1. `C` is 2 for flow and otherwise 3.
    fn encode(&self, clip: Tensor<4>) -> Tensor<1>;
}

/// A network or algorithm that estimates optical flow.
pub trait FlowEstimator: Send + Sync {
    /// Returns the flow in pixels, `[N, H, W, 2]`, between consecutive `frames`, which are `[N + 1, H, W, 3]`
    /// with values from -1 to 1.
    fn flow(&self, frames: Tensor<4>) -> Tensor<4>;
}

/// A network that estimates depth from single frames.
pub trait DepthEstimator: Send + Sync {
    /// Returns the depth at an arbitrary scale, `[N, H, W, 1]`, of `frames`, which are `[N, H, W, 3]` with
    /// values from -1 to 1.
    fn depth(&self, frames: Tensor<4>) -> Tensor<4>;
}

/// The networks of each stream. A stream that is `None` is not extracted.
#[derive(Clone, Default)]
pub struct Networks {
    /// The encoder of RGB clips.
    pub rgb: Option<Arc<dyn ClipEncoder>>,
    /// The flow estimator, and the encoder of its output.
    pub flow: Option<(Arc<dyn FlowEstimator>, Arc<dyn ClipEncoder>)>,
    /// The depth estimator, and the encoder of its output.
    pub depth: Option<(Arc<dyn DepthEstimator>, Arc<dyn ClipEncoder>)>,
}

impl Networks {
    /// Loads the networks that the streams of `recipe` require. [`WeightFiles::pin`] must have recorded their
    /// hashes in it.
    pub fn load(
        recipe: &Recipe,
        weight_files: &WeightFiles,
        device: &Device,
        on_progress: DownloadProgressCallback<'_>,
    ) -> Result<Self> {
        let has_stream = |stream_name: &str| recipe.streams.iter().any(|name| name == stream_name);
        let required_network_names = recipe.networks();
        let open_required_checkpoint = |network_name: &str,
                                        on_progress: DownloadProgressCallback<'_>|
         -> Result<Option<Box<dyn Checkpoint>>> {
            if !required_network_names.contains(&network_name) {
                return Ok(None);
            }
            Ok(Some(open_checkpoint(&weight_files.resolve_file(network_name, recipe, on_progress)?)?))
        };

        let mut rgb_encoder: Option<Arc<dyn ClipEncoder>> = None;
        let mut flow_encoder: Option<Arc<dyn ClipEncoder>> = None;
        if let Some(checkpoint) = open_required_checkpoint("i3d-rgb", &mut *on_progress)? {
            rgb_encoder = Some(Arc::new(I3d::load(&*checkpoint, 3, device)?));
        }
        if let Some(checkpoint) = open_required_checkpoint("i3d-flow", &mut *on_progress)? {
            flow_encoder = Some(Arc::new(I3d::load(&*checkpoint, 2, device)?));
        }
        if let Some(checkpoint) = open_required_checkpoint("c3d", &mut *on_progress)? {
            rgb_encoder = Some(Arc::new(C3d::load(&*checkpoint, device)?));
            flow_encoder = rgb_encoder.clone();
        }
        if recipe.encoder == ClipNetwork::Siglip {
            let siglip =
                Siglip::open(&weight_files.resolve_recipe_siglip(recipe, &mut *on_progress)?.directory)?;
            if siglip.image_size() != recipe.crop {
                return Err(RecipeError::SiglipCropMismatch {
                    expected: siglip.image_size(),
                    actual: recipe.crop,
                }
                .into());
            }
            rgb_encoder = Some(Arc::new(siglip.load_image_tower(device, ComputePrecision::Float)?));
        }

        let mut flow_estimator: Option<Arc<dyn FlowEstimator>> = None;
        if let Some(checkpoint) = open_required_checkpoint("raft", &mut *on_progress)? {
            flow_estimator = Some(Arc::new(Raft::load(&*checkpoint, recipe.flow_iteration_count, device)?));
        } else if recipe.flow_method == FlowMethod::Tvl1 && has_stream("flow") {
            flow_estimator = Some(Arc::new(Tvl1 { iteration_count: recipe.flow_iteration_count }));
        }
        let mut depth_estimator: Option<Arc<dyn DepthEstimator>> = None;
        if let Some(checkpoint) = open_required_checkpoint("midas", &mut *on_progress)? {
            depth_estimator = Some(Arc::new(Midas::load(&*checkpoint, device)?));
        }
        Ok(Self {
            flow: flow_estimator.zip(flow_encoder),
            depth: depth_estimator.zip(rgb_encoder.clone()),
            rgb: rgb_encoder.filter(|_| has_stream("rgb")),
        })
    }
}

fn get_batch_size(device: &Device) -> usize {
    if drft_nn::ops::is_cpu(device) { CPU_BATCH_SIZE } else { GPU_BATCH_SIZE }
}

/// Returns `values` as a `[1, 1, 1, 3]` tensor, which broadcasts over frames and pixels.
fn create_channel_tensor(values: [f32; 3], device: &Device) -> Tensor<4> {
    Tensor::<1>::from_data(values, device).unsqueeze()
}

impl ClipEncoder for I3d {
    fn encode(&self, clip: Tensor<4>) -> Tensor<1> {
        self.forward(clip, &mut |_, _| {}).reshape([-1])
    }
}

impl ClipEncoder for C3d {
    fn encode(&self, clip: Tensor<4>) -> Tensor<1> {
        let mut clip = resize_frames(clip, [Self::IMAGE_SIZE; 2], PixelAlignment::HalfPixel);
        // C3D has no flow variant, so flow is padded with a third channel of zeros.
        let [_, _, _, channel_count] = clip.dims();
        if channel_count == 2 {
            clip = Tensor::cat(vec![clip.clone(), clip.narrow(3, 0, 1).zeros_like()], 3);
        }
        let mean = create_channel_tensor(C3D_MEAN_BGR, &clip.device());
        self.forward((clip.flip([3]) + 1.0) * 127.5 - mean, &mut |_, _| {}).reshape([-1])
    }
}

impl ClipEncoder for ImageTower {
    /// Returns the L2-normalized mean of the frames' embeddings.
    fn encode(&self, clip: Tensor<4>) -> Tensor<1> {
        let mean_embedding = self.forward(clip).mean_dim(0).reshape([-1]);
        mean_embedding.clone() / mean_embedding.square().sum().sqrt()
    }
}

impl FlowEstimator for Raft {
    fn flow(&self, frames: Tensor<4>) -> Tensor<4> {
        let pair_count = frames.dims()[0] - 1;
        let batch_size = get_batch_size(&frames.device());
        let estimate_batch_flow = |start_index: usize| {
            let frame_count = batch_size.min(pair_count - start_index) + 1;
            self.forward(frames.clone().narrow(0, start_index, frame_count), &mut |_, _| {})
        };
        Tensor::cat((0..pair_count).step_by(batch_size).map(estimate_batch_flow).collect(), 0)
    }
}

impl FlowEstimator for Tvl1 {
    fn flow(&self, frames: Tensor<4>) -> Tensor<4> {
        self.estimate_flow(frames)
    }
}

impl DepthEstimator for Midas {
    fn depth(&self, frames: Tensor<4>) -> Tensor<4> {
        let device = frames.device();
        let mean = create_channel_tensor(IMAGENET_MEAN, &device);
        let standard_deviation = create_channel_tensor(IMAGENET_STD, &device);
        let batches = (((frames + 1.0) * 0.5 - mean) / standard_deviation).split(get_batch_size(&device), 0);
        Tensor::cat(batches.into_iter().map(|batch| self.forward(batch, &mut |_, _| {})).collect(), 0)
    }
}
