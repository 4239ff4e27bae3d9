//! What a schedule writes a kernel with.
//!
//! A schedule works in the IR's own [`Index`] and [`Expr`]: it places a primitive's expression with [`Expr::at`] and
//! hands it over. Counters are axes, so the index simplifier knows their ranges. An expression that uses
//! [`component`] is a vector. Equal computations are shared, and those without loads leave the loops that they do
//! not depend on.

use super::sizes::Role;
use super::{Array, Buffer, Instruction, Intrinsic, Kernel, Memory, Register, RegisterType, Statement, VECTOR_WIDTH};
use crate::Dialect;
use rustc_hash::FxHashMap;
use weft_ir::{DType, Dim, Expr, Index, Key, Type, Value, ValueId};

/// The position within a vector. `x.at(&[base + component()])` is one load of four elements.
pub fn component() -> Index {
    Index::axis(0, &VECTOR_WIDTH.into())
}

#[derive(Clone, Copy)]
pub struct Variable(Register);

/// What a [`Value`] stands for inside a kernel.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Memory(Memory),
    /// Elements of this many bits, loaded as uint32.
    Raw(Memory, u32),
    Vector(Register),
}

#[derive(Default)]
pub(super) struct Block {
    pub statements: Vec<Statement>,
    pub instructions: FxHashMap<Key, Register>,
    /// Forgotten whenever memory may have changed.
    pub exprs: FxHashMap<Key, Register>,
}

pub struct KernelBuilder {
    pub dialect: Dialect,
    /// A size or stride beyond this is passed as a parameter even when it is known, so that kernels which differ only
    /// in such sizes print alike.
    pub largest_baked: i64,
    pub(super) kernel: Kernel,
    pub(super) blocks: Vec<Block>,
    /// The block that defines each register.
    pub(super) depths: Vec<usize>,
    /// Of each parameter.
    pub(super) roles: Vec<Role>,
    pub(super) sources: FxHashMap<ValueId, Source>,
}

impl KernelBuilder {
    /// `written` lists every buffer that the kernel stores to. Those that it only loads are found as it goes.
    pub fn new(
        dialect: Dialect,
        name: &'static str,
        workgroups: &Dim,
        workgroup_size: u32,
        written: &[&Value],
    ) -> KernelBuilder {
        let buffers =
            written.iter().map(|&value| Buffer { value: value.clone(), written: true, keeps_maximum: false }).collect();
        let kernel = Kernel {
            name,
            workgroup_size,
            parameters: vec![workgroups.clone()],
            rounds: Dim::ONE,
            buffers,
            arrays: Vec::new(),
            registers: Vec::new(),
            body: Vec::new(),
            may_fault: false,
            splits_words: false,
            intrinsics: Vec::new(),
        };
        KernelBuilder {
            dialect,
            largest_baked: dialect.largest_baked,
            kernel,
            blocks: vec![Block::default()],
            depths: Vec::new(),
            roles: vec![Role::default()],
            sources: FxHashMap::default(),
        }
    }

    /// Adds to the buffers that the kernel stores to. It must come before any load of this one.
    pub fn also_write(&mut self, value: &Value) {
        if self.kernel.buffers.iter().all(|buffer| buffer.value != *value) {
            self.kernel.buffers.push(Buffer { value: value.clone(), written: true, keeps_maximum: false });
        }
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.blocks.pop().unwrap_or_default().statements;
        self.kernel
    }

    /// Has the kernel launched `count` times in a row, and gives the number of this launch.
    pub fn round(&mut self, count: &Dim) -> Index {
        self.kernel.rounds = count.clone();
        self.named(&Index::symbol(super::ROUND), count)
    }

    pub fn workgroup(&mut self) -> Index {
        let register = self.pure(Type::I32, false, Instruction::Workgroup);
        axis_of(register, self.kernel.workgroups())
    }

    pub fn local_invocation(&mut self) -> Index {
        if self.kernel.workgroup_size == 1 {
            return Index::ZERO;
        }
        let register = self.pure(Type::I32, false, Instruction::LocalInvocation);
        axis_of(register, &self.kernel.workgroup_size.into())
    }

    /// Computes a scalar index, and promises that it lies in `0..extent` wherever the result is used.
    pub fn named(&mut self, index: &Index, extent: &Dim) -> Index {
        if index.as_constant().is_some() { index.clone() } else { axis_of(self.index(index), extent) }
    }

    /// An index that may overshoot, held at the last position. This is how a tile's tail loads safely.
    pub fn clamped(&mut self, index: &Index, extent: &Dim) -> Index {
        let held = index.min(extent - 1);
        if held == *index { held } else { self.named(&held, extent) }
    }

    /// Evaluates an expression here, and returns a leaf that stands for the result.
    pub fn bind(&mut self, expr: &Expr) -> Expr {
        if expr.as_constant().is_some() {
            return expr.clone();
        }
        let register = self.expr(expr);
        self.leaf(register)
    }

