"""The real SPICE, which downloads its libraries into the user's cache."""

import os
import shutil
from pathlib import Path

import pytest

from scp_jax.metrics.java import ScorerError
from scp_jax.metrics.spice import spice
from tests.support.cli import read_json

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not shutil.which("java"), reason="needs Java")]
# Folders that each have a bin/java, joined as in PATH. The empty one means the Java on the PATH.
JAVAS = os.environ.get("SCP_JAX_TEST_JAVAS", "").split(os.pathsep)


def test_it_gives_the_published_score(cli, public_data):
    folder = public_data / "scoring"
    (scores,) = cli.ok(
        *("score", "--references", folder / "references_raw_coco_layout.json", "--json"),
        *("--candidates", folder / "captions_val2014_fakecap_results.json"),
        *("--metrics=spice", "--official"),
    ).json_lines()
    *_, published = read_json(folder / "expected_scores.json").values()
    assert scores["SPICE"] == pytest.approx(100 * published["SPICE"], abs=1e-3)


@pytest.mark.parametrize("home", JAVAS)
def test_each_category_is_the_f_score_of_its_tuples(home, monkeypatch):
    if home:
        monkeypatch.setenv("PATH", str(Path(home) / "bin"))
    candidates = ["two red\r\ncars on a street", "a small dog", ""]
    references = [["two blue cars on a street"], ["a small dog", "a brown dog"], ["a café"]]
    # The first has car, street, car-two, car-on-street and a colour; the second dog and two traits.
    expected = {
        "SPICE": [4 / 5, 4 / 5, 0],
        "SPICE-Object": [1, 1, 0],
        "SPICE-Attribute": [1 / 2, 2 / 3, None],
        "SPICE-Relation": [1, None, None],
        "SPICE-Color": [0, 0, None],
        "SPICE-Cardinality": [1, None, None],
        "SPICE-Size": [None, 1, None],
    }
    scores = spice(candidates, references, 600, may_download=True)
    assert {name: pytest.approx(score.each) for name, score in scores.items()} == expected
    assert scores["SPICE-Attribute"].total == pytest.approx(7 / 12)


def test_a_caption_that_is_too_long_to_parse_is_not_scored_as_nothing(monkeypatch):
    monkeypatch.setattr("scp_jax.metrics.spice._HEAP_GB", 1)
    with pytest.raises(ScorerError, match="longest caption has 2,000 words"):
        spice(["a dog"], [["a dog " * 1000]], 600, may_download=True)
