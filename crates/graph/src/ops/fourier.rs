//! Fourier transforms, as products with a matrix that a build works out.

use std::f64::consts::TAU;

use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn, Size};

use crate::{Graph, Padding, Result, View, ensure, sizes};

impl Graph {
    /// Transforms `[.., point, part]`, whose parts are a real number or a complex one, as if it had `length`
    /// points. With `is_one_sided`, a spectrum has only its first half and its signal is real.
    pub fn fourier(
        &mut self,
        x: &View,
        length: Size,
        is_inverse: bool,
        is_one_sided: bool,
    ) -> Result<View> {
        let (axis, parts) = (x.axis(-2)?, x.extent(x.axis(-1)?)?);
        ensure!(
            x.dtype.is_float() && (1..=2).contains(&parts),
            "a signal of {} {:?} is neither real nor complex",
            x.dtype,
            x.shape
        );
        self.require_at_most(Size::ONE, length, || format!("a transform has {length} points"))?;
        let (length, is_half_given) = (length.max(1), is_inverse && is_one_sided);
        let [given, made] = [is_half_given, is_one_sided && !is_inverse]
            .map(|is_half| if is_half { length / 2 + 1 } else { length });
        let mut amounts = vec![(Size::ZERO, Size::ZERO); x.rank()];
        amounts[axis].1 = given - x.shape[axis];
        let x = self.pad(x, &amounts, &Padding::Fill(View::scalar(0.0, x.dtype)))?;
        let results = if is_half_given { 1 } else { 2 };
        let (number, count) =
            (|value: f64| Expr::Float(value, DType::F64), length.expr().cast(DType::F64));
        let matrix = self.map(&sizes![given, parts, made, results], |at| {
            let [point, part, bin, result] = [0, 1, 2, 3].map(|axis| at[axis].expr());
            let turns = (point.clone().cast(DType::I64) * bin.cast(DType::I64))
                .binary(BinaryOp::Rem, length.expr().cast(DType::I64));
            let angle = turns.cast(DType::F64) / count.clone()
                * number(if is_inverse { TAU } else { -TAU });
            // An imaginary part is a quarter of a turn on.
            let mut entry = Expr::Call(
                MathFn::Cos,
                vec![angle + (part - result).cast(DType::F64) * number(TAU / 4.0)],
            );
            if is_half_given {
                let twice = point * Expr::index(2);
                let is_own_mirror = twice.clone().compare(CompareOp::Eq, Expr::index(0))
                    | twice.compare(CompareOp::Eq, length.expr());
                entry = entry * is_own_mirror.select(number(1.0), number(2.0));
            }
            if is_inverse { entry / count } else { entry }.cast(x.dtype)
        })?;
        let rows = self.reshape(&x, &[&x.shape[..axis], &[given * parts]].concat())?;
        let matrix = self.reshape(&matrix, &[given * parts, made * results])?;
        let products = self.matmul(&rows, &matrix)?;
        self.reshape(&products, &[&x.shape[..axis], &sizes![made, results]].concat())
    }

    /// Cuts `[batch, point, part]` into `[batch, frame, point, part]`.
    pub fn frames(&mut self, x: &View, length: i64, step: i64) -> Result<View> {
        let [batch, points, parts] = x.dimensions()?;
        ensure!(
            length > 0 && (1..=i32::MAX.into()).contains(&step),
            "frames have a length of {length} and a step of {step}"
        );
        self.require_at_most(length.into(), points, || {
            format!("a frame of {length} is longer than {:?}", x.shape)
        })?;
        let count = ((points - length) / step + 1).max(0);
        x.reindex(&sizes![batch, count, length, parts], |at| {
            vec![at[0].clone(), &at[1] * step + &at[2], at[3].clone()]
        })
    }
}
