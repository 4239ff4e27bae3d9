//! A model's executables. Most models have one; one whose structure depends on its inputs has one for each case met.

use crate::{Array, Call, Contents, Context, Draft, Executable, Input, Pause, Probe, Request, Weights};
use std::rc::Rc;
use weft_compiler::{Target, Tuning};
use weft_ir::{Code, DType, Result, Tensor, bail, ensure, error};
use weft_onnx::{Known, Lowered, Lowering, Model, Need, Port, Specialisation};

/// Each holds its own packed weights.
const MOST_CASES: usize = 8;

pub struct Cases {
    /// What all of them are made for.
    pub settings: Specialisation,
    context: Rc<Context>,
    tuning: Tuning,
    /// Empty once no other case can arise, which frees the weights' first form.
    weights: Weights,
    /// The most recently used comes last.
    list: Vec<Case>,
}

pub struct Case {
    pub specialisation: Specialisation,
    pub inputs: Vec<String>,
    pub is_random: bool,
    /// Whether it is only the start of the model, and gives a value that the rest is specialised on.
    observes: bool,
    pub executable: Executable,
}

/// A case after the passes, which needs only a description of its device.
pub struct OptimisedCase(Lowered);

impl OptimisedCase {
    fn new(mut lowered: Lowered, target: &dyn Target) -> Result<OptimisedCase> {
        lowered.program.graph = weft_compiler::optimise(lowered.program.graph, target)?;
        lowered.program.graph.remove_unused();
        Ok(OptimisedCase(lowered))
    }

    /// A model's first case, unless that depends on the inputs.
    pub fn first(model: &Model, settings: &Specialisation, target: &dyn Target) -> Result<Option<OptimisedCase>> {
        match model.lower(settings)? {
            Lowering::Done(lowered) if !lowered.observes => OptimisedCase::new(lowered, target).map(Some),
            _ => Ok(None),
        }
    }
}

/// A case that lacks only its weights.
pub struct DraftCase {
    draft: Draft,
    inputs: Vec<String>,
    is_random: bool,
    observes: bool,
}

impl DraftCase {
    pub async fn new(case: OptimisedCase, context: &Rc<Context>, tuning: Tuning) -> Result<DraftCase> {
        let Lowered { program, inputs, is_random, observes, .. } = case.0;
        Ok(DraftCase { draft: Draft::new(context, program, tuning).await?, inputs, is_random, observes })
    }
}

impl Case {
    /// Whether it takes an input's contents for granted. What it has observed is guarded within its own runs.
    pub fn assumes_contents(&self) -> bool {
        self.specialisation.known.iter().any(|(_, known)| matches!(known, Known::Value(_)))
    }

