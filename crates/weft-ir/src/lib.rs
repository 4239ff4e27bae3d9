//! Data types, symbolic dimensions, scalar expressions, primitives and the graph.
