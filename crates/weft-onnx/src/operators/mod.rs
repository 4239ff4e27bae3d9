//! The operators, one file to a family. Each family has a table, which is listed here.

mod table;

pub(crate) use constants::densify;
use table::Operator;

macro_rules! families {
    ($($family:ident,)*) => {
        $(mod $family;)*
        const FAMILIES: &[&[Operator]] = &[$($family::OPERATORS,)*];
    };
}

families! {
    constants,
    arithmetic,
}

/// What every family needs.
mod prelude {
    pub(crate) use super::table::Operand::{self, *};
    pub(crate) use super::table::Operator;
    pub(crate) use crate::lower::{Item, Node, axis_in};
    pub(crate) use weft_ir::{
        Builder, Code, Combine, DType, Dim, Expr, Index, MAX_RANK, Result, Type, Value, bail, element_count, ensure,
        error, flatten, unflatten,
    };
}

fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn find(name: &str) -> Option<&'static Operator> {
    all().find(|operator| operator.name == name)
}

/// The name of every operator. Those outside the default domain are qualified, as in "com.microsoft.Gelu".
pub fn supported_operators() -> Vec<&'static str> {
    all().map(|operator| operator.name).collect()
}
