//! Errors, as the command shows them.

use wasm_bindgen::JsValue;

pub type Result<T> = std::result::Result<T, JsValue>;

pub fn failure(code: &str, message: &str) -> JsValue {
    let error = js_sys::Error::new(message);
    _ = js_sys::Reflect::set(&error, &"code".into(), &code.into());
    error.into()
}
