//! What the passes ask of a node, and how they edit a message in place.

use crate::error::Result;
use weft_proto::onnx::{attribute, graph, node, port};

pub type Message = weft_proto::Message<'static>;

/// Edits a message in place.
pub type Change<'a> = &'a mut dyn FnMut(&mut Message) -> Result<()>;

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Empty outside the default domain.
pub fn operator(node: &Message) -> &str {
    if is_standard(node.text(node::DOMAIN)) { node.text(node::OPERATOR) } else { "" }
}

pub fn attribute_of(node: &Message, name: &str) -> Option<Message> {
    node.messages(node::ATTRIBUTE).into_iter().find(|attribute| attribute.text(attribute::NAME) == name)
}

pub fn int_of(node: &Message, name: &str) -> Option<i64> {
    Some(attribute_of(node, name)?.int(attribute::INT).unwrap_or(0))
}

pub fn float_of(node: &Message, name: &str) -> Option<f32> {
    let bytes = attribute_of(node, name)?.bytes(attribute::FLOAT).flatten().copied().collect::<Vec<_>>();
    Some(f32::from_le_bytes(bytes.try_into().unwrap_or_default()))
}

pub fn subgraphs(node: &Message) -> Vec<Message> {
    node.messages(node::ATTRIBUTE).iter().flat_map(|attribute| attribute.messages(attribute::GRAPH)).collect()
}

/// A node's inputs or outputs, with those of the nodes in its subgraphs. A subgraph's outputs count as inputs.
pub fn names_in(node: &Message, field: u32) -> Vec<String> {
    let mut names: Vec<String> = node.texts(field).map(Into::into).collect();
    for subgraph in subgraphs(node) {
        names.extend(subgraph.messages(graph::NODE).iter().flat_map(|inner| names_in(inner, field)));
        let ports = subgraph.messages(if field == node::INPUT { graph::OUTPUT } else { graph::INPUT });
        names.extend(ports.iter().map(|port| port.text(port::NAME).into()));
    }
    names
}

/// Changes each message of a field.
pub fn edit(message: &mut Message, field: u32, change: Change) -> Result<()> {
    for mut inner in message.take(field) {
        change(&mut inner)?;
        message.0.push((field, inner.into()));
    }
    Ok(())
}

pub fn replace(message: &mut Message, field: u32, value: impl Into<weft_proto::Field<'static>>) {
    *message = std::mem::take(message).without(field).with(field, value);
}

pub fn set_names(node: &mut Message, field: u32, names: &[String]) {
    *node = std::mem::take(node).without(field).with_all(field, names.iter().map(String::as_str));
}

/// Changes each message at the end of a path of fields.
pub fn edit_at(message: &mut Message, path: &[u32], change: Change) -> Result<()> {
    let Some((&field, rest)) = path.split_first() else { return change(message) };
    edit(message, field, &mut |inner| edit_at(inner, rest, change))
}
