//! Prints kernels as WGSL, and holds the schedules tuned for GPUs.
