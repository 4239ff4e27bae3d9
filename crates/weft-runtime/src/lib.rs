//! Runs a model on a [`Device`].

mod device;

pub use device::{BufferId, Bytes, Device, Dispatch, HostBytes, KernelId, ListId, Pause, Pending, Readback};
