//! Random numbers, as hashes of a seed, the number of the run and each element's position.
//!
//! So a result is the same on every target and with any number of threads, and differs from run to run.

use std::f64::consts::TAU;

use tune_ir::{BinaryOp, DType, MathFn, Size};

use crate::{Graph, Result, View};

impl Graph {
    /// Floats in `0..1`.
    pub fn uniform(&mut self, shape: &[Size], seed: u32) -> Result<View> {
        let mut key = View::scalar(seed.into(), DType::U32);
        for count in [vec![self.runs()], self.flow.turns.clone()].concat() {
            key = self.scrambled(&key)?;
            key = self.elementwise([&key, &View::of_size(count, DType::I32)], |[key, count]| {
                key + count.cast(DType::U32)
            })?;
        }
        let (key, positions) = (self.scrambled(&key)?, self.positions(shape)?);
        let positions = self.cast(&positions, DType::U32)?;
        let spread = self.scrambled(&positions)?;
        let keyed = self.binary(BinaryOp::Add, &spread, &key)?;
        let bits = self.scrambled(&keyed)?;
        self.elementwise([&bits], |[bits]| {
            bits.binary(BinaryOp::ShiftRight, 8.0).cast(DType::I32).cast(DType::F32)
                * 0.5f64.powi(24)
        })
    }

    /// Floats of mean 0 and variance 1, by Box and Muller's transform.
    pub fn normal(&mut self, shape: &[Size], seed: u32) -> Result<View> {
        let (radius, angle) = (self.uniform(shape, seed)?, self.uniform(shape, !seed)?);
        self.elementwise([&radius, &angle], |[radius, angle]| {
            ((radius.like(1.0) - radius).log() * -2.0).sqrt() * (angle * TAU).call(MathFn::Cos)
        })
    }

    /// MurmurHash3's last step, in which each bit changes half of the others.
    fn scrambled(&mut self, bits: &View) -> Result<View> {
        let steps: [(f64, u32); 3] = [(16.0, 0x85eb_ca6b), (13.0, 0xc2b2_ae35), (16.0, 1)];
        steps.into_iter().try_fold(bits.clone(), |bits, (shift, factor)| {
            self.elementwise([&bits], |[x]| {
                x.binary(BinaryOp::Xor, x.binary(BinaryOp::ShiftRight, shift)) * f64::from(factor)
            })
        })
    }
}
