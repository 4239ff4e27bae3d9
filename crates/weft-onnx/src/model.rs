//! A decoded file: the parts of ONNX's messages that running a model needs.

use crate::external::ExternalFile;
use crate::weights::Weight;
use std::fmt;
use weft_ir::{DType, Result, error};

#[derive(Default)]
pub struct Model {
    pub(crate) graph: Graph,
    pub(crate) opsets: Vec<(String, i64)>,
    pub(crate) functions: Vec<Function>,
    /// Every tensor in the file; graphs and attributes hold positions in this list.
    pub(crate) weights: Vec<Weight>,
    pub(crate) external_files: Vec<ExternalFile>,
}

/// An input or an output, as the file declares it.
#[derive(Clone, Default)]
pub struct Port {
    pub name: String,
    /// `None` for what is not a tensor of numbers.
    pub dtype: Option<DType>,
    /// Such as "float32", "string" or "sequence".
    pub type_name: &'static str,
    /// `None` if even the rank is unknown.
    pub shape: Option<Vec<Extent>>,
    /// Whether an initialiser stands in for it when it is not given.
    pub optional: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Extent {
    Fixed(usize),
    /// Extents of one name are equal.
    Named(String),
    Unknown,
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Extent::Fixed(extent) => write!(f, "{extent}"),
            Extent::Named(name) => f.write_str(name),
            Extent::Unknown => f.write_str("?"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Positions in [`Model::weights`].
    pub initialisers: Vec<usize>,
    /// Each comes after the nodes that it depends on.
    pub nodes: Vec<NodeProto>,
    /// The names that it takes from enclosing graphs.
    pub captures: Vec<String>,
}

#[derive(Default)]
pub(crate) struct NodeProto {
    pub name: String,
    /// Outside the default domain, it is qualified, as in "com.microsoft.Gelu".
    pub operator: String,
    pub domain: String,
    pub overload: String,
    /// An empty name stands for an operand that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
}

impl NodeProto {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }

    /// What a person can find it by: its name, or failing that its first output's.
    pub fn label(&self) -> &str {
        self.outputs.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }
}

/// A single number or string is held as a list of one.
#[derive(Default)]
pub(crate) struct Attribute {
    pub name: String,
    /// In a function, the attribute of the call that it stands for.
    pub reference: String,
    pub ints: Vec<i64>,
    pub floats: Vec<f32>,
    pub strings: Vec<String>,
    pub weight: Option<usize>,
    pub graph: Option<Box<Graph>>,
}

#[derive(Default)]
pub(crate) struct Function {
    /// Qualified like [`NodeProto::operator`].
    pub name: String,
    pub domain: String,
    pub overload: String,
    pub opsets: Vec<(String, i64)>,
    pub defaults: Vec<Attribute>,
    pub body: Graph,
}

/// The type with a number in `TensorProto.DataType`.
pub(crate) fn dtype_of(code: i64) -> Result<DType> {
    use DType::*;
    const FROM_1: [DType; 7] = [F32, U8, I8, U16, I16, I32, I64];
    const FROM_9: [DType; 5] = [Bool, F16, F64, U32, U64];
    const FROM_16: [DType; 11] = [BF16, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, U4, I4, F4E2M1, F8E8M0, U2, I2];
    match code {
        1..=7 => Ok(FROM_1[code as usize - 1]),
        9..=13 => Ok(FROM_9[code as usize - 9]),
        16..=26 => Ok(FROM_16[code as usize - 16]),
        _ => Err(error!(Unsupported, "Weft does not support tensors of type {}", foreign_type_name(code))),
    }
}

pub(crate) fn foreign_type_name(code: i64) -> &'static str {
    match code {
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        27 => "float6e2m3",
        28 => "float6e3m2",
        _ => "unknown",
    }
}
