//! What an operator's lowering sees of its node: operands, attributes, and the opset.

use super::Item;
use super::scope::Scope;
use crate::model::{Attribute, Graph, NodeProto, dtype_of};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use weft_ir::{Builder, DType, Dim, Error, Expr, Result, Scalar, Value, bail, ensure, error};

pub struct Node<'a> {
    pub(super) proto: &'a NodeProto,
    pub(super) scope: &'a Scope<'a>,
    pub(super) place: &'a str,
    pub items: Vec<Item>,
    /// The version of the operator's domain that the model imports.
    pub opset: i64,
}

/// An axis that may count from the end.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&from_start), InvalidModel, "axis {axis} is not one of {rank} axes");
    Ok(from_start as usize)
}

fn missing(name: &str) -> Error {
    error!(InvalidModel, "the attribute \"{name}\" is missing or has the wrong type")
}

/// Operands.
impl Node<'_> {
    pub fn operator(&self) -> &str {
        &self.proto.operator
    }

    pub fn item(&self, position: usize) -> &Item {
        self.items.get(position).unwrap_or(&Item::Absent)
    }

    pub fn input(&self, position: usize) -> Result<&Value> {
        self.item(position).tensor().map_err(|error| error.within(&format!("input {position}")))
    }

    pub fn optional(&self, position: usize) -> Option<&Value> {
        if let Item::Tensor(value) = self.item(position) { Some(value) } else { None }
    }

    /// Every operand of a variadic operator; there is at least one.
    pub fn inputs(&self) -> Result<Vec<&Value>> {
        (0..self.items.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// An operand that must have so many axes, so that its shape can be indexed.
    pub fn ranked(&self, position: usize, ranks: std::ops::RangeInclusive<usize>) -> Result<&Value> {
        let value = self.input(position)?;
        let (least, shape) = (ranks.start(), value.shape());
        let more = if ranks.end() > least { " or more" } else { "" };
        ensure!(shape.len() >= *least, WrongShape, "input {position} needs {least}{more} axes, but is {shape:?}");
        ensure!(shape.len() <= *ranks.end(), WrongShape, "input {position} has too many axes: {shape:?}");
        Ok(value)
    }

    /// An operand that must have this shape.
    pub fn shaped(&self, position: usize, shape: &[Dim], graph: &mut Builder) -> Result<&Value> {
        let value = self.ranked(position, shape.len()..=shape.len())?;
        for (own, due) in value.shape().iter().zip(shape) {
            graph.same_extent(own, due, &format!("an axis of input {position} and its counterpart"))?;
        }
        Ok(value)
    }

    pub fn optional_shaped(&self, position: usize, shape: &[Dim], graph: &mut Builder) -> Result<Option<&Value>> {
        self.optional(position).map(|_| self.shaped(position, shape, graph)).transpose()
    }

    pub fn sequence(&self, position: usize) -> Result<&[Value]> {
        let Item::Sequence(values) = self.item(position) else {
            bail!(InvalidModel, "input {position} is no sequence")
        };
        Ok(values)
    }

    /// Refuses operands that would change the result in a way that Weft does not compute.
    pub fn refuse_inputs(&self, positions: std::ops::Range<usize>) -> Result<()> {
        match positions.take_while(|&position| position < self.items.len()).find(|&p| self.optional(p).is_some()) {
            Some(position) => bail!(Unsupported, "Weft does not support its input {position}. Export it without"),
            None => Ok(()),
        }
    }

    /// Where a stream of random numbers starts: the same for every run if the node has a seed.
    pub fn seed(&self) -> Result<Expr> {
        let given = self.attribute("seed").map(|seed| (seed.ints.first(), seed.floats.first().map(|x| x.to_bits())));
        match (given, &self.scope.context.entropy) {
            (Some((whole, bits)), _) => Ok(whole.map_or(bits.unwrap_or(0), |&whole| whole as u32).into()),
            (_, Some(entropy)) => Ok(entropy.at(&[]) + FxBuildHasher.hash_one(self.place) as u32),
            _ => bail!(Internal, "the program has no source of random numbers"),
        }
    }

    /// The element of an operand that must have just one, whatever its rank.
    pub fn single(&self, position: usize, graph: &mut Builder) -> Result<Expr> {
        let value = self.input(position)?;
        graph.same_extent(&value.element_count(), &Dim::ONE, "a scalar operand's size and 1")?;
        Ok(value.at(&vec![Dim::ZERO; value.rank()]))
    }

    pub fn output_count(&self) -> usize {
        self.proto.outputs.len()
    }

    pub fn has_output(&self, position: usize) -> bool {
        self.proto.outputs.get(position).is_some_and(|name| !name.is_empty())
    }
}

/// Operands that say sizes and axes.
impl Node<'_> {
    /// Stops lowering until `value` is a constant. The program is then specialised on the inputs behind it.
    pub fn wants(&self, value: &Value) -> Error {
        self.scope.context.wanted.set(Some(value.clone()));
        error!(Unsupported, "an axis, a rank or a setting is computed from data, but Weft needs it to be a constant")
    }

    /// Whether the last error came from [`Node::wants`], and so must be passed on.
    pub fn is_waiting(&self) -> bool {
        let wanted = self.scope.context.wanted.take();
        let is_waiting = wanted.is_some();
        self.scope.context.wanted.set(wanted);
        is_waiting
    }

    /// The elements of a small operand, as constants. For sizes, prefer [`Node::dims`], which specialises nothing.
    pub fn constants(&self, position: usize, graph: &Builder) -> Result<Vec<Scalar>> {
        let value = self.input(position)?;
        graph.scalars(value).ok_or_else(|| self.wants(value))
    }

    pub fn constant(&self, position: usize, graph: &Builder) -> Result<Scalar> {
        let [scalar] = self.constants(position, graph)?[..] else { bail!(WrongShape, "input {position} is no scalar") };
        Ok(scalar)
    }

    /// An extent as a constant.
    pub fn fixed(&self, extent: &Dim, graph: &mut Builder) -> Result<i64> {
        match extent.as_constant() {
            Some(extent) => Ok(extent),
            None => Err(self.wants(&graph.from_dims(std::slice::from_ref(extent))?)),
        }
    }

    /// The elements of a small integer operand as sizes, which are read back if they come from data.
    pub fn dims(&self, position: usize, graph: &mut Builder) -> Result<Vec<Dim>> {
        let value = self.input(position)?;
        self.fixed(&value.element_count(), graph)?;
        graph.dims(value)
    }

    pub fn dim(&self, position: usize, graph: &mut Builder) -> Result<Dim> {
        self.single(position, graph)?;
        let scalar = graph.reshape(self.input(position)?, &[])?;
        graph.dims(&scalar)?.pop().ok_or_else(|| error!(Internal, "a scalar has no element"))
    }

    /// Sizes that older opsets give in an attribute, and newer ones in an operand.
    pub fn dims_from(&self, attribute: &str, position: usize, graph: &mut Builder) -> Result<Option<Vec<Dim>>> {
        match self.optional(position) {
            Some(_) => self.dims(position, graph).map(Some),
            None => Ok(self.ints(attribute)?.map(crate::weights::dims)),
        }
    }

    /// Constants that older opsets give in an attribute, and newer ones in an operand.
    pub fn ints_from(&self, attribute: &str, position: usize, graph: &Builder) -> Result<Option<Vec<i64>>> {
        match self.optional(position) {
            Some(_) => Ok(Some(self.constants(position, graph)?.into_iter().map(Scalar::as_i64).collect())),
            None => Ok(self.ints(attribute)?.map(<[i64]>::to_vec)),
        }
    }

    /// Distinct axes, from the attribute "axes" or from an operand.
    pub fn axes(&self, position: usize, rank: usize, graph: &Builder) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.ints_from("axes", position, graph)? else { return Ok(None) };
        let mut axes = Vec::new();
        for &axis in &given {
            let axis = axis_in(axis, rank)?;
            ensure!(!axes.contains(&axis), InvalidModel, "axis {axis} is listed twice");
            axes.push(axis);
        }
        Ok(Some(axes))
    }
}

