//! The WebGPU device.

mod adapter;
mod api;
mod encoding;
mod foreign;
mod lists;
mod pacing;
mod pipelines;
mod scopes;
mod staging;
mod stream;
mod timing;
mod transfers;

use crate::js::{field, number, settled, text, texts};
use crate::table::Table;
use api::usage;
use lists::List;
use pipelines::{Pipelines, Program};
use std::any::Any;
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use stream::Stream;
use wasm_bindgen::prelude::*;
use weft_compiler::{Kernel, Target};
use weft_ir::{Code, Result, ensure, error};
use weft_runtime::{
    BufferId, Bytes, Context, Device, Dispatch, HostBytes, KernelId, ListId, Pause, Pending, Read, Readback,
};
use weft_wgsl::{Capabilities, Gpu, Spans, hardware};

struct Limits {
    /// The most that one buffer holds and one binding shows.
    piece_bytes: u64,
    groups_per_axis: u32,
}

/// One of the runtime's buffers. All its pieces but the last are full.
struct Allocation {
    pieces: Vec<api::Buffer>,
    /// A caller's own buffer is not destroyed.
    is_lent: bool,
}

enum Entry {
    Generated { kernel: Kernel, program: Rc<Program> },
    Foreign(foreign::Foreign),
}

pub struct GpuDevice {
    stream: Stream,
    target: Gpu,
    limits: Limits,
    is_lent: bool,
    has_timestamps: bool,
    fault: api::Buffer,
    pipelines: Pipelines,
    buffers: Table<Allocation>,
    kernels: Table<Entry>,
    lists: Table<List>,
    /// The set of timestamps, and the buffer that it resolves into.
    queries: OnceCell<(JsValue, api::Buffer)>,
}

const STORAGE: u32 = usage::STORAGE | usage::UNIFORM | usage::COPY_SOURCE | usage::COPY_TARGET;

impl GpuDevice {
    /// Gives the device, and a description of its adapter. `meanwhile` runs while the browser makes the device.
    pub async fn open(
        options: &JsValue,
        allows_software: bool,
        meanwhile: impl FnOnce(&dyn Target),
    ) -> Result<(GpuDevice, JsValue)> {
        let adapter::Opening { device, is_lent, description } = adapter::open(options, allows_software).await?;
        let device = settled(device, Code::WebGpuUnavailable, "the adapter gave no device");
        let limit = |name| number(&field(&description, "limits"), name).unwrap_or(0.0) as u64;
        let piece_bytes = limit("maxBufferSize").min(limit("maxStorageBufferBindingSize")).min(1 << 31) / 16 * 16;
        let limits = Limits { piece_bytes, groups_per_axis: limit("maxComputeWorkgroupsPerDimension") as u32 };
        let storage_buffers = limit("maxStorageBuffersPerShaderStage") as usize;
        let has = |feature: &str| texts(&field(&description, "features")).iter().any(|name| name == feature);
        let capabilities = Capabilities {
            storage_buffers,
            workgroup_memory: limit("maxComputeWorkgroupStorageSize") as u32,
            has_subgroups: has("subgroups") && adapter::has_language_feature(options, "subgroup_id"),
            has_packed_dot: has(adapter::PACKED_DOT),
            has_halves: has("shader-f16"),
        };
        let named = |owner: &JsValue, key| text(owner, key).unwrap_or_default();
        let family = hardware::choose(
            &named(options, "tiles"),
            &named(&description, "vendor"),
            &named(&description, "architecture"),
        );
        let target = Gpu::new(family, capabilities);

        stream::send_off().await;
        meanwhile(&target);
        let device = device.await?.unchecked_into();

        let is_enough = piece_bytes > 0
            && limits.groups_per_axis > 0
            && storage_buffers >= 4
            && limit("maxComputeInvocationsPerWorkgroup") >= 256;
        ensure!(is_enough, WebGpuUnavailable, "the GPU's limits are too low. Use the wasm back end");
        let stream = Stream::new(device, is_lent);
        let has_timestamps = has("timestamp-query");
        let fault = stream.device.create_buffer(&crate::js::object! { "size": 4, "usage": STORAGE });
        let device = GpuDevice {
            stream,
            target,
            limits,
            is_lent,
            has_timestamps,
            fault,
            pipelines: Pipelines::default(),
            buffers: Table::default(),
            kernels: Table::default(),
            lists: Table::default(),
            queries: OnceCell::new(),
        };
        Ok((device, description))
    }

