//! Puts a graph's nodes in an order in which they can run, since not every exporter does.

use crate::model::{Graph, NodeProto};
use crate::weights::Weight;
use rustc_hash::FxHashMap;
use weft_ir::{Result, ensure};

/// Stands for the definer of a name that no node of the graph defines.
const NO_NODE: usize = usize::MAX;

/// Also finds the graph's captures and its optional inputs. Nodes that are in order stay so.
pub fn put_in_order(graph: &mut Graph, weights: &[Weight]) -> Result<()> {
    let needs = resolve_names(graph, weights)?;
    sort(graph, needs)
}

/// For each node, the positions of the nodes that it needs.
fn resolve_names(graph: &mut Graph, weights: &[Weight]) -> Result<Vec<Vec<usize>>> {
    let mut definers = FxHashMap::<&str, usize>::default();
    for weight in graph.initialisers.iter().filter_map(|&position| weights.get(position)) {
        definers.insert(&weight.name, NO_NODE);
    }
    for input in &mut graph.inputs {
        input.optional = definers.contains_key(&*input.name);
    }
    for input in &graph.inputs {
        let is_new = definers.insert(&input.name, NO_NODE).is_none();
        ensure!(is_new || input.optional, InvalidModel, "two inputs are named \"{}\"", input.name);
    }
    for (position, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(definers.insert(name, position).is_none(), InvalidModel, "\"{name}\" is defined twice");
        }
    }

    let mut captures = Vec::new();
    let mut needs: Vec<Vec<usize>> = Vec::new();
    let used_by_nodes = graph.nodes.iter().map(|node| used_names(node).collect::<Vec<_>>());
    for names in used_by_nodes.chain([graph.outputs.iter().map(|port| &port.name).collect()]) {
        let mut definer = |name| {
            *definers.entry(name).or_insert_with(|| {
                captures.push(String::from(name));
                NO_NODE
            })
        };
        needs.push(names.into_iter().map(|name| definer(name)).filter(|&node| node != NO_NODE).collect());
    }
    graph.captures = captures;
    Ok(needs)
}

/// Depth first, with a stack of its own, since a chain of nodes may be very long.
fn sort(graph: &mut Graph, mut needs: Vec<Vec<usize>>) -> Result<()> {
    let mut waiting: Vec<Option<NodeProto>> = graph.nodes.drain(..).map(Some).collect();
    let mut is_entered = vec![false; waiting.len()];
    for root in 0..waiting.len() {
        let mut path = vec![root];
        while let Some(&last) = path.last() {
            is_entered[last] = true;
            if let Some(needed) = needs[last].pop() {
                if let Some(node) = &waiting[needed] {
                    ensure!(!is_entered[needed], InvalidModel, "node \"{}\" depends on its own result", node.label());
                    path.push(needed);
                }
            } else {
                graph.nodes.extend(waiting[last].take());
                path.pop();
            }
        }
    }
    Ok(())
}

fn used_names(node: &NodeProto) -> impl Iterator<Item = &String> {
    node.inputs.iter().filter(|name| !name.is_empty()).chain(node.subgraphs().flat_map(|graph| &graph.captures))
}
