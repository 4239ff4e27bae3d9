//! A loaded model, and the calls that it takes.

use crate::cases::{Cases, DraftCase};
use crate::feeds::{self, Feed};
use crate::{Array, Contents, Context, Parking, Pause, Probe, Replay, Request, Stage};
use std::rc::Rc;
use weft_compiler::Tuning;
use weft_ir::{Result, ensure, error};
use weft_onnx::{Lowering, Model, Specialisation};

pub struct Session {
    pub context: Rc<Context>,
    pub model: Model,
    cases: Cases,
}

pub struct Call<'a> {
    /// One for each of the model's inputs.
    pub feeds: &'a [Option<Feed>],
    pub requests: &'a [Request<'a>],
    /// Where random operators without a seed start.
    pub entropy: u32,
    /// Whether a run that reads nothing back may end before the device has. A later read then reports its failure.
    pub is_deferred: bool,
    pub pause: &'a dyn Pause,
}

impl Session {
    /// `first` is the draft of [`crate::OptimisedCase::first`], for the same model, settings and tuning.
    pub async fn new(
        model: Model,
        first: Option<DraftCase>,
        parking: Parking,
        settings: Specialisation,
        tuning: Tuning,
        pause: &dyn Pause,
    ) -> Result<Session> {
        let context = parking.context.clone();
        let weights = parking.into_weights()?;
        let cases = Cases::new(&model, first, &context, weights, settings, tuning, pause).await?;
        Ok(Session { context, model, cases })
    }

    /// Gives an array for each request.
    pub async fn run(&mut self, call: &Call<'_>, probe: Option<&mut Probe>) -> Result<Vec<Array>> {
        let fed = feeds::checked(self.model.inputs(), call.feeds)?;
        feeds::check_named(&fed, &self.cases.settings)?;
        for (port, input) in &fed {
            let is_here =
                !matches!(&input.array.contents, Contents::Resident(held) if !Rc::ptr_eq(&held.context, &self.context));
            ensure!(
                is_here,
                InvalidArgument,
                "input \"{}\" is on the other back end. Read it, and pass its data",
                port.name
            );
        }

        self.cases.run(&self.model, &fed, call.requests, call, probe).await
    }

    /// How the last run can be repeated with inputs of the same forms, if that takes no more than their bytes. Inputs
    /// are numbered as the model's are.
    pub fn replay(&self) -> Option<Replay> {
        let case = self.cases.latest().filter(|case| !case.assumes_contents() && !case.is_random)?;
        let mut replay = case.executable.replay()?;
        for input in replay.inputs.iter_mut().map(|(input, _)| input).chain(&mut replay.fixed) {
            *input = self.model.inputs().iter().position(|port| port.name == case.inputs[*input])?;
        }
        Some(replay)
    }

    /// The outputs that can grow in place, if every run will have the same ones.
    pub fn caches(&self) -> Vec<&str> {
        let only_case = self.cases.latest().filter(|_| self.cases.is_closed());
        let appends = only_case.into_iter().flat_map(|case| &case.executable.graph.appends);
        appends.map(|append| &*self.model.outputs()[append.output].name).collect()
    }

    pub fn retune(&mut self, tuning: Tuning) {
        self.cases.retune(tuning);
    }

    pub fn explain(&self, stage: Stage) -> Result<String> {
        self.cases.latest().ok_or_else(not_yet_planned)?.executable.explain(stage)
    }

    /// The graph as it stood after one pass. Loading keeps no such copies, so this imports the model again.
    pub fn explain_pass(&self, name: &str) -> Result<String> {
        let specialisation = self.cases.latest().map_or(&self.cases.settings, |case| &case.specialisation);
        let Lowering::Done(lowered) = self.model.lower(specialisation)? else { return Err(not_yet_planned()) };
        Ok(weft_compiler::optimise_until(lowered.program.graph, self.context.device.target(), name)?.to_string())
    }
}

fn not_yet_planned() -> weft_ir::Error {
    error!(Unsupported, "this model's plan depends on its inputs. Run it once first")
}
