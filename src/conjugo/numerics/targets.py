"""What a sampler or a search is given: a native log density, or a user's Python functions dressed as one."""

import ctypes
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from conjugo.errors import ConjugoError


class Instance(Protocol):
    """One chain's copy of `double f(const double* x, double* gradient, void* context)`."""

    @property
    def address(self) -> int: ...

    @property
    def context(self) -> int: ...


class Target(Protocol):
    """A log density on `dimension` real numbers. It may be NaN or -inf outside its support."""

    @property
    def dimension(self) -> int: ...

    def instance(self) -> Instance: ...


class Between(Instance, Protocol):
    """`double h(double* x, uint64* random_state, void* context)`, which redraws `state`."""

    @property
    def state(self) -> np.ndarray: ...


class StartError(Exception):
    """No point was found with a finite density and gradient. `point` is the first that was tried."""

    def __init__(self, point: np.ndarray) -> None:
        super().__init__(point)
        self.point = point

    def __str__(self) -> str:
        return "No starting point with a finite log density and gradient was found."


class StoppedError(Exception):
    """The run's stop flag was set while native code was working."""


class PythonTarget:
    """A log density written in Python. Without `gradient`, it is differentiated by central differences."""

    def __init__(
        self,
        log_density: Callable[[np.ndarray], Any],
        gradient: Callable[[np.ndarray], Any] | None = None,
        *,
        dimension: int,
    ) -> None:
        self.log_density = log_density
        self.gradient = gradient
        self.dimension = dimension

    @classmethod
    def of(cls, function: Callable[[np.ndarray], tuple[float, np.ndarray]], dimension: int) -> "PythonTarget":
        """From one function that gives the value and the gradient together."""
        gradient = np.empty(dimension)

        def value(position: np.ndarray) -> float:
            found, gradient[:] = function(position)
            return found

        return cls(value, lambda _: gradient, dimension=dimension)

    def instance(self) -> "PythonInstance":
        return PythonInstance(self)

    def value_at(self, position: np.ndarray) -> float:
        value = np.asarray(self.log_density(position.copy()))
        if value.size != 1 or value.dtype.kind not in "fiu":
            raise ConjugoError(f"The log density must return one real number, but it returned {value!r}.")
        return float(value.item())

    def gradient_at(self, position: np.ndarray, value: float) -> np.ndarray:
        if self.gradient is None:
            return np.array([self._difference(position, value, index) for index in range(self.dimension)])
        gradient = np.ravel(self.gradient(position.copy()))
        if gradient.size != self.dimension:
            raise ConjugoError(
                f"The gradient must return {self.dimension} numbers, but it returned {gradient.size}."
            )
        return gradient

    def _difference(self, position: np.ndarray, value: float, index: int) -> float:
        """A central difference, shortened until it spans less than the density's own scale."""
        centre = float(position[index])
        step, moved = 1e-5 * max(1.0, abs(centre)), position.copy()
        for _ in range(6):
            moved[index] = high = centre + step
            above = self.value_at(moved)
            moved[index] = low = centre - step
            below = self.value_at(moved)
            step *= 1e-2
            if abs(above - 2 * value + below) < 1e-3 + 1e-12 * abs(value) or centre + step == centre:
                break
        return (above - below) / (high - low)


_DENSITY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class PythonInstance:
    """A callback. An exception cannot cross native code, so it is kept in `error` and `stop` is set."""

    context = 0

    def __init__(self, target: PythonTarget) -> None:
        self.error: BaseException | None = None
        self.stop = np.zeros(1, np.int64)
        self.needs_gradient = True
        self._target = target
        self._vector: Any = ctypes.c_double * target.dimension
        self._callback = _DENSITY(self._evaluate)
        self.address = int(ctypes.cast(self._callback, ctypes.c_void_p).value or 0)

    def _evaluate(self, position_address: int, gradient_address: int, _context: int) -> float:
        try:
            position = np.frombuffer(self._vector.from_address(position_address))
            gradient = np.frombuffer(self._vector.from_address(gradient_address))
            value = self._target.value_at(position)
            wanted = self.needs_gradient and np.isfinite(value)
            gradient[:] = self._target.gradient_at(position, value) if wanted else 0.0
        except BaseException as error:
            self.error = self.error or error
            self.stop[0] = 1
            return np.nan
        return value
