#![doc = include_str!("../README.md")]

#[macro_use]
mod dispatch;

mod backend;
mod device;
mod error;
pub mod file;
#[cfg(feature = "hub")]
pub mod hub;
pub mod layers;
pub mod ops;
mod precision;
mod solver;
pub mod transformer;
pub mod vision;

pub use backend::Backend;
pub use error::{DeviceError, Error, FileError, Result, check_range};
pub use precision::ComputePrecision;
pub use solver::solve_conjugate_gradient;
