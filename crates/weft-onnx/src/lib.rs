//! Reads ONNX files and lowers their operators to primitives.
