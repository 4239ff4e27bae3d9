//! The graph passes, as a named list.

mod appends;
mod attention;
mod columns;
mod constants;
mod convolution;
mod epilogues;
mod halves;
mod inline;
mod invariants;
mod layout;
mod operand_limit;
mod phases;
mod prologues;
mod reads;
mod rewrite;
mod rows;
mod scatters;
mod selections;
mod siblings;
mod stores;
mod subnormals;
mod views;
mod winograd;

use crate::schedules::recurrence;
use crate::{Dialect, Target};
use constants::Constants;
use inline::Reach;
use rewrite::{as_stored, computation, fused, is_half, only_position, pinned, read_by_one, reshaped};
use std::rc::Rc;
use weft_ir::{Graph, Node, Op, Result, error};

struct Pass {
    name: &'static str,
    run: fn(&mut Graph, &mut Context) -> Result<()>,
}

/// What the passes over one program share.
struct Context<'a> {
    target: &'a dyn Target,
    dialect: Dialect,
    constants: Constants,
    /// Whether the graph at hand is a branch or a loop's body.
    is_nested: bool,
}

/// A pass that cannot fail.
macro_rules! pass {
    ($name:literal, |$graph:ident, $context:pat_param| $body:expr) => {
        Pass {
            name: $name,
            run: |$graph, $context| {
                $body;
                Ok(())
            },
        }
    };
}

/// A pass that replaces each node by several. See [`Context::expand`].
macro_rules! expansion {
    ($name:literal, $rule:expr) => {
        Pass { name: $name, run: |graph, context| context.expand(graph, $rule) }
    };
}

/// In the order in which they run. Each comment says why the pass stands where it does.
const PASSES: &[Pass] = &[
    // First, while a cache is still one Concat of an input: fusion would hide it.
    pass!("find-caches", |graph, context| if !context.is_nested {
        appends::recognise(graph)
    }),
    // Early, so that the loop gets every pass that one from the file does.
    expansion!("lower-recurrences", |node, context| Ok(match &node.op {
        Op::Recurrence(op) if !recurrence::suits(&context.dialect.hardware, &node.value, op) => op.as_loop(&node),
        _ => vec![node],
    })),
    // Before fusion ties a body's invariant work to the rest, and so that what moves is fused where it lands.
    pass!("hoist-invariants", |graph, context| invariants::hoist(graph, &mut context.constants)),
    // Before all fusion, so that no later pass needs to know of convolutions.
    expansion!("lower-convolutions", |node, context| Ok(convolution::lower(node, &context.constants, context.dialect))),
    // Fusion looks at what a node really reads, so no reshape or transpose may stand between the two.
    pass!("fold-views", |graph, context| views::dissolve(graph, &mut context.constants)),
    // Makes one Map of each elementwise chain, so that the whole of it can become an epilogue.
    pass!("fuse-elementwise", |graph, context| inline::inline(graph, &context.constants, context.dialect, Reach::Maps)),
    // Before a Map can go into its reader: in its producer, it is computed only once.
    pass!("fuse-epilogues", |graph, context| epilogues::fuse(graph, &context.constants, context.dialect)),
    // An epilogue leaves a reshape behind it.
    pass!("fold-epilogue-views", |graph, context| views::dissolve(graph, &mut context.constants)),
    // After the epilogues, so that no bias stands between a product and the slice of it.
    pass!("narrow-products", |graph, _| selections::narrow(graph)),
    // What is left goes into its reader. This makes one step of a softmax or a norm, which attention looks for.
    pass!("fuse-into-readers", |graph, context| fuse_into_readers(graph, context)),
    // Attention is a new kind of reader, which can take in the Map that makes its query.
    pass!("fuse-attention", |graph, context| if attention::recognise(graph, context.dialect) {
        fuse_into_readers(graph, context)
    }),
    // After all fusion, since a merged product has several readers and so takes no more epilogues.
    pass!("merge-siblings", |graph, context| if !context.dialect.hardware.has_cheap_steps {
        merge_siblings(graph, context)
    }),
    // Merged siblings leave slices behind them. This also settles each result's layout for good.
    pass!("fold-sibling-views", |graph, context| views::dissolve(graph, &mut context.constants)),
    // A constant can follow its reader's layout only once that is settled.
    expansion!("align-constants", |node, context| Ok(layout::align_constants(node, &context.constants))),
    // After the last folding of views, which would put the loads back.
    expansion!("stage-updates", |node, _| Ok(scatters::stage_updates(node))),
    // Flattening axes would get in fusion's way, and packing needs it done.
    expansion!("columns-last", |node, context| Ok(columns::put_last(node, &context.constants))),
    // Once it is known what each product reads, and before packing, which then flushes the weights at load.
    pass!("flush-subnormals", |graph, context| if context.dialect.hardware.has_slow_subnormals {
        subnormals::flush(graph, &mut context.constants)
    }),
    // The target's packing comes after all fusion, which would undo it.
    expansion!("pack-operands", |node, context| Ok(context
        .target
        .prepare(node, &|value| context.constants.has(value)))),
    // Beside the other packing, for the same reason.
    expansion!("pack-recurrences", |node, context| Ok(recurrence::pack(&context.dialect.hardware, node))),
    // After packing, so that no pass which moves a matmul's operands about has to know of its statistics.
    pass!("fuse-norms", |graph, context| if !context.dialect.hardware.has_cheap_steps {
        prologues::fuse(graph, context.dialect)
    }),
    // After the last pass that can give a node more operands.
    expansion!("limit-operands", |node, context| operand_limit::respect(node, context.dialect.most_operands)),
    // After packing, so that layers which share weights also share their packed form.
    pass!("share-repeats", |graph, _| rewrite::share_repeats(graph)),
    // Once every reader of each result is known.
    pass!("narrow-activations", |graph, context| if context.dialect.hardware.has_half_arithmetic {
        halves::narrow(graph, &context.constants)
    }),
    // Only reorders, so it waits until no node will come or go.
    pass!("batch-readbacks", |graph, _| reads::gather(graph)),
    // Last, so that no other pass meets a node with several results.
    pass!("merge-stores", |graph, context| stores::merge(graph, &context.constants, context.dialect)),
];