    pub fn of(context: &Context) -> Result<&GpuDevice> {
        let device: &dyn Any = &*context.device;
        device.downcast_ref().ok_or_else(|| error!(WebGpuUnavailable, "this needs the webgpu back end"))
    }

    /// Resolves when the device is lost.
    pub fn lost(&self) -> js_sys::Promise {
        self.stream.device.lost()
    }

    pub fn anticipate(&self) {
        self.stream.encode_ahead();
    }
}

impl Drop for GpuDevice {
    fn drop(&mut self) {
        if !self.is_lent {
            self.stream.device.destroy();
        }
    }
}

impl Device for GpuDevice {
    fn target(&self) -> &dyn Target {
        &self.target
    }

    fn allocate(&self, bytes: u64) -> Result<BufferId> {
        self.stream.check_alive()?;
        let size = self.limits.piece_bytes;
        let pieces =
            (0..bytes.div_ceil(size)).map(|number| self.stream.buffer(size.min(bytes - number * size), STORAGE));
        Ok(BufferId(self.buffers.add(Allocation { pieces: pieces.collect(), is_lent: false })))
    }

    fn largest_buffer(&self) -> u64 {
        self.limits.piece_bytes * (self.target.storage_buffers as u64 - 2)
    }

    fn free(&self, buffer: BufferId) {
        if let Some(allocation) = self.buffers.remove(buffer.0).filter(|allocation| !allocation.is_lent) {
            allocation.pieces.iter().for_each(|piece| self.stream.destroy(piece));
        }
    }

    fn write(&self, buffer: BufferId, offset: u64, bytes: Bytes) -> Result<()> {
        self.write_pieces(buffer, offset, bytes)
    }

    fn upload<'a>(&'a self, buffer: BufferId, bytes: &'a dyn HostBytes) -> Pending<'a, ()> {
        Box::pin(self.upload_in_parts(buffer, bytes))
    }

    fn compile<'a>(&'a self, kernels: &'a [&'a Kernel]) -> Pending<'a, Vec<KernelId>> {
        Box::pin(async move {
            let programs = self.pipelines.compile(kernels, &self.stream).await?;
            let entries = kernels
                .iter()
                .zip(programs)
                .map(|(&kernel, program)| Entry::Generated { kernel: kernel.clone(), program });
            Ok(entries.map(|entry| KernelId(self.kernels.add(entry) as u32)).collect())
        })
    }

    fn precompile<'a>(&'a self, kernel: &'a Kernel) -> Pending<'a, Box<dyn Any>> {
        Box::pin(async move {
            let program = self.pipelines.program(weft_wgsl::print(kernel, &Spans::default())?, &self.stream);
            // Compiling it again reports any failure.
            drop(program.start(&self.stream));
            stream::send_off().await;
            Ok(Box::new(program) as Box<dyn Any>)
        })
    }

    fn free_kernel(&self, kernel: KernelId) {
        self.kernels.remove(kernel.0.into());
    }

    fn source(&self, kernel: &Kernel) -> Result<String> {
        Ok(weft_wgsl::print(kernel, &Spans::default())?.text)
    }

    fn create_list(&self) -> ListId {
        ListId(self.lists.add(List::default()) as u32)
    }

    fn record(&self, list: ListId, dispatches: &[Dispatch]) -> Result<()> {
        self.lists.share(list.0.into(), self.build_list(&self.lists.get(list.0.into())?, dispatches)?);
        Ok(())
    }

    fn free_list(&self, list: ListId) {
        if let Some(list) = self.lists.remove(list.0.into())
            && let Some(buffer) = &list.parameters
        {
            self.stream.destroy(buffer);
        }
    }

    fn run<'a>(&'a self, list: ListId, pause: &'a dyn Pause) -> Pending<'a, ()> {
        Box::pin(async move {
            if pause.is_due() {
                pause.pause().await?;
            }
            self.stream.run(&self.lists.get(list.0.into())?, pause).await
        })
    }

    fn read<'a>(&'a self, reads: &'a [Read<'a>]) -> Pending<'a, Readback> {
        Box::pin(self.read_pieces(reads))
    }

    fn why_untimed(&self) -> Option<&'static str> {
        (!self.has_timestamps).then_some("the device lacks the timestamp-query feature")
    }

    fn time<'a>(&'a self, list: ListId, ranges: &'a [Range<usize>], repeats: u32) -> Pending<'a, Vec<f64>> {
        Box::pin(async move { self.time_ranges(&self.lists.get(list.0.into())?.launches, ranges, repeats).await })
    }
}
