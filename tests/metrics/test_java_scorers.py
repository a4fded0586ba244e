import random
import shutil
import sys
import zipfile

import pytest

from scp_jax.metrics.java import shipped, stanford_tokenize
from scp_jax.metrics.meteor import meteor
from scp_jax.metrics.scores import Scoring, score_captions
from scp_jax.metrics.spice_jars import CORENLP, VARIABLE

needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="needs Java")


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Puts a Python program on the PATH as `java`, and empty jars where SPICE looks."""
    for jar in CORENLP:
        zipfile.ZipFile(tmp_path / jar.name, "w").close()
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(program):
        (tmp_path / "java").write_text(f"#!{sys.executable}\nimport sys, time\n{program}")
        (tmp_path / "java").chmod(0o755)

    return install


def installed_files():
    return {path for path in shipped("meteor").parent.rglob("*") if "__pycache__" not in path.parts}


@needs_java
def test_no_text_shifts_a_caption_to_another_image():
    rng = random.Random(0)
    pieces = [
        *"\r\n\v\f\x00\x1c\x85\u2028\u2029\ud800<>\"'&é犬😀 ",
        "<a ",
        "<!--",
        "-->",
        "x=",
        "1/2",
    ]
    texts = [f"word{n} " + "".join(rng.choices(pieces, k=6)) for n in range(2000)]
    texts[5] = ""
    tokenized = stanford_tokenize(texts, 120)
    assert [text.partition(" ")[0] for text in tokenized] == [t.partition(" ")[0] for t in texts]


@needs_java
def test_meteor_survives_its_own_separator_and_a_locale_with_decimal_commas(monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    before = installed_files()
    odd = meteor(["a dog\r\n||| runs", "", "café"], [["a dog ||||runs"], ["a\ncat"], ["café"]], 300)
    monkeypatch.undo()
    plain = meteor(["a dog runs", "", "café"], [["a dog |runs"], ["a cat"], ["café"]], 300)
    assert odd == plain
    assert 0 < plain["METEOR"].total < 1
    assert installed_files() == before


@pytest.mark.parametrize("metric", ["meteor", "spice"])
@pytest.mark.parametrize(
    ("program", "reason"),
    [("time.sleep(600)", "took over 2 s"), ("sys.exit('No heap space')", "No heap space")],
    ids=["hangs", "dies"],
)
def test_a_scorer_that_fails_costs_only_its_metric(fake_java, caplog, metric, program, reason):
    fake_java(program)
    scoring = Scoring(("rouge", metric), time_limit=2 if "sleep" in program else None)
    assert score_captions(["a dog"], [["a dog"]], scoring) == {"ROUGE-L": pytest.approx(100)}
    assert reason in caplog.text
