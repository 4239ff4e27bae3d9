//! The operands that say sizes and axes, which lowering must know as constants or as symbols.

use super::{Node, axis_in};
use weft_ir::{Builder, Dim, Error, Result, Scalar, Value, bail, ensure, error};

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
