//! A program on a device, ready to run.
//!
//! A run that needs no size from the device is one segment. Its recording is kept, and a later run with the same
//! sizes goes straight to the device.

use crate::interpreter::Interpreter;
use crate::load::{Weights, compute_constants, likely_sizes, request_likely_kernels};
use crate::placement::{place_inputs, resident};
use crate::plan::Plan;
use crate::pool::Hint;
use crate::profile::Probe;
use crate::queue::{Queue, Storage};
use crate::recording::{Recording, finish, record_outputs};
use crate::segment::{Cache, Input, Run};
use crate::{Array, Call, Context, Pause};
use std::rc::Rc;
use weft_compiler::Tuning;
use weft_ir::{Append, Code, Graph, Key, Program, Result, Symbol, Symbols, ensure};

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
        let must_walk = probe.as_ref().is_some_and(|probe| probe.wants_steps());
        let last = self.last.take().filter(|last| last.serves(key, inputs));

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
