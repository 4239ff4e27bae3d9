//! Index arithmetic, loads and stores.

use super::builder::Source;
use super::lowering::varies;
use super::sizes::Role;
use super::{Access, Instruction, Intrinsic, KernelBuilder, Memory, Register, RegisterType, Statement, VECTOR_WIDTH};
use crate::ordering::sort_few;
use weft_ir::{Atom, Binary, DType, Dim, Expr, Index, Key, Scalar, Type, Value, codec, flatten};

impl KernelBuilder {
    /// Stores a scalar, or a vector if the position varies with the component. A narrow type must be one that the
    /// dialect [stores singly](crate::Dialect::stores_singly), or else float16.
    pub fn store(&mut self, tensor: &Value, at: &[Index], value: &Expr) {
        if tensor.dtype() == DType::F16 {
            return self.store_halves(tensor, at, value);
        }
        let flat = flatten(at, tensor.shape());
        let value = value.cast(tensor.dtype().compute());
        let (Source::Memory(memory) | Source::Raw(memory, _)) = self.source(tensor) else { return };
        let vector = flat.uses().has_axis(0);
        if let Some(access) = self.access(memory, &flat, tensor.dtype().bits()) {
            let register = self.expr_as(&value, vector);
            self.emit(Statement::Store(access, register));
        } else {
            let value = if value.ty().is_64_bit() { value } else { self.bind(&value) };
            for position in (0..VECTOR_WIDTH).map(|position| [Index::from(position)]) {
                let at: Vec<Index> = at.iter().map(|index| index.at(&position)).collect();
                self.store(tensor, &at, &value.at(&position));
            }
        }
        self.forget_loads();
    }

    fn store_halves(&mut self, tensor: &Value, at: &[Index], value: &Expr) {
        let packed = self.packed_halves(tensor, at);
        let Some((words, position)) = packed.as_ref().and_then(Expr::as_load) else {
            self.kernel.splits_words = true;
            return;
        };
        let floats = self.bind_vector(value);
        let halves =
            self.intrinsic(Intrinsic::PackHalves, RegisterType { scalar: Type::U64, vector: false }, &[floats]);
        self.store(words, position, &halves);
    }

    pub(super) fn load(&mut self, expr: &Expr, tensor: &Value, at: &[Index]) -> Register {
        let flat = flatten(at, tensor.shape());
        let dtype = tensor.dtype();
        let (memory, bits) = match self.source(tensor) {
            Source::Vector(register) => {
                return match flat.as_constant() {
                    Some(position) => self.pure(expr.ty(), false, Instruction::Extract(register, position as u32)),
                    None if flat == super::component() => register,
                    None => self.by_components(expr),
                };
            }
            Source::Memory(_) if dtype == DType::F16 && self.dialect.hardware.unpacks_halves => {
                return self.load_halves(expr, tensor, at);
            }
            Source::Memory(memory) if dtype.is_narrow() => {
                let bits = self.narrow_bits(memory, &flat, dtype.bits());
                return self.expr_as(&codec::decode(dtype, &bits), varies(expr));
            }
            Source::Memory(memory) => (memory, dtype.bits()),
            Source::Raw(memory, bits) => (memory, bits),
        };
        let Some(access) = self.access(memory, &flat, bits) else { return self.by_components(expr) };
        let ty = RegisterType { scalar: expr.ty(), vector: flat.uses().has_axis(0) };
        let register = if matches!(memory, Memory::Buffer(number) if !self.kernel.buffers[number as usize].written) {
            self.shared(ty, Instruction::Load(access), self.blocks.len() - 1)
        } else {
            self.pinned(ty, Instruction::Load(access))
        };
        if varies(expr) && !ty.vector { self.pure(ty.scalar, true, Instruction::Splat(register)) } else { register }
    }

