"""Trains the TDM/TAM paper's nine decoders on Flickr8k, with and without the plug-in.

    python -m benchmarks.tdm_table flickr8k

It prints the table of docs/tdm.md. Run again, it resumes. NBT's detections need PyTorch.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from scp_jax.storage.run_folder import RunFolder

DECODERS = (
    "up_down", "lstm_a4", "nic", "adaptive", "transformer", "att_fcn", "lstm_a3", "lstm_a5", "nbt"
)  # fmt: skip
ABLATED = ("up_down", "lstm_a4")
VARIANTS = ("none", "control", "tdm", "tdm_tam")


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, stdout=sys.stderr)


def run_with_detector(out: Path) -> Path | None:
    finished = sorted(metrics.parent for metrics in out.glob("*/metrics.json"))
    return next((run for run in finished if "detector" in RunFolder(run).begun_stages()), None)


def train(data: Path, first: Path, name: str, enrich: str) -> dict[str, dict[str, float]]:
    """The first run trains the detector, which would come out the same in every run."""
    out = first.parent
    workdir, detections = out / f"{name}-{enrich}", out / "detections.json"
    settings: dict[str, object] = {"model.name": name, "model.enrich": enrich}
    settings |= {"data.annotations": data, "data.images": data / "images"}
    settings["data.features"] = out / "features"
    if workdir != first:
        settings["detector.copy_from"] = first
    if name == "nbt":
        settings["data.detections"] = detections
        if not detections.exists():
            python("benchmarks.detections", data / "images", detections)
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    python("scp_jax.main", "--config=tdm_flickr8k", f"--workdir={workdir}", *flags)
    return dict(json.loads((workdir / "metrics.json").read_text())["xe"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Flickr8k's folder, with images/ in it")
    parser.add_argument("--out", type=Path, default=Path("runs/tdm"))
    parser.add_argument("--only", nargs="+", choices=DECODERS, default=DECODERS, metavar="DECODER")
    options = parser.parse_args()
    pairs = [(name, enrich) for name in options.only for enrich in ("tdm_tam", "none")]
    pairs += [(name, e) for name in options.only if name in ABLATED for e in ("control", "tdm")]
    first = run_with_detector(options.out) or options.out / "-".join(pairs[0])
    scores = {pair: train(options.data, first, *pair) for pair in pairs}

    print(f"| Decoder | {' | '.join(VARIANTS)} | Gain |\n|{'---|' * (len(VARIANTS) + 2)}")
    for name in options.only:
        cider = {
            enrich: (own["test"]["CIDEr"], own["val"]["CIDEr"])
            for (decoder, enrich), own in scores.items()
            if decoder == name
        }
        cells = ["{:.1f} ({:.1f})".format(*cider[e]) if e in cider else "" for e in VARIANTS]
        gain = (
            after - before for after, before in zip(cider["tdm_tam"], cider["none"], strict=True)
        )
        print(f"| `{name}` | {' | '.join(cells)} |", "{:+.1f} ({:+.1f}) |".format(*gain))
    lines = map(json.loads, (first / "log.jsonl").read_text().splitlines())
    last = [line for line in lines if line["stage"] == "detector"][-1]
    print(
        f"\nTest CIDEr (validation). The detector's top concepts on validation: precision "
        f"{last['val/concept_precision']:.3f}, recall {last['val/concept_recall']:.3f}."
    )


if __name__ == "__main__":
    main()
