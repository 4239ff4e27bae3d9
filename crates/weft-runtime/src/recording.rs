//! What is kept of a run so that it can be replayed, and how its outputs come back.

use crate::context::byte_length;
use crate::interpreter::Held;
use crate::placement::from_first;
use crate::plan::Plan;
use crate::pool::Hint;
use crate::queue::Address;
use crate::segment::{Input, Run};
use crate::{Array, Buffer, BufferId, Contents, ListId, Request};
use std::rc::Rc;
use weft_ir::{Append, DType, Key, Result, error};

/// The last segment of a run.
pub struct Recording {
    /// Of the inputs' forms and the requests.
    key: Key,
    inputs_read: Vec<(usize, Vec<u8>)>,
    uploads: Vec<(usize, Address)>,
    outputs: Vec<Output>,
    /// The list as last prepared, and the externals that it was prepared for.
    list: Option<(ListId, Vec<BufferId>)>,
}

struct Output {
    dtype: DType,
    shape: Vec<usize>,
    address: Address,
    /// A kept cache stays where it was computed: its buffer, and its growing axis.
    cache: Option<(Rc<Buffer>, usize)>,
}

impl Recording {
    /// Whether a run with this key and these inputs would record the same.
    pub fn serves(&self, key: Key, inputs: &[Input]) -> bool {
        let is_unchanged = |(number, bytes): &(usize, Vec<u8>)| match &inputs[*number].array.contents {
            Contents::Host(now) => now.to_vec() == *bytes,
            _ => false,
        };
        self.key == key && self.inputs_read.iter().all(is_unchanged)
    }
}

/// Any other kept output than a cache is a copy, so that whatever the caller does with it touches no weight, input or
/// other output.
pub fn record_outputs(
    run: &mut Run,
    plan: &Plan,
    appends: &[Append],
    results: &[Held],
    requests: &[Request],
    key: Key,
) -> Result<Recording> {
    let (mut outputs, mut externals, mut reordered) = (Vec::new(), run.queue.externals.len().., Vec::new());
    for request in requests {
        let found = results.get(request.output).zip(plan.main.outputs.get(request.output));
        let (held, located) = found.ok_or_else(|| error!(Internal, "the plan has no output {}", request.output))?;
        let mut output = Output {
            dtype: located.value.dtype(),
            shape: held.shape.clone(),
            address: held.storage.address(),
            cache: None,
        };
        let bytes = byte_length(output.dtype, &output.shape);
        if let Some(&Append { axis, .. }) = appends.iter().find(|append| append.output == request.output) {
            output.shape[..=axis].rotate_left(1);
            let cache = run.caches.iter().find(|cache| cache.result == located.place);
            output.cache = cache.and_then(|cache| Some((cache.buffer.clone()?, axis)));
            if output.cache.is_none() {
                let storage = run.queue.lease(bytes, &Hint::default())?;
                run.queue.swap_axes(
                    output.dtype,
                    storage.address(),
                    output.address,
                    from_first(&output.shape, axis),
                )?;
                output.address = storage.address();
                reordered.push(storage);
            }
        }
        if request.keep && output.cache.is_none() {
            run.queue.copy(Address::External(externals.next().unwrap_or(0)), 0, output.address, bytes)?;
        }
        outputs.push(output);
    }
    let (inputs_read, uploads) = (std::mem::take(&mut run.inputs_read), run.uploads.clone());
    Ok(Recording { key, inputs_read, uploads, outputs, list: None })
}

pub async fn finish(
    run: &mut Run<'_>,
    recording: &mut Recording,
    requests: &[Request],
    is_deferred: bool,
) -> Result<Vec<Array>> {
    let (mut kept, mut reads) = (Vec::new(), Vec::new());
    for (output, request) in recording.outputs.iter().zip(requests) {
        let bytes = byte_length(output.dtype, &output.shape);
        let copy = (request.keep && output.cache.is_none()).then(|| run.queue.context.allocate(bytes)).transpose()?;
        run.queue.externals.extend(copy.as_ref().map(|buffer| buffer.id));
        reads.push((output.address, if request.keep { 0 } else { bytes }));
        kept.push(copy.map(|buffer| (buffer, 0)).or_else(|| output.cache.clone()));
    }
    let list = match &recording.list {
        Some((list, externals)) if *externals == run.queue.externals => *list,
        _ => run.prepare().await?,
    };
    recording.list = Some((list, run.queue.externals.clone()));
    run.uploads.clone_from(&recording.uploads);
    run.submit(list).await?;
    let waits = !is_deferred || requests.iter().any(|request| !request.keep);
    let mut contents = if waits { run.read(&reads).await? } else { Vec::new() }.into_iter();
    let array = |(Output { dtype, shape, .. }, kept): (&Output, Option<(Rc<Buffer>, usize)>)| {
        let bytes = contents.next().unwrap_or_else(|| Box::new(Vec::new()));
        let Some((buffer, leading)) = kept else { return Array::new(*dtype, shape, Contents::Host(bytes)) };
        buffer.filled.set(byte_length(*dtype, shape));
        Array { leading, ..Array::new(*dtype, shape, Contents::Resident(buffer)) }
    };
    Ok(recording.outputs.iter().zip(kept).map(array).collect())
}
