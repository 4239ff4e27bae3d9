//! A program on a device, ready to run.
//!
//! A run that needs no size from the device is one segment. Its recording is kept, and a later run with the same
//! sizes goes straight to the device. So does a decoder's next token, once the kernels have the caches' new length.

use crate::caches::{Caches, Growth};
use crate::interpreter::Interpreter;
use crate::load::{Weights, compute_constants, likely_sizes, request_kernels};
use crate::placement::place_inputs;
use crate::plan::{Action, Block, Constants, Plan, Step};
use crate::pool::Hint;
use crate::profile::Probe;
use crate::queue::{Queue, Storage, with_room};
use crate::recording::{Recording, Replay};
use crate::segment::{Input, Run};
use crate::{Array, Call, Context, HostBytes, Pause};
use rustc_hash::FxHashSet;
use std::rc::Rc;
use weft_compiler::Tuning;
use weft_ir::{Append, Code, Error, Graph, Key, Program, Result, Symbols, Unsettled, ensure};

/// One of the program's outputs, as a caller wants it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub output: usize,
    /// Whether it stays on the device.
    pub keep: bool,
    /// Memory to read it into, which is passed over if it is too small.
    pub into: Option<&'a dyn HostBytes>,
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
    /// One step of each form, if the plan has no control flow and reads no sizes.
    forms: Option<Vec<Rc<Step>>>,
    /// The last run, with the [`Executable::key`] of its inputs.
    last: Option<(Key, Recording)>,
}

/// Why a run gave no outputs.
enum Failure {
    /// It was to grow its caches in place, but would change their old rows, as a padded batch does. Only the device
    /// can tell, and it has left them untouched.
    RewritesCache,
    Error(Error),
}

/// A program with its plan and its likely kernels, which the device may be compiling. None of that needs the weights.
pub struct Draft {
    graph: Graph,
    faults: Vec<String>,
    plan: Plan,
    constants: Constants,
    symbols: Symbols,
    queue: Queue,
}

impl Draft {
    /// The program has been through the passes.
    pub async fn new(context: &Rc<Context>, program: Program, tuning: Tuning) -> Result<Draft> {
        let graph = program.graph;
        let (plan, constants) = Plan::new(&graph)?;

        let symbols = likely_sizes(&plan);
        let mut queue = Queue::new(context);
        queue.library.tuning = tuning;
        request_kernels(&plan, &constants, &symbols, &mut queue.library).await?;
        Ok(Draft { graph, faults: program.faults, plan, constants, symbols, queue })
    }
}

impl Executable {
    /// Weights that the caller holds no other reference to are freed as soon as they have been packed.
    pub async fn new(draft: Draft, weights: Weights, pause: &dyn Pause) -> Result<Executable> {
        let Draft { graph, faults, plan, constants, symbols, mut queue } = draft;
        let constants = compute_constants(&plan, constants, weights, &mut queue, pause).await?;
        Ok(Executable {
            input_hints: graph.inputs.iter().map(|_| Default::default()).collect(),
            forms: distinct_steps(&plan.main),
            graph,
            plan,
            symbols,
            queue,
            faults: faults.into(),
            constants,
            last: None,
        })
    }

    /// Frees the activations' memory, which the next run allocates again.
    pub fn release(&mut self) {
        self.last = None;
        self.queue.release();
    }

    /// The last run, if it was itself a replay, and took and gave nothing resident.
    pub fn replay(&self) -> Option<Replay> {
        self.last.as_ref()?.1.replay(&self.queue)
    }

