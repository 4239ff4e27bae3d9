//! Brings reads of sizes side by side where neither needs the other, so that they share one wait for the device.

use rustc_hash::FxHashSet;
use weft_ir::{Graph, Node, Op, Substitution, Symbol, Symbols, Value, ValueId};

/// How many nodes past a read another is looked for.
const REACH: usize = 64;

pub fn gather(graph: &mut Graph) {
    let defined: Vec<Symbol> = graph.definitions.iter().map(|(symbol, _)| *symbol).collect();
    let mut position = 0;
    while let Some(node) = graph.nodes.get(position) {
        let is_read = matches!(node.op, Op::ReadSize { .. });
        let end = graph.nodes.len().min(position + REACH);
        position += if is_read { hoist(&mut graph.nodes[position..end], &defined) } else { 1 };
    }
}

/// The first node is a read. Moves the reads that can join it, after what they need, to the front, and counts them all.
fn hoist(nodes: &mut [Node], defined: &[Symbol]) -> usize {
    let (mut unknown, mut late, mut early) = (Symbols::default(), FxHashSet::default(), FxHashSet::default());
    let Op::ReadSize { symbols: first, .. } = &nodes[0].op else { return 1 };
    // Symbols are numbered as they are made, so only a later definition can depend on this read.
    let is_later = |symbol: &&Symbol| first.first().is_some_and(|first| symbol.id > first.id);
    defined.iter().filter(is_later).for_each(|symbol| unknown.set(*symbol, 1));
    for node in nodes.iter() {
        let is_late = node.op.operands().iter().any(|operand| late.contains(&operand.id())) || uses(node, &unknown);
        match &node.op {
            Op::ReadSize { symbols, .. } => {
                symbols.iter().for_each(|symbol| unknown.set(*symbol, 1));
                early.extend((!is_late).then(|| node.value.id()));
            }
            Op::If { .. } | Op::Loop(_) | Op::Opaque(_) | Op::Output { .. } => break,
            _ => late.extend(is_late.then(|| node.value.id())),
        }
    }
    let reads: FxHashSet<ValueId> = early.clone();
    for node in nodes.iter().rev() {
        if early.contains(&node.value.id()) {
            early.extend(node.op.operands().iter().map(Value::id));
        }
    }
    let rank = |node: &Node| [&early, &reads].map(|set| set.contains(&node.value.id()));
    let order = [[true, false], [true, true], [false, false]];
    let sorted = order.iter().flat_map(|due| nodes.iter().filter(move |node| rank(node) == *due));
    let sorted: Vec<Node> = sorted.cloned().collect();
    nodes.clone_from_slice(&sorted);
    nodes.iter().filter(|node| rank(node)[0]).count().max(1)
}

fn uses(node: &Node, symbols: &Symbols) -> bool {
    let mut substitution = Substitution::new().symbols(symbols);
    let mut sizes = [node.value.shape(), &node.op.inner_extents()].concat();
    sizes.extend(if let Op::Append { kept, .. } = &node.op { Some(kept.clone()) } else { None });
    sizes.iter().any(|size| substitution.index(size) != *size)
        || node.op.exprs().iter().any(|expr| substitution.expr(expr) != *expr)
}
