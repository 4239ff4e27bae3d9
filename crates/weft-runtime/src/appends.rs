//! Key-value caches, and whatever else a model continues from run to run.
//!
//! A kept one is stored with its growing axis first, in a buffer with room to spare. The next run writes its rows
//! behind the old ones, which the old tensor does not see; so both are views of one buffer.

use crate::queue::bytes_of;
use crate::{Array, Contents, Executable, Input, Request};
use std::rc::Rc;
use weft_ir::{Append, Dim, Result, Symbols, Unsettled, ensure, error};

impl Executable {
    /// Whether every cache can grow where it is.
    pub(crate) fn appends_in_place(&self, inputs: &[Input], requests: &[Request]) -> bool {
        let (block, mut symbols, mut buffers) = (&self.plan.main, Symbols::default(), Vec::new());
        for (declared, input) in block.inputs.iter().zip(inputs) {
            for (symbol, extent) in declared.value.shape().iter().map(Dim::as_symbol).zip(input.array.stored_shape()) {
                symbol.into_iter().for_each(|symbol| symbols.set(symbol, extent as i64));
            }
        }
        // The walk reports whatever is wrong with these sizes.
        _ = Unsettled::new(&block.definitions, &[]).settle(&mut symbols);
        let has_room = |&Append { input, output, axis }: &Append| {
            let Array { contents: Contents::Resident(buffer), leading, .. } = inputs[input].array else { return false };
            let is_last_view =
                buffer.filled.get() == inputs[input].array.byte_length() || Rc::strong_count(buffer) == 1;
            let is_new = !buffers.contains(&buffer.id);
            buffers.push(buffer.id);
            (*leading == axis && is_last_view && is_new)
                && requests.iter().any(|request| request.output == output && request.keep)
                && bytes_of(&block.outputs[output].value, &symbols).is_ok_and(|bytes| bytes <= buffer.capacity)
        };
        !self.graph.appends.is_empty() && self.graph.appends.iter().all(has_room)
    }
}

impl Array {
    pub(crate) fn stored_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape.get_mut(..=self.leading).into_iter().for_each(|moved| moved.rotate_right(1));
        shape
    }

    /// A view of the first `length` rows of a cache.
    pub fn truncated(&self, length: usize) -> Result<Array> {
        let (Contents::Resident(buffer), mut shape) = (&self.contents, self.shape.clone()) else {
            return Err(error!(Internal, "only a resident tensor has views"));
        };
        let rows = shape.get_mut(self.leading).filter(|_| self.leading > 0);
        let rows = rows.ok_or_else(|| error!(Unsupported, "the tensor is not a cache that grows in place"))?;
        ensure!(length <= *rows, InvalidArgument, "a cache of {rows} rows cannot be cut to {length}");
        *rows = length;
        Ok(Array { shape, contents: Contents::Resident(buffer.clone()), ..*self })
    }

    /// Puts stored bytes in row-major order.
    pub fn in_order(&self, stored: &[u8]) -> Vec<u8> {
        let outer: usize = self.shape[..self.leading].iter().product();
        let width = crate::byte_length(self.dtype, &self.shape[self.leading + 1..]) as usize;
        let runs = (0..outer).flat_map(|place| stored.chunks(width.max(1)).skip(place).step_by(outer));
        runs.flatten().copied().collect()
    }
}
