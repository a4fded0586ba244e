"""Stands in for gcloud. A TPU is a folder in $CLOUD, with a home folder for each of two workers."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
WORKERS = ("0", "1")
# Each command's positional arguments, flags with a value and switches, from gcloud's reference.
REFERENCE = {
    "queued-resources create": (1, "zone node-id accelerator-type runtime-version", "spot async"),
    "queued-resources delete": (1, "zone", "force async"),
    "queued-resources describe": (1, "zone", ""),
    "queued-resources list": (0, "zone filter limit", ""),
    "tpu-vm ssh": (1, "zone worker command", ""),
    "tpu-vm scp": (2, "zone worker", "recurse"),
}


def parse(command, words):
    positionals, flags, switches = REFERENCE[command]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    if positionals:
        parser.add_argument("names", nargs=positionals)
    for flag in f"{flags} project format".split():
        parser.add_argument(f"--{flag}", required=flag == "zone")
    for switch in f"{switches} quiet".split():
        parser.add_argument(f"--{switch}", action="store_true")
    return parser.parse_args(words)


def homes(name, worker):
    if (CLOUD / name / "state").read_text() != "ACTIVE":
        sys.exit("ERROR: the TPU does not answer")
    return [CLOUD / name / w for w in WORKERS if worker in ("all", w)]


def check_agent():
    """As gcloud does before it copies to several workers. An agent with no keys passes."""
    if os.environ.get("SSH_AUTH_SOCK"):
        held = subprocess.run(["ssh-add", "-L"], capture_output=True, text=True)
        own = (Path.home() / ".ssh/google_compute_engine.pub").read_text().split()[1]
        if held.returncode == 0 and own not in held.stdout:
            sys.exit("ERROR: SSH Key is not present in the SSH agent.")
        (CLOUD / "used the agent").touch()


def main(words):
    if words[:3] == ["storage", "cp", "--recursive"]:
        return Path(words[4], words[3].rpartition("/")[2]).write_text(words[3]) and 0
    assert words[:2] == ["compute", "tpus"]
    command = " ".join(words[2:4])
    options = parse(command, words[4:])
    with (CLOUD / "calls").open("a") as calls:
        print(json.dumps([command, vars(options)]), file=calls)
    if command == "queued-resources create":
        for worker in WORKERS:
            (CLOUD / options.names[0] / worker).mkdir(parents=True)
        (CLOUD / options.names[0] / "state").write_text("WAITING_FOR_RESOURCES")
        if os.environ.get("FAILS_AT_ONCE") and (CLOUD / "failure").exists():
            sys.exit("ERROR: the operation failed")
    elif command == "queued-resources describe":
        assert options.format == "value(state.failedData.error.code,state.failedData.error.message)"
        print((CLOUD / "failure").read_text())
        (CLOUD / "failure").unlink()  # The next request succeeds.
    elif command == "queued-resources delete":
        shutil.rmtree(CLOUD / options.names[0])
    elif command == "queued-resources list":
        print("someone-elses\tACTIVE")
        for state in CLOUD.glob("*/state"):
            print(f"{state.parent.name}\t{state.read_text()}")
            if state.read_text() == "WAITING_FOR_RESOURCES":
                state.write_text("FAILED" if (CLOUD / "failure").exists() else "ACTIVE")
    elif command == "tpu-vm scp":
        check_agent()
        for home in homes(options.names[1].removesuffix(":"), options.worker):
            shutil.copy(options.names[0], home)
    else:
        shell = ["bash", "-c", options.command]
        places = homes(options.names[0], options.worker)
        return max(subprocess.run(shell, cwd=home).returncode for home in places)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
