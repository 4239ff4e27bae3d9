//! One run's dealings with the device: a segment is uploaded, run and read back.

use crate::profile::Probe;
use crate::queue::{Address, Queue};
use crate::{Array, Bytes, Contents, HostBytes, ListId, Pause};
use weft_ir::{Result, bail};

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub array: &'a Array,
    /// The program wants the channels second, and the array has them last.
    pub channels_last: bool,
}

pub struct Run<'a> {
    pub queue: &'a mut Queue,
    pub inputs: &'a [Input<'a>],
    pub faults: &'a [String],
    pub pause: &'a dyn Pause,
    pub probe: Option<&'a mut Probe>,
    /// Where the host's inputs go before the first segment, by their numbers.
    pub uploads: Vec<(usize, Address)>,
    /// The inputs whose contents decided what was recorded.
    pub inputs_read: Vec<(usize, Vec<u8>)>,
    pub segments: usize,
    /// Whether work has run whose fault word has not been read.
    pub is_unsettled: bool,
}

impl Run<'_> {
    pub async fn read_input(&mut self, number: usize) -> Result<Vec<u8>> {
        let bytes = self.inputs[number].array.to_vec().await?;
        if self.inputs_read.iter().all(|(read, _)| *read != number) {
            self.inputs_read.push((number, bytes.clone()));
        }
        Ok(bytes)
    }

    /// Runs what has been recorded, and reads so many bytes at each address.
    pub async fn end_segment(&mut self, reads: &[(Address, u64)]) -> Result<Vec<Box<dyn HostBytes>>> {
        let list = self.queue.prepare(self.segments).await?;
        let contents = self.submit(list, reads).await?;
        self.queue.commands.clear();
        self.queue.pool.pin_leased();
        self.segments += 1;
        Ok(contents)
    }

    pub async fn submit(&mut self, list: ListId, reads: &[(Address, u64)]) -> Result<Vec<Box<dyn HostBytes>>> {
        let context = self.queue.context.clone();
        let device = &*context.device;
        self.probe.iter_mut().for_each(|probe| probe.execution += probe.lap());
        for &(number, address) in self.uploads.iter().filter(|_| self.segments == 0) {
            match &self.inputs[number].array.contents {
                Contents::Host(bytes) if bytes.length() > 0 => {
                    device.write(self.queue.resolve(address)?, 0, Bytes::Host(&**bytes))?;
                }
                _ => {}
            }
        }
        self.is_unsettled = true;
        let mut fault = 0;
        match &mut self.probe {
            Some(probe) => fault = probe.run(device, list, self.queue.commands.len(), self.pause).await?,
            None => device.run(list, self.pause).await?,
        }
        let filled = reads.iter().filter(|(_, bytes)| *bytes > 0);
        let filled = filled.map(|&(address, bytes)| Ok((self.queue.resolve(address)?, bytes)));
        let readback = device.read(&filled.collect::<Result<Vec<_>>>()?).await?;
        self.is_unsettled = false;
        self.probe.iter_mut().for_each(|probe| probe.readback += probe.lap());
        if let Some(number) = fault.max(readback.fault).checked_sub(1) {
            bail!(IndexOutOfRange, "{}", self.faults.get(number as usize).map_or("an index is out of range", |m| m));
        }
        let mut contents = readback.contents.into_iter();
        let next = |&(_, bytes): &(Address, u64)| (bytes > 0).then(|| contents.next()).flatten();
        Ok(reads.iter().map(next).map(|bytes| bytes.unwrap_or_else(|| Box::new(Vec::new()))).collect())
    }
}
