//! Strided loads as columns of a transposed block.
//!
//! Each lane loads the four neighbours around its element, and shuffles pick the column. An
//! unrolled loop that goes on to the other three columns finds the loads and half the shuffles done.

use tune_schedule::{Access, Index};

use super::{Name, Printer, listed, stored_as};

const COLUMNS: i64 = 4;

impl Printer<'_> {
    pub(super) fn can_transpose(&self, access: &Access) -> bool {
        let column = access.index.constant.rem_euclid(COLUMNS);
        let is_inside = |shift: i64| {
            self.is_always_inside(&Access { index: access.index.clone() + shift, ..*access })
        };
        access.dtype.bytes() == 4
            && self.lanes as i64 >= COLUMNS
            && is_inside(-column)
            && is_inside(COLUMNS - 1 - column)
    }

    pub(super) fn load_column(&mut self, access: &Access, first: &Index, stride: i64) -> Name {
        let (scalar, lanes) = (stored_as(access.dtype), self.lanes as i64);
        let column = first.constant.rem_euclid(COLUMNS);
        // Vector `row` holds the neighbours of lanes `row`, `row + 4` and so on.
        let rows = [0, 1, 2, 3].map(|row| {
            let load = |lane: i64| {
                let address = self.address(access, &(first.clone() + (lane * stride - column)));
                self.read(access, format!("load <{COLUMNS} x {scalar}>, ptr {address}, align 4"))
            };
            let mut parts: Vec<Name> = (row..lanes).step_by(COLUMNS as usize).map(load).collect();
            while parts.len() > 1 {
                let width = lanes / parts.len() as i64;
                let join = |pair: &[Name]| {
                    self.shuffle(scalar, width, &pair[0], &pair[1], (0..2 * width).collect())
                };
                parts = parts.chunks(2).map(join).collect();
            }
            parts.remove(0)
        });
        let in_each_four = |picks: [i64; 4]| {
            (0..lanes).map(|lane| lane / 4 * 4 + picks[lane as usize % 4]).collect()
        };
        let (pair, half) = (column / 2 * 2, column % 2 * 2);
        let [upper, lower] = [0, 2].map(|row| {
            let picks = in_each_four([pair, lanes + pair, pair + 1, lanes + pair + 1]);
            self.shuffle(scalar, lanes, &rows[row], &rows[row + 1], picks)
        });
        self.shuffle(
            scalar,
            lanes,
            &upper,
            &lower,
            in_each_four([half, half + 1, lanes + half, lanes + half + 1]),
        )
    }

    /// Picks elements from two vectors of `width`, numbered through both.
    pub(super) fn shuffle(
        &mut self,
        scalar: &str,
        width: i64,
        a: &str,
        b: &str,
        picks: Vec<i64>,
    ) -> Name {
        let (kind, count, picks) =
            (format!("<{width} x {scalar}>"), picks.len(), listed("i32", picks));
        self.function
            .compute(format!("shufflevector {kind} {a}, {kind} {b}, <{count} x i32> {picks}"))
    }
}
