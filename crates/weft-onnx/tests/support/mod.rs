//! What the tests share: running a model under the reference evaluator.

use weft_ir::evaluate::evaluate;
use weft_ir::{DType, Result, Tensor};
use weft_onnx::{Decoder, Lowered, Lowering, Model, Specialisation};

pub type Feeds = Vec<(String, Tensor)>;

fn feed<'a>(feeds: &'a Feeds, name: &str) -> &'a Tensor {
    &feeds.iter().find(|(fed, _)| fed == name).unwrap_or_else(|| panic!("no feed for {name}")).1
}

/// Lowers a model, telling it whatever it asks about the feeds.
pub fn lower(model: &Model, feeds: &Feeds) -> Result<Lowered> {
    let overridden = feeds.iter().map(|(name, _)| name.clone()).collect();
    let mut specialisation = Specialisation { overridden, ..Specialisation::default() };
    loop {
        match model.lower(&specialisation)? {
            Lowering::Done(lowered) => return Ok(lowered),
            Lowering::Needs(needs) => {
                for (name, need) in needs {
                    let known = (name.clone(), need.of(feed(feeds, &name)));
                    assert!(!specialisation.known.contains(&known), "{name} is asked about twice");
                    specialisation.known.push(known);
                }
            }
        }
    }
}

pub fn run(file: &[u8], feeds: &Feeds) -> Result<Feeds> {
    let mut parked = Vec::new();
    let lowered = lower(&Decoder::decode(file, &mut parked)?, feeds)?;
    let mut inputs: Vec<Tensor> = lowered.inputs.iter().map(|name| feed(feeds, name).clone()).collect();
    inputs.extend(lowered.is_random.then(|| Tensor::from_ints(DType::U32, &[], &[1])));
    Ok(lowered.outputs.into_iter().zip(evaluate(&lowered.program, &parked, &inputs)?).collect())
}
