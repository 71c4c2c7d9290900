//! A real sshd and a real one-node Slurm, each in a test's own folder and on loopback.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::folder::Folder;

/// Processes that end with the test.
#[derive(Default)]
pub struct Servers(Vec<Child>);

impl Servers {
    fn start(&mut self, folder: &Folder, script: &str) {
        let log =
            File::options().create(true).append(true).open(folder.path("servers.log")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {script}")]).current_dir(folder.path(""));
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.0.push(command.spawn().unwrap());
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for server in self.0.iter_mut().rev() {
            server.kill().ok();
            server.wait().ok();
        }
    }
}

pub fn installed(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|program| !Path::new(program).exists());
    missing.inspect(|program| tune_testing::skip(&format!("{program} is absent"))).is_none()
}

#[track_caller]
pub fn wait_until(folder: &Folder, is_done: impl Fn() -> bool) {
    for _ in 0..1200 {
        if is_done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("waited in vain\n{}", folder.ok("tail -n 20 *.log"));
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

/// The host `board`, whose home is the folder `home` and whose login prints a banner.
/// Gives a shell prelude that puts an `ssh` with this configuration on the path.
pub fn sshd(folder: &Folder) -> Option<(Servers, &'static str)> {
    if !installed(&["/usr/sbin/sshd", "/usr/bin/ssh"]) {
        return None;
    }
    let [port] = free_ports();
    folder.ok(&format!(
        r#"mkdir bin home
        for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        printf '%s\n' "ListenAddress 127.0.0.1:{port}" "HostKey $PWD/host" "PidFile none" \
            "AuthorizedKeysFile $PWD/user.pub" "StrictModes no" "PasswordAuthentication no" \
            "KbdInteractiveAuthentication no" "SetEnv HOME=$PWD/home" \
            "ForceCommand cd; PATH=/usr/bin:/bin; echo Welcome; eval \"\$SSH_ORIGINAL_COMMAND\"" \
            >sshd_config
        echo "[127.0.0.1]:{port} $(cat host.pub)" >known_hosts
        printf '%s\n' "Host board" "IdentityFile $PWD/user" "Host stranger" "IdentityFile $PWD/host" \
            "Host *" "HostName 127.0.0.1" "Port {port}" "UserKnownHostsFile $PWD/known_hosts" \
            "IdentitiesOnly yes" "IdentityAgent none" "KexAlgorithms curve25519-sha256" >ssh_config
        printf '#!/bin/sh\nexec /usr/bin/ssh -F %s "$@"\n' "$PWD/ssh_config" >bin/ssh
        chmod +x bin/ssh"#
    ));
    let mut servers = Servers::default();
    servers.start(folder, "/usr/sbin/sshd -D -e -f \"$PWD/sshd_config\"");
    wait_until(folder, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    Some((servers, "PATH=$PWD/bin:$PATH;"))
}

/// A cluster whose one node has room for two jobs. Gives a shell prelude that selects it.
pub fn slurm(folder: &Folder) -> Option<(Servers, &'static str)> {
    if !installed(&["/usr/sbin/munged", "/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/srun"])
    {
        return None;
    }
    let [controller, node] = free_ports();
    folder.ok(&format!(
        r#"mkdir state spool
        (umask 077; head -c 64 /dev/urandom >munge.key)
        printf '%s\n' ClusterName=test "SlurmctldHost=$(hostname -s)(127.0.0.1)" \
            SlurmctldPort={controller} SlurmdPort={node} SlurmUser=$(id -un) SlurmdUser=$(id -un) \
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny AuthInfo=socket=$PWD/munge.socket \
            StateSaveLocation=$PWD/state SlurmdSpoolDir=$PWD/spool SlurmctldPidFile=$PWD/ctld.pid \
            SlurmdPidFile=$PWD/d.pid ProctrackType=proctrack/linuxproc MpiDefault=none \
            SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides \
            "NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2" \
            "PartitionName=all Nodes=node Default=YES" >slurm.conf"#
    ));
    let mut servers = Servers::default();
    servers.start(
        folder,
        "/usr/sbin/munged -F -f --key-file=munge.key --socket=\"$PWD/munge.socket\" \
         --pid-file=munge.pid --seed-file=munge.seed",
    );
    wait_until(folder, || folder.path("munge.socket").exists());
    servers.start(folder, "/usr/sbin/slurmctld -D -f \"$PWD/slurm.conf\"");
    let prelude = "export SLURM_CONF=$PWD/slurm.conf;";
    let node_is = |state: &str| {
        folder.shell(&format!("{prelude} sinfo -ho %t | grep {state}")).status.success()
    };
    wait_until(folder, || node_is("unk"));
    servers.start(folder, "/usr/sbin/slurmd -D -N node -f \"$PWD/slurm.conf\"");
    wait_until(folder, || node_is("idle"));
    Some((servers, prelude))
}
