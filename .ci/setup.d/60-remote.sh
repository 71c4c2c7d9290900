# What the tests of remote devices need. They start their own sshd and Slurm, on loopback.
apt_install openssh-server openssh-client slurmctld slurmd slurm-client munge \
  gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
# An sshd that runs as root needs this folder.
mkdir -p /run/sshd

TUNE_TEST_AARCH64_WORKER=$(CROSS_DIR=$CI_CACHE/cross crates/measure/cross-build.sh dev)
export TUNE_TEST_AARCH64_WORKER
