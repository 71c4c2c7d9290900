//! The thread that keeps one worker connected and busy.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tune_measure::protocol::{self, CompilerSetup, Reply, Request, Settings};
use tune_measure::{ExecutorKind, Identity, Outcome, boot};
use tune_records::FailureKind;
use tune_target::{Target, TargetSpec};

use crate::link::{Broken, Link};
use crate::roster::{Agreement, Duty, Job, Roster, Standing, State, lock};
use crate::spec::DeviceSpec;
use crate::{slurm, ssh};

/// A login, or a container's start, may be silent this many times as long as a worker.
const GREETING_PATIENCE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long a failing device is tried. A board behind SSH may be rebooting.
const LOCAL_PATIENCE: Duration = Duration::from_secs(2);
const COMMAND_PATIENCE: Duration = Duration::from_secs(20);
const SSH_PATIENCE: Duration = Duration::from_secs(180);
/// How long a process may take to end when asked. `srun` must first tell Slurm to end its job.
const GRACE: Duration = Duration::from_millis(500);
const SRUN_GRACE: Duration = Duration::from_secs(3);
/// A program that ends this many newly started workers is what kills them.
const MOST_LOSSES: usize = 3;
/// A device that connects this often in a row, and finishes no job, is given up.
const MOST_FRUITLESS_JOINS: usize = 8;

/// Why a device stopped serving.
enum Fault {
    Link(Broken),
    /// It is not the device that the run needs.
    Unfit(String),
}

impl From<Broken> for Fault {
    fn from(broken: Broken) -> Fault {
        Fault::Link(broken)
    }
}

