//! What the printers of CUDA C and of WGSL share.

mod text;

use tune_ir::CompareOp;
use tune_schedule::{Atom, Index, Program, Var, index_of};

pub use self::text::{Level, Text};

pub const AXES: [&str; 3] = ["x", "y", "z"];
const MAX_NAME_LENGTH: usize = 24;

/// Users' text as lower-case words and a number, which no keyword, built-in or macro is.
pub fn identifier(text: &str, number: usize) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
    name.truncate(MAX_NAME_LENGTH);
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "t" };
    format!("{start}{}_{number}", name.trim_end_matches('_'))
}

/// Terms go from the outermost loop's inwards, as a person would write them. `loops` has the
/// enclosing variables. A factor of 1 is left out, unless it `widens` the sum.
pub fn sum(
    index: &Index,
    loops: &[(Var, String)],
    widens: bool,
    literal: impl Fn(i64) -> Text,
    atom: impl Fn(&Atom) -> Text,
) -> Text {
    let depth =
        |atom: &Atom| loops.iter().rposition(|(var, _)| atom.any_var(&mut |used| used == *var));
    let mut terms: Vec<_> = index.terms().iter().collect();
    terms.sort_by_key(|(atom, factor)| (*factor < 0, depth(atom), -factor.abs()));
    let terms = terms.into_iter().map(|(each, factor)| match factor.abs() {
        1 if !widens => (atom(each), *factor),
        size => (atom(each).infix("*", Level::Product, &literal(size)), *factor),
    });
    let constant = (index.constant != 0).then(|| (literal(index.constant.abs()), index.constant));
    let sum = terms.chain(constant).fold(None, |sum: Option<Text>, (term, sign)| {
        Some(match sum {
            None if sign < 0 => term.prefixed("-"),
            None => term,
            Some(sum) => sum.infix(if sign < 0 { "-" } else { "+" }, Level::Sum, &term),
        })
    });
    sum.unwrap_or_else(|| literal(0))
}

/// Whether `condition` is not negative, with each term on the side where it is positive.
pub fn test(condition: &Index, mut print: impl FnMut(&Index) -> Text) -> Text {
    let (positive, rest) = condition.partition(|_, factor| factor > 0);
    let taken = rest * -1;
    let (op, left, right) = match positive.terms().is_empty() {
        true => (CompareOp::Lt, taken.clone() + -taken.constant, Index::from(1 - taken.constant)),
        false => (CompareOp::Ge, positive, taken),
    };
    print(&left).infix(op.symbol(), Level::Comparison, &print(&right))
}

/// The value of a variable whose blocks are only those that have work, unless that is `counter`.
pub fn value_of_pass(
    program: &Program,
    var: Var,
    counter: &str,
    mut print: impl FnMut(&Index) -> Text,
) -> Option<String> {
    let inner = program.digits(var).get(1..).filter(|inner| !inner.is_empty())?;
    let (mut rest, mut low, mut stride) = (counter.to_owned(), String::new(), 1);
    for digit in inner.iter().rev() {
        let passes = print(&index_of(digit.passes));
        low += &format!(" + {rest} % ({passes}) * {stride}");
        rest += &format!(" / ({passes})");
        stride *= digit.extent;
    }
    Some(format!("{rest} * {stride}{low}"))
}

/// Those of `helpers` that the kernels need. They lie between blank lines, each after those that it uses.
pub fn helpers_used_by(kernels: &str, helpers: &str, name_of: fn(&str) -> &str) -> String {
    let mut used = String::new();
    for helper in helpers.trim_end().rsplit("\n\n") {
        let name = name_of(helper);
        let calls =
            |text: &str| ["<", "("].iter().any(|next| text.contains(&format!("{name}{next}")));
        if calls(kernels) || calls(&used) {
            used = format!("{helper}\n\n{used}");
        }
    }
    used
}
