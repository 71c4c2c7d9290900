//! A task with its target and its steps, which means the same whatever the rules become.

use std::fmt;
use std::fs;

use anyhow::{Context, Result};
use tune_ir::Task;
use tune_schedule::State;
use tune_target::Target;

use crate::environment::{files_in, repository};

/// A `.case` file is a task in the `.tasks` format, a line that starts with `target`, and then one
/// step a line as in the log. Lines that start with `#` are comments.
#[derive(Clone, Debug)]
pub struct Case {
    /// The file's name without its extension, or the seed that it was drawn from.
    pub name: String,
    pub task: Task,
    pub target: Target,
    pub state: State,
}

impl Case {
    pub fn new(name: impl Into<String>, task: &Task, target: &Target, state: State) -> Case {
        Case { name: name.into(), task: task.clone(), target: target.clone(), state }
    }

    fn parse(name: &str, text: &str) -> Result<Case> {
        let (task_text, rest) = text.split_once("\ntarget ").context("no line names a target")?;
        let task: Task = task_text.parse()?;
        let mut lines = (task_text.split('\n').count() + 1..).zip(rest.lines());
        let target = lines.next().context("the target is empty")?.1.parse()?;
        let mut state = State::new(&task);
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let place = || format!("line {number}");
            state.apply(serde_json::from_str(line).with_context(place)?).with_context(place)?;
        }
        Ok(Case { name: name.into(), task, target, state })
    }

    /// Runs `check`. If that panics, as the compiler may too, the case is printed as its file.
    pub fn check<T>(&self, check: impl FnOnce(&Case) -> T) -> T {
        struct PrintOnPanic<'a>(&'a Case);

        impl Drop for PrintOnPanic<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    eprintln!("# To keep this case, save it as regressions/NAME.case.\n{}", self.0);
                }
            }
        }

        let _guard = PrintOnPanic(self);
        check(self)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}\n{}\ntarget {}", self.name, self.task, self.target)?;
        let line = |step| writeln!(f, "{}", serde_json::json!(step));
        self.state.steps().iter().try_for_each(line)
    }
}

/// The `.case` files in a folder of this repository, by name.
pub fn cases(folder: &str) -> Vec<Case> {
    let files = files_in(&repository(folder), ".case");
    let cases = files.iter().map(|file| {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let text = fs::read_to_string(file).map_err(anyhow::Error::from);
        text.and_then(|text| Case::parse(&name, &text))
            .unwrap_or_else(|error| panic!("{}: {error:#}", file.display()))
    });
    cases.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_task;

    const TEXT: &str = r#"task copy  input x: float32[8]
        output y[i: 8] = x[i]

target llvm -mcpu=core-avx2 -num-cores=3
# Two vectors.
["SP", 1, 0, 8, [4], 1]
["AN", 1, 1, 2]
"#;

    #[test]
    fn a_printed_case_reads_back() {
        let written = Case::parse("written", TEXT).unwrap();
        assert_eq!(written.state.steps().len(), 2);
        let gpu = "nvidia/jetson-agx-xavier".parse().unwrap();
        let random = (0..50).map(random_task).map(|it| Case::new("", &it, &gpu, State::new(&it)));
        for case in random.chain([written]) {
            let read = Case::parse("", &case.to_string()).unwrap();
            assert_eq!(read.task.identity(), case.task.identity());
            assert_eq!((read.target, read.state.steps()), (case.target, case.state.steps()));
        }
    }

    #[test]
    fn a_step_that_does_not_apply_is_named_by_its_line() {
        let error = Case::parse("", &TEXT.replace("1, 1, 2", "1, 9, 2")).unwrap_err();
        assert!(format!("{error:#}").starts_with("line 7: "), "{error:#}");
    }
}
