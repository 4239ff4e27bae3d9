//! The mapped buffers through which large inputs go, and through which outputs come back.
//!
//! The browser's GPU process copies a buffer when it is mapped, and this thread copies it again. Large transfers go in
//! chunks, so that both copy at the same time.

use super::api::{self, usage};
use super::stream::{Stream, send_off};
use crate::js::{caught, now, object, settled};
use js_sys::Uint8Array;
use std::cell::RefCell;
use wasm_bindgen_futures::JsFuture;
use weft_ir::{Code, Result};

/// The staging memory that is kept for each direction. A larger read takes several rounds.
const MOST_STAGING_BYTES: u64 = 64 << 20;

/// A read is cut into about this many chunks. Each costs a round trip, so none is smaller than the least.
const CHUNKS: u64 = 3;
const LEAST_CHUNK_BYTES: u64 = 1 << 20;
const MOST_CHUNK_BYTES: u64 = 8 << 20;

/// Bytes of a buffer, and the array that they are to fill. Its length may end within a word.
pub struct Download {
    pub source: api::Buffer,
    pub offset: u64,
    pub target: Uint8Array,
    /// The system supplies a new array's pages at their first touch, which takes longer than the copy.
    pub is_untouched: bool,
}

/// What comes back through one staging buffer: downloads, each with its offset there.
#[derive(Default)]
struct Chunk {
    parts: Vec<(Download, u32)>,
    bytes: u64,
}

impl Chunk {
    fn touch(&self) {
        for (Download { target, .. }, _) in self.parts.iter().filter(|(part, _)| part.is_untouched) {
            target.fill(0, 0, target.length());
        }
    }

    fn copy_from(&self, staging: &api::Buffer) -> Result<()> {
        let range =
            staging.mapped_range(0.0, self.bytes as f64).map_err(caught(Code::DeviceLost, "the GPU was lost"))?;
        for (Download { target, .. }, start) in &self.parts {
            target.set(&Uint8Array::new_with_byte_offset_and_length(&range, *start, target.length()), 0);
        }
        staging.unmap();
        Ok(())
    }
}

/// Packs the downloads into chunks of `size`, cutting them where a chunk is full.
fn cut(downloads: &[Download], size: u64) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut chunk = Chunk::default();
    for Download { source, offset, target, is_untouched } in downloads {
        let mut start = 0;
        while start < target.length() {
            if chunk.bytes == size {
                chunks.push(std::mem::take(&mut chunk));
            }
            let length = (target.length() - start).min((size - chunk.bytes) as u32);
            let part = Download {
                source: source.clone(),
                offset: offset + u64::from(start),
                target: target.subarray(start, start + length),
                is_untouched: *is_untouched,
            };
            chunk.parts.push((part, chunk.bytes as u32));
            chunk.bytes += u64::from(length).next_multiple_of(4);
            start += length;
        }
    }
    chunks.push(chunk);
    chunks
}

#[derive(Default)]
pub struct Staging {
    inbound: RefCell<Vec<api::Buffer>>,
    outbound: RefCell<Vec<api::Buffer>>,
}

impl Stream {
    /// Sends part of an input through a mapped buffer of `size` that is kept for the next. A plain write gets new memory
    /// each time, whose first touch takes as long as the copy. Says whether it could.
    pub fn write_mapped(&self, target: &api::Buffer, offset: u64, bytes: &Uint8Array, size: u64) -> bool {
        let length = f64::from(bytes.length());
        let _watch = self.watched();
        let Some(staging) = self.outbound_buffer(size as f64).filter(|_| bytes.length().is_multiple_of(4)) else {
            return false;
        };
        let Ok(range) = staging.mapped_range(0.0, length) else { return false };

        Uint8Array::new(&range).set(bytes, 0);
        staging.unmap();
        self.encoder().copy(&staging, 0.0, target, offset as f64, length);
        self.flush();
        drop(JsFuture::from(staging.map_async(usage::MAP_WRITE, 0.0, staging.size())));
        true
    }

