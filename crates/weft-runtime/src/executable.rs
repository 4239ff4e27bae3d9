//! A program on a device, ready to run.
//!
//! A run that needs no size from the device is one segment. Its recording is kept, and a later run with the same
//! sizes goes straight to the device.

use crate::context::byte_length;
use crate::interpreter::{Held, Interpreter};
use crate::load::{Weights, compute_constants, likely_sizes, request_likely_kernels};
use crate::plan::Plan;
use crate::pool::Hint;
use crate::profile::Probe;
use crate::queue::{Address, Queue, Storage};
use crate::segment::{Input, Run};
use crate::{Array, Buffer, BufferId, Contents, Context, HostBytes, ListId, Pause};
use std::rc::Rc;
use weft_ir::{Code, DType, Graph, Key, Program, Result, Symbols, ensure, error};

/// One of the program's outputs, as a caller wants it.
#[derive(Clone, Copy, Hash)]
pub struct Request {
    pub output: usize,
    /// Whether it stays on the device.
    pub keep: bool,
}

pub struct Executable {
    pub(crate) graph: Graph,
    pub(crate) plan: Plan,
    /// The sizes of the last run, or at first a guess.
    pub(crate) symbols: Symbols,
    pub(crate) queue: Queue,
    faults: Vec<String>,
    constants: Vec<Option<Storage>>,
    input_hints: Vec<[Hint; 2]>,
    last: Option<Recording>,
}

/// The last segment of a run.
struct Recording {
    /// Of the inputs' forms and the requests.
    key: Key,
    inputs_read: Vec<(usize, Vec<u8>)>,
    uploads: Vec<(usize, Address)>,
    outputs: Vec<(DType, Vec<usize>, Address)>,
    /// The list as last prepared, and the externals that it was prepared for.
    list: Option<(ListId, Vec<BufferId>)>,
}

impl Executable {
    /// Weights that the caller holds no other reference to are freed as soon as they have been packed.
    pub async fn new(
        context: &Rc<Context>,
        program: Program,
        weights: Weights,
        pause: &dyn Pause,
    ) -> Result<Executable> {
        let mut graph = weft_compiler::optimise(program.graph, context.device.target())?;
        graph.remove_unused();
        let (plan, constants) = Plan::new(&graph)?;
        let (mut queue, symbols) = (Queue::new(context), likely_sizes(&plan));
        request_likely_kernels(&plan.main, &symbols, &mut queue.library)?;
        let constants = compute_constants(&plan, constants, weights, &mut queue, pause).await?;
        let input_hints = graph.inputs.iter().map(|_| Default::default()).collect();
        Ok(Executable { graph, plan, symbols, queue, faults: program.faults, constants, input_hints, last: None })
    }

    /// Frees the activations' memory, which the next run allocates again.
    pub fn release(&mut self) {
        self.last = None;
        self.queue.release();
    }

    /// The inputs must have the types, ranks and byte lengths that the program's have.
    pub async fn run(
        &mut self,
        inputs: &[Input<'_>],
        requests: &[Request],
        pause: &dyn Pause,
        probe: Option<&mut Probe>,
    ) -> Result<Vec<Array>> {
        ensure!(inputs.len() == self.plan.main.inputs.len(), Internal, "the plan has other inputs");
        let forms = inputs.iter().map(|input| (&input.array.shape, input.channels_last, resident(input).is_some()));
        let key = Key::of(&(forms.collect::<Vec<_>>(), requests));
        let is_unchanged = |(number, bytes): &(usize, Vec<u8>)| matches!(&inputs[*number].array.contents, Contents::Host(now) if now.to_vec() == *bytes);
        let must_walk = probe.as_ref().is_some_and(|probe| probe.wants_steps());
        let last = self.last.take().filter(|last| last.key == key && last.inputs_read.iter().all(is_unchanged));

        self.queue.externals = inputs.iter().filter_map(resident).map(|buffer| buffer.id).collect();
        let mut run = Run {
            queue: &mut self.queue,
            inputs,
            faults: &self.faults,
            pause,
            probe,
            uploads: Vec::new(),
            inputs_read: Vec::new(),
            segments: 0,
            is_unsettled: false,
        };
        let attempt = async {
            let mut recording = match last.filter(|_| !must_walk) {
                Some(last) => last,
                None => {
                    run.queue.commands.clear();
                    run.queue.pool.pin_leased();
                    let inputs = place_inputs(&mut run, &self.input_hints)?;
                    let (symbols, tensors) = (Symbols::default(), self.constants.clone());
                    let mut walk = Interpreter { run: &mut run, symbols, tensors, results: Default::default() };
                    let results = walk.block(&self.plan.main, inputs).await?;
                    self.symbols.overlay(&walk.symbols);
                    record_outputs(&mut run, &self.plan, &results, requests, key)?
                }
            };
            let outputs = finish(&mut run, &mut recording, requests).await?;
            self.last = (run.segments == 0).then_some(recording);
            Ok(outputs)
        };
        let outcome: Result<Vec<Array>> = attempt.await;
        if let Err(error) = &outcome {
            if run.is_unsettled {
                // This clears the fault word for the next run. Its own failure would only hide the first.
                _ = self.queue.context.device.read(&[]).await;
            }
            self.queue.pool.forget_needs();
            if error.code() == Code::OutOfMemory {
                self.release();
            }
        }
        outcome
    }
}

fn resident<'a>(input: &Input<'a>) -> Option<&'a Rc<Buffer>> {
    if let Contents::Resident(buffer) = &input.array.contents { Some(buffer) } else { None }
}

