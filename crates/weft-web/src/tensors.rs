//! Tensors as they cross to and from JavaScript: with their bytes, or with the handle of a resident one.

use crate::bytes::{JsBytes, to_array};
use crate::js::{field, items, list, number, object, text};
use crate::table::Table;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_ir::{DType, MAX_ELEMENTS, MAX_RANK, Result, ensure, error};
use weft_runtime::{Array, Bytes, Contents, Feed};

/// Resident tensors, by the handles that the client picks.
pub type Residents = Table<Array>;

pub fn form_of(wire: &JsValue) -> Result<(DType, Vec<usize>)> {
    let name = text(wire, "dtype").unwrap_or_default();
    let dtype = DType::from_name(&name).ok_or_else(|| error!(WrongType, "there is no type \"{name}\""))?;
    let sizes: Vec<f64> = items(&field(wire, "shape")).iter().filter_map(JsValue::as_f64).collect();
    let is_small =
        sizes.len() <= MAX_RANK && sizes.iter().map(|size| size.max(1.0)).product::<f64>() <= MAX_ELEMENTS as f64;
    ensure!(is_small, LimitExceeded, "a tensor may have up to {MAX_RANK} axes and {MAX_ELEMENTS} elements");
    Ok((dtype, sizes.into_iter().map(|size| size as usize).collect()))
}

pub fn array_of(wire: &JsValue, residents: &Residents) -> Result<Rc<Array>> {
    if let Some(handle) = number(wire, "handle") {
        return residents.get(handle as u64);
    }
    let ((dtype, shape), bytes) = (form_of(wire)?, JsBytes(field(wire, "bytes").unchecked_into()));
    Ok(Rc::new(Array { dtype, shape, contents: Contents::Host(Box::new(bytes)) }))
}

pub fn feeds(wires: &JsValue, residents: &Residents) -> Result<Vec<Feed>> {
    let feed = |wire: &JsValue| {
        let name = text(wire, "name").unwrap_or_default();
        let array = array_of(wire, residents).map_err(|error| error.within(&format!("input \"{name}\"")))?;
        Ok(Feed { name, array, channels_last: text(wire, "layout").as_deref() == Some("nhwc") })
    };
    items(wires).iter().map(feed).collect()
}

/// A resident tensor goes without its bytes.
pub fn to_wire(name: &str, array: &Array) -> JsValue {
    let bytes = match &array.contents {
        Contents::Host(bytes) => to_array(Bytes::Host(&**bytes)).into(),
        Contents::Resident(_) => JsValue::UNDEFINED,
    };
    let shape = list(array.shape.iter().map(|&size| size as u32));
    object! { "name": name, "dtype": array.dtype.name(), "shape": shape, "bytes": bytes }
}
