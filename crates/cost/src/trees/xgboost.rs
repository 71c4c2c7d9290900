//! XGBoost itself, through xgboost-rs.

use std::collections::BTreeMap;

use xgboost_rs::DMatrix;

use super::booster::{Booster, Boosting, FitError, Row};
use super::forest::{Forest, Node};

pub struct XgBoost;

impl Booster for XgBoost {
    fn name(&self) -> &'static str {
        "xgboost"
    }

    fn fit(&self, rows: &[Row<'_>], boosting: &Boosting) -> Result<Forest, FitError> {
        let dump = train(rows, boosting).map_err(FitError::new)?;
        let mut trees: Vec<BTreeMap<usize, Node>> = Vec::new();
        for line in dump.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let unknown = || FitError::new(format!("XGBoost printed the unknown node `{line}`"));
            let (id, node) = parse_node(line).ok_or_else(unknown)?;
            if id == 0 {
                trees.push(BTreeMap::new());
            }
            trees.last_mut().ok_or_else(unknown)?.insert(id, node);
        }
        let mut forest = Forest::new(boosting.depth);
        for tree in &trees {
            forest.push(|id| tree[&id]);
        }
        Ok(forest)
    }
}

/// Returns the trees as text, one node a line.
fn train(rows: &[Row<'_>], boosting: &Boosting) -> xgboost_rs::XGBResult<String> {
    // xgboost-rs takes a zero for a missing value. The number just below it splits alike.
    let present = |value: &f32| if *value == 0.0 { -f32::MIN_POSITIVE } else { *value };
    let features: Vec<f32> = rows.iter().flat_map(|row| row.features).map(present).collect();
    let mut matrix = DMatrix::from_dense(&features, rows.len())?;
    matrix.set_labels(&rows.iter().map(|row| row.label).collect::<Vec<_>>())?;
    matrix.set_weights(&rows.iter().map(|row| row.weight).collect::<Vec<_>>())?;
    let parameters = [
        ("objective", "reg:squarederror".to_owned()),
        ("tree_method", "hist".to_owned()),
        ("base_score", "0".to_owned()),
        ("nthread", "1".to_owned()),
        ("verbosity", "0".to_owned()),
        ("max_depth", boosting.depth.to_string()),
        ("eta", boosting.learning_rate.to_string()),
        ("min_child_weight", boosting.leaf_weight.to_string()),
        ("colsample_bytree", boosting.feature_share.to_string()),
        ("max_bin", boosting.bins.to_string()),
        ("seed", (boosting.seed as u32).to_string()),
    ];
    let parameters = parameters.map(|(name, value)| (name.to_owned(), value)).into();
    let mut booster = xgboost_rs::Booster::new_with_json_config(&[&matrix], parameters)?;
    for round in 0..boosting.trees {
        booster.update(&matrix, round as i32)?;
    }
    booster.dump_model(false, None)
}

/// Reads `3:leaf=0.25` or `0:[f2<1.5] yes=1,no=2,missing=1`.
fn parse_node(line: &str) -> Option<(usize, Node)> {
    let (id, body) = line.split_once(':')?;
    if let Some(value) = body.strip_prefix("leaf=") {
        return Some((id.parse().ok()?, Node::Leaf(value.parse().ok()?)));
    }
    let (feature, rest) = body.strip_prefix("[f")?.split_once('<')?;
    let (threshold, rest) = rest.split_once("] yes=")?;
    let (left, rest) = rest.split_once(",no=")?;
    let node = Node::Split {
        feature: feature.parse().ok()?,
        threshold: threshold.parse().ok()?,
        left: left.parse().ok()?,
        right: rest.split(',').next()?.parse().ok()?,
    };
    Some((id.parse().ok()?, node))
}
