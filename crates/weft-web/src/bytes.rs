//! Bytes that stay in JavaScript's memory.

use js_sys::Uint8Array;
use std::any::Any;
use weft_runtime::{Bytes, HostBytes};

pub struct JsBytes(pub Uint8Array);

impl HostBytes for JsBytes {
    fn length(&self) -> u64 {
        self.0.length().into()
    }

    fn to_vec(&self) -> Vec<u8> {
        self.0.to_vec()
    }
}

/// The array itself if JavaScript holds the bytes, and otherwise a copy.
pub fn to_array(bytes: Bytes) -> Uint8Array {
    match bytes {
        Bytes::Slice(slice) => Uint8Array::from(slice),
        Bytes::Host(host) => match (host as &dyn Any).downcast_ref::<JsBytes>() {
            Some(held) => held.0.clone(),
            None => Uint8Array::from(&host.to_vec()[..]),
        },
    }
}
