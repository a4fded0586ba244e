"""Exports a run's model, with a card that says what it is."""

import logging
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from scp_jax import __version__
from scp_jax.config import BUNDLED, CAPTION_STAGES, IMPORTED, STAGE_TITLES, DataConfig
from scp_jax.datasets.annotations.read import annotation_paths
from scp_jax.datasets.dataset import SPLITS
from scp_jax.datasets.sources import load_dataset
from scp_jax.features.spec import FeatureSpec
from scp_jax.features.texts import SCORED_ON_TEXT
from scp_jax.metrics.counts import MISSING, UNKNOWN_DATA, UNKNOWN_DATA_NOTE, cell
from scp_jax.metrics.score import Scores
from scp_jax.runtime import markdown
from scp_jax.runtime.commit import commit
from scp_jax.runtime.errors import UserError
from scp_jax.storage import migrations
from scp_jax.storage.description import ModelSpec
from scp_jax.storage.exported import Contents, check_target, write_exported
from scp_jax.storage.privacy import without_records
from scp_jax.storage.provenance import Maker, read_makers
from scp_jax.storage.results import Results
from scp_jax.storage.saved_model import open_model

log = logging.getLogger(__name__)

_CARD = """\
---
library_name: scp-jax
pipeline_tag: image-to-text
---

# An image captioner for scp-jax

```sh
scp-jax caption --model THIS_FOLDER photo.jpg
```

{facts}

## What made it

{makers}

## Scores

{scores}
"""
_LEFT_OUT = (
    "These are the run's. The export leaves out what comes from fewer than five images, so some "
    "of its captions may differ."
)
_REVEALS = """
## What it reveals of its training data

- **The vocabulary and the concepts** list the words of the captions, names included.
- **The weights** hold whatever they have learned. A model can write a training caption word for \
word, most of all one that has learned from few.
- {rest}
"""
_PRIVATE = (
    "Nothing else here comes from fewer than five images or texts, except a hash of each image's "
    "bytes. Whoever has the very same file can tell that it was trained on."
)
_PUBLIC = (
    "**It was exported with `--public-data`,** so it keeps a record of each caption and each "
    "image. Names and captions can be worked out from those."
)
_CREDIT = """
## Credit

It has learned from the text of the scp-jax bundled captioner: COCO Captions (Chen et al., \
*Microsoft COCO Captions: Data Collection and Evaluation Server*, 2015). The captions are © the \
COCO Consortium, under CC BY 4.0.
"""


def export(
    workdir: str,
    target: Path,
    stage: str | None = None,
    half: bool = False,
    public_data: bool = False,
) -> str:
    """Exports a run's model, and returns the stage whose weights it took."""
    saved = open_model(workdir, stage)
    if saved.run_folder is None:
        raise UserError(f"{workdir} is exported already. Copy that folder, or give a run folder.")
    check_target(target)
    spec, scores = saved.spec, Results(saved.run_folder).scores(saved.stage)
    facts = {
        "Model": _model(spec, half),
        "Data": _data(spec.config.data, saved.run_folder),
        "Training": _training(spec, saved.stage),
        "Extractor": _extractor(spec.features),
        "Exported by": _release(__version__, commit()),
    }
    listed = "\n".join(f"- **{title}:** {markdown.escaped(text)}." for title, text in facts.items())
    makers = _makers(read_makers(saved.run_folder, saved.stage))
    card = _CARD.format(facts=listed, makers=makers, scores=_scores(scores, half))
    if spec.config.data.text_only and not spec.config.data.validation:
        card += f"\n{SCORED_ON_TEXT}\n"
    data, bundled = saved.training_data(), open_model(BUNDLED)
    contents = Contents(spec, saved.params(), saved.index(), saved.matcher(), data.trained_on)
    # The hashes pass through any number of rounds of fine-tuning.
    has_coco = not data.trained_on.isdisjoint(bundled.training_data().trained_on)
    if not public_data:
        data = migrations.with_common(data, saved.folder, spec.config, spec.language)
        contents = without_records(contents, data, bundled if has_coco else None)
        card += f"\n{_LEFT_OUT}\n" if scores else ""
    card += _REVEALS.format(rest=_PUBLIC if public_data else _PRIVATE) + _CREDIT * has_coco
    notes = {"stage": saved.stage, "scores": scores}
    write_exported(target, contents, notes, card, half)
    if Path(weights := spec.config.extractor.weights).is_absolute():
        log.warning("The model needs %s. Elsewhere, set that path in its config.json.", weights)
    return saved.stage


