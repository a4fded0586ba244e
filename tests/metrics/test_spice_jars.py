"""Getting SPICE's libraries, from a Maven repository of small jars on 127.0.0.1."""

import functools
import hashlib
import http.server
import logging
import threading
import zipfile
from types import SimpleNamespace

import pytest
from jgo.maven import _core as jgo_defaults

from scp_jax.metrics import spice_jars as module
from scp_jax.metrics.java import ScorerError
from scp_jax.metrics.spice_jars import VARIABLE, spice_jars

PATHS = (
    "edu/stanford/nlp/stanford-corenlp/3.6.0/stanford-corenlp-3.6.0.jar",
    "edu/stanford/nlp/stanford-corenlp/3.6.0/stanford-corenlp-3.6.0-models.jar",
    "org/mozilla/rhino/1.7.15/rhino-1.7.15.jar",
    "org/mozilla/rhino-engine/1.7.15/rhino-engine-1.7.15.jar",
)
NAMES = [path.rpartition("/")[2] for path in PATHS]


@pytest.fixture
def maven(tmp_path, monkeypatch):
    served, asked = [tmp_path / "maven" / path for path in PATHS], []
    pinned = []
    for jar, file in zip(module.CORENLP + module.RHINO, served, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("name", file.name)
        pinned.append(jar._replace(sha256=hashlib.sha256(file.read_bytes()).hexdigest()))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "maven")
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(jgo_defaults, "DEFAULT_REMOTE_REPOS", {"central": address})
    monkeypatch.setattr(module, "CORENLP", tuple(pinned[:2]))
    monkeypatch.setattr(module, "RHINO", tuple(pinned[2:]))
    monkeypatch.setattr(module, "FOLDER", tmp_path / "cache")
    monkeypatch.setattr(module, "java_version", lambda _: 21)
    monkeypatch.delenv(VARIABLE, raising=False)
    yield SimpleNamespace(served=served, asked=asked, stop=stop, cache=tmp_path / "cache")
    stop()


def test_they_are_downloaded_once_with_their_licences_and_a_bar(maven, caplog, capsys):
    caplog.set_level(logging.INFO, "scp_jax")
    paths = spice_jars(True, 60)
    assert [path.read_bytes() for path in paths] == [file.read_bytes() for file in maven.served]
    assert all(fact in caplog.text for fact in ("GPL", "MPL", "387 MB", str(maven.cache)))
    assert "stanford-corenlp-3.6.0-models.jar: 100%" in capsys.readouterr().err
    maven.stop()
    assert spice_jars(False, 60) == spice_jars(True, 60) == paths


def test_only_naming_spice_starts_the_download(cli, maven, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (table := tmp_path / "both.csv").write_text("image,reference,prediction\na.jpg,a dog,a cat\n")
    score = "score", "--references", table, "--candidates", table
    assert "No SPICE: it needs a download of Stanford CoreNLP (GPL" in cli.ok(*score).err
    cli.ok(*score, "--metrics=rouge")
    assert not maven.asked
    cli.ok(*score, "--metrics=rouge,spice")
    assert {file.name for file in maven.cache.iterdir()} == set(NAMES)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda maven: maven.served[0].write_text("<html>Log in</html>"), "wrong checksum"),
        (lambda maven: maven.served[0].unlink(), "not found"),
        (lambda maven: maven.stop(), "127.0.0.1"),
    ],
    ids=["other bytes", "not served", "no network"],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(maven, fault, reason):
    fault(maven)
    with pytest.raises(ScorerError, match=f"{NAMES[0]} could not .*{reason}.*set {VARIABLE}"):
        spice_jars(True, 60)
    assert not list(maven.cache.iterdir())


def test_a_damaged_jar_in_the_cache_is_replaced(maven):
    damaged = spice_jars(True, 60)[1]
    damaged.write_bytes(damaged.read_bytes().replace(b"models", b"mOdels"))
    with pytest.raises(ScorerError, match="378 MB"):
        spice_jars(False, 60)
    assert spice_jars(True, 60)[1].read_bytes() == maven.served[1].read_bytes()


def test_a_cache_filled_on_java_11_serves_java_21_with_no_network(maven, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(module, "java_version", lambda _: 11)
        spice_jars(True, 60)
    maven.stop()
    monkeypatch.setenv(VARIABLE, str(copy := maven.cache.rename(tmp_path / "copy")))
    assert spice_jars(False, 60) == [copy / name for name in NAMES]


def test_the_users_corenlp_is_taken_as_it_is_and_never_downloaded(maven, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    own = [tmp_path / name for name in NAMES[:2]]
    zipfile.ZipFile(own[0], "w").close()
    with pytest.raises(ScorerError, match=f"{own[1]} is missing"):
        spice_jars(True, 60)
    own[1].write_bytes(maven.served[1].read_bytes()[:-30])
    with pytest.raises(ScorerError, match=f"{own[1]} is damaged"):
        spice_jars(True, 60)
    zipfile.ZipFile(own[1], "w").close()
    with monkeypatch.context() as earlier:
        earlier.setattr(module, "java_version", lambda _: 11)
        assert spice_jars(True, 60) == own
    assert not maven.asked
    assert spice_jars(True, 60) == [*own, *(maven.cache / name for name in NAMES[2:])]
    assert all("rhino" in path for path in maven.asked)
