//! Any bytes give an error, or an array that survives being written and read again.

#![no_main]

use weft_npy::Array;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(array) = Array::decode(file) {
        assert_eq!(array.encode().map(|file| Array::decode(&file)), Some(Ok(array)));
    }
});
