#!/usr/bin/env bash
# Brings a job on a Cloud TPU to its end. After a preemption it makes the machines again, sets
# them up, and resumes. If the zone has none to spare, it keeps asking.
#
#   tpu_watch.sh NAME --zone ZONE --type TYPE [--spot] [--fetch gs://BUCKET/FILE_OR_FOLDER]...
#     [--delete-when-done] -- --config C --workdir gs://BUCKET/RUN ...
#
# It takes the options of tpu_machines.sh and tpu_job.sh, and gives up when the job has failed
# three times on the same machines. --delete-when-done deletes them then too. Stopping this script
# leaves the job running, and starting it again picks the job up.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

read_tpu_arguments "$@"
[[ -n $type ]] || die "Give --type, such as --type v5litepod-16."
[[ " ${job[*]-} " =~ \ --workdir[=\ ]gs:// ]] ||
  die "A preemption erases the machines' disks. Give --workdir gs://BUCKET/RUN after --."
most_failures=3
pause=${SCP_JAX_WATCH_SECONDS:-60}

machines() { "$here/tpu_machines.sh" "$1" "${given[@]}"; }
workers() { "$here/tpu_job.sh" "$1" "${given[@]}" -- "${job[@]}"; }
say() { echo "$(date '+%F %T') $*" >&2; }

end() {
  if $delete_when_done; then
    machines delete
  else
    say "The machines cost money until: $(quoted "$here/tpu_machines.sh" delete "$name" "${place[@]}")"
  fi
  exit "$1"
}

note_failure() {
  started=false
  say "$1"
  if ((++failures == most_failures)); then
    say "error: That is $most_failures failures. Fix the cause, and run this again."
    end 1
  fi
}

tend_job() {
  local status
  # Workers that do not answer are being preempted or restarted; the next look will tell.
  status=$(workers status | grep '^job: ') || return 0
  if ! grep -qv -e running -e finished <<<"$status" && grep -q running <<<"$status"; then
    started=true
  elif ! $started; then
    if workers setup && workers stop && workers run; then
      started=true
    else
      note_failure "The job could not be started."
    fi
  elif ! grep -qv finished <<<"$status"; then
    say "The job has finished."
    end 0
  else
    workers stop || true
    note_failure "The job ended early: ${status//$'\n'/; }"
  fi
}

tend_failed_request() {
  local why
  why=$(machines why) || return 0
  # The codes of google.rpc.Code that blame the request, and not the zone's capacity.
  case ${why%%[[:space:]]*} in
    3 | 5 | 6 | 7 | 9 | 11 | 12 | 16)
      say "error: The machines could not be made: $why"
      end 1
      ;;
  esac
  say "The machines could not be made for now, so they are asked for again: $why"
  machines delete || true
}

if $dry_run; then
  machines create && workers setup && workers run && workers status
  if $delete_when_done; then machines delete; fi
  exit
fi

# Without a login, say so now rather than wait for ever.
state=$(machines state)
started=false failures=0 before=''
while true; do
  [[ $state == "$before" ]] || say "$name: $state"
  case $state in
    NONE)
      started=false failures=0
      # gcloud also fails if the request was taken and then found no capacity.
      machines create || [[ $(machines state) != NONE ]] || exit 1
      ;;
    ACTIVE) tend_job ;;
    SUSPENDED) machines delete || true ;;
    FAILED) tend_failed_request ;;
  esac
  sleep "$pause"
  before=$state
  state=$(machines state) || state=UNKNOWN
done
