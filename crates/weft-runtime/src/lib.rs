//! Runs a model on a [`Device`].
//!
//! A [`Session`] checks a caller's inputs against a model, and picks an [`Executable`]. That walks its plan with the
//! run's sizes, leases memory to each tensor while it lives, and records a list of dispatches for the device.

mod caches;
mod cases;
mod context;
mod copies;
mod device;
mod executable;
mod explain;
mod feeds;
mod formula;
mod interpreter;
mod library;
mod load;
mod parking;
mod placement;
mod plan;
mod pool;
mod profile;
mod queue;
mod recording;
mod segment;
mod session;

pub use caches::row_major;
pub use cases::{DraftCase, OptimisedCase};
pub use context::{Array, Buffer, Contents, Context, byte_length};
pub use device::{BufferId, Bytes, Device, Dispatch, HostBytes, KernelId, ListId, Pause, Pending, Read, Readback};
pub use executable::{Draft, Executable, Request};
pub use explain::Stage;
pub use feeds::Feed;
pub use load::Weights;
pub use parking::Parking;
pub use profile::{Measure, Probe, StepCost};
pub use recording::Replay;
pub use segment::Input;
pub use session::{Call, Session};
