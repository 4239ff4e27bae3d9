//! The JavaScript surface, and the WebGPU and WebAssembly devices.

mod bytes;
mod cpu;
mod engine;
mod gpu;
mod halves;
mod js;
mod kernel;
mod loader;
mod model;
mod table;
mod tensors;
