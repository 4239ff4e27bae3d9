//! How elements are stored ([`DType`]), and the few types that arithmetic happens in ([`Type`]).

use std::fmt;

/// A type that expressions compute in. Loads widen to one, and stores narrow from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Type::Bool
    }

    pub fn is_signed(self) -> bool {
        !matches!(self, Type::Bool | Type::U32 | Type::U64)
    }

    pub fn is_64_bit(self) -> bool {
        matches!(self, Type::I64 | Type::U64 | Type::F64)
    }

    /// The storage type that holds exactly this type's values.
    pub fn dtype(self) -> DType {
        match self {
            Type::Bool => DType::Bool,
            Type::I32 => DType::I32,
            Type::U32 => DType::U32,
            Type::I64 => DType::I64,
            Type::U64 => DType::U64,
            Type::F32 => DType::F32,
            Type::F64 => DType::F64,
        }
    }
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $compute:ident,)*) => {
        /// A tensor's element type. Elements narrower than a byte are packed from the low bits up, with no padding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType { $($variant,)* }

        impl DType {
            pub const ALL: &[DType] = &[$(DType::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            pub fn bits(self) -> u32 {
                match self { $(DType::$variant => $bits,)* }
            }

            pub fn compute(self) -> Type {
                match self { $(DType::$variant => Type::$compute,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 8 Bool,
    I2 "int2" 2 I32,
    U2 "uint2" 2 I32,
    I4 "int4" 4 I32,
    U4 "uint4" 4 I32,
    I8 "int8" 8 I32,
    U8 "uint8" 8 I32,
    I16 "int16" 16 I32,
    U16 "uint16" 16 I32,
    I32 "int32" 32 I32,
    U32 "uint32" 32 U32,
    I64 "int64" 64 I64,
    U64 "uint64" 64 U64,
    F4E2M1 "float4e2m1" 4 F32,
    F8E4M3Fn "float8e4m3fn" 8 F32,
    F8E4M3Fnuz "float8e4m3fnuz" 8 F32,
    F8E5M2 "float8e5m2" 8 F32,
    F8E5M2Fnuz "float8e5m2fnuz" 8 F32,
    F8E8M0 "float8e8m0" 8 F32,
    F16 "float16" 16 F32,
    BF16 "bfloat16" 16 F32,
    F32 "float32" 32 F32,
    F64 "float64" 64 F64,
}

impl DType {
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    pub fn is_float(self) -> bool {
        self.compute().is_float()
    }

    pub fn is_integer(self) -> bool {
        self.compute().is_integer()
    }

    pub fn is_signed(self) -> bool {
        self.compute().is_signed() && !matches!(self, DType::U2 | DType::U4 | DType::U8 | DType::U16)
    }

    /// Whether several elements share a 32-bit word.
    pub fn is_narrow(self) -> bool {
        self.bits() < 32
    }

    /// The type that primitives other than Map write in place of this one, since they store single elements.
    pub fn widened(self) -> DType {
        if self == DType::Bool { DType::I32 } else { self.compute().dtype() }
    }

    /// The least and greatest value of an integer type.
    pub fn integer_range(self) -> (i64, u64) {
        let bits = self.bits();
        if self.is_signed() { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, u64::MAX >> (64 - bits)) }
    }

    pub fn byte_length(self, elements: u64) -> u64 {
        elements.saturating_mul(self.bits().into()).div_ceil(8)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