    /// Like [`Self::bind`], but a scalar is spread over a vector.
    pub fn bind_vector(&mut self, expr: &Expr) -> Expr {
        let register = self.expr_as(expr, true);
        self.leaf(register)
    }

    /// The components of a vector expression, which is evaluated once, here.
    pub fn components(&mut self, vector: &Expr) -> [Expr; VECTOR_WIDTH] {
        let bound = self.bind(vector);
        std::array::from_fn(|position| bound.at(&[position.into()]))
    }

    /// A vector of four scalars.
    pub fn pack(&mut self, parts: &[Expr; VECTOR_WIDTH]) -> Expr {
        let registers = std::array::from_fn(|position| self.expr(&parts[position]));
        let register = self.pure(parts[0].ty(), true, Instruction::Pack(registers));
        self.leaf(register)
    }

    pub fn intrinsic(&mut self, intrinsic: Intrinsic, ty: RegisterType, operands: &[Expr]) -> Expr {
        let register = self.call(intrinsic, ty, operands);
        self.leaf(register)
    }

    pub(super) fn call(&mut self, intrinsic: Intrinsic, ty: RegisterType, operands: &[Expr]) -> Register {
        if !self.kernel.intrinsics.contains(&intrinsic) {
            self.kernel.intrinsics.push(intrinsic);
        }
        let operands = operands.iter().map(|operand| self.expr(operand)).collect();
        self.pinned(ty, Instruction::Intrinsic(intrinsic, operands))
    }

    pub fn variable(&mut self, initial: &Expr, vector: bool) -> Variable {
        let first = self.expr_as(initial, vector);
        let variable = self.new_register(self.kernel.type_of(first), self.blocks.len() - 1);
        self.emit(Statement::Declare(variable, first));
        Variable(variable)
    }

    /// The value that the variable has now.
    pub fn get(&mut self, Variable(variable): Variable) -> Expr {
        let register = self.pinned(self.kernel.type_of(variable), Instruction::Read(variable));
        self.leaf(register)
    }

    pub fn set(&mut self, Variable(variable): Variable, value: &Expr) {
        let ty = self.kernel.type_of(variable);
        let register = self.expr_as(&value.cast(ty.scalar), ty.vector);
        self.emit(Statement::Assign(variable, register));
    }

    pub fn update(&mut self, variable: Variable, change: impl FnOnce(Expr) -> Expr) {
        let value = change(self.get(variable));
        self.set(variable, &value);
    }

    /// Memory of the kernel's own. A load from it happens where its expression is evaluated: [`Self::bind`] it if
    /// a store comes between.
    pub fn array(&mut self, ty: Type, shape: &[u32], shared: bool) -> Value {
        let memory = Memory::Array(self.kernel.arrays.len() as u32);
        self.kernel.arrays.push(Array { ty, length: shape.iter().product(), shared, halves: false });
        self.alias(Source::Memory(memory), ty.dtype(), &shape.iter().map(|&extent| extent.into()).collect::<Vec<_>>())
    }

    /// A shared array for the vectors of [`Intrinsic::ToHalves`].
    pub fn shared_halves(&mut self, shape: &[u32]) -> Value {
        let number = self.kernel.arrays.len();
        let array = self.array(Type::F32, shape, true);
        self.kernel.arrays[number].halves = true;
        array
    }

    /// The bytes of a tensor or an array, as another type or shape.
    pub fn view(&mut self, value: &Value, dtype: DType, shape: &[Dim]) -> Value {
        let source = self.source(value);
        self.alias(source, dtype, shape)
    }

    pub fn barrier(&mut self) {
        if self.kernel.workgroup_size > 1 {
            self.forget_loads();
            self.emit(Statement::Barrier);
        }
    }

    pub fn when(&mut self, condition: &Expr, then: impl FnOnce(&mut Self)) {
        self.branch(condition, then, |_| {});
    }

    pub fn branch(&mut self, condition: &Expr, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match condition.as_constant() {
            Some(settled) if settled.as_bool() => then(self),
            Some(_) => otherwise(self),
            None => {
                let condition = self.expr(&condition.cast(Type::Bool));
                let then = self.block(then);
                let otherwise = self.block(otherwise);
                self.emit(Statement::If { condition, then, otherwise });
            }
        }
    }

    /// A loop over `0..count`.
    pub fn repeat(&mut self, count: &Index, body: impl FnOnce(&mut Self, Index)) {
        self.stride(&Index::ZERO, count, 1, body);
    }