/// Attributes.
impl Node<'_> {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        let attribute = self.proto.attributes.iter().find(|attribute| attribute.name == name)?;
        if attribute.reference.is_empty() {
            return Some(attribute);
        }
        let (function, caller) = self.scope.call?;
        let default = || function.defaults.iter().find(|default| default.name == attribute.reference);
        caller.attribute(&attribute.reference).or_else(default)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    pub fn ints(&self, name: &str) -> Result<Option<&[i64]>> {
        match self.attribute(name) {
            Some(attribute) if attribute.floats.len() + attribute.strings.len() > 0 => Err(missing(name)),
            attribute => Ok(attribute.map(|attribute| &attribute.ints[..])),
        }
    }

    pub fn floats(&self, name: &str) -> Result<Option<&[f32]>> {
        match self.attribute(name) {
            Some(attribute) if attribute.ints.len() + attribute.strings.len() > 0 => Err(missing(name)),
            attribute => Ok(attribute.map(|attribute| &attribute.floats[..])),
        }
    }

    pub fn strings(&self, name: &str) -> Result<Option<&[String]>> {
        match self.attribute(name) {
            Some(attribute) if attribute.ints.len() + attribute.floats.len() > 0 => Err(missing(name)),
            attribute => Ok(attribute.map(|attribute| &attribute.strings[..])),
        }
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        if let Some(&[value]) = self.ints(name)? { Ok(value) } else { Err(missing(name)) }
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        if self.has(name) { self.int(name) } else { Ok(default) }
    }

    /// An integer that counts something, such as groups or a block's side.
    pub fn count_or(&self, name: &str, default: Option<i64>) -> Result<i64> {
        let count = default.filter(|_| !self.has(name)).map_or_else(|| self.int(name), Ok)?;
        ensure!((1..1 << 24).contains(&count), InvalidModel, "\"{name}\" must be positive and below 2^24, not {count}");
        Ok(count)
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int_or(name, default.into())? != 0)
    }

    pub fn float_or(&self, name: &str, default: f32) -> Result<f32> {
        match self.floats(name)? {
            None => Ok(default),
            Some(&[value]) => Ok(value),
            Some(_) => Err(missing(name)),
        }
    }

    pub fn string_or<'s>(&'s self, name: &str, default: &'s str) -> Result<&'s str> {
        match self.strings(name)? {
            None => Ok(default),
            Some([value]) => Ok(value),
            Some(_) => Err(missing(name)),
        }
    }

    /// A string that is one of `choices`, the first of which is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.string_or(name, choices.first().unwrap_or(&""))?;
        let found = choices.iter().find(|choice| **choice == given).copied();
        found.ok_or_else(|| error!(InvalidModel, "\"{name}\" is \"{given}\", not one of: {}", choices.join(", ")))
    }

    /// The attribute "axis", counted from the start.
    pub fn axis_or(&self, default: i64, rank: usize) -> Result<usize> {
        axis_in(self.int_or("axis", default)?, rank)
    }

    /// A type, where 0 also stands for the default.
    pub fn dtype_or(&self, name: &str, default: DType) -> Result<DType> {
        let code = self.int_or(name, 0)?;
        if code == 0 { Ok(default) } else { dtype_of(code) }
    }

    pub fn tensor(&self, name: &str, graph: &mut Builder) -> Result<Option<Value>> {
        let Some(attribute) = self.attribute(name) else { return Ok(None) };
        let weights = &self.scope.context.model.weights;
        let weight = attribute.weight.and_then(|position| weights.get(position)).ok_or_else(|| missing(name))?;
        weight.lower(weights, graph).map(Some)
    }

    pub(crate) fn subgraph(&self, name: &str) -> Result<&Graph> {
        self.attribute(name).and_then(|attribute| attribute.graph.as_deref()).ok_or_else(|| missing(name))
    }

    /// Lowers a subgraph into the graph that is being built, and returns its outputs.
    pub fn lower_subgraph(&self, name: &str, arguments: Vec<Item>, graph: &mut Builder) -> Result<Vec<Item>> {
        let body = self.subgraph(name)?;
        let (taken, given) = (body.inputs.len(), arguments.len());
        ensure!(taken == given, InvalidModel, "\"{name}\" takes {taken} inputs, but is given {given}");
        let inputs = body.inputs.iter().map(|port| &*port.name).zip(arguments).collect();
        let results = self.scope.inner().lower(body, inputs, graph);
        graph.set_origin(self.place);
        results
    }
}
