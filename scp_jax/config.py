"""Every setting, with its default and its valid range. Most defaults are the SCP paper's."""

import dataclasses
import math
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ml_collections import ConfigDict

from scp_jax.runtime.errors import UserError, choose, nearest
from scp_jax.runtime.registry import load_entry_points

IMPORTED = "regions"  # The extractor's name where the features come from `data.regions`.
BUNDLED = "bundled"  # The name of the model inside the package.
PREDICTED = "predicted"  # The graph whose edges the matcher reads from each image.
VLMS = ("vlm", "vlm_scp")  # The models whose decoder is pretrained.
MAX_WORDS = 1024  # In a caption that a model reads or writes.
MAX_TOKENS = 4 * MAX_WORDS  # Where marks and pieces of words count too.
_SCP_ONLY = (
    "graph",
    "graph_layers",
    "naming",
    "nodes",
    "queries",
    "concept_layers",
    "concept_dropout",
)
_VLM_ONLY = ("lora_rank", "prompt")


def _number(default: float, least: float, below: float = math.inf) -> Any:
    return field(default=default, metadata={"least": least, "below": below})


@dataclass(frozen=True)
class DataConfig:
    annotations: str = ""
    images: str = ""
    text_only: bool = False
    text_noise: float = _number(2.0, least=0, below=100)
    validation: str = ""
    features: str = ""
    regions: str = ""
    label_names: str = ""
    detections: str = ""
    min_detection_score: float = _number(0.5, least=0, below=1)
    on_device: Literal["auto", "always", "never"] = "auto"
    image_column: str = ""
    caption_column: str = ""
    split_column: str = ""
    records_key: str = ""
    caption_per: Literal["auto", "line", "file"] = "auto"
    max_skipped: float = _number(0.1, least=0, below=1)
    skip_unusable: bool = False
    scenes: int = _number(0, least=0)


@dataclass(frozen=True)
class TextConfig:
    tokens: Literal["words", "exact"] = "words"
    min_count: int = _number(5, least=1)
    # These three follow the training captions, unless they are set.
    max_words: int = _number(0, least=0, below=MAX_TOKENS + 1)
    stops: Literal["auto", "keep", "drop"] = "auto"
    divide: Literal["auto", "words", "none"] = "auto"
    concepts: int = _number(906, least=1, below=10_001)
    phrases: int = _number(0, least=0, below=10_001)
    pmi_distance: int = _number(3, least=1, below=257)
    pmi_min_count: int = _number(5, least=1)
    pmi_threshold: float = 0.5


@dataclass(frozen=True)
class ExtractorConfig:
    name: str = "siglip"
    weights: str = ""
    assume_openai: bool = False
    image_size: int = _number(0, least=0, below=2049)
    grid: int = _number(7, least=0, below=65)
    pooled_vector: bool = False
    batch_size: int = _number(16, least=1)


@dataclass(frozen=True)
class ModelConfig:
    """The settings that every model has. A subclass adds those of a user's model."""

    name: str = "scp"
    start_from: str = ""
    enrich: Literal["none", "control", "tdm", "tdm_tam"] = "none"
    enrich_by: Literal["projection", "addition"] = "projection"
    width: int = _number(512, least=1)
    attention_width: int = _number(512, least=1)
    heads: int = _number(8, least=1)
    feed_forward: int = _number(2048, least=1)
    encoder_layers: int = _number(3, least=0)
    concept_layers: int = _number(6, least=1)
    graph_layers: int = _number(2, least=1)
    decoder_layers: int = _number(6, least=1)
    queries: int = _number(17, least=1)
    graph: str = "pmi"
    naming: Literal["best", "distinct"] = "best"
    nodes: Literal["states", "words"] = "states"
    neighbours: int = _number(0, least=0, below=1025)
    indexed_captions: int = _number(100_000, least=1, below=1_000_001)
    private: bool = False
    hub_penalty: float = _number(0.0, least=0, below=1)
    detected_concepts: int = _number(20, least=1, below=129)
    distilled_concepts: int = _number(10, least=1, below=129)
    aspects: int = _number(10, least=1, below=129)
    aspect_concepts: int = _number(4, least=1, below=129)
    objects: int = _number(20, least=1, below=257)
    norm: Literal["post", "pre"] = "post"
    dropout: float = _number(0.1, least=0, below=1)
    feature_dropout: float = _number(0.5, least=0, below=1)
    region_dropout: float = _number(0.0, least=0, below=1)
    concept_dropout: float = _number(0.2, least=0, below=1)
    tied_embeddings: bool = False
    lora_rank: int = _number(16, least=1, below=1025)
    prompt: str = "Describe this image in one short sentence."