    async fn run(
        &mut self,
        fed: &[(&Port, Input<'_>)],
        requests: &[Request<'_>],
        call: &Call<'_>,
        probe: Option<&mut Probe>,
    ) -> Result<Vec<Array>> {
        let contents = Contents::Host(Box::new(call.entropy.to_le_bytes().to_vec()));
        let entropy = Array::new(DType::U32, &[], contents);
        let input = |(number, name): (usize, &String)| match fed.get(number) {
            // They mostly come in the same order, and a search would be quadratic.
            Some((port, input)) if port.name == *name => Ok(*input),
            _ => input_named(fed, name),
        };
        let mut inputs = self.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        inputs.extend(self.is_random.then_some(Input { array: &entropy, channels_last: false, is_scalar: false }));
        self.executable.run(&inputs, requests, call, probe).await
    }

    async fn observe(&mut self, fed: &[(&Port, Input<'_>)], call: &Call<'_>) -> Result<Tensor> {
        let arrays = self.run(fed, &[Request { output: 0, keep: false, into: None }], call, None).await?;
        self.executable.release();
        let [array] = &arrays[..] else { bail!(Internal, "nothing was observed") };
        Ok(Tensor { dtype: array.dtype, shape: array.shape.clone(), bytes: array.to_vec().await? })
    }
}

impl Cases {
    /// Compiles the first case now, if there is one.
    pub async fn new(
        model: &Model,
        first: Option<DraftCase>,
        context: &Rc<Context>,
        weights: Weights,
        settings: Specialisation,
        tuning: Tuning,
        pause: &dyn Pause,
    ) -> Result<Cases> {
        let mut cases = Cases { settings, context: context.clone(), tuning, weights, list: Vec::new() };
        if let Some(first) = first {
            let may_change = model.inputs().iter().any(|port| port.optional);
            let weights = if may_change { cases.weights.clone() } else { std::mem::take(&mut cases.weights) };
            cases.add_case(first, cases.settings.clone(), weights, pause).await?;
        }
        Ok(cases)
    }

    pub fn latest(&self) -> Option<&Case> {
        self.list.last().filter(|case| !case.observes)
    }

    /// Whether no other case can arise.
    pub fn is_closed(&self) -> bool {
        self.weights.is_empty()
    }

    pub async fn run(
        &mut self,
        model: &Model,
        fed: &[(&Port, Input<'_>)],
        requests: &[Request<'_>],
        call: &Call<'_>,
        mut probe: Option<&mut Probe>,
    ) -> Result<Vec<Array>> {
        let mut known = Vec::new();
        if let Some(place) = self.latest_suitable(fed).await? {
            let case = self.touch(place);
            match case.run(fed, requests, call, probe.as_deref_mut()).await {
                // What it assumes of the data may not hold this time.
                Err(error) if error.code() != Code::Aborted && !case.specialisation.observed.is_empty() => {
                    known.clone_from(&case.specialisation.known);
                }
                outcome => return outcome,
            }
        }

        let specialisation = Specialisation { overridden: overridden(fed), known, ..self.settings.clone() };
        self.specialise(model, specialisation, fed, call).await?.run(fed, requests, call, probe).await
    }

    pub fn retune(&mut self, tuning: Tuning) {
        self.tuning = tuning;
        for Case { executable, .. } in &mut self.list {
            executable.queue.library.tuning = tuning;
            executable.release();
        }
    }

    async fn latest_suitable(&self, fed: &[(&Port, Input<'_>)]) -> Result<Option<usize>> {
        for (place, case) in self.list.iter().enumerate().rev() {
            if !case.observes && suits(&case.specialisation, fed).await? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// Makes a case the most recently used.
    fn touch(&mut self, place: usize) -> &mut Case {
        self.list[place..].rotate_left(1);
        let last = self.list.len() - 1;
        &mut self.list[last]
    }

    /// Learns what lowering asks of the inputs, or of values computed from them, until it has a whole program.
    async fn specialise(
        &mut self,
        model: &Model,
        mut specialisation: Specialisation,
        fed: &[(&Port, Input<'_>)],
        call: &Call<'_>,
    ) -> Result<&mut Case> {
        loop {
            let Some(place) = self.list.iter().position(|case| case.specialisation == specialisation) else {
                match model.lower(&specialisation)? {
                    Lowering::Needs(needs) => learn_all(&mut specialisation, needs, fed).await?,
                    Lowering::Done(lowered) => {
                        let case = OptimisedCase::new(lowered, self.context.device.target())?;
                        let draft = DraftCase::new(case, &self.context, self.tuning).await?;
                        self.add_case(draft, specialisation.clone(), self.weights.clone(), call.pause).await?;
                    }
                }
                continue;
            };
            if !self.list[place].observes {
                return Ok(self.touch(place));
            }
            let value = self.touch(place).observe(fed, call).await?;
            specialisation.observed.push(value);
        }
    }

    async fn add_case(
        &mut self,
        DraftCase { draft, inputs, is_random, observes }: DraftCase,
        specialisation: Specialisation,
        weights: Weights,
        pause: &dyn Pause,
    ) -> Result<()> {
        let executable = Executable::new(draft, weights, pause).await?;
        self.list.drain(..self.list.len().saturating_sub(MOST_CASES - 1));
        self.list.push(Case { specialisation, inputs, is_random, observes, executable });
        Ok(())
    }
}

fn input_named<'a>(fed: &[(&Port, Input<'a>)], name: &str) -> Result<Input<'a>> {
    let found = fed.iter().find(|(port, _)| port.name == name).map(|(_, input)| *input);
    found.ok_or_else(|| error!(Internal, "input \"{name}\" is not fed"))
}

fn overridden(fed: &[(&Port, Input)]) -> Vec<String> {
    fed.iter().filter(|(port, _)| port.optional).map(|(port, _)| port.name.clone()).collect()
}

async fn learn_all(
    specialisation: &mut Specialisation,
    needs: Vec<(String, Need)>,
    fed: &[(&Port, Input<'_>)],
) -> Result<()> {
    specialisation.observed.clear();
    for (name, need) in needs {
        let fact = (name.clone(), learn(input_named(fed, &name)?, need).await?);
        ensure!(!specialisation.known.contains(&fact), Unsupported, "the model's structure depends on its data");
        specialisation.known.push(fact);
    }
    Ok(())
}

async fn learn(input: Input<'_>, need: Need) -> Result<Known> {
    let mut bytes = Vec::new();
    if need == Need::Value {
        ensure!(!input.channels_last, InvalidArgument, "an input that holds axes or sizes cannot be channels-last");
        bytes = input.array.to_vec().await?;
    }
    Ok(need.of(&Tensor { dtype: input.array.dtype, shape: input.shape(), bytes }))
}

async fn suits(specialisation: &Specialisation, fed: &[(&Port, Input<'_>)]) -> Result<bool> {
    if specialisation.overridden != overridden(fed) {
        return Ok(false);
    }
    for (name, known) in &specialisation.known {
        let need = match known {
            Known::Rank(_) => Need::Rank,
            Known::Shape(_) => Need::Shape,
            Known::Value(_) => Need::Value,
        };
        if learn(input_named(fed, name)?, need).await? != *known {
            return Ok(false);
        }
    }
    Ok(true)
}
