import argparse
from pathlib import Path

import pytest

from scp_jax.commands.options import add_config_options, read_config
from scp_jax.config import Config, default_config, flatten, resolve
from scp_jax.config_files import load_config, read_grid, shipped_configs
from scp_jax.runtime.errors import UserError


def test_text_from_the_command_line_takes_each_keys_type():
    settings = {"xe.epochs": "3", "xe.learning_rate": "1e-3", "extractor.pooled_vector": "True"}
    config = resolve(settings)
    assert (config.xe.epochs, config.xe.learning_rate) == (3, 0.001)
    assert config.extractor.pooled_vector is True


def test_the_defaults_survive_a_config_file():
    assert resolve(default_config().to_dict()) == Config()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"xe.epoch": 3}, "Did you mean 'xe.epochs'"),
        ({"scst.baseline": "gredy"}, "Did you mean 'greedy'"),
        ({"xe.epochs": "2.5"}, "xe.epochs must be a whole number"),
        ({"decode.beam_size": 0}, "decode.beam_size must be at least 1"),
        ({"xe.learning_rate": "nan"}, "xe.learning_rate must be at least 0"),
        ({"model.heads": 7}, "multiple of model.heads"),
        ({"scst.samples": 1}, "scst.samples to 2 or more"),
    ],
)
def test_a_wrong_key_or_value_names_the_fix(settings, message):
    with pytest.raises(UserError, match=message):
        resolve(settings)


def test_the_manual_lists_every_key_and_shipped_config():
    manual = (Path(__file__).parents[1] / "docs/configuration.md").read_text(encoding="utf-8")
    assert [n for n in (*flatten(Config()), *shipped_configs()) if f"`{n}`" not in manual] == []


@pytest.mark.parametrize(("flags", "width"), [((), 1000), (("--config.model.name=nic",), 512)])
def test_one_config_sizes_each_decoder_as_its_own_paper_did(flags, width):
    argv, parser = ["--config=tdm_coco", *flags], argparse.ArgumentParser()
    add_config_options(parser, argv)
    assert read_config(parser.parse_args(argv)).model.width == width


def test_each_run_of_the_ablations_is_another_experiment():
    configs = read_grid("flickr8k_ablations", {})
    assert len(set(configs.values())) == len(configs) == 17


def test_the_baseline_differs_from_the_best_only_in_its_concepts():
    best, baseline = (flatten(load_config(f"flickr8k_best{n}", {})) for n in ("", "_baseline"))
    assert [key for key in best if best[key] != baseline[key]] == [
        "recipe",
        "model.name",
        "model.graph",
        "model.neighbours",
    ]


@pytest.mark.parametrize(
    ("settings", "grid"),
    [
        ({"extractor.name": "clip_vit"}, 4),
        ({"data.regions": "x.tsv"}, 7),
        ({"model.name": "nic"}, 4),
    ],
)
def test_custom_retrieves_only_where_it_can(settings, grid):
    config = load_config("custom", settings)
    assert (config.model.neighbours, config.extractor.grid) == (0, grid)


def test_a_key_that_the_model_does_not_read_is_refused(cli, tmp_path):
    flags = "--config.model.name=nic", "--config.model.graph=mlp", "--workdir", tmp_path / "run"
    assert "nic does not read model.graph" in cli.error("--config=smoke", *flags)
