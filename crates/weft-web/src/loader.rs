//! Takes a model's files in pieces, and makes a model of them.

use crate::js::{Answer, HostPause, dictionary, entries, field, list, many_numbers, object, texts};
use crate::kernel::{Kernel, Pipeline};
use crate::model::{Model, ports, tuning_of};
use crate::tensors::Residents;
use js_sys::{Function, Uint8Array};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_compiler::Target;
use weft_ir::{DType, Error, Result, Tensor, error};
use weft_onnx::{Decoder, Known, Specialisation, WeightSink};
use weft_runtime::{Context, DraftCase, OptimisedCase, Parking, Session};

#[wasm_bindgen]
pub struct Loader {
    decoder: Decoder,
    file: Option<weft_onnx::Model>,
    parking: Parking,
    has_external_begun: bool,
    has_begun: bool,
    /// From a [`HeadStart`].
    optimised: Option<OptimisedCase>,
    /// Once the model has been planned: its first case, if it has one before any run.
    first: Option<Option<DraftCase>>,
    options: JsValue,
    settings: Specialisation,
    /// Those of the custom operators.
    pipelines: Vec<Rc<Pipeline>>,
    is_on_gpu: bool,
    residents: Rc<Residents>,
}

fn unfinished() -> Error {
    error!(Internal, "the model's file has not ended")
}

fn settings_of(options: &JsValue) -> Specialisation {
    let sizes = entries(&field(options, "dimensions")).into_iter();
    let flag = |(name, value): (String, JsValue)| {
        let bytes = vec![u8::from(value.is_truthy())];
        (name, Known::Value(Tensor { dtype: DType::Bool, shape: vec![1], bytes }))
    };
    Specialisation {
        known: entries(&field(options, "flags")).into_iter().map(flag).collect(),
        dimensions: sizes.filter_map(|(name, size)| Some((name, size.as_f64()? as usize))).collect(),
        separate_dimensions: field(options, "separateDimensions").is_truthy(),
        last_only: texts(&field(options, "lastOnly")),
        ..Specialisation::default()
    }
}

fn choose_outputs(file: &mut weft_onnx::Model, options: &JsValue) -> Result<()> {
    let outputs = field(options, "outputs");
    if outputs.is_undefined() { Ok(()) } else { file.choose_outputs(&texts(&outputs)) }
}

/// `gaps` has two numbers for each weight that the chunk leaves out: where it belongs, and its length.
fn decode(decoder: &mut Decoder, chunk: &[u8], gaps: &[u32], sink: &mut dyn WeightSink) -> Result<()> {
    let mut start = 0;
    for &[end, length] in gaps.as_chunks().0 {
        decoder.push(chunk.get(start..end as usize).unwrap_or_default(), sink)?;
        decoder.skip(length.into())?;
        start = end as usize;
    }
    decoder.push(chunk.get(start..).unwrap_or_default(), sink)
}

/// A load's first case, made from its outline or its only chunk while the browser was still opening the GPU.
pub struct HeadStart {
    /// The very object that its loader will be given.
    options: JsValue,
    case: OptimisedCase,
}

impl HeadStart {
    /// `load` is a `protocol.WaitingLoad`, if there is one. Its loader meets any failure again, and reports it.
    pub fn new(load: &JsValue, target: &dyn Target) -> Option<HeadStart> {
        let options = field(load, "options");
        let chunk = field(load, "chunk").dyn_into::<Uint8Array>().ok()?.to_vec();
        let gaps: Vec<u32> = many_numbers(&field(load, "gaps")).into_iter().map(|number| number as u32).collect();

        // Weights are numbered in the order in which they are parked, here as in the loader.
        let mut weights: Vec<Vec<u8>> = Vec::new();
        let mut decoder = Decoder::new();
        decode(&mut decoder, &chunk, &gaps, &mut weights).ok()?;
        let mut file = decoder.finish().ok()?;
        file.park_external(&mut weights).ok().filter(|&is_parked| is_parked)?;

        choose_outputs(&mut file, &options).ok()?;
        let case = OptimisedCase::first(&file, &settings_of(&options), target).ok()??;
        Some(HeadStart { options, case })
    }
}

impl Loader {
    pub fn new(
        context: &Rc<Context>,
        is_on_gpu: bool,
        options: &JsValue,
        head_start: Option<HeadStart>,
        residents: &Rc<Residents>,
    ) -> Loader {
        Loader {
            decoder: Decoder::new(),
            file: None,
            parking: Parking::new(context),
            has_external_begun: false,
            has_begun: false,
            optimised: head_start.filter(|early| is_on_gpu && early.options == *options).map(|early| early.case),
            first: None,
            options: options.clone(),
            settings: settings_of(options),
            pipelines: Vec::new(),
            is_on_gpu,
            residents: residents.clone(),
        }
    }

