//! From a model to a program: declares the inputs, lowers each node, and finds out what must be known beforehand.

mod item;
mod node;
mod scope;

pub(crate) use item::Item;
pub(crate) use node::{Node, axis_in};

use crate::{Extent, Model, Port};
use rustc_hash::FxHashMap;
use scope::{Context, Scope};
use weft_ir::{Builder, DType, Dim, Error, Program, Result, Substitution, Symbols, Tensor, Value, bail, ensure, error};

/// The newest version of the default domain whose operators Weft knows.
pub const NEWEST_OPSET: i64 = 29;

/// What a program is made for, beyond what the model declares.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Specialisation {
    /// Fixed sizes for named extents.
    pub dimensions: Vec<(String, usize)>,
    /// What is known of some inputs, as they are fed. The last entry for a name counts.
    pub known: Vec<(String, Known)>,
    /// The optional inputs that the caller feeds. The others are constants.
    pub overridden: Vec<String>,
    /// Lets extents of one name differ, for a model that names them carelessly.
    pub separate_dimensions: bool,
    /// The outputs of which only the last position along the second axis is wanted, as of a decoder's logits.
    pub last_only: Vec<String>,
    pub operators: Vec<crate::custom::CustomOperator>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Known {
    Rank(usize),
    Shape(Vec<usize>),
    /// The input becomes a constant, and is not among the program's inputs.
    Value(Tensor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Rank,
    Shape,
    Value,
}

impl Need {
    /// What it asks to know of a tensor.
    pub fn of(self, tensor: &Tensor) -> Known {
        match self {
            Need::Rank => Known::Rank(tensor.shape.len()),
            Need::Shape => Known::Shape(tensor.shape.clone()),
            Need::Value => Known::Value(tensor.clone()),
        }
    }
}

pub enum Lowering {
    Done(Lowered),
    /// Add this about these inputs to [`Specialisation::known`], and lower again. More may be asked then.
    Needs(Vec<(String, Need)>),
}

pub struct Lowered {
    pub program: Program,
    /// The names of the program's inputs and outputs, in order.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Whether the program takes one more input: a uint32 scalar that should differ from run to run.
    pub is_random: bool,
}

impl Specialisation {
    fn about(&self, port: &Port) -> Option<&Known> {
        self.known.iter().rfind(|(name, _)| *name == port.name).map(|(_, known)| known)
    }
}

impl Model {
    pub fn lower(&self, specialisation: &Specialisation) -> Result<Lowering> {
        self.check_supported(specialisation)?;
        self.check_external()?;
        let is_fed = |port: &&Port| !port.optional || specialisation.overridden.contains(&port.name);
        let ports: Vec<&Port> = self.inputs().iter().filter(is_fed).collect();
        let unranked = ports.iter().filter(|port| port.shape.is_none() && specialisation.about(port).is_none());
        let needs: Vec<_> = unranked.map(|port| (port.name.clone(), Need::Rank)).collect();
        if !needs.is_empty() {
            return Ok(Lowering::Needs(needs));
        }

        let mut graph = Builder::new();
        let mut inputs = Inputs { specialisation, named: FxHashMap::default(), declared: Vec::new() };
        let bindings = inputs.declare(&ports, &mut graph)?;
        let is_random = self.operator_counts().iter().any(|(name, _)| crate::operators::draws_numbers(name));
        let entropy = is_random.then(|| graph.input(DType::U32, &[])).transpose()?;
        let context = Context::new(self, entropy, &specialisation.operators);
        let items = match Scope::root(&context).lower(&self.graph, bindings, &mut graph) {
            Ok(items) => items,
            Err(error) => return inputs.needs(context.wanted.take(), error, &graph).map(Lowering::Needs),
        };
        let output = |(item, port): (&Item, &Port)| {
            let value = item.tensor().map_err(|error| error.within(&format!("output \"{}\"", port.name)))?;
            if specialisation.last_only.contains(&port.name) {
                last_position(value, &mut graph)
            } else {
                Ok(value.clone())
            }
        };
        let outputs = items.iter().zip(self.outputs()).map(output).collect::<Result<_>>()?;
        Ok(Lowering::Done(Lowered {
            program: graph.finish(outputs),
            inputs: inputs.declared.iter().map(|(port, _)| port.name.clone()).collect(),
            outputs: self.outputs().iter().map(|port| port.name.clone()).collect(),
            is_random,
        }))
    }
}

fn last_position(value: &Value, graph: &mut Builder) -> Result<Value> {
    let [batch, length, width] = value.shape() else { bail!(Unsupported, "logits need 3 axes, not {}", value.rank()) };
    graph.require(Dim::ZERO.less(length), weft_ir::Code::WrongShape, "there are no tokens", &[])?;
    graph.generate(value.dtype().widened(), &[batch.clone(), Dim::ONE, width.clone()], |at| {
        value.at(&[at[0].clone(), length - 1, at[2].clone()])
    })
}

/// The program's inputs, and the symbols in their shapes.
struct Inputs<'a> {
    specialisation: &'a Specialisation,
    named: FxHashMap<&'a str, Dim>,
    declared: Vec<(&'a Port, Value)>,
}

impl<'a> Inputs<'a> {
    fn declare(&mut self, ports: &[&'a Port], graph: &mut Builder) -> Result<Vec<(&'a str, Item)>> {
        for (name, size) in &self.specialisation.dimensions {
            self.named.insert(name, (*size).into());
        }
        // Known shapes come first, so that the extents that they name are fixed in every input.
        for port in ports.iter().filter(|port| self.known_shape(port).is_some()).collect::<Vec<_>>() {
            self.fed_shape(port, graph)?;
        }
        let mut bindings = Vec::new();
        for port in ports {
            let value = self.input(port, graph).map_err(|error| error.within(&format!("input \"{}\"", port.name)))?;
            bindings.push((port.name.as_str(), Item::Tensor(value)));
        }
        Ok(bindings)
    }

    fn known_shape(&self, port: &Port) -> Option<&'a [usize]> {
        match self.specialisation.about(port)? {
            Known::Shape(shape) | Known::Value(Tensor { shape, .. }) => Some(shape),
            Known::Rank(_) => None,
        }
    }

    fn input(&mut self, port: &'a Port, graph: &mut Builder) -> Result<Value> {
        graph.set_origin(&port.name);
        let dtype = port.dtype.ok_or_else(|| error!(InvalidModel, "it has no type"))?;
        let shape = self.fed_shape(port, graph)?;
        if let Some(Known::Value(tensor)) = self.specialisation.about(port) {
            ensure!(tensor.dtype == dtype, WrongType, "expected {dtype}, got {}", tensor.dtype);
            return graph.constant(tensor.clone());
        }
        let value = graph.input(dtype, &shape)?;
        self.declared.push((port, value.clone()));
        Ok(value)
    }

    fn fed_shape(&mut self, port: &'a Port, graph: &mut Builder) -> Result<Vec<Dim>> {
        let known = self.known_shape(port);
        let extents: Vec<&Extent> = match (&port.shape, self.specialisation.about(port)) {
            (Some(shape), _) => shape.iter().collect(),
            (_, Some(Known::Rank(rank))) => vec![&Extent::Unknown; (*rank).min(weft_ir::MAX_RANK + 1)],
            _ => vec![&Extent::Unknown; known.map_or(0, <[usize]>::len)],
        };
        let mut shape = Vec::new();
        for (axis, &extent) in extents.iter().enumerate() {
            let mut fresh = || known.and_then(|known| known.get(axis)).map_or_else(|| graph.dim(), |&size| size.into());
            shape.push(match extent {
                Extent::Fixed(size) => (*size).into(),
                Extent::Named(name) if self.is_shared(name, &extents) => {
                    self.named.entry(name).or_insert_with(fresh).clone()
                }
                _ => fresh(),
            });
        }
        if let Some(known) = known
            && !known.iter().map(|&size| Dim::from(size)).eq(shape.iter().cloned())
        {
            bail!(WrongShape, "input \"{}\": expected the shape {shape:?}, got {known:?}", port.name);
        }
        Ok(shape)
    }

    /// A name that one input repeats, as in `[1, 3, "dynamic", "dynamic"]`, does not mean that they are equal.
    fn is_shared(&self, name: &str, extents: &[&Extent]) -> bool {
        let uses = extents.iter().filter(|extent| matches!(extent, Extent::Named(other) if other == name)).count();
        let is_fixed = self.specialisation.dimensions.iter().any(|(fixed, _)| fixed == name);
        is_fixed || (uses == 1 && !self.specialisation.separate_dimensions)
    }

    /// What would make `wanted` a constant: the shapes whose symbols it holds, else the values that it is computed
    /// from, else every shape.
    fn needs(&self, wanted: Option<Value>, error: Error, graph: &Builder) -> Result<Vec<(String, Need)>> {
        let Some(wanted) = wanted else { return Err(error) };
        let elements = graph.elements(&wanted).unwrap_or_default();
        let holds_a_symbol_of = |input: &Value| {
            let mut symbols = Symbols::default();
            input.shape().iter().filter_map(Dim::as_symbol).for_each(|symbol| symbols.set(symbol, 1));
            elements.iter().any(|element| Substitution::new().symbols(&symbols).expr(element) != *element)
        };
        let behind = graph.inputs_behind(&wanted);
        let choices = [
            (Need::Shape, &holds_a_symbol_of as &dyn Fn(&Value) -> bool),
            (Need::Value, &|input| behind.contains(input)),
            (Need::Shape, &|input| input.static_shape().is_none()),
        ];
        for (need, applies) in choices {
            let chosen = self.declared.iter().filter(|(_, input)| applies(input));
            let needs: Vec<_> = chosen.map(|(port, _)| (port.name.clone(), need)).collect();
            if !needs.is_empty() {
                return Ok(needs);
            }
        }
        Err(error)
    }
}
