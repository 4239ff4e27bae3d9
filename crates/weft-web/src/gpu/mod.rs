//! The WebGPU device.

mod adapter;
mod api;
mod encoding;
mod foreign;
mod lists;
mod pipelines;
mod stream;
mod timing;

use crate::bytes::{JsBytes, ranges};
use crate::js::{field, number, texts};
use crate::table::Table;
use api::usage;
use js_sys::Uint8Array;
use lists::List;
use pipelines::{Pipelines, Program};
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use stream::{Stream, Stretch};
use wasm_bindgen::prelude::*;
use weft_compiler::{Kernel, Target};
use weft_ir::{Result, ensure};
use weft_runtime::{BufferId, Bytes, Device, Dispatch, HostBytes, KernelId, ListId, Pause, Pending, Readback};
use weft_wgsl::{Gpu, Spans};

/// The least and most bytes of an input that go to the GPU's process at once. Each part costs a submit.
const UPLOAD_PARTS: (u64, u64) = (1 << 18, 1 << 23);
const SMALLEST_MAPPED_PART: u64 = 1 << 19;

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
    /// Gives the device, and a description of its adapter.
    pub async fn open(options: &JsValue, allows_software: bool) -> Result<(GpuDevice, JsValue)> {
        let adapter::Opened { device, is_lent, description } = adapter::open(options, allows_software).await?;
        let limit = |name| number(&field(&description, "limits"), name).unwrap_or(0.0) as u64;
        let piece_bytes = limit("maxBufferSize").min(limit("maxStorageBufferBindingSize")).min(1 << 31) / 16 * 16;
        let limits = Limits { piece_bytes, groups_per_axis: limit("maxComputeWorkgroupsPerDimension") as u32 };
        let storage_buffers = limit("maxStorageBuffersPerShaderStage") as usize;
        let has = |feature: &str| texts(&field(&description, "features")).iter().any(|name| name == feature);
        let shared_bytes = limit("maxComputeWorkgroupStorageSize") as u32;
        let (has_subgroups, has_packed_dot) =
            (has("subgroups") && adapter::has_language_feature("subgroup_id"), has(adapter::PACKED_DOT));
        let target = Gpu { storage_buffers, shared_bytes, has_subgroups, has_packed_dot };
        let is_enough = piece_bytes > 0
            && limits.groups_per_axis > 0
            && storage_buffers >= 4
            && limit("maxComputeInvocationsPerWorkgroup") >= 256;
        ensure!(is_enough, WebGpuUnavailable, "the GPU's limits are too low. Use the wasm back end");
        let (stream, has_timestamps) = (Stream::new(device), has("timestamp-query"));
        let fault = stream.device.create_buffer(&crate::js::object! { "size": 4, "usage": STORAGE });
        let (pipelines, buffers, kernels, lists, queries) = Default::default();
        Ok((
            GpuDevice {
                stream,
                target,
                limits,
                is_lent,
                has_timestamps,
                fault,
                pipelines,
                buffers,
                kernels,
                lists,
                queries,
            },
            description,
        ))
    }

    pub fn anticipate(&self) {
        self.stream.encode_ahead();
    }

    /// The pieces under a range of a buffer: each with the offset within it, and its part of the range.
    fn pieces(&self, buffer: BufferId, offset: u64, length: u64) -> Result<Vec<(api::Buffer, u64, Range<u64>)>> {
        let (allocation, size) = (self.buffers.get(buffer.0)?, self.limits.piece_bytes);
        let part = |(number, piece): (u64, &api::Buffer)| {
            let (start, end) = (offset.max(number * size), (offset + length).min((number + 1) * size));
            (start < end).then(|| (piece.clone(), start - number * size, start - offset..end - offset))
        };
        Ok((0..).zip(&allocation.pieces).filter_map(part).collect())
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
        let freed = self.buffers.remove(buffer.0).filter(|allocation| !allocation.is_lent);
        freed.iter().flat_map(|allocation| &allocation.pieces).for_each(|piece| self.stream.destroy(piece));
    }

    fn write(&self, buffer: BufferId, offset: u64, bytes: Bytes) -> Result<()> {
        self.stream.flush_if(&|list| list.binds(buffer));
        self.stream.watched();
        for (piece, start, part) in self.pieces(buffer, offset, bytes.length())? {
            let (whole, mut tail) = (part.end / 4 * 4, [0; 4]);
            let left_over = (part.end - whole) as usize;
            if let Bytes::Slice(slice) = bytes {
                self.stream.queue.write_slice(&piece, start as f64, &slice[part.start as usize..whole as usize]);
                tail[..left_over].copy_from_slice(&slice[whole as usize..part.end as usize]);
            } else {
                let source = JsBytes::of(bytes);
                self.stream.queue.write_array(&piece, start as f64, &source.part(part.start..whole));
                source.part(whole..part.end).copy_to(&mut tail[..left_over]);
            }
            if left_over > 0 {
                self.stream.queue.write_slice(&piece, (start + whole - part.start) as f64, &tail);
            }
        }
        Ok(())
    }

    fn upload<'a>(&'a self, buffer: BufferId, bytes: &'a dyn HostBytes) -> Pending<'a, ()> {
        Box::pin(async move {
            let (length, source) = (bytes.length(), JsBytes::of(Bytes::Host(bytes)));
            let size = (length / 4).next_power_of_two().clamp(UPLOAD_PARTS.0, UPLOAD_PARTS.1);
            if length <= size {
                return self.write(buffer, 0, Bytes::Host(bytes));
            }
            self.stream.flush_if(&|list| list.binds(buffer));
            for range in ranges(length, size) {
                let part = source.part(range.clone());
                let is_mapped = match &self.pieces(buffer, range.start, range.end - range.start)?[..] {
                    [(piece, start, _)] if size >= SMALLEST_MAPPED_PART => {
                        self.stream.write_mapped(piece, *start, &part, size)
                    }
                    _ => false,
                };
                if !is_mapped {
                    self.write(buffer, range.start, Bytes::Host(&JsBytes::new(part, None)))?;
                }
                stream::send_off().await;
            }
            Ok(())
        })
    }

    fn compile<'a>(&'a self, kernels: &'a [&'a Kernel]) -> Pending<'a, Vec<KernelId>> {
        Box::pin(async move {
            let shaders =
                kernels.iter().map(|kernel| weft_wgsl::print(kernel, &Spans::default())).collect::<Result<_>>()?;
            let programs = self.pipelines.compile(shaders, &self.stream).await?;
            let entries = kernels
                .iter()
                .zip(programs)
                .map(|(&kernel, program)| Entry::Generated { kernel: kernel.clone(), program });
            Ok(entries.map(|entry| KernelId(self.kernels.add(entry) as u32)).collect())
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
        self.lists
            .remove(list.0.into())
            .iter()
            .flat_map(|list| &list.parameters)
            .for_each(|buffer| self.stream.destroy(buffer));
    }

    fn run<'a>(&'a self, list: ListId, pause: &'a dyn Pause) -> Pending<'a, ()> {
        Box::pin(async move {
            if pause.is_due() {
                pause.pause().await?;
            }
            self.stream.run(&self.lists.get(list.0.into())?).await;
            Ok(())
        })
    }

    fn read<'a>(&'a self, buffers: &'a [(BufferId, u64)]) -> Pending<'a, Readback> {
        Box::pin(async move {
            let (mut stretches, mut counts) = (vec![Stretch { buffer: self.fault.clone(), length: 4 }], Vec::new());
            for &(buffer, length) in buffers {
                let pieces = self.pieces(buffer, 0, length)?;
                counts.push(pieces.len());
                stretches.extend(
                    pieces.into_iter().map(|(buffer, _, part)| Stretch { buffer, length: part.end - part.start }),
                );
            }
            // One mapping holds at most a piece; nearly every read is a single batch.
            let (mut copies, mut rest) = (Vec::new(), &stretches[..]);
            while !rest.is_empty() {
                let mut total = 0;
                let overflows = |stretch: &Stretch| {
                    total += stretch.length.next_multiple_of(4);
                    total > self.limits.piece_bytes
                };
                let (batch, later) = rest.split_at(rest.iter().position(overflows).unwrap_or(rest.len()).max(1));
                copies.extend(self.stream.read(batch, &self.fault).await?);
                rest = later;
            }
            let (mut copies, mut fault) = (copies.into_iter(), [0; 4]);
            copies.next().into_iter().for_each(|word| word.copy_to(&mut fault));
            let contents = counts.into_iter().map(|count| {
                Box::new(JsBytes::new(joined(copies.by_ref().take(count).collect()), None)) as Box<dyn HostBytes>
            });
            Ok(Readback { contents: contents.collect(), fault: u32::from_le_bytes(fault) })
        })
    }

    fn why_untimed(&self) -> Option<&'static str> {
        (!self.has_timestamps).then_some("the device lacks the timestamp-query feature")
    }

    fn time<'a>(&'a self, list: ListId, ranges: &'a [Range<usize>], repeats: u32) -> Pending<'a, Vec<f64>> {
        Box::pin(async move { self.time_ranges(&self.lists.get(list.0.into())?.launches, ranges, repeats).await })
    }
}

fn joined(parts: Vec<Uint8Array>) -> Uint8Array {
    if let [whole] = &parts[..] {
        return whole.clone();
    }
    let all = Uint8Array::new_with_length(parts.iter().map(Uint8Array::length).sum());
    parts.iter().fold(0, |offset, part| {
        all.set(part, offset);
        offset + part.length()
    });
    all
}
