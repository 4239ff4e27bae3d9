//! A row of a family's table: an operator's name, the types that it takes, and its lowering.

use crate::lower::{Item, Node};
use weft_ir::{Builder, DType, Expr, Result, Value, ensure};

/// What an operand's type may be. Operands marked `Same`, `Number`, `Float` or `Integer` all share one type.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Same,
    Number,
    Float,
    Integer,
    Bool,
    AnyFloat,
    AnyInteger,
    /// Any tensor.
    Any,
    /// A tensor, a sequence or an optional.
    AnyItem,
}

enum Rule {
    Formula(fn(&Expr) -> Expr),
    Single(fn(&Node, &mut Builder) -> Result<Value>),
    Several(fn(&Node, &mut Builder) -> Result<Vec<Value>>),
    General(fn(&Node, &mut Builder) -> Result<Vec<Item>>),
}

pub struct Operator {
    pub name: &'static str,
    /// The last also stands for all later operands.
    operands: &'static [Operand],
    rule: Rule,
}

type Operands = &'static [Operand];

impl Operator {
    /// Applies a formula to each element.
    pub const fn formula(name: &'static str, operands: Operands, formula: fn(&Expr) -> Expr) -> Self {
        Operator { name, operands, rule: Rule::Formula(formula) }
    }

    pub const fn single(
        name: &'static str,
        operands: Operands,
        rule: fn(&Node, &mut Builder) -> Result<Value>,
    ) -> Self {
        Operator { name, operands, rule: Rule::Single(rule) }
    }

    /// Has several outputs. It may return more than the node names.
    pub const fn several(
        name: &'static str,
        operands: Operands,
        rule: fn(&Node, &mut Builder) -> Result<Vec<Value>>,
    ) -> Self {
        Operator { name, operands, rule: Rule::Several(rule) }
    }

    /// May give sequences and optionals.
    pub const fn general(
        name: &'static str,
        operands: Operands,
        rule: fn(&Node, &mut Builder) -> Result<Vec<Item>>,
    ) -> Self {
        Operator { name, operands, rule: Rule::General(rule) }
    }

    pub fn lower(&self, node: &Node, graph: &mut Builder) -> Result<Vec<Item>> {
        self.check_types(node)?;
        let values = match self.rule {
            Rule::Formula(formula) => vec![graph.map(node.input(0)?, |x| formula(&x))?],
            Rule::Single(rule) => vec![rule(node, graph)?],
            Rule::Several(rule) => rule(node, graph)?,
            Rule::General(rule) => return rule(node, graph),
        };
        Ok(values.into_iter().map(Item::Tensor).collect())
    }

    fn check_types(&self, node: &Node) -> Result<()> {
        use Operand::*;
        let mut shared = None;
        for (position, item) in node.items.iter().enumerate() {
            let operand = *self.operands.get(position).or(self.operands.last()).unwrap_or(&Any);
            if operand == AnyItem || matches!(item, Item::Absent) {
                continue;
            }
            let dtype = node.input(position)?.dtype();
            let (fits, kind) = match operand {
                Number => (dtype != DType::Bool, "numbers"),
                Float | AnyFloat => (dtype.is_float(), "floats"),
                Integer | AnyInteger => (dtype.is_integer(), "integers"),
                Bool => (dtype == DType::Bool, "bool"),
                Same | Any | AnyItem => (true, ""),
            };
            ensure!(fits, InvalidModel, "input {position} must hold {kind}, not {dtype}");
            if matches!(operand, Same | Number | Float | Integer) {
                let first = *shared.get_or_insert(dtype);
                ensure!(dtype == first, InvalidModel, "input {position} is {dtype}, but an earlier one is {first}");
            }
        }
        Ok(())
    }
}
