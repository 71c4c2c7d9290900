//! What a worker asks of `srun`, as a job of its own or as one step of the user's job.

use std::process::Command;

/// Starts of the options by which the user says how many CPUs, how much memory and which GPUs.
const CPU_OPTIONS: &[&str] = &["-c", "--cpus-per-", "--mincpus", "--exclusive", "--whole"];
const MEMORY_OPTIONS: &[&str] = &["--mem=", "--mem-per-"];
const GPU_OPTIONS: &[&str] = &["-G", "--gpus", "--gres=", "--tres-per-task"];

/// `srun` reads these as options, and they would change or divert the worker's streams.
const STREAM_VARIABLES: [&str; 4] =
    ["SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"];
/// `salloc` sets these, and they would make each step ask for all the job's GPUs.
const JOB_GPU_VARIABLES: [&str; 2] = ["SLURM_GPUS", "SLURM_GPUS_PER_NODE"];

/// What each worker does with its part of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// With the threads that the user named.
    TimeCpu(Option<usize>),
    TimeGpu,
    Compile,
}

/// What Slurm's workers of one pool need.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub work: Work,
    pub workers: usize,
}

/// The job that `tune` runs in, as `salloc` and `sbatch` describe it.
struct Allocation {
    cpus_of_nodes: Vec<usize>,
}

impl Allocation {
    fn current() -> Option<Allocation> {
        std::env::var_os("SLURM_JOB_ID")?;
        Some(Allocation::new(&std::env::var("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default()))
    }

    /// Reads a list such as `72(x2),36`.
    fn new(cpus_per_node: &str) -> Allocation {
        let nodes = |part: &str| {
            let (cpus, count) = part.trim_end_matches(')').split_once("(x").unwrap_or((part, "1"));
            Some(vec![cpus.parse::<u16>().ok()?.into(); count.parse::<u16>().ok()?.into()])
        };
        Allocation { cpus_of_nodes: cpus_per_node.split(',').filter_map(nodes).flatten().collect() }
    }

    /// The most CPUs that every worker can have on one node.
    fn share(&self, workers: usize) -> Option<usize> {
        let places = |cpus: usize| self.cpus_of_nodes.iter().map(|node| node / cpus).sum::<usize>();
        (1..=*self.cpus_of_nodes.iter().max()?).rfind(|cpus| places(*cpus) >= workers)
    }
}

fn names(words: &[String], options: &[&str]) -> bool {
    words.iter().any(|word| options.iter().any(|it| format!("{word}=").starts_with(it)))
}

fn names_cpus(words: &[String]) -> bool {
    names(words, CPU_OPTIONS) || std::env::var_os("SRUN_CPUS_PER_TASK").is_some()
}

/// `srun` with all its options. The user's `words` come after ours, and so override them.
pub fn srun(words: &[String], demand: Demand) -> Command {
    let allocation = match names(words, &["--jobid"]) {
        true => Some(Allocation::new("")),
        false => Allocation::current(),
    };
    let mut command = Command::new("srun");
    command.arg("--job-name=tune").args(resources(words, demand, allocation.as_ref()));
    command.args(words).args(["--unbuffered", "--ntasks=1", "--"]);
    let job_gpus = JOB_GPU_VARIABLES.iter().filter(|_| allocation.is_some() && demand.workers > 1);
    for variable in STREAM_VARIABLES.iter().chain(job_gpus) {
        command.env_remove(variable);
    }
    command
}

/// Unless it asks for less, a step takes all the job's CPUs, memory and GPUs on its node.
fn resources(words: &[String], demand: Demand, allocation: Option<&Allocation>) -> Vec<String> {
    let cpus = match demand.work {
        _ if names_cpus(words) => None,
        Work::TimeCpu(threads) => threads.or_else(|| allocation?.share(demand.workers)),
        Work::TimeGpu | Work::Compile => None,
    };
    let gpus = match demand.work {
        _ if names(words, GPU_OPTIONS) => None,
        Work::TimeGpu => (demand.workers > 1).then_some("--gres=gpu:1"),
        Work::TimeCpu(_) | Work::Compile => Some("--gres=none"),
    };
    let is_alone_on_cpus = demand.workers == 1 && matches!(demand.work, Work::TimeCpu(None));
    let exact = (!is_alone_on_cpus && !names(words, &["--whole"])).then_some("--exact");
    // A step with 0 may use the job's memory, and takes none of it from other steps.
    let memory = (!names(words, MEMORY_OPTIONS)).then_some("--mem=0");
    let of_step = allocation.map(|_| [Some("--nodes=1"), exact, memory, gpus]);
    let of_step = of_step.into_iter().flatten().flatten().map(String::from);
    of_step.chain(cpus.map(|cpus| format!("--cpus-per-task={cpus}"))).collect()
}

/// What to tell a user whose kernels get threads that they did not choose, or too few cores.
pub fn thread_notice(
    words: &[String],
    demand: Demand,
    cores: usize,
    threads: usize,
) -> Option<String> {
    let is_unchosen = demand.work == Work::TimeCpu(None) && !names_cpus(words);
    (is_unchosen || threads > cores).then(|| {
        format!(
            "Slurm gave it {cores} core(s), and kernels run on {threads} thread(s); \
             `slurm:--cpus-per-task=N` asks for N CPUs"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(words: &str, work: Work, workers: usize, nodes: Option<&str>) -> String {
        let (words, allocation) = (shlex::split(words).unwrap(), nodes.map(Allocation::new));
        resources(&words, Demand { work, workers }, allocation.as_ref()).join(" ")
    }

    #[test]
    fn a_job_asks_for_the_threads_that_were_named() {
        assert_eq!(asked("", Work::TimeCpu(Some(8)), 2, None), "--cpus-per-task=8");
        assert_eq!(asked("-c16", Work::TimeCpu(Some(8)), 2, None), "");
        assert_eq!(asked("", Work::TimeGpu, 2, None), "");
    }

    #[test]
    fn a_step_asks_for_its_share_of_what_the_user_left_open() {
        let step = |words, work, workers| asked(words, work, workers, Some("72(x2),36"));
        assert_eq!(
            step("", Work::TimeCpu(None), 4),
            "--nodes=1 --exact --mem=0 --gres=none --cpus-per-task=36"
        );
        assert!(step("", Work::TimeCpu(None), 6).ends_with("--cpus-per-task=24"));
        assert_eq!(step("", Work::TimeGpu, 4), "--nodes=1 --exact --mem=0 --gres=gpu:1");
        assert_eq!(step("--mem 1G --gres gpu:a100:1", Work::TimeGpu, 4), "--nodes=1 --exact");
        assert_eq!(step("", Work::Compile, 64), "--nodes=1 --exact --mem=0 --gres=none");
    }
}