    fn file(&self) -> Result<&weft_onnx::Model> {
        self.file.as_ref().ok_or_else(unfinished)
    }

    async fn plan(&mut self) -> Result<Option<DraftCase>> {
        let file = self.file.as_mut().ok_or_else(unfinished)?;
        choose_outputs(file, &self.options)?;
        let context = &self.parking.context;
        let tuning = tuning_of(&self.options)?;
        let case = match self.optimised.take() {
            None => OptimisedCase::first(file, &self.settings, context.device.target())?,
            ready => ready,
        };
        let Some(case) = case else { return Ok(None) };
        DraftCase::new(case, context, tuning).await.map(Some)
    }
}

#[wasm_bindgen]
impl Loader {
    pub fn define(
        &mut self,
        kernel: &Kernel,
        #[wasm_bindgen(unchecked_param_type = "protocol.OperatorRequest")] operator: JsValue,
    ) -> Answer<()> {
        self.settings.operators.push(kernel.pipeline.operator(&operator));
        self.pipelines.push(kernel.pipeline.clone());
        Ok(())
    }

    /// `gaps` are those of a `protocol.Outline`.
    pub fn push(&mut self, chunk: &[u8], gaps: &[u32]) -> Answer<()> {
        // A head start took the first chunk for the whole file.
        if std::mem::replace(&mut self.has_begun, true) {
            self.optimised = None;
        }
        Ok(decode(&mut self.decoder, chunk, gaps, &mut self.parking)?)
    }

    /// Gives the locations of the external data.
    #[wasm_bindgen(unchecked_return_type = "string[]")]
    pub fn finish(&mut self) -> Answer<JsValue> {
        let file = std::mem::take(&mut self.decoder).finish()?;
        Ok(list(self.file.insert(file).external_locations()))
    }

    /// Why the model must be loaded again, for the CPU, if it must.
    #[wasm_bindgen(js_name = needsCpu)]
    pub fn needs_cpu(&self) -> Answer<Option<String>> {
        Ok((self.is_on_gpu && self.file()?.uses_float64()).then(|| "it uses float64, which WebGPU lacks".into()))
    }

    /// Whether the model must be loaded again, through `weft-ml`.
    #[wasm_bindgen(js_name = needsExpansion)]
    pub fn needs_expansion(&self) -> Answer<bool> {
        Ok(self.file()?.needs_expansion(&self.settings))
    }

    /// To be called before external data is pushed. A GPU can compile its pipelines while that arrives.
    #[wasm_bindgen(js_name = planAhead)]
    pub async fn plan_ahead(&mut self) -> Answer<()> {
        let is_first_call = !std::mem::replace(&mut self.has_external_begun, true);
        let file = self.file.as_mut().ok_or_else(unfinished)?;
        if is_first_call && self.is_on_gpu && file.park_external(&mut self.parking)? {
            self.first = Some(self.plan().await?);
        }
        Ok(())
    }

    #[wasm_bindgen(js_name = pushExternal)]
    pub fn push_external(&mut self, location: &str, offset: f64, chunk: &[u8]) -> Answer<()> {
        let file = self.file.as_mut().ok_or_else(unfinished)?;
        Ok(file.push_external(location, offset as u64, chunk, &mut self.parking)?)
    }

    #[wasm_bindgen(unchecked_return_type = "types.Inspection")]
    pub fn inspect(&self) -> Answer<JsValue> {
        let file = self.file()?;
        Ok(object! {
            "inputs": ports(file.inputs()),
            "outputs": ports(file.outputs()),
            "opsets": dictionary(file.opsets().iter().map(|(domain, version)| (domain.into(), (*version as f64).into()))),
            "operators": dictionary(file.operator_counts().into_iter().map(|(name, count)| (name.into(), (count as u32).into()))),
            "unsupported": list(file.unsupported()),
            "nodes": list(file.nodes().map(|(operator, name, outputs)| {
                object! { "operator": operator, "name": name, "outputs": list(outputs.iter().filter(|name| !name.is_empty())) }
            })),
        })
    }

    pub async fn compile(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "protocol.Pause")] pause: Function,
    ) -> Answer<Model> {
        self.file()?.check_external()?;
        let first = match self.first.take() {
            Some(first) => first,
            None => self.plan().await?,
        };

        let file = self.file.take().ok_or_else(unfinished)?;
        let tuning = tuning_of(&self.options)?;
        let empty = Parking::new(&self.parking.context);
        let parking = std::mem::replace(&mut self.parking, empty);
        let session = Session::new(file, first, parking, self.settings.clone(), tuning, &HostPause::new(pause)).await?;
        Ok(Model::new(session, self.pipelines.clone(), self.is_on_gpu, &self.residents))
    }
}
