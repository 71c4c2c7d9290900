//! Small constant tables, such as the matrices of Winograd's transforms.
//!
//! TVM and released `.tasks` files write a table as nested selects, and identities hash that
//! expression. So a table's tensor keeps its expression, and its task holds the values beside it.

use crate::evaluate::next_point;
use crate::expr::{CompareOp, Expr};

/// The 8 x 8 matrix of Winograd's F(6, 3) is the largest that is worth unrolling.
const MAX_ENTRIES: i64 = 64;

/// A small tensor whose entries are listed one by one.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    shape: Vec<i64>,
    /// In row-major order.
    entries: Vec<Expr>,
}

impl Table {
    /// `entry` gives the literal at each position. Extents are at least 1.
    pub fn new(shape: &[i64], mut entry: impl FnMut(&[i64]) -> Expr) -> Table {
        let mut point = vec![0; shape.len()];
        let mut entries = vec![entry(&point)];
        while next_point(&mut point, shape) {
            entries.push(entry(&point));
        }
        Table { shape: shape.to_vec(), entries }
    }

    /// The table that a checked body lists, whatever the order and form of its conditions. A
    /// single select is a mask, which is cheap to compute where it is used.
    pub(crate) fn recognize(shape: &[i64], body: &Expr) -> Option<Table> {
        if shape.iter().product::<i64>() > MAX_ENTRIES || body.reads_tensor() {
            return None;
        }
        let mut selects = 0;
        body.visit(&mut |expr| selects += usize::from(matches!(expr, Expr::Select(..))));
        let entry = |point: &[i64]| body.literal_at(point).expect("it is typed and loads nothing");
        (selects > 1).then(|| Table::new(shape, entry))
    }

    /// Whether some products with its entries vanish once the positions are known.
    pub fn has_zeros(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Expr::Int(0, _) | Expr::Float(0.0, _)))
    }

    /// The body of a tensor that holds the table: a chain of selects for each axis.
    pub fn expr(&self) -> Expr {
        select_along(0, &self.shape, &self.entries)
    }
}

fn select_along(axis: usize, shape: &[i64], entries: &[Expr]) -> Expr {
    let Some(&extent) = shape.get(axis) else { return entries[0].clone() };
    let length = entries.len() / extent as usize;
    let part = |at: i64| select_along(axis + 1, shape, &entries[at as usize * length..][..length]);
    (0..extent - 1).rfold(part(extent - 1), |later, at| {
        Expr::Axis(axis).compare(CompareOp::Eq, Expr::index(at)).select(part(at), later)
    })
}
