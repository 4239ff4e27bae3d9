//! What a name in a graph stands for. Sequences and optionals exist only while lowering.

use weft_ir::{Result, Value, bail};

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Sequence(Vec<Value>),
    /// An operand that is left out, or an empty optional. A full optional is simply its content.
    Absent,
}

impl Item {
    pub fn tensor(&self) -> Result<&Value> {
        match self {
            Item::Tensor(value) => Ok(value),
            Item::Sequence(_) => bail!(InvalidModel, "expected a tensor, got a sequence"),
            Item::Absent => bail!(InvalidModel, "expected a tensor, got nothing"),
        }
    }
}
