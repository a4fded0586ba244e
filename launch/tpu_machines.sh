#!/usr/bin/env bash
# Makes and deletes Cloud TPU machines, as a queued resource. They cost money until deleted.
#
#   tpu_machines.sh create NAME --zone ZONE --type TYPE [--spot] [--runtime VERSION]
#   tpu_machines.sh state  NAME --zone ZONE     ACTIVE once they are ready, NONE if there are none
#   tpu_machines.sh why    NAME --zone ZONE     the code and the reason of the state FAILED
#   tpu_machines.sh delete NAME --zone ZONE
#
# TYPE is one such as v5litepod-16, v6e-8 or v4-8. All take --project PROJECT and --dry-run.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

read_action "create state why delete" "$@"
read_tpu_arguments "${@:2}"
resources=(gcloud compute tpus queued-resources)

case $action in
  create)
    [[ -n $type ]] || die "Give --type, such as --type v5litepod-16."
    case $type in
      v6e-*) usual=v2-alpha-tpuv6e ;;
      v5p-*) usual=v2-alpha-tpuv5 ;;
      v5litepod-*) usual=v2-alpha-tpuv5-lite ;;
      v[234]-*) usual=tpu-ubuntu2204-base ;;
      *) usual=${runtime:-} ;;
    esac
    [[ -n $usual ]] || die "$type is no type that we know (v5e is v5litepod-N). Give --runtime."
    request=("--node-id=$name" "--accelerator-type=$type" "--runtime-version=${runtime:-$usual}")
    if $spot; then request+=(--spot); fi
    run "${resources[@]}" create "$name" "${place[@]}" "${request[@]}"
    ;;
  state)
    # `describe` would fail alike for a missing TPU and for a broken connection.
    list=("${resources[@]}" list "${place[@]}" "--format=value(name.basename(),state.state)")
    if $dry_run; then
      run "${list[@]}"
    else
      listed=$(run "${list[@]}")
      awk -v name="$name" '$1 == name { state = $2 } END { print state ? state : "NONE" }' \
        <<<"$listed"
    fi
    ;;
  why)
    run "${resources[@]}" describe "$name" "${place[@]}" \
      "--format=value(state.failedData.error.code,state.failedData.error.message)"
    ;;
  delete) run "${resources[@]}" delete "$name" "${place[@]}" --force --quiet ;;
esac
