//! An engine: at most one device of each kind, and the tensors that stay on them.

use crate::cpu::{self, CpuDevice};
use crate::gpu::GpuDevice;
use crate::js::{Answer, field, list, number, numbers, object, text};
use crate::kernel::Kernel;
use crate::loader::{HeadStart, Loader};
use crate::tensors::{Residents, array_of, make_resident, read_all, to_wire};
use js_sys::{Function, Object};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_compiler::Target;
use weft_ir::{Result, error};
use weft_runtime::{Array, Contents, Context};
use weft_wasm::{Cpu, Tier};

#[wasm_bindgen]
pub struct Engine {
    pub(crate) gpu: Option<Rc<Context>>,
    /// Beside a GPU, it is made only if a model needs it.
    cpu: OnceCell<Rc<Context>>,
    cpu_target: Cpu,
    info: JsValue,
    /// For the first loader.
    head_start: Cell<Option<HeadStart>>,
    pub(crate) residents: Rc<Residents>,
}

#[wasm_bindgen]
impl Engine {
    /// A browser takes about as long to open a GPU as a model's passes take, so those of `waiting_load` run meanwhile.
    pub async fn create(
        #[wasm_bindgen(unchecked_param_type = "types.EngineOptions")] options: JsValue,
        pool: cpu::ThreadPool,
        #[wasm_bindgen(unchecked_param_type = "() => protocol.WaitingLoad | undefined")] waiting_load: Function,
    ) -> Answer<Engine> {
        // Why nothing faster is in use.
        let mut reasons = Vec::new();
        let cpu_target = cpu_target(&options, &mut reasons)?;
        let mut engine = Engine {
            gpu: None,
            cpu: OnceCell::new(),
            cpu_target,
            info: JsValue::NULL,
            head_start: Cell::new(None),
            residents: Rc::default(),
        };

        let backend = text(&options, "backend").unwrap_or("auto".into());
        let mut adapter = JsValue::NULL;
        if backend != "wasm" {
            let meanwhile = |target: &dyn Target| {
                let load = waiting_load.call0(&JsValue::NULL).ok().filter(JsValue::is_object);
                engine.head_start.set(load.and_then(|load| HeadStart::new(&load, target)));
            };
            match GpuDevice::open(&options, backend == "webgpu", meanwhile).await {
                Ok((device, description)) => {
                    engine.gpu = Some(Context::new(Box::new(device)));
                    adapter = description;
                    reasons.clear();
                }
                Err(error) if backend == "auto" => reasons.insert(0, error.message().into()),
                Err(error) => return Err(error.into()),
            }
        }

        let mut threads = 1;
        if engine.gpu.is_none() {
            let wanted = number(&options, "threads").map(|count| count as u32);
            let device = CpuDevice::with_threads(engine.cpu_target, wanted, pool, &mut reasons).await?;
            threads = device.thread_count();
            engine.cpu = Context::new(Box::new(device)).into();
        }

        engine.info = object! {
            "backend": if engine.gpu.is_some() { "webgpu" } else { "wasm" },
            "adapter": adapter,
            "tier": engine.cpu_target.tier.name(),
            "threads": threads,
            "reasons": list(reasons),
        };
        Ok(engine)
    }

    #[wasm_bindgen(unchecked_return_type = "types.RuntimeInfo")]
    pub fn info(&self) -> JsValue {
        self.info.clone()
    }

    #[wasm_bindgen(unchecked_return_type = "types.RuntimeStatistics")]
    pub fn statistics(&self) -> JsValue {
        let contexts = self.gpu.iter().chain(self.cpu.get());
        let total = |count: fn(&Context) -> u64| contexts.clone().map(|context| count(context)).sum::<u64>() as f64;
        object! {
            "kernelsCompiled": total(Context::kernels_compiled),
            "bytesHeld": total(Context::bytes_held),
            "tensors": self.residents.count() as u32,
            "engineBytes": memory_size(),
        }
    }

    pub fn loader(
        &self,
        #[wasm_bindgen(unchecked_param_type = "protocol.LoaderOptions")] options: JsValue,
    ) -> Answer<Loader> {
        let is_on_gpu = self.gpu.is_some() && text(&options, "backend").as_deref() != Some("wasm");
        Ok(Loader::new(&self.context(is_on_gpu)?, is_on_gpu, &options, self.head_start.take(), &self.residents))
    }

    #[wasm_bindgen(js_name = shaderTarget, unchecked_return_type = "protocol.ShaderTarget")]
    pub fn shader_target(&self) -> Answer<JsValue> {
        Ok(CpuDevice::of(&*self.context(false)?).map(CpuDevice::shader_target).unwrap_or_default())
    }

