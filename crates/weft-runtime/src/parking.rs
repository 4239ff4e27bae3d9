//! Puts a file's large weights on the device as their bytes arrive.

use crate::{Bytes, Context, Weights};
use std::rc::Rc;
use weft_ir::{Result, error};
use weft_onnx::WeightSink;

pub struct Parking {
    pub context: Rc<Context>,
    pub weights: Weights,
    /// The start of each weight's unfinished word, since a device writes whole ones.
    tails: Vec<Vec<u8>>,
}

impl Parking {
    pub fn new(context: &Rc<Context>) -> Parking {
        Parking { context: context.clone(), weights: Vec::new(), tails: Vec::new() }
    }
}

impl WeightSink for Parking {
    fn reserve(&mut self, length: u64) -> Result<u32> {
        self.weights.push(self.context.allocate(length)?);
        self.tails.push(Vec::new());
        Ok(self.weights.len() as u32 - 1)
    }

    fn write(&mut self, handle: u32, offset: u64, bytes: &[u8]) -> Result<()> {
        let found = self.weights.get(handle as usize).zip(self.tails.get_mut(handle as usize));
        let (buffer, tail) = found.ok_or_else(|| error!(Internal, "there is no weight {handle}"))?;
        let (head, rest) = bytes.split_at(bytes.len().min((4 - tail.len()) % 4));
        let start = offset - tail.len() as u64;
        tail.extend_from_slice(head);
        buffer.write(start, Bytes::Slice(tail))?;
        if tail.len() % 4 == 0 {
            buffer.write(offset + head.len() as u64, Bytes::Slice(rest))?;
            *tail = rest[rest.len() / 4 * 4..].to_vec();
        }
        Ok(())
    }
}
