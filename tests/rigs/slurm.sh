#!/bin/bash
# Runs a command, as root, beside a real Slurm in private network, mount and process namespaces. The daemons cannot be
# reached from outside, see cgroups read-only, and end with the command.
#
# Partition `main` has the nodes n1 and n2, and `urgent` pre-empts it. Partition `small` has the node s1, which is
# CPU 0 of this machine with two make-believe GPUs.
#
# Usage: slurm.sh COMMAND [ARGUMENT]...    Needs slurmctld, slurmd, slurm-client, munge, iproute2 and two CPUs.
set -euo pipefail

if [[ -z ${QUARTET_TEST_SLURM:-} ]]; then
    QUARTET_TEST_SLURM=1 exec unshare --net --mount --pid --fork --mount-proc --kill-child "$0" "$@"
fi
findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET | xargs -r -n1 mount -o remount,bind,ro
ip link set lo up
# getaddrinfo finds no IPv4 unless there is an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs -o mode=755 tmpfs /run
rig=/run/rig
mkdir -p /run/munge $rig/{state,n1,n2,s1}
for gpu in 0 1; do mknod $rig/gpu$gpu c 1 3; done
(umask 077 && head -c 128 /dev/urandom >$rig/key)

export SLURM_CONF=$rig/slurm.conf
echo CgroupPlugin=cgroup/v1 >$rig/cgroup.conf
echo "NodeName=s1 Name=gpu File=$rig/gpu[0-1]" >$rig/gres.conf
cat >$SLURM_CONF <<CONF
ClusterName=rig
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=$rig/state
SlurmdSpoolDir=$rig/%n
SlurmdPidFile=$rig/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
MpiDefault=none
MailProg=/bin/true
NodeName=DEFAULT Sockets=1 ThreadsPerCore=1
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CoresPerSocket=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 CoresPerSocket=2
NodeName=s1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6823 CoresPerSocket=1 Gres=gpu:2
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
PartitionName=small Nodes=s1
CONF

await() {
    for _ in {1..300}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    tail $rig/*.log >&2
    exit 125
}
all_idle() { [[ $(timeout 3 sinfo --noheader --format=%t) == idle ]]; }

munged --foreground --force --key-file=$rig/key --seed-file=$rig/seed --pid-file=$rig/munge.pid 2>$rig/munge.log &
await munge --no-input
slurmctld -D &>$rig/slurmctld.log &
for node in n1 n2 s1; do slurmd -D -N $node &>$rig/$node.log & done
await all_idle
"$@"
