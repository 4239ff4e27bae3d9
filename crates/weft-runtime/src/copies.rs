//! The movements of data that the runtime makes on its own account. They are kernels, so a GPU stays in one pass.

use crate::plan::Step;
use crate::queue::{Address, Queue};
use weft_compiler::{Dialect, Kernel, KernelBuilder};
use weft_ir::{DType, Dim, Index, Key, Node, Op, Result, Symbol, Symbols, Value, axes};

/// Enough work that a CPU's call is not noticed, in words.
const SERIAL_GROUP: u32 = 16384;

fn size(id: u32) -> Dim {
    Index::symbol(Symbol { id, signed: false })
}

fn bind(sizes: &[u64]) -> Symbols {
    let mut symbols = Symbols::default();
    (0..).zip(sizes).for_each(|(id, &size)| symbols.set(Symbol { id, signed: false }, size as i64));
    symbols
}

fn copy_kernel(dialect: Dialect) -> Kernel {
    let (count, offset) = (size(0), size(1));
    let to = Value::placeholder(0, DType::U32, &[&offset + &count]);
    let from = Value::placeholder(1, DType::U32, std::slice::from_ref(&count));
    let span = if dialect.is_serial() { SERIAL_GROUP } else { dialect.lanes };
    let mut k = KernelBuilder::new(dialect, "copy", &count.div_ceil(span), dialect.lanes, &[&to]);
    let first = k.group() * span;
    let (lane, length) = (k.lane(), (&count - &first).min(span));
    k.stride(&lane, &length, dialect.lanes as i32, |k, step| {
        k.store(&to, &[&offset + &first + &step], &from.at(&[&first + &step]));
    });
    k.finish()
}

impl Queue {
    /// Copies whole words from the start of `from`. `offset` is a multiple of 4.
    pub fn copy(&mut self, to: Address, offset: u64, from: Address, bytes: u64) -> Result<()> {
        let dialect = self.context.device.target().dialect();
        let routine = self.library.routine_of((Key::of(&"copy"), 0, false), 2, &|| Ok(vec![copy_kernel(dialect)]))?;
        self.push(&routine, &[to, from], &bind(&[bytes.div_ceil(4), offset / 4]))
    }

    /// Closes the gaps between rows of `length` elements that start `stride` apart.
    pub fn close_gaps(
        &mut self,
        dtype: DType,
        to: Address,
        from: Address,
        [rows, length, stride]: [u64; 3],
    ) -> Result<()> {
        let (source, shape) = (Value::new(dtype, &[size(0), size(2)]), [size(0), size(1)]);
        self.map(&shape, &source, &axes(0, &shape), [to, from], &[rows, length, stride])
    }

    /// From channels last to channels first. `shape` is the batch, the channels and the product of the rest.
    pub fn move_channels(&mut self, dtype: DType, to: Address, from: Address, shape: [u64; 3]) -> Result<()> {
        let (source, result) = (Value::new(dtype, &[size(0), size(2), size(1)]), [size(0), size(1), size(2)]);
        let mut at = axes(0, &result);
        at.swap(1, 2);
        self.map(&result, &source, &at, [to, from], &shape)
    }

    fn map(
        &mut self,
        shape: &[Dim],
        source: &Value,
        at: &[Index],
        addresses: [Address; 2],
        sizes: &[u64],
    ) -> Result<()> {
        let node = Node::new(Value::new(source.dtype(), shape), Op::Map(source.at(at)), &[]);
        self.push_step(&*Step::new(&node, &|_| Ok(0), false)?, addresses.to_vec(), &bind(sizes))
    }
}
