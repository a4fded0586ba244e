"""edition-1.json holds the shipped configs as 820077c resolved them."""

import json
from pathlib import Path

import pytest

from scp_jax import editions
from scp_jax.config import flatten
from scp_jax.config_files import load_config
from scp_jax.runtime.errors import UserError
from tests.support.cli import TINY, read_json

RELEASED = read_json(Path(__file__).parent / "edition-1.json")
DEFAULTS = RELEASED.pop("defaults")


@pytest.fixture
def old_run(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    return tmp_path


@pytest.mark.parametrize("name", RELEASED)
def test_an_old_run_gets_the_settings_that_it_began_with(name, old_run):
    settings, began = flatten(load_config(name, {}, old_run)), DEFAULTS | RELEASED[name]
    if not settings["text.max_words"]:  # Left open, it is taken from the run.
        del began["text.max_words"]
    assert {key: settings[key] for key in began} == began
    added = "model.nodes", "model.neighbours", "xe.weight_decay_epochs", "decode.match_weight"
    assert [settings[key] for key in added] == ["states", 0, 0, 0]


def test_a_users_own_settings_hold_over_the_old_ones(old_run, own_registries):
    (file := old_run / "mine.py").write_text(
        "from scp_jax.config_files import shipped_config\n"
        "def get_config():\n"
        "    config = shipped_config('custom')\n"
        "    config.extractor.grid = 14\n"
        "    return config\n"
    )
    config = load_config(str(file), {"decode.samples": 5}, old_run)
    assert (config.extractor.grid, config.decode.samples, config.model.nodes) == (14, 5, "states")
    assert load_config(str(file), {}, old_run / "new").model.nodes == "words"


def test_a_run_resumes_after_its_config_has_changed_and_keeps_its_edition(
    cli, run_copy, monkeypatch
):
    header = read_json(run_copy / "run.json")
    assert header.pop("edition") == editions.CURRENT
    (run_copy / "run.json").write_text(json.dumps(header))
    for _ in range(2):
        assert "nothing to do" in cli.ok(*TINY, "--workdir", run_copy).err
    monkeypatch.setitem(editions.EARLIER[1], "smoke", {"model.width": 8})
    assert "is now 8" in cli.error(*TINY, "--workdir", run_copy)


def test_a_damaged_header_is_named(old_run):
    (old_run / "run.json").write_text('{"edition": "first"}')
    with pytest.raises(UserError, match=r"^\S+run\.json is damaged"):
        load_config("custom", {}, old_run)
