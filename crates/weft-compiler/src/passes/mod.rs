//! Graph passes.

use crate::Target;
use weft_ir::{Graph, Result};

/// Afterwards no Conv is left, and each node that computes is one step, unless it is an [`crate::alias_of`].
/// Inputs and outputs keep their order, types and shapes.
pub fn optimise(mut graph: Graph, target: &dyn Target) -> Result<Graph> {
    graph.nodes = graph.nodes.into_iter().flat_map(|node| target.prepare(node, &|_| false)).collect();
    Ok(graph)
}
