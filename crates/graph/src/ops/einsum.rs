//! Einstein sums, contracted in pairs where that saves work.

use std::collections::BTreeMap;

use tune_ir::{ReduceOp, Size};

use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, broadcast_shape, check_shape, ensure, invalid};

/// Bounds the depth of an Einstein sum's expression.
const MAX_FACTORS: usize = 32;
/// Every order of this many factors is tried, of which there are 180. More are paired greedily.
const MAX_SEARCHED_FACTORS: usize = 5;

/// An axis of an Einstein sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that an ellipsis stands for, counted up to -1.
    Batch(i64),
    Letter(char),
}

/// The axes of a factor or of a result.
type Term = Vec<Label>;

struct Equation {
    inputs: Vec<Term>,
    output: Term,
    extents: BTreeMap<Label, Size>,
}

/// Two factors leave the list, and their contraction joins its end.
struct Pairing {
    /// In rising order.
    factors: [usize; 2],
    result: Term,
    multiplies: f64,
}

impl Graph {
    /// NumPy's `einsum`.
    pub fn einsum(&mut self, equation: &str, operands: &[View]) -> Result<View> {
        let equation = Equation::parse(equation, operands)?;
        let mut factors: Vec<(Term, View)> =
            equation.inputs.iter().cloned().zip(operands.iter().cloned()).collect();
        for Pairing { factors: [left, right], result, .. } in equation.pairings(operands) {
            self.mark_revised();
            let (right, left) = (factors.remove(right), factors.remove(left));
            let product = self.contract(&[left, right], &result)?;
            factors.push((result, product));
        }
        self.contract(&factors, &equation.output)
    }

    /// One nest of loops, which sums over the axes that `result` lacks.
    fn contract(&mut self, factors: &[(Term, View)], result: &[Label]) -> Result<View> {
        let extents = extents(factors.iter().map(|(term, view)| (term, view)))?;
        let summed = extents.keys().filter(|label| !result.contains(label));
        let order: Vec<&Label> = result.iter().chain(summed).collect();
        let all: Vec<Size> =
            order.iter().map(|label| *extents.get(label).unwrap_or(&Size::ONE)).collect();
        let (shape, reduced) = all.split_at(result.len());
        self.add(Loops::anchor(shape, ReduceOp::Sum, reduced, Order::Logical), |at| {
            let index: BTreeMap<&Label, &Index> = order.iter().copied().zip(at).collect();
            let elements = factors.iter().map(|(term, view)| {
                view.at(&term.iter().map(|label| index[label].clone()).collect::<Vec<_>>())
            });
            elements.reduce(|left, right| left * right).expect("an equation has a term")
        })
    }
}

impl Equation {
    fn parse(text: &str, operands: &[View]) -> Result<Equation> {
        let text: String = text.split_whitespace().collect::<String>().replace("...", ".");
        let (terms, output) = text.split_once("->").map_or((&*text, None), |(a, b)| (a, Some(b)));
        let mismatch = || invalid!("the equation `{text}` does not fit its operands");
        if terms.split(',').count() != operands.len() {
            return Err(mismatch());
        }
        ensure!(operands.len() <= MAX_FACTORS, "over {MAX_FACTORS} operands are not supported");
        let read = |(term, operand): (&str, &View)| {
            let labels = labels(term, (operand.rank() + 1).saturating_sub(term.chars().count()));
            if labels.len() == operand.rank() { Ok(labels) } else { Err(mismatch()) }
        };
        let inputs = terms.split(',').zip(operands).map(read).collect::<Result<Vec<_>>>()?;
        let extents = extents(inputs.iter().zip(operands))?;

        let is_batch = |label: &Label| matches!(label, Label::Batch(_));
        let uses = |label: &Label| inputs.iter().flatten().filter(|each| *each == label).count();
        let known = || extents.keys().copied();
        let output = match output {
            Some(output) => labels(output, known().filter(is_batch).count()),
            None => known().filter(|label| is_batch(label) || uses(label) == 1).collect(),
        };
        ensure!(
            known().filter(|label| output.contains(label)).count() == output.len(),
            "the output of `{text}` repeats or invents an axis"
        );
        Ok(Equation { inputs, output, extents })
    }

