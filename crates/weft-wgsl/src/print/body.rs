//! Prints statements. A register that is read once is written where it is used, which keeps a shader short.

use super::memory::Memories;
use super::usage::Usage;
use super::{COMPONENTS, operations, type_name};
use weft_compiler::kernel::{Access, Instruction, Kernel, Register, RegisterType, Statement};
use weft_ir::{Binary, Result, Scalar, Type, bail, ensure, error};

/// A longer expression gets a name, which also keeps nesting within what WGSL's compilers accept.
const LONGEST_INLINED: usize = 120;

#[derive(Clone, Default)]
struct Spelling {
    text: String,
    /// Whether WGSL would evaluate it while compiling, when overflow is an error.
    is_constant: bool,
    value: Option<Scalar>,
}

pub struct Body<'a> {
    kernel: &'a Kernel,
    usage: &'a Usage<'a>,
    memories: &'a mut Memories,
    spellings: Vec<Spelling>,
    /// Inlined registers that are not yet used and read something that may change.
    fleeting: Vec<Register>,
    names: u32,
    depth: usize,
    text: String,
}

impl<'a> Body<'a> {
    pub fn print(kernel: &'a Kernel, usage: &'a Usage, memories: &'a mut Memories) -> Result<String> {
        let spellings = vec![Spelling::default(); kernel.registers.len()];
        let text = String::new();
        let mut body = Body { kernel, usage, memories, spellings, fleeting: Vec::new(), names: 0, depth: 0, text };
        body.block(&kernel.body)?;
        Ok(body.text)
    }

