#!/usr/bin/env bash
# The batch script that slurm.sh submits. Its arguments are the command of each task.
set -uo pipefail

out_of_time=false
# Slurm sends USR1 shortly before the time limit. scancel signals the tasks, and not this script.
trap 'interrupted=true out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# On a preemption or a cancellation the tasks get TERM too, and need time to save. If it reaches
# srun, that asks to have them killed, which Slurm refuses for a job that is already ending.
trap 'interrupted=true' TERM

# From Slurm 22.05 on, srun no longer inherits the number of CPUs.
srun --kill-on-bad-exit=1 "--cpus-per-task=${SLURM_CPUS_PER_TASK:-1}" "$@" --distributed &
tasks=$!
interrupted=true
while $interrupted; do
  interrupted=false
  wait "$tasks"
  status=$?
done

# Slurm requeues a preempted job itself, unless the job ends within a grace time. `requeue` would
# also bring back a job that was cancelled while it saved.
job=$(scontrol --oneliner show job "$SLURM_JOB_ID")
if ((status != 0)) && [[ $job =~ \ (JobState=RUNNING|Reason=TimeLimit)\  ]]; then
  if $out_of_time || [[ $job =~ \ PreemptTime=[0-9] ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
fi
exit "$status"
