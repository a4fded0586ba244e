"""The Java libraries that SPICE needs and pycocoevalcap lacks: where they are, and getting them."""

import hashlib
import logging
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from scp_jax.metrics.java import ScorerError, java_version, shipped
from scp_jax.runtime.errors import first_line
from scp_jax.runtime.machine import CACHE
from scp_jax.runtime.progress import progress_bar

log = logging.getLogger(__name__)

VARIABLE = "SCP_JAX_CORENLP"
FOLDER = CACHE / "spice"


class Jar(NamedTuple):
    group: str
    artifact: str
    version: str
    classifier: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.artifact, self.version, self.classifier))) + ".jar"


CORENLP = (
    Jar(
        "edu.stanford.nlp", "stanford-corenlp", "3.6.0", "", 7_270_741,
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
    ),
    Jar(
        "edu.stanford.nlp", "stanford-corenlp", "3.6.0", "models", 378_116_526,
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
    ),
)  # fmt: skip
# SPICE writes its scores through JavaScript, which Java has not had since version 15.
RHINO = (
    Jar(
        "org.mozilla", "rhino", "1.7.15", "", 1_407_735,
        "2427fdcbc149ca0a25ccfbb7c71b01f39ad42708773a47816cd2342861766b63",
    ),
    Jar(
        "org.mozilla", "rhino-engine", "1.7.15", "", 19_604,
        "b7bbb6724812a8ba6c650cf4a1e655a24af4d73a321add5a64a54c2d5963ce00",
    ),
)  # fmt: skip
_LICENCES = {
    "edu.stanford.nlp": "Stanford CoreNLP (GPL, version 3 or later)",
    "org.mozilla": "Mozilla Rhino (MPL 2.0)",
}


def spice_jars(may_download: bool, seconds: float) -> list[Path]:
    """Returns the paths of the libraries that SPICE needs on this Java."""
    needed = CORENLP + (RHINO if java_version(seconds) >= 15 else ())
    found = {jar: _users_own(jar) or _cached(jar) for jar in needed}
    if missing := [jar for jar, path in found.items() if not path]:
        if not may_download:
            raise ScorerError(
                f"it needs a download of {_described(missing)}. To allow that once, name it, as in "
                "--metrics bleu,meteor,rouge,cider,spice."
            )
        # Rhino comes along on any Java, so that the folder can be carried to another machine.
        _download([jar for jar in CORENLP + RHINO if not (found.get(jar) or _cached(jar))])
    return [path or FOLDER / jar.name for jar, path in found.items()]


def _users_own(jar: Jar) -> Path | None:
    """A copy that the user has put in place. It may be another build, so it has no checksum."""
    given = os.environ.get(VARIABLE)
    path = (Path(given).expanduser().absolute() if given else shipped("spice/lib")) / jar.name
    if zipfile.is_zipfile(path):
        return path
    if given and (jar in CORENLP or path.exists()):
        raise ScorerError(
            f"{path} is {'damaged' if path.exists() else 'missing'}. Set {VARIABLE} to a folder "
            "that has a whole copy, or unset it to have one downloaded."
        )
    return None


def _cached(jar: Jar) -> Path | None:
    path = FOLDER / jar.name
    return path if path.is_file() and _sha256(path) == jar.sha256 else None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _described(jars: list[Jar]) -> str:
    libraries = " and ".join(dict.fromkeys(_LICENCES[jar.group] for jar in jars))
    return f"{libraries}, {max(round(sum(jar.size for jar in jars) / 1e6), 1)} MB"


def _download(jars: list[Jar]) -> None:
    from jgo.maven import MavenContext, PythonResolver

    @contextmanager
    def bar(name: str, size: int) -> Iterator[Callable[[int], Any]]:
        with progress_bar(name, size, "B") as shown:
            shown.unit_scale = True
            yield shown.update

    log.info("SPICE needs %s. Downloading from Maven Central to %s.", _described(jars), FOLDER)
    for jar in jars:
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
            # jgo writes in place, and would later take half a file for the whole.
            with tempfile.TemporaryDirectory(dir=FOLDER, prefix=".") as scratch:
                maven = MavenContext(PythonResolver(None, bar), Path(scratch), timeout=60)
                release = maven.project(jar.group, jar.artifact).at_version(jar.version)
                draft = release.artifact(jar.classifier).resolve()
                if _sha256(draft) != jar.sha256:
                    raise OSError("what came has the wrong checksum")
                draft.replace(FOLDER / jar.name)
        except (OSError, RuntimeError) as error:
            raise ScorerError(
                f"{jar.name} could not be downloaded to {FOLDER} ({first_line(error)}). Try again, "
                f"or copy that folder from a machine that has it, and set {VARIABLE} to the copy."
            ) from None
