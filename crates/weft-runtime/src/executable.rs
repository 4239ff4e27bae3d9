//! A program on a device, ready to run.
//!
//! A run that needs no size from the device is one segment. Its recording is kept, and a later run with the same
//! sizes goes straight to the device.

use crate::context::{byte_length, element_count};
use crate::interpreter::{Held, Interpreter};
use crate::load::{Weights, compute_constants, likely_sizes, request_likely_kernels};
use crate::plan::Plan;
use crate::pool::Hint;
use crate::profile::Probe;
use crate::queue::{Address, Queue, Storage};
use crate::segment::{Cache, Input, Run};
use crate::{Array, Buffer, BufferId, Call, Contents, Context, ListId, Pause};
use std::rc::Rc;
use weft_compiler::Tuning;
use weft_ir::{Append, Code, DType, Error, Graph, Key, Program, Result, Symbol, Symbols, ensure, error};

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
    faults: Rc<[String]>,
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
    outputs: Vec<Output>,
    /// The list as last prepared, and the externals that it was prepared for.
    list: Option<(ListId, Vec<BufferId>)>,
}

struct Output {
    dtype: DType,
    shape: Vec<usize>,
    address: Address,
    /// A kept cache stays where it was computed: its buffer, and its growing axis.
    cache: Option<(Rc<Buffer>, usize)>,
}

impl Executable {
    /// Weights that the caller holds no other reference to are freed as soon as they have been packed.
    pub async fn new(
        context: &Rc<Context>,
        program: Program,
        weights: Weights,
        tuning: Tuning,
        pause: &dyn Pause,
    ) -> Result<Executable> {
        let mut graph = weft_compiler::optimise(program.graph, context.device.target())?;
        graph.remove_unused();
        let (plan, constants) = Plan::new(&graph)?;
        let (mut queue, symbols) = (Queue::new(context), likely_sizes(&plan));
        queue.library.tuning = tuning;
        request_likely_kernels(&plan.main, &symbols, &mut queue.library)?;
        let constants = compute_constants(&plan, constants, weights, &mut queue, pause).await?;
        let input_hints = graph.inputs.iter().map(|_| Default::default()).collect();
        Ok(Executable {
            graph,
            plan,
            symbols,
            queue,
            faults: program.faults.into(),
            constants,
            input_hints,
            last: None,
        })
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
        call: &Call<'_>,
        mut probe: Option<&mut Probe>,
    ) -> Result<Vec<Array>> {
        if self.appends_in_place(inputs, requests) {
            match self.attempt(inputs, requests, call, probe.as_deref_mut(), true).await {
                // A padded batch rewrites old rows, which only the device can tell. It has left them untouched.
                Err(error) if error.code() == Code::IndexOutOfRange && !call.is_deferred => {}
                outcome => return outcome,
            }
        }
        self.attempt(inputs, requests, call, probe, false).await
    }