    pub async fn kernel(
        &self,
        #[wasm_bindgen(unchecked_param_type = "protocol.KernelRequest")] description: JsValue,
    ) -> Answer<Kernel> {
        let is_on_gpu = self.gpu.is_some() && field(&description, "module").is_undefined();
        Ok(Kernel::new(&self.context(is_on_gpu)?, &description, &self.residents).await?)
    }

    /// Makes a resident tensor, of bytes or of a `GPUBuffer`. The next read reports a GPU's lack of memory.
    pub fn upload(
        &self,
        handle: u32,
        #[wasm_bindgen(unchecked_param_type = "protocol.WireTensor")] tensor: JsValue,
    ) -> Answer<()> {
        let array = array_of(&tensor, &self.residents)?;
        let context = self.context(self.gpu.is_some())?;
        let buffer = field(&tensor, "buffer");
        if buffer.is_undefined() {
            self.residents.share(handle.into(), make_resident(array, &context)?);
        } else {
            let buffer = context.adopt(GpuDevice::of(&context)?.borrow_buffer(buffer)?, 0);
            self.residents.set(handle.into(), Array::new(array.dtype, &array.shape, Contents::Resident(buffer)));
        }
        Ok(())
    }

    /// Waits for all work so far, and gives these tensors with their bytes.
    #[wasm_bindgen(unchecked_return_type = "protocol.WireTensor[]")]
    pub async fn read(
        &self,
        #[wasm_bindgen(unchecked_param_type = "protocol.Handle[]")] handles: JsValue,
    ) -> Answer<JsValue> {
        let arrays = numbers(&handles).into_iter().map(|handle| self.residents.get(handle as u64));
        let copies = read_all(&arrays.collect::<Result<Vec<_>>>()?, &self.context(self.gpu.is_some())?).await?;
        Ok(list(copies.iter().map(to_wire)))
    }

    /// Resolves when the GPU is lost, if there is one.
    #[wasm_bindgen(js_name = gpuLost)]
    pub fn gpu_lost(&self) -> Option<js_sys::Promise> {
        Some(GpuDevice::of(self.gpu.as_ref()?).ok()?.lost())
    }

    /// Uses a pause between calls to get ready for the next.
    pub fn anticipate(&self) {
        if let Some(Ok(gpu)) = self.gpu.as_deref().map(GpuDevice::of) {
            gpu.anticipate();
        }
    }

    /// Forgets the work that a failure cut short.
    pub async fn recover(&self) {
        if let Some(context) = &self.gpu {
            _ = context.read(&[]).await;
        }
    }

    /// Gives the first `length` rows of a cache, or else all of a tensor, another handle.
    #[wasm_bindgen(unchecked_return_type = "protocol.WireTensor")]
    pub fn alias(&self, handle: u32, new: u32, length: Option<u32>) -> Answer<JsValue> {
        let whole = self.residents.get(handle.into())?;
        let part = length.map(|length| whole.truncated(length as usize)).transpose()?.map_or(whole, Rc::new);
        self.residents.share(new.into(), part.clone());
        Ok(to_wire(&part))
    }

    /// A tensor with where it is: a view of the CPU's memory, or a `GPUBuffer` with its device and the encoder whose
    /// commands follow all work so far.
    #[wasm_bindgen(unchecked_return_type = "protocol.Exposed")]
    pub fn expose(&self, handle: u32) -> Answer<JsValue> {
        let array = self.residents.get(handle.into())?;
        let (Contents::Resident(buffer), 0) = (&array.contents, array.leading) else {
            return Err(
                error!(InvalidArgument, "a key-value cache is stored in an order of its own. Read it instead").into()
            );
        };
        let place = match CpuDevice::of(&buffer.context) {
            Some(cpu) => object! { "view": cpu.view(buffer.id, array.byte_length())? },
            None => GpuDevice::of(&buffer.context)?.expose(buffer.id)?,
        };
        let wire: Object = to_wire(&array).unchecked_into();
        Ok(Object::assign(&wire, place.unchecked_ref()).into())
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
        let context = Context::new(Box::new(CpuDevice::alone(self.cpu_target)?));
        Ok(self.cpu.get_or_init(|| context).clone())
    }
}

/// The best instructions that this JavaScript engine has and the options allow, and a description of this processor.
fn cpu_target(options: &JsValue, reasons: &mut Vec<String>) -> Result<Cpu> {
    let limit = text(options, "tier").and_then(|name| Tier::from_name(&name));
    let tier = cpu::best_tier(limit, reasons)?;
    let hardware = weft_wasm::hardware::choose(&text(options, "tiles").unwrap_or_default(), tier, cpu::run_probe);
    Ok(Cpu { tier, hardware })
}

fn memory_size() -> JsValue {
    field(&field(&wasm_bindgen::memory(), "buffer"), "byteLength")
}