pub struct Keeper<'a> {
    roster: &'a Roster,
    position: usize,
    spec: DeviceSpec,
    /// Such as `device ssh://jetson`.
    name: String,
    has_joined: bool,
    /// Since when it has been away.
    failing_since: Option<Instant>,
    /// How often it has come back since it last finished a job.
    fruitless_joins: usize,
    /// The worker said that it was starting afresh, so losing the link is no news.
    is_restarting: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(roster: &'a Roster, position: usize, spec: DeviceSpec) -> Keeper<'a> {
        let noun = if matches!(roster.duty, Duty::Compile { .. }) { "compiler" } else { "device" };
        Keeper {
            name: format!("{noun} {spec}"),
            roster,
            position,
            spec,
            has_joined: false,
            failing_since: None,
            fruitless_joins: 0,
            is_restarting: false,
        }
    }

    pub fn run(mut self) {
        let Roster { options, closing, .. } = self.roster;
        if let (DeviceSpec::Ssh(host), Some(program)) = (&self.spec, &options.copy_worker)
            && let Err(cause) = self.roster.copies[&self.spec.to_string()]
                .get_or_init(|| host.install(program, options.worker_path.as_deref(), closing))
        {
            if !closing.load(Ordering::Relaxed) {
                self.give_up(&format!("cannot copy the worker: {cause:#}"));
            }
            return;
        }
        let patience = match self.spec {
            DeviceSpec::Local | DeviceSpec::Emulate => LOCAL_PATIENCE,
            DeviceSpec::Ssh(_) => options.reconnect_for.unwrap_or(SSH_PATIENCE),
            _ => options.reconnect_for.unwrap_or(COMMAND_PATIENCE),
        };
        loop {
            let Err(fault) = self.serve();
            let (cause, may_mend) = match fault {
                Fault::Link(Broken::Closing) => return,
                Fault::Link(Broken::Abandoned(cause)) => {
                    let name = &self.name;
                    return (options.notice)(&format!(
                        "{name} had stalled when the run ended: {cause}"
                    ));
                }
                _ if std::mem::take(&mut self.is_restarting) => continue,
                Fault::Link(Broken::Lost(cause)) => (self.with_advice(cause, false), true),
                Fault::Link(Broken::Mismatched(cause)) => (self.with_advice(cause, true), false),
                // A board that has rebooted may not have its GPU, or its clocks, yet.
                Fault::Unfit(cause) => (cause, self.has_joined),
            };
            let is_news = self.failing_since.is_none();
            let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
            if !may_mend || failing_for >= patience || self.fruitless_joins >= MOST_FRUITLESS_JOINS
            {
                return self.give_up(&cause);
            }
            self.stand(Standing::Down(format!("{}: {cause}", self.name)));
            if is_news && self.others_go_on() {
                (options.notice)(&format!("{} will be tried again: {cause}", self.name));
            }
            let retry = Instant::now() + failing_for.clamp(FIRST_PAUSE, LONGEST_PAUSE);
            if self.roster.wait_for(|_| (Instant::now() >= retry).then_some(())).is_none() {
                return;
            }
        }
    }

    fn stand(&self, standing: Standing) {
        self.roster.change(|state| state.standings[self.position] = standing);
    }

    /// Otherwise the caller gets this device's fault as an error, and needs no warning.
    fn others_go_on(&self) -> bool {
        let is_out =
            |standing: &Standing| matches!(standing, Standing::Down(_) | Standing::Gone(_));
        let state = lock(&self.roster.state);
        match state.agreement {
            // The host compiles for itself once no worker is left.
            _ if matches!(self.roster.duty, Duty::Compile { .. }) => true,
            Some(_) => state.standings.iter().any(|it| !matches!(it, Standing::Gone(_))),
            None => !state.standings.iter().all(is_out),
        }
    }

    fn give_up(&self, cause: &str) {
        self.stand(Standing::Gone(format!("{}: {cause}", self.name)));
        if self.others_go_on() {
            (self.roster.options.notice)(&format!("{} is left out: {cause}", self.name));
        }
    }

    fn with_advice(&self, cause: String, is_mismatched: bool) -> String {
        let machine = cause.split_once(ssh::NO_WORKER).map(|(_, rest)| rest.split(' ').nth(3));
        let advice = match &self.spec {
            DeviceSpec::Ssh(_) if is_mismatched || machine.is_some() => {
                ssh::install_advice(machine.flatten())
            }
            DeviceSpec::Ssh(host)
                if cause.contains("Permission denied") || cause.contains("Host key") =>
            {
                host.login_advice()
            }
            DeviceSpec::Slurm(_) | DeviceSpec::Exec(_) if !self.has_joined => {
                "The other machine needs this version of tune; `--worker-path PATH` says where it is"
                    .into()
            }
            _ => return cause,
        };
        format!("{cause}\n{advice}")
    }

    /// Connects, and does jobs until something breaks.
    fn serve(&mut self) -> Result<std::convert::Infallible, Fault> {
        let roster = self.roster;
        let (mut patience, grace) = match self.spec.has_queue() {
            true => (Duration::MAX, SRUN_GRACE),
            false => (GREETING_PATIENCE * roster.options.longest_silence, GRACE),
        };
        let command = self.spec.command(&roster.options, roster.demand());
        let mut link = Link::start(command, roster.closing.clone(), grace)?;
        loop {
            link.await_greeting(patience)?;
            self.is_restarting = false;
            patience = GREETING_PATIENCE * roster.options.longest_silence;
            self.join(&mut link)?;
            while !self.is_restarting {
                let job = roster.wait_for(|state| state.jobs.pop_front()).ok_or(Broken::Closing)?;
                self.work(&mut link, job)?;
            }
        }
    }

    fn ask(&mut self, link: &mut Link, request: &Request) -> Result<Reply, Broken> {
        let reply = match protocol::encode(request) {
            Ok(frame) => link.ask(frame, self.roster.options.longest_silence)?,
            Err(error) => Reply::Refused(error.to_string()),
        };
        let Reply::Fatal(outcome) = reply else { return Ok(reply) };
        self.is_restarting = true;
        Ok(Reply::Outcome(outcome))
    }

    /// The handshake.
    fn join(&mut self, link: &mut Link) -> Result<(), Fault> {
        match &self.roster.duty {
            Duty::Measure { target, executor } => self.open_device(link, target, *executor)?,
            Duty::Compile { setup, .. } => self.open_compiler(link, setup)?,
        }
        self.has_joined = true;
        self.fruitless_joins += usize::from(self.failing_since.take().is_some());
        self.stand(Standing::Ready);
        Ok(())
    }

    fn open_compiler(&mut self, link: &mut Link, setup: &CompilerSetup) -> Result<(), Fault> {
        let reply = self.ask(link, &Request::OpenCompiler(setup.clone()))?;
        self.is_restarting = false;
        match reply {
            Reply::Done => Ok(()),
            other => Err(refusal(other, "compiler")),
        }
    }

    fn open_device(
        &mut self,
        link: &mut Link,
        target: &TargetSpec,
        executor: ExecutorKind,
    ) -> Result<(), Fault> {
        let roster = self.roster;
        let reply = self.ask(link, &Request::Open(executor))?;
        self.is_restarting = false;
        let identity = match reply {
            Reply::Opened(identity) => identity,
            other => return Err(refusal(other, "driver")),
        };
        let agree = |state: &mut State| {
            Some((state.agreement.is_none(), self.agree(state, &identity, target, executor)?))
        };
        let (is_first, agreed) = roster.wait_for(agree).ok_or(Broken::Closing)?;
        let threads = agreed?.threads().unwrap_or(1);
        self.ask(link, &Request::Configure(Settings { threads, timing: roster.options.timing }))?;
        let thread_notice = match &self.spec {
            DeviceSpec::Slurm(words) if is_first && executor.times_host_threads() => {
                slurm::thread_notice(words, roster.demand(), identity.machine.cpu.threads, threads)
            }
            _ => None,
        };
        if !self.has_joined {
            for warning in identity.warnings.iter().chain(&thread_notice) {
                (roster.options.notice)(&format!("{}: {warning}", self.name));
            }
        }
        let is_here = self.spec.is_local() || identity.boot == boot();
        let times_a_cpu = executor.times_host_threads() && !identity.emulated;
        roster.change(|state| state.shares_this_cpu |= is_here && times_a_cpu);
        Ok(())
    }

    /// The first device in the user's order that answers sets the run's target and identity.
    /// Gives nothing while an earlier one still may.
    fn agree(
        &self,
        state: &mut State,
        identity: &Identity,
        target: &TargetSpec,
        executor: ExecutorKind,
    ) -> Option<Result<Target, Fault>> {
        if let Some(agreement) = &state.agreement {
            let difference = agreement.identity.difference(identity);
            return Some(
                difference.map_or_else(|| Ok(agreement.target.clone()), |it| Err(Fault::Unfit(it))),
            );
        }
        if state.standings[..self.position].contains(&Standing::Starting) {
            return None;
        }
        let resolved = target.resolve(&identity.machine).and_then(|target| {
            if !executor.takes_text() {
                identity.machine.check(&target)?;
            }
            let threads = self.roster.options.threads;
            Ok(threads.into_iter().fold(target, Target::with_threads))
        });
        let agreement = |target| Agreement { identity: identity.clone(), target };
        state.agreement = resolved.clone().ok().map(agreement);
        Some(resolved.map_err(|error| Fault::Unfit(error.to_string())))
    }

    /// A job whose worker is lost goes back to the front of the queue, for any device.
    fn work(&mut self, link: &mut Link, mut job: Job) -> Result<(), Broken> {
        if job.batch.is_cancelled.load(Ordering::Relaxed) {
            return Ok(());
        }
        job.update_goal();
        match self.attempt(link, &job) {
            Ok(reply) => {
                self.fruitless_joins = 0;
                job.finish(reply);
                Ok(())
            }
            Err(broken) => {
                // An older link may have died while idle, as all do when a network goes down.
                job.losses += usize::from(self.fruitless_joins > 0);
                match &broken {
                    Broken::Lost(cause) if job.losses >= MOST_LOSSES => {
                        let cause =
                            format!("{MOST_LOSSES} new workers were lost with it; last, {cause}");
                        job.finish(Ok(Reply::failed(FailureKind::Crashed.because(cause))));
                    }
                    _ => self.roster.change(|state| state.jobs.push_front(job)),
                }
                Err(broken)
            }
        }
    }

    fn attempt(&mut self, link: &mut Link, job: &Job) -> Result<Result<Reply, Outcome>, Broken> {
        let reply = self.ask(link, &job.request)?;
        let (Reply::Undefined, Some(subject)) = (&reply, &job.batch.subject) else {
            return Ok(Ok(reply));
        };
        match self.ask(link, &subject.definition)? {
            Reply::Done => self.ask(link, &job.request).map(Ok),
            Reply::Outcome(outcome) => Ok(Err(outcome)),
            other => Ok(Ok(other)),
        }
    }
}

/// Why a worker could not open its `part`.
fn refusal(reply: Reply, part: &str) -> Fault {
    match reply {
        Reply::Refused(cause) => Fault::Unfit(cause),
        Reply::Outcome(outcome) => Fault::Unfit(format!("its {part} {outcome}")),
        _ => Broken::Lost("it does not follow the protocol".into()).into(),
    }
}
