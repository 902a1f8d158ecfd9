#!/usr/bin/env bash
# Runs a command beside a single-node SLURM of its own, on loopback: cluster.sh COMMAND...
# It needs root, and Debian's slurm-wlm and munge. It uses no file or service of an installed cluster.
set -euo pipefail
export PATH="$PATH:/usr/sbin"

if [[ $(id -u) != 0 ]] || ! command -v slurmctld slurmd munged >/dev/null; then
    echo "No test cluster: it needs root, slurm-wlm and munge." >&2
    exec "$@"
fi

home=$(mktemp -d)
daemons=()
finish() {
    if [[ -n ${LDCT_TEST_CLUSTER:-} ]]; then
        scancel --user root --full --signal KILL || true
    fi
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$home"
}
trap finish EXIT

chmod 755 "$home"
mkdir "$home/state" "$home/spool"
read -r controller node < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(one.getsockname()[1] for one in held))')

export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket
SlurmUser=root
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=3
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2 PreemptMode=OFF
CONF

(umask 077 && head -c 1024 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
    --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" 2>"$home/munged.log" &
daemons+=($!)
for _ in {1..50}; do [[ -S $home/munge.socket ]] && break; sleep 0.1; done
slurmctld -D >/dev/null 2>&1 &
daemons+=($!)
slurmd -D -N localhost >/dev/null 2>&1 &
daemons+=($!)

for _ in {1..30}; do
    if [[ $(sinfo --noheader --partition usual --format %T 2>/dev/null) == idle ]]; then
        export LDCT_TEST_CLUSTER=$home
        "$@"
        exit
    fi
    sleep 1
done
tail "$home"/*.log >&2
exit 1
