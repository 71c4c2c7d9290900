//! The cores that this process may use, from the files in which Linux describes them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::hardware::Topology;
use crate::linux::{field, read};

pub(crate) const CPUS: &str = "/sys/devices/system/cpu";

/// Like cores differ by less than this, as those that a processor favours for its highest clock do.
const LEAST_LIKE_SPEED: f64 = 0.85;

fn allowed_cpus() -> String {
    field(&read("/proc/self/status"), "Cpus_allowed_list").unwrap_or_default().to_owned()
}

pub(crate) fn topology() -> Topology {
    topology_among(Path::new(CPUS), &allowed_cpus())
}

/// Linux gives Arm's and Intel's unlike cores a capacity. Without one, the highest clock stands in.
fn topology_among(cpus: &Path, allowed: &str) -> Topology {
    let folders: Vec<PathBuf> =
        numbers(allowed).map(|cpu| cpus.join(format!("cpu{cpu}"))).collect();
    let slowest = |file: &str| {
        let speeds = || {
            folders
                .iter()
                .filter_map(|it| read(it.join(file)).parse::<f64>().ok().filter(|it| *it > 0.0))
        };
        Some(speeds().reduce(f64::min)? / speeds().reduce(f64::max)?)
            .filter(|share| *share < LEAST_LIKE_SPEED)
    };
    let names =
        folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.file_name());
    let nodes: BTreeSet<_> =
        names.filter(|name| name.as_encoded_bytes().starts_with(b"node")).collect();
    Topology {
        slowest_core_percent: slowest("cpu_capacity")
            .or_else(|| slowest("cpufreq/cpuinfo_max_freq"))
            .map_or(100, |share| (100.0 * share).ceil() as usize),
        memory_nodes: nodes.len().max(1),
    }
}

/// Two hardware threads of one core share its vector units, so they count once.
pub(crate) fn usable_cores() -> usize {
    // The standard library reads a cgroup's quota.
    let quota = std::thread::available_parallelism().map_or(1, usize::from);
    // Some clusters give a job its CPUs without confining it to them.
    let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
    let counts = [Some(cores_among(Path::new(CPUS), &allowed_cpus())), granted];
    counts.into_iter().flatten().filter(|count| *count > 0).fold(quota, usize::min)
}

/// The folder of the first CPU that is online. An offline one tells nothing of its caches.
pub(crate) fn first_online(cpus: &Path) -> PathBuf {
    cpus.join(format!("cpu{}", numbers(&read(cpus.join("online"))).next().unwrap_or(0)))
}

/// How many cores hold the allowed CPUs that are online. It is 0 where Linux does not tell.
fn cores_among(cpus: &Path, allowed: &str) -> usize {
    let online: BTreeSet<usize> = numbers(&read(cpus.join("online"))).collect();
    let siblings = |cpu| read(cpus.join(format!("cpu{cpu}/topology/thread_siblings_list")));
    let cores = numbers(allowed).filter(|cpu| online.contains(cpu)).map(siblings);
    cores.filter(|siblings| !siblings.is_empty()).collect::<BTreeSet<_>>().len()
}

/// Reads a list such as `0,3-5`.
fn numbers(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Each CPU's siblings, or nothing for one that is offline.
    fn machine(online: &str, siblings: &[&str]) -> tempfile::TempDir {
        let cpus = tempfile::tempdir().unwrap();
        fs::write(cpus.path().join("online"), online).unwrap();
        for (cpu, list) in siblings.iter().enumerate().filter(|(_, list)| !list.is_empty()) {
            let topology = cpus.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&topology).unwrap();
            fs::write(topology.join("thread_siblings_list"), list).unwrap();
        }
        cpus
    }

    #[test]
    fn unlike_cores_and_memory_nodes_count_only_where_they_are_allowed() {
        let cpus = machine("0-3", &["0", "1", "2", "3"]);
        for (cpu, (capacity, node)) in
            [(256, 0), (1024, 0), (1000, 0), (1024, 1)].iter().enumerate()
        {
            fs::write(cpus.path().join(format!("cpu{cpu}/cpu_capacity")), format!("{capacity}\n"))
                .unwrap();
            fs::create_dir(cpus.path().join(format!("cpu{cpu}/node{node}"))).unwrap();
        }
        assert_eq!(
            topology_among(cpus.path(), "0-3"),
            Topology { slowest_core_percent: 25, memory_nodes: 2 }
        );
        assert_eq!(topology_among(cpus.path(), "1-2"), Topology::default());
        assert_eq!(topology_among(cpus.path(), ""), Topology::default());
    }

    #[test]
    fn offline_cpus_are_passed_over() {
        let jetson = machine("0,3-5\n", &["0", "", "", "3", "4", "5"]);
        assert_eq!(cores_among(jetson.path(), "0-5"), 4);
        assert_eq!(cores_among(jetson.path(), "1-3"), 1);
        let without_first = machine("1", &["", "1"]);
        assert!(first_online(without_first.path()).ends_with("cpu1"));
    }

    #[test]
    fn only_the_allowed_cores_count_and_each_once() {
        let cpus = machine("0-3", &["0,2", "1,3", "0,2", "1,3"]);
        let counts =
            ["0-3", "0,2", "0-1", "3", ""].map(|allowed| cores_among(cpus.path(), allowed));
        assert_eq!(counts, [2, 1, 2, 1, 0]);
    }
}
