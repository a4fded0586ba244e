"""Runs the Java programs that pycocoevalcap ships.

Its own wrappers write into site-packages, start downloads, and can wait for ever.
"""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from scp_jax.runtime.errors import UserError

# METEOR reads and writes numbers in the locale's format.
_NEUTRAL = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_OVERRIDES = ("_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
_INSTALL_JAVA = "Install it, such as with `apt install default-jre-headless`."
# A tag that never closes would run on into the next caption.
_OPEN_TAG = re.compile(r"<(?![^<>\"']*>)")
_STACK_FRAME = re.compile(r"(?m)^\t.*")


class ScorerError(UserError):
    """A scorer cannot run, or did not finish."""


def shipped(relative: str) -> Path:
    """Returns the path of a file that comes with pycocoevalcap."""
    spec = importlib.util.find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (Path(folder) / relative).exists():
            return Path(folder) / relative
    raise ScorerError(
        f"pycocoevalcap's {relative} is missing. Run `pip install --force-reinstall pycocoevalcap`."
    )


def one_line(text: str) -> str:
    """Removes line breaks, which would shift every later caption to another image."""
    return " ".join("".join(c if c.isprintable() or c.isspace() else "" for c in text).split())


@contextlib.contextmanager
def java(arguments: Sequence[object], seconds: float) -> Iterator["subprocess.Popen[str]"]:
    """A Java process that is killed after `seconds`. Any failure in talking to it is explained."""
    program = shutil.which("java")
    if program is None:
        raise ScorerError(f"Java is not on the PATH. {_INSTALL_JAVA}")
    environment = {key: value for key, value in os.environ.items() if key not in _OVERRIDES}
    late = threading.Event()
    with tempfile.TemporaryDirectory(prefix="scp-jax-") as scratch:
        messages = Path(scratch) / "messages"
        with messages.open("wb") as stderr:
            process = subprocess.Popen(
                [program, *_NEUTRAL, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=scratch,
                env=environment | {"LC_ALL": "C.UTF-8"},
                encoding="utf-8",
                errors="replace",
            )

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            yield process
        except (OSError, ValueError, LookupError, TypeError) as error:
            if late.is_set():
                raise ScorerError(f"it took over {seconds:g} s. Raise --time-limit.") from None
            said = _STACK_FRAME.sub("", messages.read_text("utf-8", "replace"))
            said = " ".join(said.split())[-300:]
            raise ScorerError(f"Java failed ({said or error}).") from None
        finally:
            timer.cancel()
            process.kill()
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                process.communicate(timeout=1)


def java_version(seconds: float) -> int:
    with java(["--version"], seconds) as process:
        number = re.search(r"\d+", process.communicate()[0])
    return int(number[0]) if number else 8  # That option came with Java 9.


def stanford_tokenize(texts: Sequence[str], seconds: float) -> list[str]:
    jar = shipped(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}")
    program = ("-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
    lines = [_OPEN_TAG.sub("< ", one_line(text)) for text in texts]
    with java(program, seconds) as process:
        # The last line shows that none before it was lost or split.
        *tokenized, last = process.communicate("\n".join([*lines, "END"]))[0].rstrip().split("\n")
        if last != "end" or len(tokenized) != len(texts):
            raise ValueError(f"{len(texts)} captions came back as {len(tokenized)} lines")
    dropped = set(PUNCTUATIONS)
    return [" ".join(w for w in line.rstrip().split(" ") if w not in dropped) for line in tokenized]
