//! One run's dealings with the device: a segment is uploaded, run and read back.

use crate::plan::Place;
use crate::profile::Probe;
use crate::queue::{Address, Queue};
use crate::{Array, Buffer, Contents, HostBytes, ListId, Pause};
use std::rc::Rc;
use weft_ir::Result;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub array: &'a Array,
    /// The program wants the channels second, and the array has them last.
    pub channels_last: bool,
}

pub struct Cache {
    pub result: Place,
    /// The input that it continues.
    pub onto: Place,
    pub buffer: Option<Rc<Buffer>>,
}

pub struct Run<'a> {
    pub queue: &'a mut Queue,
    pub inputs: &'a [Input<'a>],
    pub faults: &'a Rc<[String]>,
    pub pause: &'a dyn Pause,
    pub probe: Option<&'a mut Probe>,
    /// Where the host's inputs go before the first segment, by their numbers.
    pub uploads: Vec<(usize, Address)>,
    /// The inputs whose contents decided what was recorded.
    pub inputs_read: Vec<(usize, Vec<u8>)>,
    pub segments: usize,
    /// Whether the caches grow where they are.
    pub in_place: bool,
    /// For each cache that is kept, the place of its result and, once it has one, its buffer.
    pub caches: Vec<Cache>,
}

impl Run<'_> {
    pub async fn read_input(&mut self, number: usize) -> Result<Vec<u8>> {
        let bytes = self.inputs[number].array.to_vec().await?;
        if self.inputs_read.iter().all(|(read, _)| *read != number) {
            self.inputs_read.push((number, bytes.clone()));
        }
        Ok(bytes)
    }

    /// A prompt and the tokens after it take turns, and would spoil each other's lists.
    pub async fn prepare(&mut self) -> Result<ListId> {
        self.queue.prepare(self.segments * 2 + usize::from(self.in_place)).await
    }

    /// Runs what has been recorded, and reads so many bytes at each address.
    pub async fn end_segment(&mut self, reads: &[(Address, u64)]) -> Result<Vec<Box<dyn HostBytes>>> {
        let list = self.prepare().await?;
        self.submit(list).await?;
        let contents = self.read(reads).await?;
        self.queue.commands.clear();
        self.queue.pool.pin_leased();
        self.segments += 1;
        Ok(contents)
    }

    pub async fn submit(&mut self, list: ListId) -> Result<()> {
        let context = self.queue.context.clone();
        let device = &*context.device;
        self.probe.iter_mut().for_each(|probe| probe.execution += probe.lap());
        for &(number, address) in self.uploads.iter().filter(|_| self.segments == 0) {
            match &self.inputs[number].array.contents {
                Contents::Host(bytes) if bytes.length() > 0 => {
                    device.upload(self.queue.resolve(address)?, &**bytes).await?;
                }
                _ => {}
            }
        }
        context.expect_faults(self.faults);
        match &mut self.probe {
            Some(probe) => probe.run(&context, list, self.queue.commands.len(), self.pause).await,
            None => device.run(list, self.pause).await,
        }
    }

    pub async fn read(&mut self, reads: &[(Address, u64)]) -> Result<Vec<Box<dyn HostBytes>>> {
        let buffers = reads.iter().map(|&(address, bytes)| Ok((self.queue.resolve(address)?, bytes)));
        let contents = self.queue.context.read(&buffers.collect::<Result<Vec<_>>>()?).await?;
        self.probe.iter_mut().for_each(|probe| probe.readback += probe.lap());
        Ok(contents)
    }
}
