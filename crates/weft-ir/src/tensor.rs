//! A tensor in the host's memory.

use crate::{DType, Expr, Scalar, Type, codec};

/// Little-endian and row-major, as ONNX's `raw_data` and every device hold it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    /// Converts each value to `dtype`.
    pub fn from_scalars(dtype: DType, shape: &[usize], values: &[Scalar]) -> Tensor {
        let width = dtype.bits() as usize;
        let mut bytes = vec![0; (values.len() * width).div_ceil(8)];
        for (position, value) in values.iter().enumerate() {
            let bits = if dtype.is_narrow() {
                codec::encode(dtype, &Expr::constant(*value)).as_constant().map_or(0, Scalar::bits)
            } else {
                value.cast(dtype.compute()).bits()
            };
            let start = position * width;
            let source = (bits << (start % 8)).to_le_bytes();
            for (byte, part) in bytes[start / 8..].iter_mut().zip(&source[..width.div_ceil(8)]) {
                *byte |= part;
            }
        }
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    pub fn from_floats(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        Tensor::from_scalars(dtype, shape, &values.iter().map(|&x| Scalar::float(Type::F64, x)).collect::<Vec<_>>())
    }

    pub fn from_ints(dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
        Tensor::from_scalars(dtype, shape, &values.iter().map(|&x| Scalar::int(Type::I64, x)).collect::<Vec<_>>())
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| extent.saturating_mul(count))
    }

    /// The element at a row-major position, in its compute type.
    pub fn get(&self, position: usize) -> Option<Scalar> {
        let width = self.dtype.bits() as usize;
        let start = position.checked_mul(width).filter(|_| position < self.element_count())?;
        let bytes = self.bytes.get(start / 8..(start + width).div_ceil(8))?;
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)) >> (start % 8);
        if self.dtype.is_narrow() {
            codec::decode(self.dtype, &Expr::from(bits as u32 & ((1 << width) - 1))).as_constant()
        } else {
            Some(Scalar::from_bits(self.dtype.compute(), bits))
        }
    }

    pub fn scalars(&self) -> Vec<Scalar> {
        (0..self.element_count()).map_while(|position| self.get(position)).collect()
    }

    pub fn floats(&self) -> Vec<f64> {
        self.scalars().into_iter().map(Scalar::as_f64).collect()
    }
}
