#!/usr/bin/env bash
# Runs a command with no network but loopback, where the system allows that.
# Slurm looks up no address unless the machine has one besides 127.0.0.1.
loopback='ip link set lo up && ip address add 127.0.0.2/8 dev lo'
if unshare --map-root-user --net bash -c "$loopback" 2>/dev/null; then
  export SCP_JAX_TEST_OFFLINE=1
  exec unshare --map-root-user --net bash -c "$loopback"' && exec "$@"' offline "$@"
fi
exec "$@"
