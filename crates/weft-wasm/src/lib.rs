//! Prints kernels as WebAssembly, and holds the schedules tuned for CPUs.
