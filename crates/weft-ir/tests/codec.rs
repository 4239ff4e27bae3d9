//! Narrow floats, against the values that their specifications list.

use weft_ir::{DType, Tensor};

fn decoded(dtype: DType, bits: u16) -> f64 {
    Tensor { dtype, shape: vec![], bytes: bits.to_le_bytes().to_vec() }.floats()[0]
}

fn encoded(dtype: DType, value: f64) -> u16 {
    Tensor::from_floats(dtype, &[], &[value]).bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u16::from(byte))
}

#[test]
fn extremes_match_the_specifications() {
    for (dtype, bits, value) in [
        (DType::F16, 0x7bff, 65504.0),
        (DType::F16, 0x0001, 2f64.powi(-24)),
        (DType::F16, 0xfc00, f64::NEG_INFINITY),
        (DType::BF16, 0xbf80, -1.0),
        (DType::F8E4M3Fn, 0x7e, 448.0),
        (DType::F8E4M3Fnuz, 0x7f, 240.0),
        (DType::F8E5M2, 0x7b, 57344.0),
        (DType::F8E5M2Fnuz, 0x01, 2f64.powi(-17)),
        (DType::F4E2M1, 0xf, -6.0),
        (DType::I4, 0x8, -8.0),
    ] {
        assert_eq!((decoded(dtype, bits), encoded(dtype, value)), (value, bits), "{dtype}");
    }
}

#[test]
fn every_byte_survives_a_round_trip() {
    for dtype in [DType::F8E4M3Fn, DType::F8E4M3Fnuz, DType::F8E5M2, DType::F8E5M2Fnuz, DType::F8E8M0] {
        for bits in 0..256 {
            let value = decoded(dtype, bits);
            let again = encoded(dtype, value);
            assert!(again == bits || (value.is_nan() && decoded(dtype, again).is_nan()), "{dtype} {bits:x}");
        }
    }
}

#[test]
fn ties_round_to_even_and_overflow_is_infinite() {
    assert_eq!([2049.0, 2051.0, 65520.0].map(|x| encoded(DType::F16, x)), [0x6800, 0x6802, 0x7c00]);
}
