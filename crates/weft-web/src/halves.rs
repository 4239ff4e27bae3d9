//! 16-bit floats for JavaScript, which may have no array of them.

use wasm_bindgen::prelude::*;

/// 2^112, the ratio between float32's and float16's exponent biases.
const REBIAS: f32 = f32::from_bits((127 + 112) << 23);

#[wasm_bindgen(js_name = expandHalves)]
pub fn expand_halves(dtype: &str, bytes: &[u8]) -> Vec<f32> {
    let expand = if dtype == "bfloat16" { |bits: u32| f32::from_bits(bits << 16) } else { from_float16 };
    bytes.as_chunks().0.iter().map(|&pair| expand(u16::from_le_bytes(pair).into())).collect()
}

#[wasm_bindgen(js_name = packHalves)]
pub fn pack_halves(dtype: &str, values: &[f32]) -> Vec<u8> {
    let pack = if dtype == "bfloat16" { to_bfloat16 } else { to_float16 };
    values.iter().flat_map(|&value| (pack(value) as u16).to_le_bytes()).collect()
}

fn from_float16(bits: u32) -> f32 {
    let magnitude = (bits & 0x7fff) << 13;
    let size = if bits & 0x7c00 == 0x7c00 {
        f32::from_bits(magnitude | 0x7f80_0000)
    } else {
        f32::from_bits(magnitude) * REBIAS
    };
    f32::from_bits(size.to_bits() | (bits & 0x8000) << 16)
}

/// Drops low bits, rounding to nearest and ties to even.
fn rounded(bits: u32, dropped: u32) -> u32 {
    (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

fn to_float16(value: f32) -> u32 {
    let magnitude = match value.abs() {
        size if size.is_nan() => 0x7e00,
        size if size < 1.0 / 16384.0 => (size * 16_777_216.0).round_ties_even() as u32,
        size => rounded(size.to_bits() - (112 << 23), 13).min(0x7c00),
    };
    magnitude | value.to_bits() >> 31 << 15
}

fn to_bfloat16(value: f32) -> u32 {
    if value.is_nan() { 0x7fc0 } else { rounded(value.to_bits(), 16) }
}
