//! Finds an adapter and asks for its device, or says why there is none.

use super::api;
use crate::js::{field, list, number, object, record, settled, text, texts};
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use weft_ir::{Code, Result, bail, ensure};

/// The limits that Weft makes use of. Each is raised to the adapter's, unless the caller forces it down.
const LIMITS: [&str; 9] = [
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
    "maxComputeWorkgroupsPerDimension",
    "maxComputeInvocationsPerWorkgroup",
    "maxComputeWorkgroupSizeX",
    "maxComputeWorkgroupSizeY",
    "maxComputeWorkgroupSizeZ",
];

/// Weft's own kernels need none of them.
const FEATURES: [&str; 3] = ["timestamp-query", "shader-f16", "subgroups"];

/// A feature of the browser's WGSL, which a device is not asked for.
pub const PACKED_DOT: &str = "packed_4x8_integer_dot_product";

pub struct Opening {
    pub device: Promise,
    /// Whether it is the caller's, and so must outlive the engine.
    pub is_lent: bool,
    /// The adapter, its features and the limits in force.
    pub description: JsValue,
}

pub async fn open(options: &JsValue, allows_software: bool) -> Result<Opening> {
    let lent = field(options, "device");
    if !lent.is_undefined() {
        let description = describe(&field(&lent, "adapterInfo"), &lent, options);
        return Ok(Opening { device: Promise::resolve(&lent), is_lent: true, description });
    }
    let gpu: api::Gpu = entry_point(options).unchecked_into();
    if gpu.is_undefined() {
        let is_insecure = field(&js_sys::global(), "isSecureContext").as_bool() == Some(false);
        ensure!(
            !is_insecure,
            WebGpuUnavailable,
            "WebGPU needs a secure context. Serve the page over HTTPS, or from localhost"
        );
        bail!(
            WebGpuUnavailable,
            "this browser or JavaScript engine has no WebGPU. Update it, or use the wasm back end"
        );
    }
    let preference = text(options, "powerPreference").unwrap_or("high-performance".into());
    let request = gpu.request_adapter(&object! { "powerPreference": preference });
    let adapter: api::Adapter =
        settled(request, Code::WebGpuUnavailable, "asking for an adapter failed").await?.unchecked_into();
    ensure!(
        adapter.is_object(),
        WebGpuUnavailable,
        "WebGPU has no adapter here: the GPU may be blocked or switched off. Check its driver and the browser's settings, or use the wasm back end"
    );
    let description = describe(&field(&adapter, "info"), &adapter, options);
    let is_useful = allows_software || !field(&description, "software").is_truthy();
    ensure!(is_useful, WebGpuUnavailable, "WebGPU's only adapter is software, which is slower than the wasm back end");
    let features = texts(&field(&description, "features")).into_iter().filter(|name| name != PACKED_DOT);
    let wanted = object! { "requiredLimits": field(&description, "limits"), "requiredFeatures": list(features) };
    Ok(Opening { device: adapter.request_device(&wanted), is_lent: false, description })
}

/// Whether this browser's WGSL has an extension.
pub fn has_language_feature(options: &JsValue, name: &str) -> bool {
    contains(&field(&entry_point(options), "wgslLanguageFeatures"), name)
}

fn contains(set: &JsValue, name: &str) -> bool {
    set.is_object() && set.unchecked_ref::<api::Features>().has(name)
}

/// In Node, the host brings Dawn's.
fn entry_point(options: &JsValue) -> JsValue {
    let dawn = field(options, "dawn");
    if dawn.is_undefined() { field(&field(&js_sys::global(), "navigator"), "gpu") } else { dawn }
}

/// `owner` is an adapter or a device.
fn describe(info: &JsValue, owner: &JsValue, options: &JsValue) -> JsValue {
    let limit = |name: &'static str| {
        let offered = number(&field(owner, "limits"), name).unwrap_or(0.0);
        (name, number(&field(options, "limits"), name).map_or(offered, |forced| forced.min(offered)).into())
    };
    let allowed = field(options, "features");
    let is_usable = |name: &&str| {
        (contains(&field(owner, "features"), name) || has_language_feature(options, name))
            && (allowed.is_undefined() || texts(&allowed).iter().any(|one| one == name))
    };
    let [vendor, architecture, description] =
        ["vendor", "architecture", "description"].map(|name| text(info, name).unwrap_or_default());
    let is_software = field(info, "isFallbackAdapter").is_truthy()
        || field(owner, "isFallbackAdapter").is_truthy()
        || architecture == "swiftshader"
        || description.contains("llvmpipe");
    object! {
        "vendor": vendor,
        "architecture": architecture,
        "description": description,
        "software": is_software,
        "features": list(FEATURES.into_iter().chain([PACKED_DOT]).filter(is_usable)),
        "limits": record(&LIMITS.map(limit)),
    }
}