def _model(spec: ModelSpec, half: bool) -> str:
    model, language = spec.config.model, spec.language
    retrieval = ", and an index to retrieve them from" if model.neighbours else ""
    plug_in = "" if model.enrich == "none" else f" with {model.enrich}"
    return (
        f"{model.name}{plug_in}, {spec.parameters:,} parameters in float{16 if half else 32}, "
        f"{len(language.vocabulary):,} tokens, {len(language.concepts):,} concepts{retrieval}"
    )


def _data(config: DataConfig, workdir: Path) -> str:
    names = ", ".join(path.name for path in annotation_paths(config.annotations)) or "drawn scenes"
    try:
        examples = load_dataset(config, workdir).examples
    except UserError:
        log.warning("The annotations are missing, so the model card gives only their name.")
        return names
    parts = [names]
    for kind, text in (("texts with no image", True), ("images", False)):
        if sizes := Counter(example.split for example in examples if example.text == text):
            parts.append(f"{kind}: {', '.join(f'{sizes[split]:,} {split}' for split in SPLITS)}")
    return "; ".join(parts)


def _training(spec: ModelSpec, stage: str) -> str:
    config = spec.config
    start = f"from {Path(config.model.start_from).name}, " if config.model.start_from else ""
    done = CAPTION_STAGES[: CAPTION_STAGES.index(stage) + 1]
    counts = {STAGE_TITLES[name]: getattr(config, name).epochs for name in done}
    epochs = (f"{count} epoch{'s' * (count != 1)} of {title}" for title, count in counts.items())
    return f"{start}the best on validation of {', then of '.join(epochs)}"


def _release(version: str, commit: str | None) -> str:
    return f"scp-jax {version} (commit {commit or 'unknown'})"


def _makers(makers: Sequence[Maker]) -> str:
    parts = []
    for own in makers:
        parts.append(
            f"From step {own.step} of {STAGE_TITLES[own.stage]}: "
            f"{_release(own.scp_jax, own.commit)}, JAX {own.jax}, jaxlib {own.jaxlib} and Python "
            f"{own.python}, on {own.devices} {own.device_kind} device(s) of {own.hosts} host(s)."
        )
        parts.append(textwrap.indent(shlex.join(_without_places(own.command)), "    "))
    return "\n\n".join(filter(None, parts)) or "The run has no record of that."


def _without_places(command: Sequence[str]) -> list[str]:
    """Cuts each path to its last part, and leaves out the first host's address."""
    words = []
    for before, word in zip(["", *command], command, strict=False):
        flag = match[0] if (match := re.match(r"--[\w.-]+=", word)) else ""
        if "--coordinator" in (before, flag[:-1]):
            word = f"{flag}..."
        elif "/" in word.rstrip("/"):
            word = f"{flag}.../{Path(word.removeprefix(flag)).name}"
        words.append(word)
    return words


def _extractor(spec: FeatureSpec) -> str:
    if spec.extractor == IMPORTED:
        return f"none. It reads imported regions of {spec.channels} channels, and no raw image"
    weights = f" ({spec.weights} at {spec.revision}, not in this folder)" if spec.weights else ""
    pooled = f"pooled to {spec.grid} by {spec.grid}" if spec.grid else "its pooled vector alone"
    return f"{spec.extractor}{weights}, {pooled}"


def _scores(scores: Mapping[str, Scores], half: bool) -> str:
    if not scores:
        return "The run has not been scored."
    metrics = list(dict.fromkeys(metric for own in scores.values() for metric in own))
    rows = [[split, *(cell(m, own.get(m)) for m in metrics)] for split, own in scores.items()]
    parts = [markdown.table(["Split", *metrics], rows)]
    if MISSING in metrics:
        parts.append(f"{MISSING} counts the images of a split that its scores lack.")
    if UNKNOWN_DATA in metrics:
        parts.append(UNKNOWN_DATA_NOTE)
    if half:
        parts.append("These are the run's, before its weights were rounded to float16.")
    return "\n\n".join(parts)
