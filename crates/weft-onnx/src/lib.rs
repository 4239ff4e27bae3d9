//! Reads ONNX files, and lowers their operators to primitives.
//!
//! A [`Decoder`] takes a file in pieces and gives a [`Model`]; large weights pass straight through to a
//! [`WeightSink`]. [`Model::lower`] then gives a program, or says what it must first know about the inputs.

pub mod custom;
mod decode;
mod external;
mod inspect;
mod lower;
mod model;
mod operators;
mod weights;

pub use decode::Decoder;
pub use lower::{Known, Lowered, Lowering, NEWEST_OPSET, Need, Specialisation};
pub use model::{Extent, Model, Port};
pub use operators::supported_operators;
pub use weights::WeightSink;