    /// A loop over `start, start + step, …` below `end`. `start` is not negative.
    pub fn stride(&mut self, start: &Index, end: &Index, step: i32, body: impl FnOnce(&mut Self, Index)) {
        if end.is_at_most(start) {
            return;
        }
        if *start == 0 && end.as_constant().is_some_and(|end| end <= i64::from(step)) {
            return body(self, Index::ZERO);
        }
        let (counter, limits) = self.begin_for(start, end);
        body(self, axis_of(counter, end));
        let body = self.end_block();
        self.emit(Statement::For { counter, start: limits[0], end: limits[1], step, body });
    }

    fn begin_for(&mut self, start: &Index, end: &Index) -> (Register, [Register; 2]) {
        let limits = [self.index(start), self.index(end)];
        self.forget_loads();
        self.blocks.push(Block::default());
        (self.new_register(RegisterType { scalar: Type::I32, vector: false }, self.blocks.len() - 1), limits)
    }

    /// Nested loops over a shape, the last axis innermost.
    pub fn nest(&mut self, shape: &[Dim], body: &mut dyn FnMut(&mut Self, &[Index])) {
        let Some((first, rest)) = shape.split_first() else { return body(self, &[]) };
        self.repeat(first, |kernel, index| {
            kernel.nest(rest, &mut |kernel, at| body(kernel, &[std::slice::from_ref(&index), at].concat()))
        });
    }

    /// Repeats until [`Self::leave_if`].
    pub fn forever(&mut self, body: impl FnOnce(&mut Self)) {
        self.forget_loads();
        let body = self.block(body);
        self.emit(Statement::Loop(body));
    }

    /// Only within [`Self::forever`], since a counted loop of one trip is not a loop.
    pub fn leave_if(&mut self, condition: &Expr) {
        self.when(condition, |kernel| kernel.emit(Statement::Break));
    }

    pub(super) fn block(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Statement> {
        self.blocks.push(Block::default());
        body(self);
        self.end_block()
    }

    fn end_block(&mut self) -> Vec<Statement> {
        self.blocks.pop().unwrap_or_default().statements
    }

    pub(super) fn emit(&mut self, statement: Statement) {
        let depth = self.blocks.len() - 1;
        self.blocks[depth].statements.push(statement);
    }

    pub(super) fn forget_loads(&mut self) {
        self.blocks.iter_mut().for_each(|block| block.exprs.clear());
    }

    pub(super) fn alias(&mut self, source: Source, dtype: DType, shape: &[Dim]) -> Value {
        let value = Value::new(dtype, shape);
        self.sources.insert(value.id(), source);
        value
    }

    pub(super) fn source(&mut self, value: &Value) -> Source {
        if let Some(source) = self.sources.get(&value.id()) {
            return *source;
        }
        let buffers = &mut self.kernel.buffers;
        let number = buffers.iter().position(|buffer| buffer.value == *value).unwrap_or_else(|| {
            buffers.push(Buffer { value: value.clone(), written: false, keeps_maximum: false });
            buffers.len() - 1
        });
        Source::Memory(Memory::Buffer(number as u32))
    }

    fn leaf(&mut self, register: Register) -> Expr {
        match self.kernel.type_of(register) {
            RegisterType { scalar, vector: false } => Expr::variable(register.0, scalar),
            ty => self.alias(Source::Vector(register), ty.scalar.dtype(), &[VECTOR_WIDTH.into()]).at(&[component()]),
        }
    }

    fn new_register(&mut self, ty: RegisterType, depth: usize) -> Register {
        self.kernel.registers.push(ty);
        self.depths.push(depth);
        Register(self.depths.len() as u32 - 1)
    }

    /// Defines a register here, whatever was computed before.
    pub(super) fn pinned(&mut self, ty: RegisterType, instruction: Instruction) -> Register {
        let register = self.new_register(ty, self.blocks.len() - 1);
        self.emit(Statement::Define(register, instruction));
        register
    }

    /// Defines a register in the outermost block that has its operands, unless an equal one exists.
    pub(super) fn pure(&mut self, scalar: Type, vector: bool, instruction: Instruction) -> Register {
        let depth = instruction.operands().iter().map(|operand| self.depths[operand.0 as usize]).max().unwrap_or(0);
        self.shared(RegisterType { scalar, vector }, instruction, depth)
    }

    pub(super) fn shared(&mut self, ty: RegisterType, instruction: Instruction, depth: usize) -> Register {
        let key = Key::of(&(ty, &instruction));
        if let Some(register) = self.blocks.iter().find_map(|block| block.instructions.get(&key)) {
            return *register;
        }
        let register = self.new_register(ty, depth);
        self.blocks[depth].statements.push(Statement::Define(register, instruction));
        self.blocks[depth].instructions.insert(key, register);
        register
    }
}

/// A kernel's axis ids are register numbers plus one, since 0 is the component.
pub(super) fn axis_of(register: Register, extent: &Dim) -> Index {
    Index::axis(register.0 as usize + 1, extent)
}
