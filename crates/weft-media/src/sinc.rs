//! The function under the filters of both images and sound.

use js_sys::Math;
use std::f64::consts::PI;

pub fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { Math::sin(PI * x) / (PI * x) }
}
