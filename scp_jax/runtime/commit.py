"""The git commit that this code is from. The build reads this file, so it imports none of ours."""

import functools
import re
import subprocess
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Names the commit in a copy that is apart from its checkout, such as a wheel.
STAMP = "COMMIT"


@functools.cache
def commit(package: Path = PACKAGE) -> str | None:
    """The commit's hash, with "-dirty" if a tracked file differs from it."""
    # git itself would look further up, and find the project that has our package in its .venv.
    if not (package.parent / ".git").exists():
        return (package / STAMP).read_text().strip() if (package / STAMP).exists() else None
    status = "git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"
    try:
        report = subprocess.run(status, cwd=package, capture_output=True).stdout
    except FileNotFoundError:
        return None
    head = re.search(rb"(?m)^# branch\.oid (\w+)", report)
    return head[1].decode() + "-dirty" * bool(re.search(rb"(?m)^[^#]", report)) if head else None
