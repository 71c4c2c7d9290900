//! The text of one function, in which an instruction that is already there is not printed again.

use std::collections::HashMap;
use std::fmt::{Arguments, Write};
use std::rc::Rc;

/// An operand: a register's name, or a constant.
pub(super) type Name = Rc<str>;

/// A loop's body or a branch: everything in it is dominated by its start.
#[derive(Default)]
struct Scope {
    /// Goes before `body`, and takes what deeper scopes hoist.
    head: String,
    body: String,
    hoisted: HashMap<String, Name>,
    computed: HashMap<String, Name>,
}

pub(super) struct Function {
    scopes: Vec<Scope>,
    names: usize,
}

impl Default for Function {
    fn default() -> Function {
        Function { scopes: vec![Scope::default()], names: 0 }
    }
}

impl Function {
    /// A number that no register or label has.
    pub fn unique(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn current(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the outermost scope stays")
    }

    pub fn line(&mut self, line: Arguments<'_>) {
        let _ = writeln!(self.current().body, "  {line}");
    }

    /// Ends the current block with a jump to a new one.
    pub fn continue_in(&mut self, label: Arguments<'_>) {
        let _ = writeln!(self.current().body, "  br label %{label}\n{label}:");
    }

    /// Starts a block after one that has ended.
    pub fn label(&mut self, label: Arguments<'_>) {
        let _ = writeln!(self.current().body, "{label}:");
    }

    /// The result of an instruction that depends on its text alone.
    pub fn compute(&mut self, instruction: String) -> Name {
        self.compute_as(instruction, None)
    }

    /// The result of an instruction that depends on its text and on a version of memory.
    pub fn compute_as(&mut self, mut instruction: String, version: Option<usize>) -> Name {
        let length = instruction.len();
        if let Some(version) = version {
            let _ = write!(instruction, ";{version}");
        }
        if let Some(known) =
            self.scopes.iter().rev().find_map(|scope| scope.computed.get(&instruction))
        {
            return known.clone();
        }
        let name: Name = format!("%v{}", self.unique()).into();
        self.line(format_args!("{name} = {}", &instruction[..length]));
        self.current().computed.insert(instruction, name.clone());
        name
    }

    /// Like [`Function::compute`], at the start of an enclosing scope. The operands must be
    /// hoisted too, and no deeper.
    pub fn hoist(&mut self, depth: usize, instruction: String) -> Name {
        if let Some(known) = self.scopes[depth].hoisted.get(&instruction) {
            return known.clone();
        }
        let name: Name = format!("%v{}", self.unique()).into();
        let _ = writeln!(self.scopes[depth].head, "  {name} = {instruction}");
        self.scopes[depth].hoisted.insert(instruction, name.clone());
        name
    }

    /// The place of the next line.
    pub fn mark(&mut self) -> usize {
        self.current().body.len()
    }

    /// Puts each instruction since `mark` as early as its operands allow, unless there are branches.
    pub fn order_by_depth(&mut self, mark: usize) {
        let body = &mut self.current().body;
        let (mut depths, mut lines) = (HashMap::new(), Vec::new());
        for line in body[mark..].split_inclusive('\n') {
            let Some((name, instruction)) = line.trim_start().split_once(" = ") else { return };
            let operands =
                instruction.split([' ', ',', ')', '\n']).filter_map(|word| depths.get(word));
            let depth = operands.max().map_or(0, |deepest| deepest + 1);
            depths.insert(name, depth);
            lines.push((depth, line));
        }
        lines.sort_by_key(|(depth, _)| *depth);
        let ordered: String = lines.into_iter().map(|(_, line)| line).collect();
        body.replace_range(mark.., &ordered);
    }

    pub fn enter(&mut self) {
        self.scopes.push(Scope::default());
    }

    /// `phis` go before all that the scope holds.
    pub fn leave(&mut self, phis: String) {
        let Scope { head, body, .. } = self.scopes.pop().expect("a scope was entered");
        self.current().body.extend([phis, head, body]);
    }

    pub fn finish(mut self) -> String {
        let Scope { head, body, .. } = std::mem::take(self.current());
        head + &body
    }
}
