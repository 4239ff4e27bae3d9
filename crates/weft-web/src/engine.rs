//! An engine: at most one device of each kind, and the tensors that stay on them.

use crate::cpu::{self, CpuDevice};
use crate::gpu::GpuDevice;
use crate::js::{Answer, list, number, object, text};
use crate::loader::Loader;
use crate::tensors::{Residents, array_of, to_wire};
use std::cell::OnceCell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_ir::Result;
use weft_runtime::{Array, Bytes, Contents, Context};
use weft_wasm::Tier;

#[wasm_bindgen]
pub struct Engine {
    pub(crate) gpu: Option<Rc<Context>>,
    /// Beside a GPU, it is made only if a model needs it.
    cpu: OnceCell<Rc<Context>>,
    tier: Tier,
    info: JsValue,
    pub(crate) residents: Rc<Residents>,
}

#[wasm_bindgen]
impl Engine {
    pub async fn create(options: JsValue, pool: cpu::ThreadPool) -> Answer<Engine> {
        let (backend, mut reasons) = (text(&options, "backend").unwrap_or("auto".into()), Vec::new());
        let tier = cpu::best_tier(text(&options, "tier").and_then(|name| Tier::from_name(&name)), &mut reasons)?;
        let mut engine =
            Engine { gpu: None, cpu: OnceCell::new(), tier, info: JsValue::NULL, residents: Rc::default() };
        let (mut adapter, mut threads) = (JsValue::NULL, 1);
        if backend != "wasm" {
            match GpuDevice::open(&options, backend == "webgpu").await {
                Ok((device, description)) => {
                    (engine.gpu, adapter) = (Some(Context::new(Box::new(device))), description)
                }
                Err(error) if backend == "auto" => reasons.insert(0, error.message().into()),
                Err(error) => return Err(error.into()),
            }
        }
        if engine.gpu.is_none() {
            let wanted = number(&options, "threads").map(|count| count as u32);
            let device = CpuDevice::with_threads(tier, wanted, pool, &mut reasons).await?;
            threads = device.thread_count();
            engine.cpu = Context::new(Box::new(device)).into();
        } else {
            reasons.clear();
        }
        let backend = if engine.gpu.is_some() { "webgpu" } else { "wasm" };
        engine.info = object! { "backend": backend, "adapter": adapter, "tier": tier.name(), "threads": threads, "reasons": list(reasons) };
        Ok(engine)
    }

    pub fn info(&self) -> JsValue {
        self.info.clone()
    }

    pub fn statistics(&self) -> JsValue {
        let total = |figure: fn(&Context) -> u64| {
            self.gpu.iter().chain(self.cpu.get()).map(|context| figure(context)).sum::<u64>()
        };
        object! { "kernelsCompiled": total(Context::kernels_compiled) as f64, "bytesHeld": total(Context::bytes_held) as f64 }
    }

    pub fn loader(&self, options: JsValue) -> Answer<Loader> {
        let is_on_gpu = self.gpu.is_some() && text(&options, "backend").as_deref() != Some("wasm");
        Ok(Loader::new(&self.context(is_on_gpu)?, is_on_gpu, &options, &self.residents))
    }

    /// Makes a resident tensor.
    pub async fn upload(&self, handle: u32, tensor: JsValue) -> Answer<()> {
        let (array, context) = (array_of(&tensor, &self.residents)?, self.context(self.gpu.is_some())?);
        let buffer = context.allocate(array.byte_length())?;
        if let Contents::Host(bytes) = &array.contents {
            buffer.write(0, Bytes::Host(&**bytes))?;
        }
        // A GPU tells of a failed allocation only now.
        context.device.read(&[]).await?;
        self.residents.set(
            handle.into(),
            Array { dtype: array.dtype, shape: array.shape.clone(), contents: Contents::Resident(buffer) },
        );
        Ok(())
    }

    pub async fn read(&self, handle: u32) -> Answer<JsValue> {
        let array = self.residents.get(handle.into())?;
        let Contents::Resident(buffer) = &array.contents else { return Ok(to_wire("", &array)) };
        let contents = Contents::Host(buffer.read(array.byte_length()).await?);
        Ok(to_wire("", &Array { dtype: array.dtype, shape: array.shape.clone(), contents }))
    }

    pub fn release(&self, handle: u32) {
        self.residents.remove(handle.into());
    }
}

impl Engine {
    fn context(&self, is_on_gpu: bool) -> Result<Rc<Context>> {
        if let Some(context) = if is_on_gpu { self.gpu.as_ref() } else { self.cpu.get() } {
            return Ok(context.clone());
        }
        let context = Context::new(Box::new(CpuDevice::alone(self.tier)?));
        Ok(self.cpu.get_or_init(|| context).clone())
    }
}
