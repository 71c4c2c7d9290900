//! The embedded back end: XGBoost's algorithm, in Rust.

use forust_ml::objective::ObjectiveType;
use forust_ml::{GradientBooster, Matrix};

use super::booster::{Booster, Boosting, FitError, Row};
use super::forest::{Forest, Node};

pub struct Forust;

impl Booster for Forust {
    fn name(&self) -> &'static str {
        "forust"
    }

    fn fit(&self, rows: &[Row<'_>], boosting: &Boosting) -> Result<Forest, FitError> {
        let width = rows[0].features.len();
        let column = |feature| rows.iter().map(move |row: &Row| f64::from(row.features[feature]));
        let columns: Vec<f64> = (0..width).flat_map(column).collect();
        let labels: Vec<f64> = rows.iter().map(|row| row.label.into()).collect();
        let weights: Vec<f64> = rows.iter().map(|row| row.weight.into()).collect();

        let mut booster = GradientBooster::default()
            .set_objective_type(ObjectiveType::SquaredLoss)
            .set_initialize_base_score(false)
            .set_base_score(0.0)
            .set_allow_missing_splits(false)
            .set_parallel(false)
            .set_iterations(boosting.trees)
            .set_max_depth(boosting.depth)
            .set_learning_rate(boosting.learning_rate)
            .set_min_leaf_weight(boosting.leaf_weight)
            .set_colsample_bytree(boosting.feature_share.into())
            .set_nbins(boosting.bins)
            .set_seed(boosting.seed);
        let matrix = Matrix::new(&columns, rows.len(), width);
        booster.fit(&matrix, &labels, &weights, None).map_err(FitError::new)?;

        let mut forest = Forest::new(boosting.depth);
        for tree in &booster.trees {
            forest.push(|id| match &tree.nodes[id] {
                node if node.is_leaf => Node::Leaf(node.weight_value),
                node => Node::Split {
                    feature: node.split_feature,
                    threshold: node.split_value as f32,
                    left: node.left_child,
                    right: node.right_child,
                },
            });
        }
        Ok(forest)
    }
}