    /// The inputs must have the types, ranks and byte lengths that the program's have.
    pub async fn run(
        &mut self,
        inputs: &[Input<'_>],
        requests: &[Request<'_>],
        call: &Call<'_>,
        mut probe: Option<&mut Probe>,
    ) -> Result<Vec<Array>> {
        ensure!(inputs.len() == self.plan.main.inputs.len(), Internal, "the plan has other inputs");
        if probe.as_ref().is_some_and(|probe| probe.wants_steps()) {
            self.last = None;
        }

        let mut growth = self.choose_growth(inputs, requests);
        loop {
            match self.attempt(inputs, requests, call, probe.as_deref_mut(), growth).await {
                Ok(outputs) => return Ok(outputs),
                Err(Failure::RewritesCache) => growth = Growth::Copying,
                Err(Failure::Error(error)) => {
                    self.recover(&error).await;
                    return Err(error);
                }
            }
        }
    }

    /// For a run in place, this also fits the last recording to the new sizes, or else drops it.
    fn choose_growth(&mut self, inputs: &[Input], requests: &[Request]) -> Growth {
        if self.graph.appends.is_empty() {
            return Growth::Copying;
        }
        // The walk reports whatever is wrong with the sizes.
        let Ok(mut sizes) = sizes_of(&self.plan.main, &self.graph.appends, inputs) else { return Growth::Copying };

        let growth = Growth::choose(&self.graph.appends, &self.plan.main, inputs, requests, &sizes);
        if growth == Growth::InPlace {
            growth.bind(&mut sizes);
            let key = self.key(inputs, requests, growth);
            if self.resize(key, &sizes) {
                self.symbols.overlay(&sizes);
            } else {
                self.last = None;
            }
        }
        growth
    }

    fn resize(&mut self, key: Key, sizes: &Symbols) -> bool {
        let Some((last_key, recording)) = &mut self.last else { return false };
        let Some(forms) = &self.forms else { return false };
        *last_key == key && recording.resize(&self.plan.main, sizes) && self.queue.resize(forms, sizes) == Ok(true)
    }

    /// Equal for runs that one recording can serve. Those that grow caches in place need only fit the same memory.
    fn key(&self, inputs: &[Input], requests: &[Request], growth: Growth) -> Key {
        let form = |Input { array, channels_last, .. }: &Input| {
            let is_reordered = *channels_last || array.leading > 0;
            let size = match growth {
                Growth::InPlace if !is_reordered => Key::of(&with_room(array.byte_length())),
                _ => Key::of(&array.shape),
            };
            Some((size, array.leading, *channels_last, array.buffer().is_some()))
        };
        let mut forms: Vec<_> = inputs.iter().map(form).collect();
        if growth == Growth::InPlace {
            for append in &self.graph.appends {
                forms[append.input] = None;
            }
        }
        let wanted: Vec<_> = requests.iter().map(|request| (request.output, request.keep)).collect();
        Key::of(&(forms, wanted, growth))
    }

    async fn attempt(
        &mut self,
        inputs: &[Input<'_>],
        requests: &[Request<'_>],
        call: &Call<'_>,
        probe: Option<&mut Probe>,
        growth: Growth,
    ) -> Result<Vec<Array>, Failure> {
        let key = self.key(inputs, requests, growth);
        let last = self.last.take().filter(|(last_key, last)| *last_key == key && last.serves(inputs));
        let mut run = Run::new(&mut self.queue, inputs, &self.faults, call.pause, probe, growth);

        let outcome: Result<Vec<Array>> = async {
            let mut recording = match last {
                Some((_, last)) => last,
                None => {
                    let block = &self.plan.main;
                    let appends = &self.graph.appends;
                    run.start_recording();
                    let placed = place_inputs(&mut run, &self.input_hints, appends)?;

                    let mut symbols = Symbols::default();
                    growth.bind(&mut symbols);
                    let mut walk = Interpreter {
                        run: &mut run,
                        symbols,
                        tensors: self.constants.clone(),
                        results: Default::default(),
                        caches: Caches::new(growth, appends, block, requests),
                    };
                    let results = walk.block(block, placed).await?;
                    self.symbols.overlay(&walk.symbols);
                    Recording::new(walk.run, block, appends, &walk.caches, &results, requests)?
                }
            };
            let outputs = recording.play(&mut run, requests, call.is_deferred).await?;
            self.last = (run.segments == 0 && recording.is_replayable()).then_some((key, recording));
            Ok(outputs)
        }
        .await;
        outcome.map_err(|error| if run.rewrites_cache { Failure::RewritesCache } else { Failure::Error(error) })
    }

    async fn recover(&mut self, error: &Error) {
        self.queue.context.recover().await;
        self.queue.pool.forget_needs();
        if error.code() == Code::OutOfMemory {
            self.release();
        }
    }
}

fn distinct_steps(block: &Block) -> Option<Vec<Rc<Step>>> {
    let mut seen = FxHashSet::default();
    let mut steps = Vec::new();
    for item in &block.items {
        let Action::Compute(step) = &item.action else { return None };
        if seen.insert(step.key) {
            steps.push(step.clone());
        }
    }
    Some(steps)
}

/// The sizes that follow from the inputs' shapes.
fn sizes_of(block: &Block, appends: &[Append], inputs: &[Input]) -> Result<Symbols> {
    let mut sizes = Symbols::default();
    for (number, (declared, input)) in block.inputs.iter().zip(inputs).enumerate() {
        let mut shape = input.shape();
        if let Some(append) = appends.iter().find(|append| append.input == number) {
            shape[..=append.axis].rotate_right(1);
        }
        for (dim, extent) in declared.value.shape().iter().zip(shape) {
            if let Some(symbol) = dim.as_symbol().filter(|&symbol| sizes.get(symbol).is_none()) {
                sizes.set(symbol, extent as i64);
            }
            ensure!(dim.try_evaluate(&sizes) == Some(extent as i64), WrongShape, "the inputs' sizes disagree");
        }
    }
    Unsettled::new(&block.definitions, &block.requirements).settle(&mut sizes)?;
    Ok(sizes)
}
