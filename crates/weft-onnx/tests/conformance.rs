//! Runs generated cases under the reference evaluator: ONNX's node tests from the folder that `WEFT_CONFORMANCE`
//! names, and the edge cases from `WEFT_EDGES`. `WEFT_ONLY` keeps those whose `class/operator/name` holds one of its
//! comma-separated parts.
#![cfg(test)]

mod support;

use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};
use support::Feeds;
use weft_ir::{Code, DType, Tensor};

/// These test a device's limits, with tensors that the evaluator would need gigabytes for.
const TOO_LARGE: [&str; 2] = ["large-buffer", "many-workgroups"];

enum Verdict {
    Pass,
    Refused(String),
    Wrong(String),
}

fn read_json(path: &Path) -> Json {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// `None` if one of them is not a tensor of numbers.
fn tensors(folder: &Path, entries: &Json) -> Option<Feeds> {
    let tensor = |entry: &Json| {
        let dtype = DType::from_name(
            &entry["type"].as_str()?.replace('_', "").replace("e2m1fn", "e2m1").replace("m0fnu", "m0"),
        )?;
        let shape = entry["dims"].as_array()?.iter().map(|extent| extent.as_u64().unwrap() as usize).collect();
        let bytes = fs::read(folder.join(entry["file"].as_str()?)).unwrap();
        Some((entry["name"].as_str()?.to_string(), Tensor { dtype, shape, bytes }))
    };
    entries.as_array()?.iter().map(tensor).collect()
}

fn difference(actual: &Tensor, expected: &Tensor, case: &Json, is_random: bool) -> Option<String> {
    if (actual.dtype, &actual.shape) != (expected.dtype, &expected.shape) {
        return Some(format!("{} {:?}, expected {} {:?}", actual.dtype, actual.shape, expected.dtype, expected.shape));
    }
    if is_random {
        return None;
    }
    let (got, want) = (actual.scalars(), expected.scalars());
    if let Some(tolerance) = case["tolerance"].as_f64().filter(|_| expected.dtype.is_float()) {
        let error: f64 = got.iter().zip(&want).map(|(a, b)| (a.as_f64() - b.as_f64()).powi(2)).sum();
        let size: f64 = want.iter().map(|b| b.as_f64().powi(2)).sum();
        let is_close = error.sqrt() <= tolerance * size.sqrt();
        return (!is_close).then(|| format!("relative error {}", (error / size).sqrt()));
    }
    let [absolute, mut relative] = ["atol", "rtol"].map(|name| case[name].as_f64().unwrap_or(0.0));
    if expected.dtype == DType::BF16 {
        // As ONNX's own runner does, since one step of bfloat16 is more than the cases' tolerance.
        relative = relative.max(1.0 / 64.0);
    }
    let position = got.iter().zip(&want).position(|(a, b)| match (a.as_f64(), b.as_f64()) {
        _ if !expected.dtype.is_float() => a != b,
        (a, b) if b.is_finite() => (a - b).abs() > absolute + relative * b.abs() || a.is_nan(),
        (a, b) => a != b && !(a.is_nan() && b.is_nan()),
    })?;
    Some(format!("element {position} is {}, expected {}", got[position], want[position]))
}

fn judge(folder: &Path, is_random: bool) -> Verdict {
    let case = read_json(&folder.join("case.json"));
    let (Some(feeds), Some(expected)) = (tensors(folder, &case["inputs"]), tensors(folder, &case["outputs"])) else {
        return Verdict::Refused("its inputs or outputs are not tensors of numbers".into());
    };
    let outputs = match support::run(&fs::read(folder.join("model.onnx")).unwrap(), &feeds) {
        Ok(outputs) => outputs,
        Err(error) if matches!(error.code(), Code::Unsupported | Code::UnsupportedOperator) => {
            return Verdict::Refused(error.to_string());
        }
        Err(error) => return Verdict::Wrong(error.to_string()),
    };
    for (name, tensor) in &expected {
        let actual = &outputs.iter().find(|(output, _)| output == name).unwrap().1;
        if let Some(difference) = difference(actual, tensor, &case, is_random) {
            return Verdict::Wrong(format!("{name}: {difference}"));
        }
    }
    Verdict::Pass
}

/// Each case is a `class/operator/name`.
fn run_all(root: &Path, mut cases: Vec<String>) {
    let only = env::var("WEFT_ONLY").unwrap_or_default();
    cases.retain(|case| only.split(',').any(|part| case.contains(part)));
    let mut counts = BTreeMap::<&str, [usize; 3]>::new();
    for case in &cases {
        let (class, name) = (case.split('/').next().unwrap(), case.rsplit('/').next().unwrap());
        let verdict = std::panic::catch_unwind(|| judge(&root.join(name), class == "random"));
        let [passed, refused, wrong] = counts.entry(class).or_default();
        match verdict.unwrap_or_else(|_| Verdict::Wrong("panicked".into())) {
            Verdict::Pass => *passed += 1,
            Verdict::Refused(reason) => {
                println!("refused {case}: {reason}");
                *refused += 1;
            }
            Verdict::Wrong(reason) => {
                println!("WRONG {case}: {reason}");
                *wrong += 1;
            }
        }
    }
    for (class, [passed, refused, wrong]) in &counts {
        println!("class {class}: {passed} pass, {refused} refused, {wrong} wrong");
    }
    assert!(counts.values().all(|[.., wrong]| *wrong == 0), "some cases are wrong");
}

fn folder(variable: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        println!("skipped: {variable} is not set");
    }
    folder
}

#[test]
fn node_cases() {
    let Some(root) = folder("WEFT_CONFORMANCE") else { return };
    let index = read_json(&root.join("index.json"));
    let path = |case: &Json| ["class", "op", "name"].map(|part| case[part].as_str().unwrap()).join("/");
    run_all(&root, index.as_array().unwrap().iter().map(path).collect());
}

#[test]
fn edge_cases() {
    let Some(root) = folder("WEFT_EDGES") else { return };
    let folders = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap()).filter(|entry| entry.path().is_dir());
    let names = folders.map(|entry| entry.file_name().into_string().unwrap());
    run_all(&root, names.filter(|name| !TOO_LARGE.contains(&&**name)).map(|name| format!("edge/{name}")).collect());
}
