//! The commands on their way to the GPU, and the way back: one submit and one mapping for a whole run.

use super::api::{self, usage};
use super::lists::List;
use crate::js::{caught, field, list, message, now, object, settled, text};
use js_sys::{Promise, Uint8Array};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;
use weft_ir::{Code, Result, bail};

const SCOPES: [&str; 2] = ["validation", "out-of-memory"];

/// Past this, the browser's own timer adds little, and prompting would only keep a core busy.
const PROMPT_MILLISECONDS: f64 = 200.0;

/// A larger staging buffer is not kept for the next read.
const LARGEST_KEPT_STAGING: f64 = (64 << 20) as f64;

/// Work on about this many bytes goes into one submit, so that no watchdog takes a long run for a hang.
pub const SUBMIT_BYTES: u64 = 1 << 30;

/// The browser sends its commands to the GPU's process in a microtask, and this lets it.
pub async fn send_off() {
    _ = JsFuture::from(Promise::resolve(&JsValue::NULL)).await;
}

/// A stretch of a buffer. Its length may end within a word.
pub struct Stretch {
    pub buffer: api::Buffer,
    pub length: u64,
}

pub struct Stream {
    pub device: api::Device,
    pub queue: api::Queue,
    /// Command buffers that come before the open encoder's.
    finished: RefCell<Vec<JsValue>>,
    /// The lists that have run again since the last pause in the work.
    pub repeated: RefCell<FxHashMap<*const List, Weak<List>>>,
    encoder: RefCell<Option<api::Encoder>>,
    pass: RefCell<Option<api::Pass>>,
    /// What has been encoded and not submitted, and the buffers whose destruction waits for that.
    pending: RefCell<Vec<Rc<List>>>,
    doomed: RefCell<Vec<api::Buffer>>,
    encoded_bytes: Cell<u64>,
    /// Whether a list has been encoded since the last read.
    is_busy: Cell<bool>,
    staging: RefCell<Option<api::Buffer>>,
    outbound: RefCell<Vec<api::Buffer>>,
    /// Whether error scopes are open. A failed call leaves zeros, not an exception, so every read closes them.
    is_watched: Cell<bool>,
    /// Chromium looks for finished work on a slow timer, unless a round trip to its GPU process prompts it.
    prompts: bool,
    loss: Rc<RefCell<Option<String>>>,
}

impl Stream {
    pub fn new(device: api::Device) -> Stream {
        let (loss, lost) = (Rc::<RefCell<Option<String>>>::default(), field(&device, "lost"));
        let (noted, lost) = (loss.clone(), settled(lost.into(), Code::DeviceLost, "the GPU was lost"));
        wasm_bindgen_futures::spawn_local(async move {
            let reason = lost.await.map(|info| message(&info)).unwrap_or_default();
            noted.replace(Some(reason));
        });
        let prompts =
            text(&field(&js_sys::global(), "navigator"), "userAgent").is_some_and(|agent| agent.contains("Chrome"));
        let (encoder, pass, pending, doomed, encoded_bytes, is_busy, staging, outbound, is_watched) =
            Default::default();
        Stream {
            queue: device.queue(),
            device,
            encoder,
            pass,
            pending,
            doomed,
            encoded_bytes,
            is_busy,
            staging,
            outbound,
            is_watched,
            prompts,
            loss,
            finished: RefCell::default(),
            repeated: RefCell::default(),
        }
    }

    /// The device, for calls whose errors the next read reports.
    pub fn watched(&self) -> &api::Device {
        if !self.is_watched.replace(true) {
            SCOPES.iter().for_each(|scope| self.device.push_error_scope(scope));
        }
        &self.device
    }

    pub fn buffer(&self, size: u64, usage: u32) -> api::Buffer {
        self.watched().create_buffer(&object! { "size": size as f64, "usage": usage })
    }

    /// Ends the open pass, if there is one.
    pub fn encoder(&self) -> api::Encoder {
        self.pass.take().iter().for_each(api::Pass::end);
        self.encoder.borrow_mut().get_or_insert_with(|| self.watched().create_encoder()).clone()
    }

    /// Notes that part of a list comes next, with work on so many bytes.
    pub fn expect(&self, list: &Rc<List>, bytes: u64) {
        self.is_busy.set(true);
        self.pending.borrow_mut().push(list.clone());
        self.encoded_bytes.set(self.encoded_bytes.get() + bytes);
    }

    /// Lists that follow each other share a pass.
    pub fn pass(&self) -> api::Pass {
        let pass = self.pass.take().unwrap_or_else(|| self.encoder().begin_pass(&JsValue::UNDEFINED));
        self.pass.borrow_mut().insert(pass).clone()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy.get()
    }

    /// Whether a submit should come before any more work.
    pub fn is_full(&self) -> bool {
        self.encoded_bytes.get() >= SUBMIT_BYTES
    }

    /// Takes a command buffer that was encoded ahead.
    pub fn append(&self, commands: JsValue) {
        self.watched();
        self.finish_encoder();
        self.finished.borrow_mut().push(commands);
    }

    fn finish_encoder(&self) {
        self.pass.take().iter().for_each(api::Pass::end);
        self.finished.borrow_mut().extend(self.encoder.take().map(|encoder| encoder.finish()));
    }

    pub fn flush(&self) {
        self.finish_encoder();
        let finished = self.finished.take();
        if !finished.is_empty() {
            self.queue.submit(&list(finished));
        }
        self.pending.take();
        self.encoded_bytes.set(0);
        self.doomed.take().iter().for_each(api::Buffer::destroy);
    }