@dataclass(frozen=True)
class StageConfig:
    """What the training stages have in common, with XE's defaults."""

    title: ClassVar[str]
    trains_captioner: ClassVar[bool] = True  # Or only a part of it, which makes no captions.

    epochs: int = _number(35, least=0)
    batch_size: int = _number(32, least=1)
    accumulate: int = _number(1, least=1, below=4097)
    optimizer: str = "adam"
    learning_rate: float = _number(5e-4, least=0)
    warmup: float = _number(0.1, least=0, below=1)
    decay: Literal["cosine", "constant"] = "cosine"
    gradient_clip: float = _number(0.1, least=1e-6)
    weight_decay: float = _number(0.0, least=0)
    weight_decay_epochs: float = _number(0.0, least=0)
    best_after: float = _number(0.0, least=0, below=1)


@dataclass(frozen=True)
class DetectorConfig(StageConfig):
    title, trains_captioner = "the concept detector", False

    epochs: int = _number(5, least=1)
    learning_rate: float = _number(0.03, least=0)
    gradient_clip: float = _number(10.0, least=1e-6)
    copy_from: str = ""


@dataclass(frozen=True)
class XeConfig(StageConfig):
    title = "XE"

    concept_weight: float = _number(0.1, least=0)
    label_smoothing: float = _number(0.1, least=0, below=1)
    buckets: int = _number(6, least=1, below=17)


@dataclass(frozen=True)
class ScstConfig(StageConfig):
    title = "SCST"

    epochs: int = _number(30, least=0)
    learning_rate: float = _number(5e-5, least=0)
    warmup: float = _number(0.0, least=0, below=1)
    decay: Literal["cosine", "constant"] = "constant"
    concept_weight: float = _number(0.01, least=0)
    reward: str = "cider"
    samples: int = _number(5, least=1, below=65)
    candidates: Literal["sample", "beam"] = "sample"
    baseline: Literal["mean", "greedy"] = "mean"


@dataclass(frozen=True)
class DecodeConfig:
    beam_size: int = _number(3, least=1, below=65)
    length_penalty: float = _number(0.0, least=0, below=10)
    samples: int = _number(0, least=0, below=1025)
    match_weight: float = _number(0.0, least=0, below=10)
    allow_repeats: bool = False
    batch_size: int = _number(64, least=1)


@dataclass(frozen=True)
class Config:
    recipe: str = ""  # The shipped config that the settings come from, if any.
    given: str = field(default="", repr=False, compare=False)  # The keys that were set over it.
    seed: int = _number(0, least=0, below=2**32)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validation_metric: str = "CIDEr"
    log_every: int = _number(20, least=1)
    checkpoint_minutes: float = _number(10.0, least=0)
    data: DataConfig = DataConfig()
    text: TextConfig = TextConfig()
    extractor: ExtractorConfig = ExtractorConfig()
    model: ModelConfig = ModelConfig()
    detector: DetectorConfig = DetectorConfig()
    xe: XeConfig = XeConfig()
    scst: ScstConfig = ScstConfig()
    decode: DecodeConfig = DecodeConfig()


# Each stage has a section above, in the order of training.
STAGE_TITLES = {name: s.title for name, s in vars(Config()).items() if isinstance(s, StageConfig)}
CAPTION_STAGES = tuple(name for name in STAGE_TITLES if getattr(Config, name).trains_captioner)
MODEL_SETTINGS: dict[str, type[ModelConfig]] = {}  # Of the models that users register.


def default_config() -> ConfigDict:
    """The defaults, for a config file to change."""
    return ConfigDict(dataclasses.asdict(Config()), type_safe=False)


class Recipe(ConfigDict):
    """A section of a shipped config, which remembers the keys that are then set."""

    def __init__(self, settings: Mapping[str, Any], type_safe: bool = False) -> None:
        object.__setattr__(self, "assigned", set())
        super().__init__(type_safe=type_safe)
        for key, value in settings.items():
            super().__setitem__(key, Recipe(value) if isinstance(value, Mapping) else value)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self.assigned.add(key)

    def own_keys(self) -> Iterator[str]:
        for key, value in self.items():
            if isinstance(value, ConfigDict):
                own = flatten(value.to_dict()) if key in self.assigned else value.own_keys()
                yield from (f"{key}.{name}" for name in own)
            elif key in self.assigned:
                yield key


