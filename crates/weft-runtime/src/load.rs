//! What happens once for a plan: its likely kernels are compiled, and its constants are put in their final form.

use crate::caches::Growth;
use crate::library::Library;
use crate::plan::{Action, Block, Constants, Plan, Step};
use crate::queue::{Queue, Storage, bytes_of};
use crate::{Buffer, Bytes, Pause};
use std::rc::Rc;
use weft_ir::{Data, Dim, Op, Result, Symbols, Unsettled, Value, error};

/// Constants are computed in batches of about this many bytes, which bounds how much is held in two forms at once.
const BATCH_BYTES: u64 = 4 << 20;

/// A size that is neither tiny nor huge, for a sequence or an image's side.
const LIKELY_EXTENT: i64 = 128;

/// The large initialisers, by their [`Data::Parked`] numbers.
pub type Weights = Vec<Rc<Buffer>>;

/// Sizes that a first run may well have: a batch of one, and something middling elsewhere.
pub fn likely_sizes(plan: &Plan) -> Symbols {
    let mut symbols = Symbols::default();
    Growth::Copying.bind(&mut symbols);
    for input in &plan.main.inputs {
        let batch = input.value.shape().first().and_then(Dim::as_symbol);
        if let Some(batch) = batch.filter(|_| input.value.rank() > 1) {
            symbols.set(batch, 1);
        }
    }
    guess_block(&plan.main, &mut symbols);
    symbols
}

fn guess_block(block: &Block, symbols: &mut Symbols) {
    let guess = |value: &Value, symbols: &mut Symbols| {
        for symbol in value.shape().iter().filter_map(Dim::as_symbol) {
            symbols.set(symbol, symbols.get(symbol).unwrap_or(LIKELY_EXTENT));
        }
    };
    block.inputs.iter().for_each(|input| guess(&input.value, symbols));
    for item in &block.items {
        match &item.action {
            Action::Compute(_) | Action::Opaque(_) => {}
            Action::ReadSizes(reads) => {
                reads.iter().flat_map(|read| &read.symbols).for_each(|&symbol| symbols.set(symbol, LIKELY_EXTENT))
            }
            Action::If { branches, .. } => branches.iter().for_each(|branch| guess_block(branch, symbols)),
            Action::Loop(repeat) => {
                symbols.set(repeat.iteration, 0);
                guess_block(&repeat.body, symbols);
            }
            Action::Output { .. } => guess(&item.result.value, symbols),
        }
    }
    // With no requirements, there is nothing to fail.
    _ = Unsettled::new(&block.definitions, &[]).settle(symbols);
}

/// Generates the kernels that loading needs, and those that a first run is likely to. A device that compiles in the
/// background starts on each while the next is generated.
pub async fn request_kernels(
    plan: &Plan,
    constants: &Constants,
    symbols: &Symbols,
    library: &mut Library,
) -> Result<()> {
    let mut steps = Vec::new();
    likely_steps(&plan.main, &mut steps);
    let is_slow_to_compile = |step: &&Rc<Step>| matches!(step.node.op, Op::Attention(_) | Op::MatMul(_));
    let (slow, quick): (Vec<_>, Vec<_>) = steps.into_iter().partition(is_slow_to_compile);
    for step in slow.into_iter().chain(quick).chain(&constants.steps) {
        if !bytes_of(&step.result().value, symbols).is_ok_and(|bytes| bytes > 0) {
            continue;
        }
        let outcome = library.routine(step, symbols);
        // A guess that the model does not allow is no reason to refuse it.
        if step.tensors.iter().all(|tensor| tensor.value.static_shape().is_some()) {
            outcome.map_err(|error| error.within(step.origin()))?;
        }
        library.precompile().await?;
    }
    Ok(())
}

/// Branches wait for their first use, since models often hold one for a case that a page never meets.
fn likely_steps<'a>(block: &'a Block, steps: &mut Vec<&'a Rc<Step>>) {
    for item in &block.items {
        match &item.action {
            Action::Compute(step) => steps.push(step),
            Action::Loop(repeat) => likely_steps(&repeat.body, steps),
            _ => {}
        }
    }
}

/// Gives the storage of each constant that runs use, by place. Any other is freed as soon as it has been used.
pub async fn compute_constants(
    plan: &Plan,
    constants: Constants,
    weights: Weights,
    queue: &mut Queue,
    pause: &dyn Pause,
) -> Result<Vec<Option<Storage>>> {
    let context = queue.context.clone();
    let symbols = Symbols::default();
    let mut uses: Vec<usize> = plan.resident.iter().map(|&resident| resident.into()).collect();
    for step in &constants.steps {
        step.operands().iter().for_each(|operand| uses[operand.place] += 1);
    }

    let mut held: Vec<Option<Storage>> = vec![None; uses.len()];
    for (place, data) in constants.given.into_iter().filter(|(place, _)| uses[*place] > 0) {
        held[place] = Some(Storage::Owned(match data {
            Data::Parked(handle) => {
                weights.get(handle as usize).cloned().ok_or_else(|| error!(Internal, "weight {handle} is gone"))?
            }
            Data::Inline(tensor) => {
                let buffer = context.allocate(tensor.bytes.len() as u64)?;
                buffer.write(0, Bytes::Slice(&tensor.bytes))?;
                buffer
            }
        }));
    }
    drop(weights);
    queue.library.compile().await?;

    let mut spent = Vec::new();
    let mut batch_bytes = 0;
    for (number, step) in constants.steps.iter().enumerate() {
        let bytes = bytes_of(&step.result().value, &symbols)?;
        held[step.result().place] = Some(Storage::Owned(context.allocate(bytes)?));
        if bytes > 0 {
            let addresses = step.tensors.iter().map(|tensor| held[tensor.place].as_ref().map(Storage::address));
            let addresses = addresses.collect::<Option<_>>().ok_or_else(|| error!(Internal, "a constant is gone"))?;
            queue.push_step(step, addresses, &symbols)?;
        }
        for operand in step.operands() {
            uses[operand.place] -= 1;
            spent.push(held[operand.place].take_if(|_| uses[operand.place] == 0));
        }
        batch_bytes += bytes;
        if batch_bytes >= BATCH_BYTES || number + 1 == constants.steps.len() {
            context.device.run(queue.prepare(0).await?, pause).await?;
            queue.commands.clear();
            spent.clear();
            batch_bytes = 0;
        }
    }
    // A GPU tells of a failed allocation only now.
    context.read(&[]).await?;
    queue.release();
    queue.library.forget_load();
    Ok(held)
}