/// What [`optimise_until`] calls the graph that no pass has touched.
const IMPORT: &str = "import";

/// The names that [`optimise_until`] takes, in order.
pub fn pass_names() -> Vec<&'static str> {
    [IMPORT].into_iter().chain(PASSES.iter().map(|pass| pass.name)).collect()
}

/// Afterwards no Conv is left, and each node that computes is one step, unless it is an [`crate::alias_of`].
/// Inputs and outputs keep their order, types and shapes, but for the axis that each of [`Graph::appends`] moves.
pub fn optimise(graph: Graph, target: &dyn Target) -> Result<Graph> {
    Context::new(target).run(graph, PASSES)
}

/// The graph as it stands after the pass of this name.
pub fn optimise_until(graph: Graph, target: &dyn Target, last: &str) -> Result<Graph> {
    let names = pass_names();
    let unknown = || error!(InvalidArgument, "there is no pass \"{last}\". The passes are {}", names.join(", "));
    let count = names.iter().position(|name| *name == last).ok_or_else(unknown)?;
    Context::new(target).run(graph, &PASSES[..count])
}

impl<'a> Context<'a> {
    fn new(target: &'a dyn Target) -> Self {
        Context { target, dialect: target.dialect(), constants: Constants::default(), is_nested: false }
    }

    /// Subgraphs come after the graph around them, by which time it is known which of their captures are constant.
    fn run(&mut self, mut graph: Graph, passes: &[Pass]) -> Result<Graph> {
        for pass in passes {
            (pass.run)(&mut graph, self)?;
        }

        self.is_nested = true;
        for node in &mut graph.nodes {
            let subgraphs = match &mut node.op {
                Op::If { branches, .. } => &mut branches[..],
                Op::Loop(repeat) => std::slice::from_mut(&mut repeat.body),
                _ => &mut [],
            };
            for subgraph in subgraphs {
                *subgraph = Rc::new(self.run(Graph::clone(subgraph), passes)?);
            }
        }
        Ok(graph)
    }

    /// Replaces each node that a run computes by several, of which the last defines the same value.
    fn expand(&mut self, graph: &mut Graph, rule: fn(Node, &Context) -> Result<Vec<Node>>) -> Result<()> {
        for node in std::mem::take(&mut graph.nodes) {
            let is_step = node.op.computes() && !self.constants.has(&node.value);
            let replacements = if is_step || self.lacks_schedule(&node.op) { rule(node, self)? } else { vec![node] };
            for node in replacements {
                self.constants.admit(&node);
                graph.nodes.push(node);
            }
        }
        Ok(())
    }

    /// Whether no kernel could compute it as it stands, so that it must be expanded even if it runs at load.
    fn lacks_schedule(&self, op: &Op) -> bool {
        matches!(op, Op::Conv(_) | Op::MatMul(_) | Op::Recurrence(_))
            || (op.computes() && op.operands().len() > self.dialect.most_operands)
    }
}

/// What a gated unit's epilogue leaves behind goes into the matmul that reads it.
fn merge_siblings(graph: &mut Graph, context: &mut Context) {
    let has_gates = siblings::detach_gates(graph, &context.constants);
    siblings::merge(graph, &context.constants);
    if has_gates {
        views::dissolve(graph, &mut context.constants);
        fuse_into_readers(graph, context);
    }
}

fn fuse_into_readers(graph: &mut Graph, context: &Context) {
    inline::inline(graph, &context.constants, context.dialect, Reach::Everything);
}
