//! `xtask MODULE.wasm OUT`: runs wasm-bindgen as a library, which keeps its version equal to the crate's.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [module, out] = arguments.as_slice() else {
        return Err("usage: xtask MODULE.wasm OUT".into());
    };
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module)
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true)
        .generate(out)?;
    Ok(())
}
