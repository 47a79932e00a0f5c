"""Chains that share each evaluation of a density whose calls are dear, as a round trip to a cluster is.

Each chain drives the usual state machine on a thread of its own. When it asks for a gradient it waits, and
the last to ask evaluates all their points at once. The draws do not depend on which points went together.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conjugo.engines.chain import Chain
from conjugo.engines.metric import DenseMetric
from conjugo.engines.run import Run
from conjugo.engines.sampling import sample
from conjugo.engines.start import propose_independently
from conjugo.engines.warmup import begin_windows
from conjugo.numerics.normal import NormalFit, probe
from conjugo.numerics.targets import PythonInstance, PythonTarget, StoppedError

Batch = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # the values and gradients at rows of points

_POLL_SECONDS = 0.1


def _begin_from(fit: NormalFit, close: bool, chain: Chain) -> None:
    chain.use_metric(DenseMetric(fit.root, fit.inverse))
    chain.normal = close
    if close and chain.settings.independent:
        with np.errstate(all="ignore"):
            propose_independently(chain, fit, probe(chain.density, fit, chain.generator))
    begin_windows(chain)


class BatchedTarget:
    def __init__(self, batch: Batch, dimension: int) -> None:
        self.dimension, self._batch = dimension, batch
        self._changed = threading.Condition()
        self._running: set[_Member] = set()
        self._asked: dict[_Member, np.ndarray] = {}
        self._answers: dict[_Member, tuple[float, np.ndarray]] = {}

    def instance(self) -> "_Member":
        return _Member(self)

    def stopped(self) -> bool:
        """Whether the chains have been told to stop. `batch` may consult this while it waits."""
        return any(member.stop[0] for member in list(self._asked))

    def mark(self, member: "_Member", *, running: bool) -> None:
        with self._changed:
            (self._running.add if running else self._running.discard)(member)
            self._changed.notify_all()

    def evaluate(self, member: "_Member", position: np.ndarray) -> tuple[float, np.ndarray]:
        with self._changed:
            self._asked[member] = position
            try:
                while member not in self._answers:
                    if member.stop[0]:
                        raise StoppedError
                    if self._running <= self._asked.keys():
                        self._serve()
                    else:
                        self._changed.wait(_POLL_SECONDS)
                return self._answers.pop(member)
            except BaseException:
                member.stop[0] = 1  # before the others can try the same call
                raise
            finally:
                self._asked.pop(member, None)

    def _serve(self) -> None:
        values, gradients = self._batch(np.array(list(self._asked.values())))
        self._answers |= zip(self._asked, zip(values, gradients, strict=True), strict=True)
        self._asked.clear()
        self._changed.notify_all()

    def sample(self, normal: NormalFit | None = None, close: bool = False, **settings: Any) -> Run:
        """As `engines.sample`. A `normal` fit is the first metric, and if it is `close`, warm-up is short."""
        self._running.clear()
        prepare = None if normal is None else partial(_begin_from, normal, close)
        return sample(self, **settings | {"threads": settings["chains"]}, prepare=prepare)


class _Member(PythonInstance):
    """One chain's callback. The others wait for it only inside its `with` block."""

    def __init__(self, target: BatchedTarget) -> None:
        self._team = target
        super().__init__(PythonTarget.of(partial(target.evaluate, self), target.dimension))

    def __enter__(self) -> None:
        self._team.mark(self, running=True)

    def __exit__(self, *_: object) -> None:
        self._team.mark(self, running=False)
