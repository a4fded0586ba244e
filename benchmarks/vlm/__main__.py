"""Times whole commands: `--config vlm` and its peer, transformers with PEFT. The last line is JSON.

python -m benchmarks.vlm captions.csv images
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scp_jax.config import DataConfig
from scp_jax.datasets.sources import load_dataset
from scp_jax.metrics.scores import Scoring, score_captions


def timed(*commands: list[object]) -> tuple[dict[str, float], str]:
    """Runs Python modules one after another. Gives what they took, and the last one's output."""
    started, peak = time.monotonic(), 0
    for words in commands:
        command = [sys.executable, "-m", *map(str, words)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
            assert job.stdout is not None
            printed, (_, status, usage) = job.stdout.read(), os.wait4(job.pid, 0)
        if status:
            raise SystemExit(f"This failed: {' '.join(command)}")
        peak = max(peak, 1024 * usage.ru_maxrss)
    return {"seconds": round(time.monotonic() - started, 1), "peak_gb": peak / 1e9}, printed


def main(options: argparse.Namespace, scratch: Path) -> None:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "compiled")  # As in a first run.
    images = options.images.absolute()
    dataset = load_dataset(DataConfig(str(options.annotations), str(images)), scratch)
    # The peer does not validate, so ours holds out next to nothing, and keeps its last epoch.
    kept = *dataset.split("train"), *dataset.split("val")[:2], *dataset.split("test")[:2]
    rows = [(e.name, text, e.split) for e in kept for text in e.captions]
    with (table := scratch / "train.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "caption", "split"), *rows])
    (folder := scratch / "test").mkdir()
    references = {
        shutil.copy(images / e.name, f"{folder}/{n:06}{Path(e.name).suffix}"): e.captions
        for n, e in enumerate(dataset.split("test")[: options.test])
    }

    run, model, adapters = scratch / "run", scratch / "model", scratch / "adapters"
    ours, peer = "scp_jax.main", "benchmarks.vlm.peer"
    settings = (
        f"data.annotations={table}",
        f"data.images={images}",
        "xe.best_after=0.999",
        *options.set,
    )
    flags = [f"--config.{own}" for own in (f"precision={options.precision}", *settings)]
    jobs: dict[str, list[list[object]]] = {
        "train ours": [
            [ours, "--config=vlm", f"--workdir={run}", *flags],
            [ours, "export", run, model],
        ],
        "train peer": [[peer, run, adapters]],
        "train storing peer": [[peer, run, adapters, "--stores"]],
        "caption ours": [[ours, "caption", "--model", model, folder]],
        "caption peer": [[peer, run, adapters, "--caption", folder]],
    }
    results = {}
    for name in (name for name in jobs if name not in options.skip):
        results[name], printed = timed(*jobs[name])
        if name.startswith("caption"):
            captions = dict(line.split("\t", 1) for line in printed.split("\n") if "\t" in line)
            written = [captions[image] for image in references]
            results[name]["CIDEr"] = score_captions(written, [*references.values()], Scoring())[
                "CIDEr"
            ]
        print(f"{name:20}", *(f"{key} {x:<8.1f}" for key, x in results[name].items()), flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vlm", description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path, help="the folder that holds them")
    parser.add_argument("--test", type=int, default=200, help="how many test images to caption")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--skip", nargs="+", default=[], metavar="JOB", help="as 'train peer'")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the runs")
    with tempfile.TemporaryDirectory() as own:
        given = parser.parse_args()
        if given.keep:
            given.keep.mkdir(parents=True)
        main(given, (given.keep or Path(own)).absolute())