    /// The uint64 that holds a vector of float16s, if they are aligned neighbours.
    pub fn packed_halves(&mut self, tensor: &Value, at: &[Index]) -> Option<Expr> {
        let flat = flatten(at, tensor.shape());
        flat.stride(0).filter(|stride| *stride == 1 && tensor.dtype() == DType::F16)?;
        let position = flat.at(&[Index::ZERO]).exact_quotient(&VECTOR_WIDTH.into())?;
        Some(self.view(tensor, DType::U64, &[i32::MAX.into()]).at(&[position]))
    }

    fn load_halves(&mut self, expr: &Expr, tensor: &Value, at: &[Index]) -> Register {
        let ty = RegisterType { scalar: Type::F32, vector: varies(expr) };
        if !ty.vector {
            let flat = flatten(at, tensor.shape());
            let words = self.view(tensor, DType::U32, &[i32::MAX.into()]);
            return self.call(Intrinsic::UnpackHalf, ty, &[words.at(&[&flat / 2]) >> (flat % 2 * 16)]);
        }
        match self.packed_halves(tensor, at) {
            Some(packed) => self.call(Intrinsic::UnpackHalves, ty, &[packed]),
            None => self.by_components(expr),
        }
    }

    /// The bits of a narrow element, cut out of the smallest unit that the target loads.
    fn narrow_bits(&mut self, memory: Memory, flat: &Index, bits: u32) -> Expr {
        let unit = if self.dialect.byte_addresses { bits.max(8) } else { 32 };
        let units = self.alias(Source::Raw(memory, unit), DType::U32, &[i32::MAX.into()]);
        if unit == bits {
            return units.at(std::slice::from_ref(flat));
        }
        units.at(&[flat / (unit / bits)]) >> (flat % (unit / bits) * bits) & ((1u32 << bits) - 1)
    }

    /// `None` where the components must be accessed one by one.
    fn access(&mut self, memory: Memory, flat: &Index, bits: u32) -> Option<Access> {
        let mut position = flat.at(&[Index::ZERO]);
        if flat.uses().has_axis(0) {
            flat.stride(0).filter(|stride| *stride == 1 && bits <= 32)?;
            if !self.dialect.byte_addresses {
                position = position.exact_quotient(&VECTOR_WIDTH.into())?;
            }
        }
        let mut start = None;
        if self.dialect.byte_addresses {
            position = position * (bits / 8);
            start = Some(self.pure(Type::I32, false, Instruction::Base(memory)));
        }
        // A base that stood below the memory's start could wrap before the offset is added.
        let constant = position.constant_term();
        let is_separable = (0..=self.largest_baked.min(1 << 30)).contains(&constant);
        let offset = if is_separable && (&position - constant).range().0 >= 0 { constant } else { 0 };
        Some(Access { memory, base: self.address(&(position - offset), start), offset: offset as u32, bits })
    }

    /// The loads of an unrolled loop differ only in their offsets, so most addresses have been seen.
    fn address(&mut self, position: &Index, start: Option<Register>) -> Register {
        let key = Key::of(&(position, start));
        if let Some(register) = self.blocks.iter().find_map(|block| block.exprs.get(&key)) {
            return *register;
        }
        let register = self.sum(position, start, Role::default());
        let depth = self.blocks.len() - 1;
        self.blocks[depth].exprs.insert(key, register);
        register
    }

    pub(super) fn index(&mut self, index: &Index) -> Register {
        self.sum(index, None, Role::default())
    }

    /// An index that is compared with another, or divides it.
    pub(super) fn index_beside(&mut self, index: &Index, other: &Index, kind: u32) -> Register {
        self.sum(index, None, self.role(other).with(kind))
    }

