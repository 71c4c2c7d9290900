//! Gradient-boosted regression trees.
//!
//! A back end only fits. Its trees are copied into a [`Forest`], so predictions cost the same and
//! model files are the same whichever back end is compiled in.

mod forest;
mod forust;
#[cfg(feature = "xgboost")]
mod xgboost;

pub use forest::Forest;
pub use forust::Forust;
#[cfg(feature = "xgboost")]
pub use xgboost::XgBoost;

/// The back end that this build fits with.
#[cfg(feature = "xgboost")]
pub const BOOSTER: &dyn Booster = &XgBoost;
/// The back end that this build fits with.
#[cfg(not(feature = "xgboost"))]
pub const BOOSTER: &dyn Booster = &Forust;

/// One example. Every number is finite, and the weight is positive.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub features: &'a [f32],
    pub label: f32,
    pub weight: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Boosting {
    pub trees: usize,
    /// At most [`Forest::MAX_DEPTH`].
    pub depth: usize,
    pub learning_rate: f32,
    /// The least weight of rows that a leaf may hold.
    pub leaf_weight: f32,
    /// The share of the features that each tree may use.
    pub feature_share: f32,
    pub bins: u16,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot fit trees: {0}")]
pub struct FitError(String);

impl FitError {
    fn new(cause: impl ToString) -> FitError {
        FitError(cause.to_string())
    }
}

/// Fits trees by least squares, on one thread, starting from a prediction of zero.
pub trait Booster: Sync {
    fn name(&self) -> &'static str;

    /// There is at least one row, and all rows are equally long.
    fn fit(&self, rows: &[Row<'_>], boosting: &Boosting) -> Result<Forest, FitError>;
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOSTING: Boosting = Boosting {
        trees: 60,
        depth: 3,
        learning_rate: 0.3,
        leaf_weight: 1.0,
        feature_share: 1.0,
        bins: 32,
        seed: 1,
    };

    fn boosters() -> [&'static dyn Booster; 2] {
        [&Forust, BOOSTER]
    }

    #[test]
    fn each_back_end_learns_an_interaction() {
        let truth = |x: &[f32; 3]| if x[0] >= 0.4 && x[2] < 3.0 { 2.0 } else { -x[0] };
        let points: Vec<[f32; 3]> =
            (0..490).map(|n| [(n % 10) as f32 / 10.0, 1.0, (n % 7) as f32]).collect();
        let rows: Vec<Row> =
            points.iter().map(|x| Row { features: x, label: truth(x), weight: 1.0 }).collect();
        for booster in boosters() {
            let forest = booster.fit(&rows, &BOOSTING).unwrap();
            forest.check(3).unwrap();
            for x in &points {
                assert!((forest.predict(x) - truth(x)).abs() < 0.05, "{} at {x:?}", booster.name());
            }
        }
    }

    #[test]
    fn each_back_end_follows_weights_where_no_feature_helps() {
        let row = |label, weight| Row { features: &[1.0, 2.0], label, weight };
        for booster in boosters() {
            let forest = booster.fit(&[row(1.0, 9.0), row(11.0, 1.0)], &BOOSTING).unwrap();
            assert!((forest.predict(&[0.0, 5.0]) - 2.0).abs() < 0.01, "{}", booster.name());
        }
    }

    #[test]
    fn the_feature_picks_the_back_end() {
        assert_eq!(BOOSTER.name() == "xgboost", cfg!(feature = "xgboost"));
    }
}
