//! Gradient-boosted regression trees.
//!
//! A back end only fits. Its trees are copied into a [`Forest`], so predictions cost the same and
//! model files are the same whichever back end is compiled in.

mod booster;
mod forest;
mod forust;
#[cfg(feature = "xgboost")]
mod xgboost;

pub use booster::{Booster, Boosting, FitError, Row};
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
