#!/usr/bin/env bash
# Sets up every worker of a Cloud TPU that exists, and runs scp-jax on_all of them.
#
#   tpu_job.sh setup  NAME --zone ZONE [--fetch gs://BUCKET/FILE_OR_FOLDER]...
#   tpu_job.sh run    NAME --zone ZONE -- --config C --workdir gs://BUCKET/RUN ...
#   tpu_job.sh logs   NAME --zone ZONE     follows the output of all workers
#   tpu_job.sh status NAME --zone ZONE     a line for each worker
#   tpu_job.sh stop   NAME --zone ZONE     saves a checkpoint first
#
# `setup` installs this checkout's code and configs. The job runs in that copy, and --fetch puts
# things in its data/ folder. All take --project PROJECT and --dry-run.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

read_action "setup run logs status stop" "$@"
read_tpu_arguments "${@:2}"
machines=(gcloud compute tpus tpu-vm)
worker=scp-jax/launch/worker.sh

on_all() {
  run "${machines[@]}" ssh "$name" "${place[@]}" --worker=all "--command=$1"
}

case $action in
  setup)
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    run tar -czf "$scratch/scp-jax.tar.gz" -C "$here/.." --exclude=__pycache__ \
      scp_jax configs launch pyproject.toml requirements.txt requirements-caption.txt README.md LICENSE
    # gcloud refuses to copy to several workers if an SSH agent holds keys, but not gcloud's own.
    ssh-add -T ~/.ssh/google_compute_engine.pub 2>/dev/null || unset SSH_AUTH_SOCK
    run "${machines[@]}" scp "$scratch/scp-jax.tar.gz" "$name:" "${place[@]}" --worker=all
    steps="rm -rf scp-jax/scp_jax && mkdir -p scp-jax/data && tar -xzf scp-jax.tar.gz -C scp-jax"
    for source in ${fetch[@]+"${fetch[@]}"}; do
      steps+=" && $(quoted gcloud storage cp --recursive "$source" scp-jax/data/)"
    done
    on_all "$steps && $worker setup tpu"
    ;;
  run)
    ((${#job[@]})) || die "Give the options of scp-jax after --. See $0 --help."
    on_all "cd scp-jax && $(quoted launch/worker.sh start --distributed "${job[@]}")"
    ;;
  # JAX numbers the hosts by their chips, so any worker may be the one that reports.
  logs) on_all "$worker logs" ;;
  status) on_all "if [ -x $worker ]; then $worker status; else echo 'job: none'; fi" ;;
  stop) on_all "$worker stop" ;;
esac
