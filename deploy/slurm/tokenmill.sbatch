#!/usr/bin/env bash
# Runs a file of tokenmill commands on all the nodes of an allocation:
#   sbatch --nodes 8 --time 4:00:00 tokenmill.sbatch commands.sh --model llama3=model.gguf
# What follows the file goes to each node's `tokenmill worker`. Submit it again to resume.
#SBATCH --job-name=tokenmill
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

fail() {
    echo "tokenmill.sbatch: $1" >&2
    exit "${2:-1}"
}

[[ -f ${1:-} && $# -gt 1 ]] || fail "Give a file of commands, and then the workers' flags, such as --model NAME=PATH." 2
commands=$1
shift
for program in tokenmill redis-server; do
    command -v "$program" >/dev/null || fail "$program is not on PATH. Activate its environment before you submit." 2
done
if grep -qE '^[^#]*--overwrite' "$commands"; then
    fail "$commands has --overwrite, which would wipe the progress of a job that is requeued. Use a new --out." 2
fi
models=() previous=''
for argument in "$@"; do
    if [[ $previous == --model || $argument == --model=* ]]; then
        pair=${argument#--model=}
        models+=("${pair%%=*}")
    fi
    previous=$argument
done
((${#models[@]})) || fail "Give the workers a model, as --model NAME=PATH." 2

scratch=$(mktemp -d)
redis='' daemons='' running=''
stop() {
    [[ -z $running ]] || kill -- "-$running" 2>/dev/null || true
    for process in $daemons $redis; do
        kill "$process" 2>/dev/null && { wait "$process" || true; }
    done
    rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 143' TERM INT

# The password is only ever in the environment and in a pipe: other users can read command lines.
TOKENMILL_REDIS_PASSWORD=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
address=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
# A node's own name may lead to loopback on that node, so only a numeric address is bound as it is.
[[ $address =~ ^[0-9.]+$ ]] && interface=$address || interface=0.0.0.0

start_redis() {
    printf '%s\n' "bind $interface" "port $1" "requirepass $TOKENMILL_REDIS_PASSWORD" 'save ""' "dir \"$scratch\"" \
        'maxmemory-policy noeviction' | redis-server - >"$scratch/redis.log" 2>&1 &
    redis=$!
    until grep -qs 'Ready to accept' "$scratch/redis.log"; do
        kill -0 "$redis" 2>/dev/null || return 1
        sleep 0.1
    done
}

# Another job on this node may have the port.
for attempt in {1..10}; do
    port=$((20000 + RANDOM % 12000))
    start_redis "$port" && break
    ((attempt < 10)) || fail "Redis does not start: $(tail -n 3 "$scratch/redis.log")"
done
export TOKENMILL_REDIS_URL="redis://$address:$port" TOKENMILL_REDIS_PASSWORD

# A job for a declared name waits for its workers, so the commands can start while the daemons load.
tokenmill declare "${models[@]}" >/dev/null

# The other nodes go on when one fails.
srun --ntasks-per-node=1 --whole --cpu-bind=none --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 --label \
    tokenmill worker "$@" &
daemons=$!
# In a process group of its own, so that stopping it stops the command that it is at.
set -m
bash -e -o pipefail "$commands" </dev/null &
set +m
running=$!

while kill -0 "$running" 2>/dev/null; do
    kill -0 "$daemons" 2>/dev/null || fail "Every daemon has ended. The lines above say why."
    kill -0 "$redis" 2>/dev/null || fail "Redis has ended: $(tail -n 3 "$scratch/redis.log")"
    sleep 0.5
done
wait "$running"
