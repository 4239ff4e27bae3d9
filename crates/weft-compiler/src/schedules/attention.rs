//! Attention, a query to a lane, in two passes over the keys. The sums build up in the result itself.

use super::positions::Positions;
use crate::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Attention, Expr, Index, Value};

pub fn attention(dialect: Dialect, result: &Value, op: &Attention) -> Kernel {
    let (rows, channels) = result.shape().split_at(result.rank() - 1);
    let (zero, cost) = (Expr::zero(op.value.ty()), &op.keys * (&op.depth + &channels[0]));
    Positions { dialect, name: "attention", result, shape: rows, vectors: false, cost }.each(&mut |k, row| {
        let score = |k: &mut KernelBuilder, key: &Index| {
            let at = [row, &[Index::ZERO, key.clone()]].concat();
            let dot = k.variable(&zero, false);
            k.repeat(&op.depth, |k, step| {
                k.update(dot, |sum| sum + (&op.query * &op.key).at(&[&at[..], &[step]].concat()))
            });
            op.score.with(&at, &[k.get(dot)])
        };
        let each_channel = |k: &mut KernelBuilder, value: &dyn Fn(&[Index]) -> Expr| {
            k.repeat(&channels[0], |k, channel| {
                let at = [row, &[channel]].concat();
                k.store(result, &at, &value(&at));
            });
        };
        let (peak, total) = (k.variable(&zero.like(f64::NEG_INFINITY), false), k.variable(&zero, false));
        k.repeat(&op.keys, |k, key| {
            let score = score(k, &key);
            k.update(peak, |peak| peak.max(score));
        });
        each_channel(k, &|_| zero.clone());
        k.repeat(&op.keys, |k, key| {
            let weight = (score(k, &key) - k.get(peak)).exp();
            let weight = k.bind(&weight);
            k.update(total, |total| total + &weight);
            each_channel(k, &|at| result.at(at) + &weight * op.value.at(&[at, std::slice::from_ref(&key)].concat()));
        });
        let total = k.get(total);
        each_channel(k, &|at| op.finished(at, &result.at(at), &total));
    })
}
