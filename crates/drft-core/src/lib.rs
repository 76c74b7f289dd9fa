//! DRFT (Chen, Tsai and Yang, *End-to-end Multi-modal Video Temporal Grounding*, NeurIPS 2021) in Burn.
//!
//! [`Grounder`] loads a model file and localizes text queries in a video:
//!
//! ```no_run
//! use drft_core::{Backend, Features, Grounder, VideoFeatures};
//!
//! # let rows = vec![0.0; 60 * 1024];
//! let grounder = Grounder::load("model.safetensors", &Backend::Cpu.device()?)?;
//! let features = VideoFeatures::new(30.0).with_stream("rgb", Features::new(rows, 1024)?);
//! let video = grounder.encode(&features)?;
//! println!("{}", video.find("a person opens the door")?.span());
//! # Ok::<(), drft_core::Error>(())
//! ```
//!
//! [`Drft`] is the paper's network. Its components, in [`text`], [`interaction`], [`fusion`], [`head`] and [`loss`],
//! can be used independently. [`span_map`] has the network of the default training config.
//!
//! # Tensor shapes
//!
//! `B` is the batch size, `T` the segment count, `L` the word count, `N` the phrase count and `C` the model
//! width. Masks are 1 at valid positions and 0 at padding.
//!
//! # Tensor names
//!
//! A model file names each tensor by its path of `Module` field names, such as `head.voter.weight`. Renaming a
//! field that holds parameters therefore changes the file format.

#![forbid(unsafe_code)]

mod answer;
mod architecture;
mod batching;
mod card;
mod config;
mod error;
pub mod fusion;
mod grounder;
pub mod head;
mod input;
pub mod interaction;
#[cfg(feature = "lgi")]
pub mod lgi;
pub mod loss;
mod migration;
mod model;
mod network;
mod objective;
mod prediction;
pub mod span_map;
pub mod text;
mod windows;
mod word_features;

pub use answer::{Answer, Moment};
pub use architecture::Network;
pub use burn::tensor::Device;
pub use card::ModelCard;
pub use config::{HeadKind, ModelConfig, OutputActivation};
pub use drft_base::{self as base, Features, FeaturesError, Span, VideoFeatures};
pub use drft_nn::{Backend, DeviceError, FileError, file, layers as nn, ops};
pub use error::{ConfigError, EncoderError, Error, Result};
pub use grounder::{EncodedVideo, Grounder};
pub use input::{QueryBatch, VideoBatch};
pub use model::Model;
pub use network::{Drft, NetworkOutput, VideoEncoding};
pub use windows::SlidingWindowConfig;
pub use word_features::{QueryInput, WordFeatureCard, WordFeatureProbe};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeDoctests;
