//! Pretrained networks in Burn (SigLIP, RAFT, MiDaS, I3D and C3D), their weights, and feature extraction
//! from video files.
//!
//! ```no_run
//! use drft_video::{Backend, Extractor, WeightFiles, load_recipe};
//!
//! let mut recipe = load_recipe("fast")?;
//! let weight_files = WeightFiles::default();
//! weight_files.pin(&mut recipe, &mut |_, _, _| {})?;
//! let extractor = Extractor::load(&recipe, &weight_files, &Backend::Cpu.device()?, &mut |_, _, _| {})?;
//! let video_features = extractor.extract("kitchen.mp4".as_ref(), None, &mut |_, _| {})?;
//! println!("{} s, {} rows", video_features.duration, video_features.streams[0].1.rows());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Image tensors are `[T, H, W, C]`: frames, height, width and channels.

#![forbid(unsafe_code)]

mod agreement;
pub mod clip;
mod conv_builder;
pub mod depth;
mod error;
mod extractor;
pub mod flow;
mod networks;
mod pca;
mod pixels;
mod recipes;
pub mod siglip;
mod weights;

pub use agreement::compute_agreement;
pub use drft_nn::Backend;
pub use drft_nn::hub::DownloadProgressCallback;
pub use error::{Error, RecipeError, Result, SiglipError, WeightsError};
pub use extractor::{Extracted, Extractor, FeatureRow, FeatureRows};
pub use networks::{ClipEncoder, DepthEstimator, FlowEstimator, Networks};
pub use pca::Pca;
pub use recipes::load_recipe;
pub use weights::{NETWORKS, SiglipFiles, WeightFiles};

/// A callback that receives the name and value of a network's intermediate activations, for comparison with
/// the reference implementation.
pub type ActivationHook<'a> = &'a mut dyn FnMut(&str, &burn::Tensor<4>);

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