    /// The contractions before the last. There are none if one nest multiplies no more often.
    fn pairings(&self, operands: &[View]) -> Vec<Pairing> {
        // An axis of extent 1 is broadcast, and ties its factor to no other.
        let varying = |(term, operand): (&Term, &View)| {
            let axes = term.iter().zip(operand.shape());
            axes.filter(|(_, extent)| **extent != 1).map(|(label, _)| *label).collect()
        };
        let terms: Vec<Term> = self.inputs.iter().zip(operands).map(varying).collect();
        let at_once = self.size(self.extents.keys()) * (terms.len() - 1) as f64;
        let (multiplies, pairings) = self.cheapest(&terms);
        if multiplies < at_once { pairings } else { Vec::new() }
    }

    /// The pairings that leave two factors, and the multiplies of those and of the last.
    fn cheapest(&self, terms: &[Term]) -> (f64, Vec<Pairing>) {
        if terms.len() <= 2 {
            return (self.size(&distinct(terms.iter().flatten())), Vec::new());
        }
        let pairs = (0..terms.len()).flat_map(|right| (0..right).map(move |left| [left, right]));
        let mut choices: Vec<Pairing> = pairs.filter_map(|pair| self.pair(terms, pair)).collect();
        if terms.len() > MAX_SEARCHED_FACTORS {
            let growth = |pairing: &Pairing| {
                let [left, right] = pairing.factors.map(|factor| self.size(&terms[factor]));
                self.size(&pairing.result) - left - right
            };
            choices.sort_by(|a, b| growth(a).total_cmp(&growth(b)));
            choices.truncate(1);
        }
        let plans = choices.into_iter().map(|first| {
            let rest = others(terms, first.factors).chain([&first.result]).cloned();
            let (later, mut pairings) = self.cheapest(&rest.collect::<Vec<_>>());
            let multiplies = first.multiplies + later;
            pairings.insert(0, first);
            (multiplies, pairings)
        });
        plans.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, Vec::new()))
    }

    /// `None` if no tensor can hold the result.
    fn pair(&self, terms: &[Term], factors: [usize; 2]) -> Option<Pairing> {
        let mut result = distinct(factors.iter().flat_map(|factor| &terms[*factor]));
        let multiplies = self.size(&result);
        result.retain(|label| {
            others(terms, factors).chain([&self.output]).any(|term| term.contains(label))
        });
        check_shape(&result.iter().map(|label| self.extents[label]).collect::<Vec<_>>()).ok()?;
        Some(Pairing { factors, result, multiplies })
    }

    fn size<'a>(&self, labels: impl IntoIterator<Item = &'a Label>) -> f64 {
        labels.into_iter().map(|label| self.extents[label].bound() as f64).product()
    }
}

fn others(terms: &[Term], pair: [usize; 2]) -> impl Iterator<Item = &Term> {
    terms.iter().enumerate().filter(move |(number, _)| !pair.contains(number)).map(|(_, term)| term)
}

/// Each label once, in the order of first appearance.
fn distinct<'a>(labels: impl Iterator<Item = &'a Label>) -> Term {
    let mut found = Vec::new();
    for label in labels {
        if !found.contains(label) {
            found.push(*label);
        }
    }
    found
}

/// The extent that each label has in these factors, after broadcasting.
fn extents<'a>(
    factors: impl Iterator<Item = (&'a Term, &'a View)>,
) -> Result<BTreeMap<Label, Size>> {
    let mut extents = BTreeMap::new();
    for (label, extent) in factors.flat_map(|(term, view)| term.iter().zip(view.shape())) {
        let known = extents.entry(*label).or_insert(Size::ONE);
        *known = broadcast_shape(&[&[*known], &[*extent]])?[0];
    }
    Ok(extents)
}

/// The axes of a term in which `.` stands for `batch` of them.
fn labels(term: &str, batch: usize) -> Term {
    let expand = |letter| match letter {
        '.' => (-(batch as i64)..0).map(Label::Batch).collect(),
        _ => vec![Label::Letter(letter)],
    };
    term.chars().flat_map(expand).collect()
}
