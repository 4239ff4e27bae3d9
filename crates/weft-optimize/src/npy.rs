//! The command's other need of Rust: .npy files.

use crate::error::{Result, failure};
use wasm_bindgen::prelude::*;
use weft_npy::Array;

#[wasm_bindgen(getter_with_clone)]
pub struct Npy {
    pub dtype: String,
    pub shape: Vec<u32>,
    pub bytes: Vec<u8>,
}

#[wasm_bindgen(js_name = decodeNpy)]
pub fn decode_npy(file: &[u8], name: &str) -> Result<Npy> {
    let refusal = |why| failure("invalid-argument", &format!("{name} {why}. Write one numeric array with numpy.save."));
    Array::decode(file).map(|Array { dtype, shape, bytes }| Npy { dtype, shape, bytes }).map_err(refusal)
}

#[wasm_bindgen(js_name = encodeNpy)]
pub fn encode_npy(dtype: &str, shape: Vec<u32>, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let file = Array { dtype: dtype.into(), shape, bytes }.encode();
    file.ok_or_else(|| failure("unsupported", &format!(".npy has no type for {dtype}. End the model with a Cast.")))
}
