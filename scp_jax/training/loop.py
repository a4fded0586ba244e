"""The loop that trains a stage: epochs of steps, each followed by validation and a checkpoint."""

import contextlib
import functools
import itertools
import logging
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from scp_jax.batches.loader import Loader
from scp_jax.batches.types import Batch
from scp_jax.models.build import Params
from scp_jax.ops import prepare_frozen
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import COMPILERS
from scp_jax.runtime.progress import progress_bar
from scp_jax.storage.checkpoints import Progress
from scp_jax.training.fixed_inputs import fixed_inputs
from scp_jax.training.on_device import DeviceFeatures, copy_to_devices
from scp_jax.training.optimizer import TrainState, for_data, initial_state, learning_rate
from scp_jax.training.recorder import Recorder
from scp_jax.training.stage import Stage, Validation
from scp_jax.training.update import Shared, make_step

log = logging.getLogger(__name__)

# Several hosts wait for each other this often, to agree whether to save or to stop.
_TOO_EARLY = -1e30  # Below any score, a user's metric included.
_SYNC_STEPS = 10
_BATCHES_SURVEYED = 200


@dataclass
class Trainer:
    stage: Stage
    loader: Loader
    validation: Validation
    recorder: Recorder

    def __post_init__(self) -> None:
        stage, self._config = self.stage, self.stage.spec.config
        self.devices = self.validation.predictor.devices
        self._features: DeviceFeatures | None = None
        self._steps = -(-len(self.loader) // stage.config.batch_size)
        # Decay that suits a small data set would erase what a trained model knows.
        trained = self._config.model.start_from
        config = stage.config if trained else for_data(stage.config, self._steps)
        step = make_step(stage.objective, config, stage.frozen)
        self._update = self.devices.compile_update(step)
        self._constants = self.devices.replicate(stage.constants)
        self._pretrained = hosts.together(
            lambda: self.devices.replicate(jax.jit(prepare_frozen)(stage.spec.pretrained))
        )

    def train(self, shapes: Params, first_params: Callable[[], Params]) -> None:
        """Trains to the last epoch, from the latest checkpoint or else from `first_params()`."""
        start = hosts.together(self._resume)
        begin = functools.partial(initial_state, config=self.stage.config)
        like = jax.eval_shape(begin, shapes)

        def load() -> TrainState:
            if start.step:
                return TrainState(*self.recorder.checkpoints.restore(start, *like))
            return begin(first_params())

        state = functools.cache(lambda: hosts.together(lambda: self.devices.replicate(load())))
        self._prepare_inputs(lambda: state().params)
        with self._compiling(like, state) as self._state, self.recorder.continued_from(start):
            try:
                while self._epoch <= self.stage.config.epochs:
                    self._train_epoch()
                    self._finish_epoch()
            except stopping.Stopped:
                self._save_midway()
                raise

    def _resume(self) -> Progress:
        at = self.recorder.checkpoints.latest() or Progress()
        self._epoch, self._step = at.epoch + 1, at.step
        self._done = round(at.share * self._steps)  # Steps of this epoch.
        self._unlogged: list[Any] = list(at.unlogged)
        if at.step:
            more = f" and {self._done} of {self._steps} steps" if self._done else ""
            log.info("Resuming %s after epoch %d%s.", self.stage.name, at.epoch, more)
        return at

    def _prepare_inputs(self, params: Callable[[], Params]) -> None:
        # A text gets new noise in every epoch, so nothing that follows from it can be kept.
        if (data := self._config.data).text_only:
            return
        self.loader.keep(fixed_inputs(self.stage, params, self.loader, self.devices))
        copy = functools.partial(copy_to_devices, self.loader, self.devices, data.on_device)
        self._features = hosts.together(copy)

    @contextlib.contextmanager
    def _compiling(self, like: TrainState, state: Callable[[], TrainState]) -> Iterator[TrainState]:
        """Compiles the first step while `state` is made, and on spare cores the other lengths'.

        If a compilation fails, so does its step, which reports it.
        """
        if (first := next((batch for batch, _ in self._batches()), None)) is None:
            yield state()
            return
        shared = Shared(0.0, self._constants, self._features, self._pretrained)

        def compile_step(batch: Batch) -> None:
            self._update.lower(self.devices.as_if_replicated(like), shared, batch).compile()

        with ThreadPoolExecutor(COMPILERS) as pool:
            compiled = pool.submit(compile_step, first)
            ready = state()
            if COMPILERS > 1 and hosts.shard().count == 1:
                for text in self._other_lengths(first):
                    pool.submit(compile_step, first._replace(text=text))
            wait([compiled])
            try:
                yield ready
            finally:
                pool.shutdown(cancel_futures=True)

    def _other_lengths(self, batch: Batch) -> list[Any]:
        """A text of each other shape that is common in an epoch."""

        def shape(text: Any) -> tuple[Any, ...]:
            return tuple(map(np.shape, jax.tree.leaves(text)))

        size, rng = self.stage.config.batch_size, np.random.default_rng(0)
        some = itertools.islice(self.stage.text(size, len(batch.real), rng), _BATCHES_SURVEYED)
        texts = {shape(text): text for _, text in some}
        texts.pop(shape(batch.text), None)
        return list(texts.values())

    def _batches(self) -> Iterator[tuple[Batch, int]]:
        """What is left of this epoch."""
        name, config = self.stage.name, self.stage.config
        rows = self.devices.rows(config.batch_size, config.accumulate)
        seed = (self._config.seed, zlib.crc32(name.encode()), self._epoch)
        return self.loader.epoch(
            self.stage.text,
            config.batch_size,
            rows,
            seed,
            start=self._done,
            own=hosts.shard().of(rows),
            by_number=self._features is not None,
        )

    def _train_epoch(self) -> None:
        host = hosts.shard()
        self._images, self._timed_from = 0, time.perf_counter()
        title = f"{self.stage.name} {self._epoch}/{self.stage.config.epochs}"
        with progress_bar(title, self._steps, "step", self._done) as bar:
            for batch, images in self._batches():
                self._step, self._done = self._step + 1, self._done + 1
                shared = Shared(self._rate(), self._constants, self._features, self._pretrained)
                self._state, metrics = self._update(self._state, shared, batch)
                # Waiting for the step before keeps the device busy and the queue short.
                jax.block_until_ready(self._unlogged[-1:])
                self._unlogged.append(metrics)
                self._images += images
                bar.update()
                # The epoch's last line waits for the validation.
                if self._step % self._config.log_every == 0 and self._done < self._steps:
                    line = self._line()
                    self._log(line)
                    bar.set_postfix({k: line[k] for k in ("loss", "reward") if k in line}, False)
                if (host.count == 1 or self._step % _SYNC_STEPS == 0) and self.recorder.sync():
                    self._save_midway()

    def _finish_epoch(self) -> None:
        line = self._line()
        if (measured := self.stage.validate(self._state.params, self.validation)) is None:
            raise self._diverged("the model's output", self._step + 1)
        self._log(line | {f"val/{key}": value for key, value in measured.items()})
        # Without a validation score every epoch ties, and the latest counts as the best.
        metric, config = self._config.validation_metric, self.stage.config
        score = measured.get(metric, 0.0)
        counted = score if self._epoch > config.best_after * config.epochs else _TOO_EARLY
        self.recorder.save(Progress(self._epoch, self._step, counted), self._state)
        if metric in measured:
            log.info("%s epoch %d: validation %s %.1f", self.stage.name, self._epoch, metric, score)
        self._epoch, self._done = self._epoch + 1, 0

    def _save_midway(self) -> None:
        share = self._done / self._steps
        progress = Progress(self._epoch - 1, self._step, None, share, self._finite_metrics())
        self.recorder.save(progress, self._state)

    def _rate(self) -> float:
        epochs = self._epoch - 1 + (self._done - 0.5) / self._steps
        return learning_rate(self.stage.config, epochs / self.stage.config.epochs)

    def _line(self) -> dict[str, float]:
        steps = self._finite_metrics()
        means = {
            key: float(np.mean([s[key] for s in steps])) for key in sorted(set().union(*steps))
        }
        line = {"epoch": self._epoch, **means, "learning_rate": self._rate()}
        if self._images:
            line["pictures_per_second"] = self._images / (time.perf_counter() - self._timed_from)
        return line

    def _log(self, line: dict[str, float]) -> None:
        self.recorder.log(self._step, line)
        self._unlogged, self._images, self._timed_from = [], 0, time.perf_counter()

    def _finite_metrics(self) -> list[dict[str, float]]:
        fetched = jax.tree.map(float, jax.device_get(self._unlogged))
        for step, metrics in enumerate(fetched, start=self._step - len(fetched) + 1):
            for key in ("loss", "gradient_norm"):
                if not np.isfinite(metrics[key]):
                    raise self._diverged(f"the {key.replace('_', ' ')}", step)
        return list(fetched)

    def _diverged(self, what: str, step: int) -> UserError:
        """Returns the error for a run whose weights were bad when `step` began."""
        name, kept = self.stage.name, self.recorder.drop_from(step - 1)
        return UserError(
            f"Training stopped at {name} step {min(step, self._step)}, because {what} is not "
            f"finite. {f'The checkpoint {kept} is kept' if kept else 'It had no checkpoint yet'}. "
            f"Run again with a lower --config.{name}.learning_rate."
        )