    async fn attempt(
        &mut self,
        inputs: &[Input<'_>],
        requests: &[Request],
        call: &Call<'_>,
        probe: Option<&mut Probe>,
        in_place: bool,
    ) -> Result<Vec<Array>> {
        ensure!(inputs.len() == self.plan.main.inputs.len(), Internal, "the plan has other inputs");
        let forms = inputs
            .iter()
            .map(|input| (&input.array.shape, input.array.leading, input.channels_last, resident(input).is_some()));
        let key = Key::of(&(forms.collect::<Vec<_>>(), requests));
        let is_unchanged = |(number, bytes): &(usize, Vec<u8>)| matches!(&inputs[*number].array.contents, Contents::Host(now) if now.to_vec() == *bytes);
        let must_walk = probe.as_ref().is_some_and(|probe| probe.wants_steps());
        let last = self.last.take().filter(|last| last.key == key && last.inputs_read.iter().all(is_unchanged));

        self.queue.externals = inputs.iter().filter_map(resident).map(|buffer| buffer.id).collect();
        let appends = &self.graph.appends;
        let is_kept = |append: &&Append| requests.iter().any(|request| request.output == append.output && request.keep);
        let cache = |append: &Append| Cache {
            result: self.plan.main.outputs[append.output].place,
            onto: self.plan.main.inputs[append.input].place,
            buffer: resident(&inputs[append.input]).filter(|_| in_place).cloned(),
        };
        let mut run = Run {
            queue: &mut self.queue,
            inputs,
            faults: &self.faults,
            pause: call.pause,
            probe,
            uploads: Vec::new(),
            inputs_read: Vec::new(),
            segments: 0,
            in_place,
            caches: appends.iter().filter(is_kept).map(cache).collect(),
        };
        let attempt = async {
            let mut recording = match last.filter(|_| !must_walk) {
                Some(last) => last,
                None => {
                    run.queue.commands.clear();
                    run.queue.pool.pin_leased();
                    let inputs = place_inputs(&mut run, &self.input_hints, appends)?;
                    let (mut symbols, tensors) = (Symbols::default(), self.constants.clone());
                    symbols.set(Symbol::IN_PLACE, in_place.into());
                    let mut walk = Interpreter { run: &mut run, symbols, tensors, results: Default::default() };
                    let results = walk.block(&self.plan.main, inputs).await?;
                    self.symbols.overlay(&walk.symbols);
                    record_outputs(&mut run, &self.plan, appends, &results, requests, key)?
                }
            };
            let outputs = finish(&mut run, &mut recording, requests, call.is_deferred).await?;
            self.last = (run.segments == 0 && run.caches.is_empty()).then_some(recording);
            Ok(outputs)
        };
        let outcome: Result<Vec<Array>> = attempt.await;
        if let Err(error) = &outcome {
            self.queue.context.recover().await;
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

fn place_inputs(run: &mut Run, hints: &[[Hint; 2]], appends: &[Append]) -> Result<Vec<Held>> {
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
    for (number, (input, held)) in run.inputs.iter().zip(&mut placed).enumerate() {
        let Array { dtype, shape, leading, .. } = input.array;
        let wanted = appends.iter().find(|append| append.input == number).map_or(0, |append| append.axis);
        let mut swap = |held: &mut Held, sizes: [u64; 4]| {
            let storage = run.queue.lease(input.array.byte_length(), &hints[number][1])?;
            run.queue.swap_axes(*dtype, storage.address(), held.storage.address(), sizes)?;
            held.storage = storage;
            Ok::<_, Error>(())
        };
        if *leading != wanted && *leading > 0 {
            swap(held, from_first(shape, *leading))?;
        }
        if let (true, &[batch, height, width, channels]) = (input.channels_last, &shape[..]) {
            swap(held, [batch, height * width, channels, 1].map(|size| size as u64))?;
        }
        held.shape = input.shape();
        if wanted > 0 {
            let [_, rows, outer, width] = from_first(&held.shape, wanted);
            if *leading != wanted {
                swap(held, [1, outer, rows, width])?;
            }
            held.shape[..=wanted].rotate_right(1);
        }
    }
    Ok(placed)
}

/// The sizes whose swap puts a tensor back in order that is stored with `axis` first.
fn from_first(shape: &[usize], axis: usize) -> [u64; 4] {
    [1, shape[axis] as u64, element_count(&shape[..axis]), element_count(&shape[axis + 1..])]
}

/// Any other kept output than a cache is a copy, so that whatever the caller does with it touches no weight, input or
/// other output.
fn record_outputs(
    run: &mut Run,
    plan: &Plan,
    appends: &[Append],
    results: &[Held],
    requests: &[Request],
    key: Key,
) -> Result<Recording> {
    let (mut outputs, mut externals, mut reordered) = (Vec::new(), run.queue.externals.len().., Vec::new());
    for request in requests {
        let found = results.get(request.output).zip(plan.main.outputs.get(request.output));
        let (held, located) = found.ok_or_else(|| error!(Internal, "the plan has no output {}", request.output))?;
        let mut output = Output {
            dtype: located.value.dtype(),
            shape: held.shape.clone(),
            address: held.storage.address(),
            cache: None,
        };
        let bytes = byte_length(output.dtype, &output.shape);
        if let Some(&Append { axis, .. }) = appends.iter().find(|append| append.output == request.output) {
            output.shape[..=axis].rotate_left(1);
            let cache = run.caches.iter().find(|cache| cache.result == located.place);
            output.cache = cache.and_then(|cache| Some((cache.buffer.clone()?, axis)));
            if output.cache.is_none() {
                let storage = run.queue.lease(bytes, &Hint::default())?;
                run.queue.swap_axes(
                    output.dtype,
                    storage.address(),
                    output.address,
                    from_first(&output.shape, axis),
                )?;
                output.address = storage.address();
                reordered.push(storage);
            }
        }
        if request.keep && output.cache.is_none() {
            run.queue.copy(Address::External(externals.next().unwrap_or(0)), 0, output.address, bytes)?;
        }
        outputs.push(output);
    }
    let (inputs_read, uploads) = (std::mem::take(&mut run.inputs_read), run.uploads.clone());
    Ok(Recording { key, inputs_read, uploads, outputs, list: None })
}

async fn finish(
    run: &mut Run<'_>,
    recording: &mut Recording,
    requests: &[Request],
    is_deferred: bool,
) -> Result<Vec<Array>> {
    let (mut kept, mut reads) = (Vec::new(), Vec::new());
    for (output, request) in recording.outputs.iter().zip(requests) {
        let bytes = byte_length(output.dtype, &output.shape);
        let copy = (request.keep && output.cache.is_none()).then(|| run.queue.context.allocate(bytes)).transpose()?;
        run.queue.externals.extend(copy.as_ref().map(|buffer| buffer.id));
        reads.push((output.address, if request.keep { 0 } else { bytes }));
        kept.push(copy.map(|buffer| (buffer, 0)).or_else(|| output.cache.clone()));
    }
    let list = match &recording.list {
        Some((list, externals)) if *externals == run.queue.externals => *list,
        _ => run.prepare().await?,
    };
    recording.list = Some((list, run.queue.externals.clone()));
    run.uploads.clone_from(&recording.uploads);
    run.submit(list).await?;
    let waits = !is_deferred || requests.iter().any(|request| !request.keep);
    let mut contents = if waits { run.read(&reads).await? } else { Vec::new() }.into_iter();
    let array = |(Output { dtype, shape, .. }, kept): (&Output, Option<(Rc<Buffer>, usize)>)| {
        let bytes = contents.next().unwrap_or_else(|| Box::new(Vec::new()));
        let Some((buffer, leading)) = kept else { return Array::new(*dtype, shape, Contents::Host(bytes)) };
        buffer.filled.set(byte_length(*dtype, shape));
        Array { leading, ..Array::new(*dtype, shape, Contents::Resident(buffer)) }
    };
    Ok(recording.outputs.iter().zip(kept).map(array).collect())
}