    /// Adds the outermost terms first, so that their sum leaves the inner loops.
    fn sum(&mut self, index: &Index, start: Option<Register>, role: Role) -> Register {
        let mut closed = Index::constant(index.constant_term());
        let mut products: Vec<(Vec<Index>, Dim)> = Vec::new();
        for term in index.terms() {
            let (sizes, open): (Vec<Index>, Vec<Index>) = term.factors().partition(Index::is_closed);
            let scale = sizes.iter().fold(Index::constant(term.coefficient), |scale, size| scale * size);
            match products.iter_mut().find(|(factors, _)| *factors == open) {
                _ if open.is_empty() => closed = closed + scale,
                Some((_, held)) => *held = &*held + scale,
                None => {
                    let order = |factors: &[Index]| factors.iter().map(|factor| self.role(factor)).max();
                    let place = products.iter().take_while(|(factors, _)| order(factors) <= order(&open)).count();
                    products.insert(place, (open, scale));
                }
            }
        }

        let mut terms: Vec<Register> = start.into_iter().collect();
        for (factors, scale) in &products {
            let mut parts: Vec<Register> =
                factors.iter().filter_map(Index::as_atom).map(|atom| self.atom(atom)).collect();
            if *scale != 1 {
                parts.push(self.size(scale, self.role(&factors[0]).with(1)));
            }
            terms.extend(self.combine(Binary::Mul, parts));
        }
        let role = if products.is_empty() { role } else { self.role(index) };
        let constant = (closed != 0).then(|| self.size(&closed, role));
        terms.extend(constant);
        self.combine(Binary::Add, terms).unwrap_or_else(|| self.size(&Index::ZERO, role))
    }

    fn combine(&mut self, op: Binary, mut parts: Vec<Register>) -> Option<Register> {
        // Constants go last among equals, so that neighbouring addresses share the rest.
        sort_few(&mut parts, |part| self.depths[part.0 as usize]);
        parts.into_iter().reduce(|a, b| self.integer(op, a, b))
    }

    fn integer(&mut self, op: Binary, a: Register, b: Register) -> Register {
        self.pure(Type::I32, false, Instruction::Binary(op, a, b))
    }

    fn atom(&mut self, atom: &Atom) -> Register {
        match atom {
            Atom::Symbol(symbol) => self.size(&Index::symbol(*symbol), Role::default()),
            Atom::Axis { id, .. } => Register(id.saturating_sub(1)),
            Atom::Opaque(expr) => self.expr(expr),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let (a, b) = if self.role(a) < self.role(b) { (b, a) } else { (a, b) };
                let b = self.index_beside(b, a, 2);
                let a = self.index(a);
                self.integer(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b)
            }
            Atom::Div(a, b) => self.divide(a, b, false),
            Atom::Mod(a, b) => self.divide(a, b, true),
        }
    }

    fn divide(&mut self, dividend: &Index, divisor: &Index, remainder: bool) -> Register {
        let a = self.index(dividend);
        if let Some(power) = divisor.as_constant().filter(|power| power.count_ones() == 1) {
            let (op, operand) = if remainder { (Binary::And, power - 1) } else { (Binary::Shr, power.ilog2().into()) };
            let operand = match self.baked_divisor(divisor) {
                Some(_) => self.constant(Scalar::int(Type::I32, operand)),
                None => self.parameter(&operand.into(), self.role(dividend).with(u32::from(remainder))),
            };
            return self.integer(op, a, operand);
        }
        let b = match self.baked_divisor(divisor) {
            Some(known) => self.constant(Scalar::int(Type::I32, known)),
            None => self.index_beside(&divisor.max(1), dividend, 3),
        };
        if dividend.is_non_negative() {
            return self.pure(
                Type::I32,
                false,
                if remainder { Instruction::Remainder(a, b) } else { Instruction::Quotient(a, b) },
            );
        }
        // Below zero, floor(a / b) is !(!a / b).
        let top_bit = self.constant(Scalar::int(Type::I32, 31));
        let sign = self.integer(Binary::Shr, a, top_bit);
        let folded = self.integer(Binary::Xor, a, sign);
        let quotient = self.pure(Type::I32, false, Instruction::Quotient(folded, b));
        let quotient = self.integer(Binary::Xor, quotient, sign);
        if !remainder {
            return quotient;
        }
        let whole = self.integer(Binary::Mul, quotient, b);
        self.integer(Binary::Sub, a, whole)
    }
}
