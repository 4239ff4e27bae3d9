//! A device, with an account of what is held on it, and buffers that free themselves.

use crate::{BufferId, Bytes, Device, HostBytes};
use std::cell::Cell;
use std::rc::Rc;
use weft_ir::{DType, Result, ensure, error};

/// Kernels may touch whole vectors at a tensor's end.
const UNIT: u64 = 16;

pub struct Context {
    pub device: Box<dyn Device>,
    bytes_held: Cell<u64>,
    pub(crate) kernels_compiled: Cell<u64>,
}

impl Context {
    pub fn new(device: Box<dyn Device>) -> Rc<Context> {
        Rc::new(Context { device, bytes_held: Cell::new(0), kernels_compiled: Cell::new(0) })
    }

    pub fn bytes_held(&self) -> u64 {
        self.bytes_held.get()
    }

    pub fn kernels_compiled(&self) -> u64 {
        self.kernels_compiled.get()
    }

    /// The size of a buffer that holds this many bytes.
    pub(crate) fn capacity_for(&self, bytes: u64) -> Result<u64> {
        let largest = self.device.largest_buffer() / UNIT * UNIT;
        ensure!(
            bytes <= largest,
            LimitExceeded,
            "a tensor needs {bytes} bytes, but this device's limit is {largest}. Use smaller inputs or a smaller model"
        );
        Ok(bytes.max(1).next_multiple_of(UNIT))
    }

    pub fn allocate(self: &Rc<Self>, bytes: u64) -> Result<Rc<Buffer>> {
        let capacity = self.capacity_for(bytes)?;
        let id = self.device.allocate(capacity)?;
        self.bytes_held.set(self.bytes_held() + capacity);
        Ok(Rc::new(Buffer { context: self.clone(), id, capacity }))
    }
}

pub struct Buffer {
    pub context: Rc<Context>,
    pub id: BufferId,
    pub capacity: u64,
}

impl Buffer {
    pub fn write(&self, offset: u64, bytes: Bytes) -> Result<()> {
        let length = bytes.length();
        ensure!(offset.saturating_add(length) <= self.capacity, Internal, "a write passes the end of its buffer");
        if length == 0 { Ok(()) } else { self.context.device.write(self.id, offset, bytes) }
    }

    pub async fn read(&self, length: u64) -> Result<Box<dyn HostBytes>> {
        if length == 0 {
            return Ok(Box::new(Vec::new()));
        }
        let contents = self.context.device.read(&[(self.id, length)]).await?.contents.pop();
        contents.ok_or_else(|| error!(Internal, "a read gave nothing"))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.context.device.free(self.id);
        self.context.bytes_held.set(self.context.bytes_held() - self.capacity);
    }
}

/// Where a tensor that enters or leaves a run is.
pub enum Contents {
    Host(Box<dyn HostBytes>),
    Resident(Rc<Buffer>),
}

pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub contents: Contents,
}

impl Array {
    pub fn byte_length(&self) -> u64 {
        byte_length(self.dtype, &self.shape)
    }

    pub async fn to_vec(&self) -> Result<Vec<u8>> {
        Ok(match &self.contents {
            Contents::Host(bytes) => bytes.to_vec(),
            Contents::Resident(buffer) => buffer.read(self.byte_length()).await?.to_vec(),
        })
    }
}

pub(crate) fn element_count(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent as u64))
}

pub fn byte_length(dtype: DType, shape: &[usize]) -> u64 {
    dtype.byte_length(element_count(shape))
}