    /// One that is mapped, unless all are in use and no more may be kept.
    fn outbound_buffer(&self, size: f64) -> Option<api::Buffer> {
        let mut outbound = self.staging.outbound.borrow_mut();
        outbound.extract_if(.., |held| held.size() < size).for_each(|held| self.destroy(&held));
        if let Some(ready) = outbound.iter().find(|held| held.map_state() == api::MapState::Mapped) {
            return Some(ready.clone());
        }

        if outbound.iter().map(api::Buffer::size).sum::<f64>() + size > MOST_STAGING_BYTES as f64 {
            return None;
        }
        let usage = usage::MAP_WRITE | usage::COPY_SOURCE;
        let descriptor = object! { "size": size, "usage": usage, "mappedAtCreation": true };
        outbound.push(self.watched().try_create_buffer(&descriptor).ok()?);
        outbound.last().cloned()
    }

    /// Waits for all work, and fills the targets. The first download is a short one from `cleared`, which is then
    /// zeroed. No buffer may be larger than `largest_buffer`.
    pub async fn read(&self, downloads: &[Download], cleared: &api::Buffer, largest_buffer: u64) -> Result<()> {
        let total: u64 = downloads.iter().map(|download| u64::from(download.target.length()).next_multiple_of(4)).sum();
        let size =
            total.div_ceil(CHUNKS).next_multiple_of(4).clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES).min(largest_buffer);
        let mut buffers = self.staging.inbound.take();

        let mut outcome = Ok(());
        for round in cut(downloads, size).chunks((MOST_STAGING_BYTES / MOST_CHUNK_BYTES) as usize) {
            self.copy_to_staging(round, &mut buffers);
            self.encoder().clear(cleared);
            self.drain();
            outcome = self.copy_from_staging(round, &buffers).await;
            if outcome.is_err() {
                // Encoding them again would raise the same error.
                self.repeated.take();
                buffers.drain(..).for_each(|buffer| buffer.destroy());
                break;
            }
        }
        self.staging.inbound.replace(buffers);
        self.check_alive().and(outcome)
    }

    fn copy_to_staging(&self, chunks: &[Chunk], buffers: &mut Vec<api::Buffer>) {
        let encoder = self.encoder();
        for (number, chunk) in chunks.iter().enumerate() {
            let fresh = || self.buffer(chunk.bytes, usage::MAP_READ | usage::COPY_TARGET);
            match buffers.get_mut(number) {
                None => buffers.push(fresh()),
                Some(small) if small.size() < chunk.bytes as f64 => std::mem::replace(small, fresh()).destroy(),
                Some(_) => {}
            }
            for (Download { source, offset, target, .. }, start) in &chunk.parts {
                let length = target.length().next_multiple_of(4);
                encoder.copy(source, *offset as f64, &buffers[number], f64::from(*start), length.into());
            }
        }
    }

    /// Each chunk is mapped while the one before it is copied. Any time spent waiting goes to touching the targets.
    async fn copy_from_staging(&self, chunks: &[Chunk], buffers: &[api::Buffer]) -> Result<()> {
        let map = |number: usize| {
            let _watch = self.watched();
            let mapping = buffers[number].map_async(usage::MAP_READ, 0.0, chunks[number].bytes as f64);
            settled(mapping, Code::DeviceLost, "the GPU was lost")
        };
        let since = now();
        let mut mapping = map(0);
        let mut verdict = Some(self.scopes.verdict());
        let mut touched = 0;

        for (number, (chunk, staging)) in chunks.iter().zip(buffers).enumerate() {
            while staging.map_state() == api::MapState::Pending {
                let prompt = self.prompt(since);
                let untouched = chunks.get(touched.max(number));
                if let Some(untouched) = untouched {
                    send_off().await;
                    untouched.touch();
                    touched = touched.max(number) + 1;
                }
                match prompt {
                    Some(prompt) => _ = prompt.await,
                    None if untouched.is_none() => break,
                    None => {}
                }
            }
            let mapped = mapping.await;
            if let Some(verdict) = verdict.take() {
                self.pacing.note_idle();
                verdict.await?;
            }
            mapped?;

            if number + 1 == chunks.len() {
                return chunk.copy_from(staging);
            }
            mapping = map(number + 1);
            drop(self.prompt(since));
            send_off().await;
            chunk.copy_from(staging)?;
        }
        Ok(())
    }
}
