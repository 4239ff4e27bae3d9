//! How a printed kernel is called.
//!
//! A module imports `env.memory`, and may import functions of JavaScript's `Math` from the module `Math`. It exports
//! kernel `i` under the name `i`, in decimal, as `(frame, first_group, end_group, scratch)`.
//!
//! - `frame` is the address of the 32-bit [`words`] of this launch. They are only read, so threads share them.
//! - `scratch` is the address of [`SCRATCH_BYTES`] that belong to the calling thread.
//!
//! Buffers and scratch start on 16-byte boundaries, or better on cache lines. A fault word starts at 0.

use weft_compiler::Kernel;

/// Room for any kernel's arrays. Most kernels touch only the first few pages.
pub const SCRATCH_BYTES: u32 = 2 << 20;

const CACHE_LINE: u32 = 64;

/// The address of the fault word, the value of each of [`Kernel::parameters`], then the address of each of
/// [`Kernel::buffers`].
pub fn words(fault_address: u32, parameters: &[i32], buffer_addresses: &[u32]) -> Vec<u32> {
    let parameters = parameters.iter().map(|&parameter| parameter as u32);
    [fault_address].into_iter().chain(parameters).chain(buffer_addresses.iter().copied()).collect()
}

pub fn word_count(kernel: &Kernel) -> usize {
    1 + kernel.parameters.len() + kernel.buffers.len()
}

pub(crate) const FAULT_OFFSET: u32 = 0;

pub(crate) fn parameter_offset(number: u32) -> u32 {
    4 * (1 + number)
}

pub(crate) fn buffer_offset(kernel: &Kernel, number: u32) -> u32 {
    parameter_offset(kernel.parameters.len() as u32 + number)
}

/// Where an array starts within the scratch; for the number after the last, where they all end.
pub(crate) fn array_offset(kernel: &Kernel, number: usize) -> u64 {
    let bytes = kernel.arrays.iter().take(number).map(|array| array.ty.dtype().byte_length(array.length.into()));
    bytes.map(|bytes| bytes.next_multiple_of(CACHE_LINE.into())).sum()
}
