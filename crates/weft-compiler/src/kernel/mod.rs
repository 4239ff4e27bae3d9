//! The loop form: what a schedule produces and a target prints.
//!
//! A kernel's body runs once for each invocation of each workgroup. Workgroups are independent; the invocations of one
//! share arrays and barriers. Registers hold a scalar or a vector of four, and all but variables are assigned once,
//! before any use and in an enclosing block.

mod addresses;
mod builder;
mod interleave;
mod intrinsic;
mod lowering;
mod sizes;

pub use builder::{KernelBuilder, Variable, component};
pub use intrinsic::Intrinsic;
use weft_ir::{Binary, Dim, Scalar, Symbol, Type, Unary, Value};

pub const VECTOR_WIDTH: usize = 4;

/// See [`Kernel::rounds`]. No run binds it.
pub const ROUND: Symbol = Symbol { id: u32::MAX, signed: false };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u32);

/// A vector never has a 64-bit type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterType {
    pub scalar: Type,
    pub vector: bool,
}

#[derive(Clone)]
pub struct Kernel {
    /// The schedule's name.
    pub name: &'static str,
    pub workgroup_size: u32,
    /// The sizes that the host computes and passes as int32. The first is the number of workgroups.
    pub parameters: Vec<Dim>,
    /// How many times in a row it is launched. The parameter that is [`ROUND`] tells each launch its number.
    pub rounds: Dim,
    /// Each is allocated in whole 16-byte units. One that is written shares its memory with no other.
    pub buffers: Vec<Buffer>,
    pub arrays: Vec<Array>,
    pub registers: Vec<RegisterType>,
    pub body: Vec<Statement>,
    /// Whether it holds a [`Statement::Fault`], and so needs the fault word.
    pub may_fault: bool,
    /// Whether it was asked to store a float16 outside an aligned vector. No GPU can, so it must not run.
    pub splits_words: bool,
    /// Those that it uses, once each.
    pub intrinsics: Vec<Intrinsic>,
}

impl Kernel {
    pub fn workgroups(&self) -> &Dim {
        &self.parameters[0]
    }

    pub fn type_of(&self, register: Register) -> RegisterType {
        self.registers[register.0 as usize]
    }
}

#[derive(Clone)]
pub struct Buffer {
    pub value: Value,
    pub written: bool,
    /// Whether each store is an atomic maximum with the int32 that is there. Only a GPU has these.
    pub keeps_maximum: bool,
}

/// Memory of the kernel's own, with arbitrary contents at the start.
#[derive(Clone)]
pub struct Array {
    pub ty: Type,
    /// In scalars.
    pub length: u32,
    /// One for the workgroup, rather than one for each invocation.
    pub shared: bool,
    /// Whether it holds the vectors of [`Intrinsic::ToHalves`].
    pub halves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Buffer(u32),
    Array(u32),
}

/// A place in memory, at `base + offset`. The register that is loaded or stored gives the type; one buffer may be
/// accessed as several types.
///
/// With byte addresses, `base` is a pointer, made from [`Instruction::Base`], and nothing is known of alignment.
/// Without, the sum counts whole registers from the start of the memory: scalars for a scalar, vectors for a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub memory: Memory,
    pub base: Register,
    pub offset: u32,
    /// The width in memory of each component: its type's, or with byte addresses 8 or 16, zero-extended into uint32.
    pub bits: u32,
}

/// Operands have the result's width, except where it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// May be infinite or NaN.
    Constant(Scalar),
    Parameter(u32),
    Workgroup,
    LocalInvocation,
    /// Where a memory starts. Only with byte addresses.
    Base(Memory),
    Load(Access),
    /// The present value of a variable.
    Read(Register),
    Unary(Unary, Register),
    /// The count of a vector shift may be a scalar.
    Binary(Binary, Register, Register),
    /// Of int32 scalars taken as unsigned. The divisor is not 0.
    Quotient(Register, Register),
    Remainder(Register, Register),
    /// `a * b + c` on floats, rounded once or twice.
    MultiplyAdd(Register, Register, Register),
    Cast(Register),
    Bitcast(Register),
    /// The condition, which may be a scalar for a vector result, then the two choices.
    Select(Register, Register, Register),
    Splat(Register),
    Pack([Register; VECTOR_WIDTH]),
    Extract(Register, u32),
    /// It is never moved or shared.
    Intrinsic(Intrinsic, Vec<Register>),
}

#[derive(Clone, Debug)]
pub enum Statement {
    Define(Register, Instruction),
    /// A variable, and its first value.
    Declare(Register, Register),
    Assign(Register, Register),
    Store(Access, Register),
    If {
        condition: Register,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// `for (counter = start; counter < end; counter += step)`, in int32.
    For {
        counter: Register,
        start: Register,
        end: Register,
        step: i32,
        body: Vec<Statement>,
    },
    /// Repeats until a `Break`.
    Loop(Vec<Statement>),
    /// Leaves the innermost `For` or `Loop`.
    Break,
    /// Waits for the workgroup's invocations, and shows each the others' stores to shared arrays.
    Barrier,
    /// Stores this fault's number plus one in the fault word.
    Fault(u32),
}

impl Instruction {
    pub fn operands(&self) -> Vec<Register> {
        use Instruction::*;
        match self {
            Constant(_) | Parameter(_) | Workgroup | LocalInvocation | Base(_) => Vec::new(),
            Load(Access { base: a, .. }) | Read(a) | Unary(_, a) | Cast(a) | Bitcast(a) | Splat(a) | Extract(a, _) => {
                vec![*a]
            }
            Binary(_, a, b) | Quotient(a, b) | Remainder(a, b) => vec![*a, *b],
            MultiplyAdd(a, b, c) | Select(a, b, c) => vec![*a, *b, *c],
            Pack(parts) => parts.to_vec(),
            Intrinsic(_, operands) => operands.clone(),
        }
    }
}
