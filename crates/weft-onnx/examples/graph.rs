//! Prints the primitives that a model lowers to: `cargo run -p weft-onnx --example graph MODEL.onnx [DIMENSION=SIZE…]`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};
use weft_onnx::{Decoder, Lowering, Specialisation};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: graph MODEL.onnx [DIMENSION=SIZE…]")?;
    let mut specialisation = Specialisation::default();
    for argument in env::args().skip(2) {
        let (name, size) = argument.split_once('=').ok_or("expected DIMENSION=SIZE")?;
        specialisation.dimensions.push((name.into(), size.parse()?));
    }
    let mut parked = Vec::new();
    let mut model = Decoder::decode(&fs::read(&path)?, &mut parked)?;
    for location in model.external_locations().into_iter().map(String::from).collect::<Vec<_>>() {
        model.push_external(&location, 0, &fs::read(Path::new(&path).with_file_name(&location))?, &mut parked)?;
    }
    match model.lower(&specialisation)? {
        Lowering::Done(lowered) => println!("{}", lowered.program.graph),
        Lowering::Needs(needs) => println!("it must first know: {needs:?}"),
    }
    Ok(())
}
