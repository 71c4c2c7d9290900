//! Ends a run whose time is up during a step that cannot be asked to stop, such as reading a huge
//! model or compiling one huge kernel.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tune_files::{Error, Result};
use tune_search::Stop;
use tune_toolchain::prepare_to_exit;
use tune_tuning::{Standing, Summary};

use super::summary;
use crate::output::{self, Output};

/// A run that can stop by itself has done so by this long after its last trial had to end.
const MARGIN: Duration = Duration::from_millis(1500);

/// What the run would say if it ended now.
#[derive(Default)]
struct Ending {
    standing: Option<Standing>,
    log: PathBuf,
    next_command: String,
    is_called_off: bool,
}

/// Watches the clock until it is called off.
#[derive(Clone, Default)]
pub struct Deadline(Arc<Mutex<Ending>>);

impl Deadline {
    pub fn watch(started: Instant, time: Option<Duration>, output: &Output) -> Result<Deadline> {
        let deadline = Deadline::default();
        let Some(time) = time else { return Ok(deadline) };
        let (watched, output) = (deadline.clone(), Output { json: output.json });
        let watch = move || {
            std::thread::sleep(time.saturating_add(MARGIN).saturating_sub(started.elapsed()));
            watched.change(|ending| ending.end(started, &output));
        };
        std::thread::Builder::new().name("deadline".into()).spawn(watch).map_err(Error::failed)?;
        Ok(deadline)
    }

    pub fn describe(&self, log: PathBuf, next_command: String) {
        self.change(|ending| (ending.log, ending.next_command) = (log, next_command));
    }

    pub fn advanced(&self, standing: &Standing) {
        self.change(|ending| ending.standing = Some(standing.clone()));
    }

    pub fn call_off(&self) {
        self.change(|ending| ending.is_called_off = true);
    }

    fn change(&self, change: impl FnOnce(&mut Ending)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Ending {
    fn end(&mut self, started: Instant, output: &Output) {
        if self.is_called_off {
            return;
        }
        prepare_to_exit();
        let Some(standing) = self.standing.take() else {
            output::note("error: --time ran out before the input and the logs had been read");
            std::process::exit(crate::FAILED.into());
        };
        output::warn("the time ran out during a slow step, which was abandoned");
        let standing = Standing { elapsed: started.elapsed(), ..standing };
        let ended = Summary {
            standing,
            stop: Stop::Deadline,
            comparison: None,
            failures: Default::default(),
        };
        let text = summary::text(&ended, &self.log, &self.next_command);
        let printed = output.result(&summary::json(&ended, &self.log), text);
        std::process::exit(printed.map_or(crate::FAILED.into(), |()| 0));
    }
}