    /// Submits what has been encoded, if a write would otherwise overtake a list that it concerns.
    pub fn flush_if(&self, is_concerned: &dyn Fn(&Rc<List>) -> bool) {
        if self.pending.borrow().iter().any(is_concerned) {
            self.flush();
        }
    }

    pub fn destroy(&self, buffer: &api::Buffer) {
        if self.encoder.borrow().is_some() || !self.finished.borrow().is_empty() {
            self.doomed.borrow_mut().push(buffer.clone())
        } else {
            buffer.destroy()
        }
    }

    /// Sends part of an input through a mapped buffer of `size` that is kept for the next. A plain write gets new memory
    /// each time, whose first touch takes as long as the copy. Says whether it could.
    pub fn write_mapped(&self, target: &api::Buffer, offset: u64, bytes: &Uint8Array, size: u64) -> bool {
        let (length, size, mut outbound) = (f64::from(bytes.length()), size as f64, self.outbound.borrow_mut());
        outbound.extract_if(.., |held| held.size() < size).for_each(|held| self.destroy(&held));
        let mut ready = outbound.iter().position(|held| held.map_state() == "mapped");
        if ready.is_none() && outbound.iter().map(api::Buffer::size).sum::<f64>() + size <= LARGEST_KEPT_STAGING {
            let descriptor =
                object! { "size": size, "usage": usage::MAP_WRITE | usage::COPY_SOURCE, "mappedAtCreation": true };
            ready = Some(outbound.len());
            outbound.extend(self.watched().try_create_buffer(&descriptor).ok());
        }
        let held = ready.and_then(|place| outbound.get(place)).filter(|_| bytes.length().is_multiple_of(4));
        let Some((held, Ok(range))) = held.map(|held| (held, held.mapped_range(0.0, length))) else { return false };
        Uint8Array::new(&range.into()).set(bytes, 0);
        held.unmap();
        self.encoder().copy(held, 0.0, target, offset as f64, length);
        self.flush();
        drop(JsFuture::from(held.map_async(usage::MAP_WRITE, 0.0, held.size())));
        true
    }

    pub fn check_alive(&self) -> Result<()> {
        match &*self.loss.borrow() {
            Some(reason) => bail!(DeviceLost, "the GPU was lost ({reason}). Try the call again"),
            None => Ok(()),
        }
    }

    /// Waits for all work, and gives a copy of each stretch. `cleared` is zeroed once it has been copied.
    pub async fn read(&self, stretches: &[Stretch], cleared: &api::Buffer) -> Result<Vec<Uint8Array>> {
        let size = stretches.iter().map(|stretch| stretch.length.next_multiple_of(4)).sum::<u64>();
        let kept = self.staging.take().and_then(|held| {
            if held.size() < size as f64 {
                held.destroy();
                None
            } else {
                Some(held)
            }
        });
        let staging = kept.unwrap_or_else(|| self.buffer(size, usage::MAP_READ | usage::COPY_TARGET));
        let (encoder, mut end, mut places) = (self.encoder(), 0, Vec::new());
        for Stretch { buffer, length } in stretches {
            encoder.copy(buffer, 0.0, &staging, end as f64, length.next_multiple_of(4) as f64);
            places.push((end as u32, (end + length) as u32));
            end += length.next_multiple_of(4);
        }
        encoder.clear(cleared);
        self.is_busy.set(false);
        self.flush();

        let mapped =
            settled(staging.map_async(usage::MAP_READ, 0.0, size as f64), Code::DeviceLost, "the GPU was lost");
        let outcome = self.close_scopes();
        send_off().await;
        // The system supplies a new array's pages at their first touch, which costs nothing while the GPU works.
        let touched = |&(start, end): &(u32, u32)| Uint8Array::new_with_length(end - start).fill(0, 0, end - start);
        let copies: Vec<Uint8Array> = places.iter().map(touched).collect();
        let outcome = outcome.await;
        if outcome.is_err() {
            // Encoding them again would raise the same error.
            self.repeated.take();
        }
        let started = now();
        while self.prompts && staging.map_state() == "pending" && now() - started < PROMPT_MILLISECONDS {
            self.device.push_error_scope(SCOPES[0]);
            _ = settled(self.device.pop_error_scope(), Code::DeviceLost, "the GPU was lost").await;
        }
        let copies = outcome.and(mapped.await).and_then(|_| {
            let all = Uint8Array::new(
                &staging.mapped_range(0.0, size as f64).map_err(caught(Code::DeviceLost, "the GPU was lost"))?.into(),
            );
            copies.iter().zip(places).for_each(|(copy, (start, end))| copy.set(&all.subarray(start, end), 0));
            Ok(copies)
        });
        staging.unmap();
        if copies.is_ok() && staging.size() <= LARGEST_KEPT_STAGING {
            self.staging.replace(Some(staging));
        } else {
            staging.destroy();
        }
        self.check_alive().and(copies)
    }

    fn close_scopes(&self) -> impl Future<Output = Result<()>> {
        self.is_watched.set(false);
        let [memory, validity] =
            SCOPES.map(|_| settled(self.device.pop_error_scope(), Code::DeviceLost, "the GPU was lost"));
        async {
            match (memory.await?, validity.await?) {
                (error, _) if error.is_object() => {
                    bail!(
                        OutOfMemory,
                        "the GPU is out of memory ({}). Dispose of a model, or use a smaller model or input",
                        message(&error)
                    )
                }
                (_, error) if error.is_object() => bail!(Internal, "WebGPU refused a command: {}", message(&error)),
                _ => Ok(()),
            }
        }
    }
}
