//! Plans a graph's steps and buffers, and runs the plan on a device.
