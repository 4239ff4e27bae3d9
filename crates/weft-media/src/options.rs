//! Reads a step's options from a JavaScript object, and refuses bad ones by name.

use js_sys::{Array, Object, Reflect};
use wasm_bindgen::prelude::*;

pub type Result<T> = std::result::Result<T, JsValue>;

/// The longest side of an image, and the most pixels.
pub const LONGEST_SIDE: f64 = 32768.0;
pub const MOST_PIXELS: f64 = (1 << 27) as f64;

pub fn failure<T>(code: &str, message: &[&str]) -> Result<T> {
    let error = Object::new();
    Reflect::set(&error, &"code".into(), &code.into())?;
    Reflect::set(&error, &"message".into(), &message.concat().into())?;
    Err(error.into())
}

#[derive(Clone)]
pub struct Options(pub JsValue);

impl Options {
    pub fn get(&self, name: &str) -> Options {
        let value = if self.0.is_object() { Reflect::get(&self.0, &name.into()).ok() } else { None };
        Options(value.filter(|value| !value.is_null()).unwrap_or_default())
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).0.is_undefined()
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        if self.has(name) { self.get(name).0.is_truthy() } else { default }
    }

    pub fn items(&self) -> Vec<Options> {
        let single = || Vec::from_iter((!self.0.is_undefined()).then(|| self.clone()));
        self.0.dyn_ref::<Array>().map_or_else(single, |array| array.iter().map(Options).collect())
    }

    pub fn number(&self, name: &str, default: Option<f64>) -> Result<f64> {
        let number = if self.has(name) { self.get(name).0.as_f64() } else { default };
        number.filter(|number| number.is_finite()).map_or_else(|| invalid(name, "a number"), Ok)
    }

    /// A whole number from 1 up to `most`.
    pub fn count(&self, name: &str, default: Option<f64>, most: f64) -> Result<usize> {
        match self.number(name, default)? {
            count if count > most => failure("limit-exceeded", &[name, " is too large. Use a smaller one"]),
            count if count >= 1.0 && count.fract() == 0.0 => Ok(count as usize),
            _ => invalid(name, "a whole number from 1 up"),
        }
    }

    pub fn side(&self, name: &str, default: Option<usize>) -> Result<usize> {
        self.count(name, default.map(|side| side as f64), LONGEST_SIDE)
    }

    pub fn size(&self) -> Result<[usize; 2]> {
        Ok([self.side("width", None)?, self.side("height", None)?])
    }

    /// One number stands for `count` equal ones.
    pub fn numbers(&self, name: &str, count: usize, default: f64) -> Result<Vec<f64>> {
        let numbers: Option<Vec<f64>> =
            self.get(name).items().iter().map(|item| item.0.as_f64().filter(|number| number.is_finite())).collect();
        match numbers.as_deref() {
            Some([]) => Ok(vec![default; count]),
            Some([one]) => Ok(vec![*one; count]),
            Some(all) if all.len() == count => Ok(all.to_vec()),
            _ => invalid(name, "one number, or one for each channel"),
        }
    }

    /// The first choice is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.get(name).0.as_string();
        let found = if self.has(name) {
            choices.iter().find(|choice| given.as_deref() == Some(choice))
        } else {
            choices.first()
        };
        found.map_or_else(|| invalid(name, &["one of ", &choices.join(", ")].concat()), |choice| Ok(*choice))
    }
}

pub fn invalid<T>(name: &str, due: &str) -> Result<T> {
    failure("invalid-argument", &[name, " must be ", due])
}