    fn block(&mut self, statements: &[Statement]) -> Result<()> {
        self.depth += 1;
        statements.iter().try_for_each(|statement| self.statement(statement))?;
        self.depth -= 1;
        Ok(())
    }

    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    /// A line that may change memory or a variable, or that opens a block.
    fn effect(&mut self, line: &str) {
        for register in std::mem::take(&mut self.fleeting) {
            self.name(register);
        }
        self.line(line);
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    fn spell(&mut self, register: Register, text: &str) {
        self.spellings[register.0 as usize] = Spelling { text: text.to_string(), ..Spelling::default() };
    }

    fn name(&mut self, register: Register) {
        let name = self.fresh_name();
        self.line(&format!("let {name} = {};", self.spellings[register.0 as usize].text));
        self.spell(register, &name);
    }

    fn take(&mut self, register: Register) -> String {
        self.fleeting.retain(|held| *held != register);
        self.spellings[register.0 as usize].text.clone()
    }

    /// Like [`Self::take`], but never a constant expression.
    fn take_at_run_time(&mut self, register: Register) -> String {
        let text = self.take(register);
        if !self.spellings[register.0 as usize].is_constant {
            return text;
        }
        let name = self.fresh_name();
        self.line(&format!("var {name} = {text};"));
        name
    }

    fn position(&mut self, access: &Access) -> String {
        let base = self.take_at_run_time_if(access.base, self.value(access.base).is_some_and(|at| at.as_i64() < 0));
        if access.offset == 0 { base } else { format!("({base} + {})", access.offset) }
    }

    fn take_at_run_time_if(&mut self, register: Register, condition: bool) -> String {
        if condition { self.take_at_run_time(register) } else { self.take(register) }
    }

    fn value(&self, register: Register) -> Option<Scalar> {
        self.spellings[register.0 as usize].value
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Define(register, _) if !self.usage.is_read(*register) => {}
            Statement::Define(register, instruction) => self.define(*register, instruction)?,
            Statement::Declare(variable, first) => {
                let first = self.take(*first);
                let name = self.fresh_name();
                self.line(&format!("var {name} = {first};"));
                self.spell(*variable, &name);
            }
            Statement::Assign(variable, value) => {
                let line = format!("{} = {};", self.take(*variable), self.take(*value));
                self.effect(&line);
            }
            Statement::Store(access, value) => {
                let at = self.position(access);
                let text = self.take(*value);
                let line = self.memories.store(access.memory, self.kernel.type_of(*value), &at, &text);
                self.effect(&line);
            }
            Statement::If { condition, then, otherwise } => {
                let condition = self.take(*condition);
                self.effect(&format!("if {condition} {{"));
                self.block(then)?;
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise)?;
                }
                self.line("}");
            }
            Statement::For { counter, start, end, step, body } => {
                let start = self.take(*start);
                let end = self.take(*end);
                let name = self.fresh_name();
                self.effect(&format!("for (var {name} = {start}; {name} < {end}; {name} += {step}) {{"));
                self.spell(*counter, &name);
                self.block(body)?;
                self.line("}");
            }
            Statement::Loop(body) => {
                self.effect("loop {");
                self.block(body)?;
                self.line("}");
            }
            Statement::Break => self.effect("break;"),
            Statement::Barrier => self.effect("workgroupBarrier();"),
            Statement::Fault(number) => self.line(&format!("fault = {}u;", number + 1)),
        }
        Ok(())
    }

    fn define(&mut self, register: Register, instruction: &Instruction) -> Result<()> {
        use Instruction::*;
        let ty = self.kernel.type_of(register);
        let operands = instruction.operands();
        ensure!(ty.scalar != Type::F64, Unsupported, "WebGPU has no float64. Use the wasm back end");
        if let Constant(value) = instruction
            && let Some(text) = operations::literal(*value)
        {
            self.spellings[register.0 as usize] = Spelling { text, is_constant: true, value: Some(*value) };
            return Ok(());
        }
        let is_fleeting =
            matches!(instruction, Read(_) | Load(_)) || operands.iter().any(|operand| self.fleeting.contains(operand));
        let are_constant = operands.iter().all(|operand| self.spellings[operand.0 as usize].is_constant);
        let is_constant = are_constant && matches!(instruction, Splat(_) | Pack(_) | Extract(..));
        let text = self.instruction(ty, instruction, are_constant && !is_constant)?;
        let is_short = text.len() <= LONGEST_INLINED;
        self.spellings[register.0 as usize] = Spelling { text, is_constant, value: None };
        let is_free = match instruction {
            Parameter(_) | Workgroup | LocalInvocation => true,
            Splat(_) | Extract(..) => is_constant || !operands.iter().any(|operand| self.usage.is_local(*operand)),
            _ => false,
        };
        if !(is_free || is_short && self.usage.is_local(register)) {
            self.name(register);
        } else if is_fleeting {
            self.fleeting.push(register);
        }
        Ok(())
    }

    /// `would_fold` says that the first operand must be kept from the shader compiler's constant evaluation.
    fn instruction(&mut self, ty: RegisterType, instruction: &Instruction, would_fold: bool) -> Result<String> {
        use Instruction::*;
        if let Load(access) = instruction {
            let at = self.position(access);
            return Ok(self.memories.load(access.memory, ty, &at));
        }
        let operands = instruction.operands();
        let texts: Vec<String> = operands
            .iter()
            .enumerate()
            .map(|(n, operand)| self.take_at_run_time_if(*operand, would_fold && n == 0))
            .collect();
        let all = texts.join(", ");
        let first = operands.first().map_or(ty, |first| self.kernel.type_of(*first));
        let text = match (instruction, texts.as_slice()) {
            (Constant(value), _) => Some(operations::float_from_bits(value.bits())),
            (Parameter(number), _) => Some(format!("p.p{number}")),
            (Workgroup, _) => Some("workgroup_number".to_string()),
            (LocalInvocation, _) => Some("invocation".to_string()),
            (Read(_), _) => Some(all),
            (Unary(op, _), [x]) => operations::unary(*op, first, x),
            (Binary(op, _, second), [a, b]) => {
                operations::binary(*op, first, a, &self.right_operand(*op, ty, *second, b))
            }
            (Quotient(..), [a, b]) => Some(operations::index_division(a, "/", b)),
            (Remainder(..), [a, b]) => Some(operations::index_division(a, "%", b)),
            (MultiplyAdd(..), _) => Some(format!("fma({all})")),
            (Cast(_), [x]) => Some(operations::cast(first.scalar, ty, x)),
            (Bitcast(_), _) => Some(format!("bitcast<{}>({all})", type_name(ty))),
            (Select(..), [condition, a, b]) => Some(format!("select({b}, {a}, {condition})")),
            (Splat(_) | Pack(_), _) => Some(format!("{}({all})", type_name(ty))),
            (Extract(_, part), _) => COMPONENTS.get(*part as usize).map(|part| format!("{all}.{part}")),
            (Intrinsic(intrinsic, _), _) => operations::intrinsic(*intrinsic, &all),
            _ => bail!(Internal, "WGSL has no addresses"),
        };
        text.ok_or_else(|| error!(Internal, "an operation was not expanded for WGSL"))
    }

    /// WGSL wants a shift's count unsigned, as wide as what is shifted, and in range if it is constant.
    fn right_operand(&self, op: Binary, ty: RegisterType, register: Register, text: &str) -> String {
        if !matches!(op, Binary::Shl | Binary::Shr) || ty.scalar.is_64_bit() {
            return text.to_string();
        }
        let count = match self.value(register) {
            Some(count) => format!("{}u", count.as_i64() & 31),
            None if self.kernel.type_of(register).vector => return format!("(vec4u({text}) & vec4u(31u))"),
            None => format!("u32({text})"),
        };
        if ty.vector { format!("vec4u({count})") } else { count }
    }
}