fn place_inputs(run: &mut Run, hints: &[[Hint; 2]]) -> Result<Vec<Held>> {
    let (mut placed, mut externals) = (Vec::new(), 0..);
    for (number, input) in run.inputs.iter().enumerate() {
        let storage = match resident(input) {
            Some(_) => Storage::External(externals.next().unwrap_or(0)),
            None => run.queue.lease(input.array.byte_length(), &hints[number][0])?,
        };
        run.uploads.push((number, storage.address()));
        placed.push(Held { storage, shape: input.array.shape.clone() });
    }
    // Only once every input has its memory may any be given back, since they are all written first.
    for ((input, held), hints) in run.inputs.iter().zip(&mut placed).zip(hints) {
        if let (true, &[batch, height, width, channels]) = (input.channels_last, &held.shape[..]) {
            let storage = run.queue.lease(input.array.byte_length(), &hints[1])?;
            let sizes = [batch as u64, channels as u64, height as u64 * width as u64];
            run.queue.move_channels(input.array.dtype, storage.address(), held.storage.address(), sizes)?;
            *held = Held { storage, shape: vec![batch, channels, height, width] };
        }
    }
    Ok(placed)
}

/// A kept output is a copy, so that whatever the caller does with it touches no weight, input or other output.
fn record_outputs(run: &mut Run, plan: &Plan, results: &[Held], requests: &[Request], key: Key) -> Result<Recording> {
    let (mut outputs, mut externals) = (Vec::new(), run.queue.externals.len()..);
    for request in requests {
        let found = results.get(request.output).zip(plan.main.outputs.get(request.output));
        let (held, output) = found.ok_or_else(|| error!(Internal, "the plan has no output {}", request.output))?;
        let (dtype, address) = (output.value.dtype(), held.storage.address());
        if request.keep {
            let kept = Address::External(externals.next().unwrap_or(0));
            run.queue.copy(kept, 0, address, byte_length(dtype, &held.shape))?;
        }
        outputs.push((dtype, held.shape.clone(), address));
    }
    let (inputs_read, uploads) = (std::mem::take(&mut run.inputs_read), run.uploads.clone());
    Ok(Recording { key, inputs_read, uploads, outputs, list: None })
}

async fn finish(run: &mut Run<'_>, recording: &mut Recording, requests: &[Request]) -> Result<Vec<Array>> {
    let (mut kept, mut reads) = (Vec::new(), Vec::new());
    for ((dtype, shape, address), request) in recording.outputs.iter().zip(requests) {
        let bytes = byte_length(*dtype, shape);
        let buffer = request.keep.then(|| run.queue.context.allocate(bytes)).transpose()?;
        run.queue.externals.extend(buffer.as_ref().map(|buffer| buffer.id));
        reads.push((*address, if request.keep { 0 } else { bytes }));
        kept.push(buffer);
    }
    let list = match &recording.list {
        Some((list, externals)) if *externals == run.queue.externals => *list,
        _ => run.queue.prepare(run.segments).await?,
    };
    recording.list = Some((list, run.queue.externals.clone()));
    run.uploads.clone_from(&recording.uploads);
    let contents: Vec<Box<dyn HostBytes>> = run.submit(list, &reads).await?;
    let arrays = recording.outputs.iter().zip(kept).zip(contents).map(|(((dtype, shape, _), kept), bytes)| Array {
        dtype: *dtype,
        shape: shape.clone(),
        contents: kept.map_or(Contents::Host(bytes), Contents::Resident),
    });
    Ok(arrays.collect())
}