def flatten(settings: Config | Mapping[str, Any]) -> dict[str, Any]:
    """Settings by their dotted keys."""
    tree = dataclasses.asdict(settings) if isinstance(settings, Config) else settings
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": leaf for key, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def resolve(settings: Mapping[str, Any], stored: bool = False) -> Config:
    """The defaults with `settings` in place, checked. Values may be text from a command line.

    `stored` settings are a saved model's. They are kept whole even if that model is not installed.
    """
    load_entry_points()
    settings = flatten(settings)
    own = MODEL_SETTINGS.get(settings.get("model.name", ""))
    model = own or (_section_of(settings) if stored else ModelConfig)
    # One config file may serve several models, and each ignores the others' settings.
    known = {key for s in (model, *MODEL_SETTINGS.values()) for key in flatten(Config(model=s()))}
    for key in settings:
        if key not in known:
            raise UserError(
                f"There is no config key {key!r}. Did you mean {nearest(key, known)!r}?"
            )
    config = _build(Config(model=model()), "", settings)
    if config.data.regions or config.extractor.name == IMPORTED:
        config = dataclasses.replace(config, extractor=ExtractorConfig(name=IMPORTED))
    if not (config.extractor.grid or config.extractor.pooled_vector):
        raise UserError("extractor.grid=0 gives no regions. Set extractor.pooled_vector to true.")
    if config.model.width % config.model.heads:
        raise UserError(
            f"model.width ({config.model.width}) must be a multiple of "
            f"model.heads ({config.model.heads})."
        )
    if config.scst.baseline == "mean" and config.scst.samples < 2:
        raise UserError(
            "scst.baseline=mean compares each candidate with the others. "
            "Set scst.samples to 2 or more, or scst.baseline to greedy."
        )
    return config


def refuse_unread(config: Config, given: Iterable[str]) -> None:
    """Refuses a key that was given to one of our models without the part that reads it."""
    name = config.model.name
    with_concepts = "vlm_scp" if name in VLMS else "scp"
    readers = dict.fromkeys(_SCP_ONLY, (with_concepts,)) | dict.fromkeys(_VLM_ONLY, VLMS)
    for key in given:
        own = readers.get(key.removeprefix("model."))
        if own and name not in (*own, *MODEL_SETTINGS):
            raise UserError(
                f"model.name={name} does not read {key}. Leave that out, or use {own[0]}."
            )


def needs_matcher(config: Config) -> bool:
    return bool(config.decode.match_weight) or config.model.graph == PREDICTED


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with other values for some of its keys."""
    return resolve(flatten(config) | flatten(changes), stored=True)


def _section_of(settings: Mapping[str, Any]) -> type[ModelConfig]:
    """Makes a config section from the keys in `settings`, for a model that is not installed."""
    ours = flatten(Config())
    fields = [
        (key.removeprefix("model."), type(value), field(default=value))
        for key, value in settings.items()
        if key.startswith("model.") and key not in ours
    ]
    if not fields:
        return ModelConfig
    return dataclasses.make_dataclass("Stored", fields, bases=(ModelConfig,), frozen=True)


def _build(defaults: Any, prefix: str, settings: Mapping[str, Any]) -> Any:
    values = {}
    for setting in dataclasses.fields(defaults):
        key, default = prefix + setting.name, getattr(defaults, setting.name)
        if dataclasses.is_dataclass(default):
            values[setting.name] = _build(default, f"{key}.", settings)
        elif key in settings:
            values[setting.name] = _parse(key, str(settings[key]), setting)
    return dataclasses.replace(defaults, **values)


def _parse(key: str, text: str, setting: dataclasses.Field[Any]) -> Any:
    if setting.type is str:
        return text
    if setting.type is bool:
        return choose({"true": True, "false": False}, text.lower(), key)
    if choices := typing.get_args(setting.type):
        return choose({choice: choice for choice in choices}, text, key)
    try:
        number = int(text) if setting.type is int else float(text)
    except ValueError:
        kind = "a whole number" if setting.type is int else "a number"
        raise UserError(f"{key} must be {kind}, such as {setting.default}, not {text!r}.") from None
    least, below = setting.metadata.get("least", -1e30), setting.metadata.get("below", math.inf)
    if not least <= number < below:
        upper = "" if below == math.inf else f" and less than {below}"
        raise UserError(f"{key} must be at least {least}{upper}, not {text}.")
    return number
