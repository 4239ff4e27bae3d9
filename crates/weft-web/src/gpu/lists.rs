//! Dispatches in their final form: a pipeline, a bind group and a grid each.

use super::api::{self, usage};
use super::pipelines::Program;
use super::{Entry, GpuDevice};
use crate::js::{list, object};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_ir::{Result, ensure};
use weft_runtime::{BufferId, Dispatch};
use weft_wgsl::{Binding, Spans};

/// WebGPU's default alignment of a uniform binding.
const PARAMETER_ALIGNMENT: usize = 256;

#[derive(Clone)]
pub struct Launch {
    pub pipeline: Rc<api::Pipeline>,
    pub groups: Rc<[JsValue]>,
    pub grid: [u32; 3],
    /// The sizes of its buffers, as a rough measure of its work.
    pub bytes: u64,
}

impl Launch {
    pub fn encode(&self, pass: &api::Pass) {
        pass.set_pipeline(&self.pipeline);
        (0..).zip(&*self.groups).for_each(|(number, group)| pass.set_bind_group(number, group));
        pass.dispatch(self.grid[0], self.grid[1], self.grid[2]);
    }
}

/// What a launch was made of.
struct Bound {
    /// `None` for a user's kernel.
    program: Option<Rc<Program>>,
    buffers: Vec<BufferId>,
    offset: usize,
}

#[derive(Default)]
pub struct List {
    pub launches: Vec<Launch>,
    bound: Vec<Bound>,
    pub parameters: Option<api::Buffer>,
}

impl List {
    pub fn binds(&self, buffer: BufferId) -> bool {
        self.bound.iter().any(|bound| bound.buffers.contains(&buffer))
    }
}

impl GpuDevice {
    /// Keeps each bind group of `old` that still holds, so that new sizes mostly cost one write.
    pub(super) fn build_list(&self, old: &Rc<List>, dispatches: &[Dispatch]) -> Result<List> {
        let (mut bytes, mut new) = (Vec::new(), List::default());
        for dispatch in dispatches {
            let (program, offset) = (self.program_for(dispatch)?, bytes.len());
            if program.is_some() {
                dispatch.parameters.iter().for_each(|parameter| bytes.extend_from_slice(&parameter.to_le_bytes()));
                bytes.resize(bytes.len().next_multiple_of(PARAMETER_ALIGNMENT), 0);
            }
            new.bound.push(Bound { program, buffers: dispatch.buffers.clone(), offset });
        }
        let kept = old.parameters.clone().filter(|buffer| buffer.size() >= bytes.len() as f64);
        let fresh = || self.stream.buffer(bytes.len() as u64, usage::UNIFORM | usage::COPY_TARGET);
        new.parameters = kept.clone().or_else(|| (!bytes.is_empty()).then(fresh));
        if let Some(parameters) = &new.parameters {
            self.stream.flush_if(&|pending| Rc::ptr_eq(pending, old));
            self.stream.queue.write_slice(parameters, 0.0, &bytes);
        }

        for (number, (bound, dispatch)) in new.bound.iter().zip(dispatches).enumerate() {
            let Some((program, parameters)) = bound.program.as_ref().zip(new.parameters.as_ref()) else {
                if let Entry::Foreign(kernel) = &*self.kernels.get(dispatch.kernel.0.into())? {
                    new.launches.push(self.foreign_launch(kernel, dispatch)?);
                }
                continue;
            };
            let is_same = |old: &Bound| {
                old.program.as_ref().is_some_and(|old| Rc::ptr_eq(old, program))
                    && (&old.buffers, old.offset) == (&bound.buffers, bound.offset)
            };
            let mut launch = match old.bound.get(number).filter(|old| kept.is_some() && is_same(old)) {
                Some(_) => old.launches[number].clone(),
                None => self.bind(program, bound, parameters, dispatch.parameters.len())?,
            };
            let (groups, most) = (dispatch.parameters[0] as u32, self.limits.groups_per_axis);
            let rows = groups.div_ceil(most);
            ensure!(rows <= most, LimitExceeded, "a step needs {groups} workgroups, more than this GPU can launch");
            launch.grid = [groups.div_ceil(rows), rows, 1];
            new.launches.push(launch);
        }
        old.parameters.iter().filter(|_| kept.is_none()).for_each(|buffer| self.stream.destroy(buffer));
        Ok(new)
    }

    /// A kernel is printed anew for buffers that span several bindings.
    fn program_for(&self, dispatch: &Dispatch) -> Result<Option<Rc<Program>>> {
        let entry = self.kernels.get(dispatch.kernel.0.into())?;
        let Entry::Generated { kernel, program } = &*entry else { return Ok(None) };
        let pieces = dispatch.buffers.iter().map(|buffer| Ok(self.buffers.get(buffer.0)?.pieces.len() as u32));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        if pieces.iter().all(|&count| count == 1) {
            return Ok(Some(program.clone()));
        }
        let shader = weft_wgsl::print(kernel, &Spans { pieces: &pieces, piece_bytes: self.limits.piece_bytes })?;
        ensure!(
            shader.bindings.len() <= self.target.storage_buffers,
            LimitExceeded,
            "a step's tensors need {} bindings of {} bytes, and this GPU has {}. Use smaller inputs, or the wasm back end",
            shader.bindings.len(),
            self.limits.piece_bytes,
            self.target.storage_buffers
        );
        Ok(Some(self.pipelines.program(shader, &self.stream).0))
    }

    fn bind(&self, program: &Program, bound: &Bound, parameters: &api::Buffer, count: usize) -> Result<Launch> {
        let size = (count * 4).next_multiple_of(16) as u32;
        let (mut resources, mut bytes) =
            (vec![object! { "buffer": parameters, "offset": bound.offset as u32, "size": size }], 0);
        for binding in &program.bindings {
            let buffer = match *binding {
                Binding::Buffer { buffer, piece, .. } => {
                    self.buffers.get(bound.buffers[buffer].0)?.pieces[piece as usize].clone()
                }
                Binding::Fault => self.fault.clone(),
            };
            bytes += buffer.size() as u64;
            resources.push(object! { "buffer": buffer });
        }
        let (pipeline, layout) = program.pipeline(&self.stream);
        let entries =
            (0..).zip(resources).map(|(binding, resource)| object! { "binding": binding, "resource": resource });
        let group = self.stream.watched().create_bind_group(&object! { "layout": layout, "entries": list(entries) });
        Ok(Launch { pipeline: Rc::new(pipeline.clone()), groups: [group].into(), grid: [0; 3], bytes })
    }
}
