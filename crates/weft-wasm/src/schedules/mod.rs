//! The schedules that are tuned for CPUs.

pub mod attention;
pub mod matmul;
mod product;
mod scaled;
pub mod tile;
