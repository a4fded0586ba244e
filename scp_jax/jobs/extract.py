"""A config's data: its annotations, and the features of its pictures."""

import dataclasses
import logging
import os
from pathlib import Path

from scp_jax.config import BUNDLED, IMPORTED, Config, DataConfig
from scp_jax.data.annotations.columns import Columns
from scp_jax.data.annotations.read import annotation_paths, read_annotations
from scp_jax.data.dataset import Dataset
from scp_jax.data.regions.importer import import_regions, peek_spec, region_files
from scp_jax.data.scenes import MIN_SCENES, draw_scenes
from scp_jax.data.store import MANIFEST, FeatureSpec, FeatureStore
from scp_jax.runtime import hosts, hub
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import is_remote, location
from scp_jax.runtime.machine import CACHE
from scp_jax.runtime.shards import WHOLE, Shard
from scp_jax.vision.extraction import check_skipped, extract
from scp_jax.vision.extractors import Extractor

log = logging.getLogger(__name__)


def absolute_annotations(annotations: str) -> str:
    return ",".join(os.path.abspath(path) for path in annotation_paths(annotations))


def with_absolute_paths(config: Config) -> Config:
    """The config as a run folder keeps it, so that it holds from any working directory."""

    def absolute(path: str) -> str:
        return path if "://" in path else path and os.path.abspath(os.path.expanduser(path))

    for key in ("annotations", "images", "regions", "detections", "label_names"):
        if "://" in getattr(config.data, key):
            raise UserError(
                f"data.{key} must be on this machine: copy {getattr(config.data, key)} here, or "
                "mount it. Only data.features and --workdir may be on gs://."
            )
    data = dataclasses.replace(
        config.data,
        annotations=absolute_annotations(config.data.annotations),
        images=absolute(config.data.images),
        features=absolute(config.data.features),
        regions=absolute_annotations(config.data.regions),
        detections=absolute(config.data.detections),
        label_names=absolute(config.data.label_names),
    )
    detector = dataclasses.replace(config.detector, copy_from=absolute(config.detector.copy_from))
    extractor = config.extractor
    if os.path.exists(weights := absolute(extractor.weights)):
        extractor = dataclasses.replace(extractor, weights=weights)
    model = config.model
    if model.start_from != BUNDLED and not hub.is_name(model.start_from):
        model = dataclasses.replace(model, start_from=absolute(model.start_from))
    return dataclasses.replace(
        config, data=data, extractor=extractor, model=model, detector=detector
    )


def load_dataset(config: DataConfig, workdir: Path) -> Dataset:
    if config.annotations:
        images = Path(config.images).expanduser() if config.images else None
        columns = Columns(config.image_column, config.caption_column, config.split_column)
        dataset = read_annotations(annotation_paths(config.annotations), images, columns)
        return dataset.checked().with_validation()
    if config.images or not config.scenes:
        raise UserError("data.annotations is not set. Add --config.data.annotations=PATH.")
    if config.scenes < MIN_SCENES:
        raise UserError(f"data.scenes must be at least {MIN_SCENES}, to fill three splits.")
    scenes = scenes_folder(config, workdir)
    draw_scenes(scenes, config.scenes)
    return read_annotations([scenes], scenes / "images")


def feature_spec(config: Config, workdir: Path) -> FeatureSpec:
    if config.extractor.name != IMPORTED:
        return Extractor(config.extractor).spec
    files = _region_files(config, workdir)
    return peek_spec(files) if files else FeatureStore(_store_folder(config, workdir)).spec


def prepare_features(
    dataset: Dataset, config: Config, workdir: Path, shard: Shard | None = None
) -> tuple[FeatureStore, Dataset]:
    """The config's feature store, filled and checked, and the data less its unusable pictures.

    The hosts divide the work. With a `shard`, only that part of the data is done, and given.
    """
    count, limit = len(dataset.examples), config.data.max_skipped
    folder, share = _store_folder(config, workdir), shard or hosts.shard()

    def fill() -> dict[str, str]:
        if config.extractor.name == IMPORTED:
            store = FeatureStore.open_or_create(folder, feature_spec(config, workdir))
            return import_regions(_region_files(config, workdir), dataset.examples, store, share)
        extractor = Extractor(config.extractor, config.precision)
        store = FeatureStore.open_or_create(folder, extractor.spec)
        return extract(dataset.pictures(), extractor, store, limit, share)

    skipped = {name: reason for own in hosts.gather(fill) for name, reason in own.items()}
    if config.extractor.name == IMPORTED:
        check_skipped(skipped, count, limit, "Give data.regions every file of this data set.")
    check_skipped(skipped, count, limit)
    for reason in skipped.values():
        log.warning("Skipped: %s", reason)
    if skipped:
        log.warning("Going on without %d of %d pictures.", len(skipped), count)
    usable = [e for e in dataset.examples if e.name not in skipped and (shard or WHOLE).has(e.name)]

    def reopen() -> FeatureStore:
        store = FeatureStore(folder)
        if any(example.name not in store.entries for example in usable):
            raise UserError(
                f"{folder} lacks what other hosts extracted. Put it on gs:// or on a disk that all "
                "hosts share."
            )
        return store

    return hosts.together(reopen), dataset.with_examples(usable)


def scenes_folder(config: DataConfig, workdir: Path) -> Path:
    return CACHE / f"scenes-{config.scenes}" if is_remote(workdir) else workdir / "scenes"


def _store_folder(config: Config, workdir: Path) -> Path:
    return location(config.data.features) if config.data.features else workdir / "features"


def _region_files(config: Config, workdir: Path) -> list[Path]:
    """None if they are gone from this machine, and a store stands in for them."""
    paths = annotation_paths(config.data.regions)
    if not any(map(Path.exists, paths)) and (_store_folder(config, workdir) / MANIFEST).exists():
        return []
    return region_files(paths)
