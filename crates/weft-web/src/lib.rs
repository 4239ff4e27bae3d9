//! The JavaScript surface, and the WebGPU and WebAssembly devices.

pub mod bytes;
