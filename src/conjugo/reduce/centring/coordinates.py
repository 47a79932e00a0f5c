"""New coordinates for all the effects of a model, each given those before it.

The order is: parameters that stay as they are; small sets of effects; the shared parameters, such as
regression coefficients; and large sets of effects. Each is measured from where the rough fit expects it,
given the earlier ones and averaged over the later ones. So an intercept follows the mean of a few effects,
and many effects follow the intercept and the group-level predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.numerics.optimiser import positive_inverse
from conjugo.reduce.centring import maps
from conjugo.reduce.centring.effects import WIDEST_GROUP, GroupEffects
from conjugo.reduce.centring.likelihood import Likelihood
from conjugo.reduce.centring.rough import Pool, Quadratic, RoughFit, separable

FEW_GROUPS = 24  # with more, the mean of the effects is too well determined to make a funnel
MOST_DENSE = 300  # elements whose information is held in full
_TIED = 0.4  # the mean squared correlation of one batch's elements with another batch
MOST_ELEMENTS = 10_000_000  # in the information between those and all the others


@dataclass(frozen=True)
class Strength:
    """The data's information on each deviation, and its prior variance in the rough fit."""

    information: Array
    variance: Array

    @property
    def shares(self) -> Array:
        """How much of each one's posterior precision comes from the data."""
        return 1 - 1 / (1 + self.information * self.variance)


@dataclass
class EffectCoordinates:
    """Standard variables and shared parameters, in terms of the `free` variable that stands for each."""

    free: Mapping[str, Expr]
    standard: dict[GroupEffects, Expr] = field(default_factory=dict)
    shifted: dict[str, Expr] = field(default_factory=dict)
    log_jacobian: Expr = field(default_factory=lambda: ir.constant(0))
    strengths: dict[GroupEffects, Strength] = field(default_factory=dict)


@dataclass(frozen=True)
class LikelihoodVariables:
    """The variables of a likelihood. Beside the deviations, they are free coordinates of other parameters.

    Those `given` stay, and come with their expression in the parameter. Those `shared` come with its name.
    The effects follow every given one to first order, except those `ignored`.
    """

    deviations: dict[GroupEffects, Expr]
    given: dict[Expr, Expr]
    shared: dict[Expr, str]
    ignored: frozenset[Expr]


def _joined(parts: Sequence[Expr], axis: int = 0) -> Expr:
    return ir.concatenate([part if axis else part.reshape(-1) for part in parts], axis)


class CoordinateBuilder:
    def __init__(
        self, likelihood: Likelihood, variables: LikelihoodVariables, coordinates: EffectCoordinates
    ) -> None:
        self.likelihood, self.variables, self.coordinates = likelihood, variables, coordinates
        self.small, self.batches = self._arranged()
        deviations = [variables.deviations[effects] for effects in self.small]
        self.order = [*variables.given, *deviations, *variables.shared]
        self.dense = np.array([at for symbol in self.order for at in likelihood.places[symbol].flat], np.intp)
        self.moves: dict[Expr, Expr] = {}  # from the rough fit, of each variable placed so far
        self._apart = False

    def _places(self, batch: Sequence[GroupEffects]) -> np.ndarray:
        return np.hstack([self.likelihood.places[self.variables.deviations[effects]] for effects in batch])

    def _joins(self, effects: GroupEffects, batch: Sequence[GroupEffects]) -> bool:
        if batch[0].shape[0] != effects.shape[0]:
            return False
        places = self._places([*batch, effects])
        return places.shape[1] <= WIDEST_GROUP and separable(self.likelihood, places)

    def are_crossed(self, first: GroupEffects, second: GroupEffects) -> bool:
        """Whether a group of one set meets other groups than its own in the other."""
        if first.shape[0] != second.shape[0]:
            return True
        return not separable(self.likelihood, self._places([first] if first is second else [first, second]))

    def _arranged(self) -> tuple[list[GroupEffects], list[list[GroupEffects]]]:
        """The sets held in full, and batches of sets on the same groups, the largest batch last."""
        small: list[GroupEffects] = []
        batches: list[list[GroupEffects]] = []
        for effects in sorted(self.variables.deviations, key=lambda effects: -effects.size):
            few = effects.shape[0] <= FEW_GROUPS and not effects.scale.shape
            large = not batches or effects.size > MOST_DENSE / 3
            if not few and (batch := next((one for one in batches if self._joins(effects, one)), None)):
                batch.append(effects)
            elif not few and large and separable(self.likelihood, self._places([effects])):
                batches.append([effects])
            else:
                small.append(effects)
        return small[::-1], batches[::-1]

    def _pools(self) -> list[Pool]:
        pools = []
        for effects in self.variables.deviations:
            places, scale = self._places([effects]), effects.scale
            if ir.is_fixed(scale):
                pools.append(Pool(places.ravel(), effects.sd.value.ravel() ** 2))
            else:
                pools += map(Pool, places.T) if effects.shape[1] <= WIDEST_GROUP else [Pool(places.ravel())]
        return pools

    def build(self, *, apart: bool) -> bool:
        """Fill in the coordinates. False if the model is too tangled, or its likelihood too rough.

        With `apart`, each set follows its own scale alone, as if all else stayed at the rough fit.
        """
        self._apart = apart
        if len(self.dense) > MOST_DENSE or len(self.dense) * self.likelihood.size > MOST_ELEMENTS:
            return False
        fit = RoughFit(
            self.likelihood, self.dense, [self._places(batch) for batch in self.batches], self._pools()
        )
        if (local := fit.run()) is None:
            return False
        for symbol, value in self.variables.given.items():
            stays = ir.constant(local.point[self.likelihood.places[symbol]])
            self._place(local, symbol, stays if symbol in self.variables.ignored else value)
        self._place_dense(local, *((local.dense, local.gradient[self.dense]) if apart else local.marginal()))
        for at in range(len(self.batches)):
            self._place_batch(local, at)
        # Data that add no curvature at all have kinks or jumps, which a quadratic cannot stand for.
        return bool(local.dense.diagonal()[local.precision[self.dense] > 0].any()) or any(
            map(np.any, local.within)
        )

    def _place_batch(self, local: Quadratic, at: int) -> None:
        batch, deviations = self.batches[at], self.variables.deviations
        places = self._places(batch)
        pull = self._pull(local.across[at].reshape(places.size, -1)).reshape(places.shape)
        tied = [
            self.batches[earlier]
            for earlier in range(at)
            if not self._apart and self._tied(local, earlier, at)
        ]
        earlier = [deviations[one] for other in tied for one in other]
        if moves := {symbol: self.moves[symbol] for symbol in earlier}:
            pull += _joined([self.likelihood.pull(local.point, moves, deviations[one]) for one in batch], 1)
        message = maps.Message(local.point[places], local.gradient[places], local.within[at], pull)
        self._place_groups(local, batch, message)

    def _tied(self, local: Quadratic, earlier: int, at: int) -> bool:
        """Whether a batch moves enough with an earlier one to repay another pass over the rows."""
        generator = np.random.default_rng(0)
        places = [self._places(self.batches[which]) for which in (earlier, at)]
        precisions = [
            np.abs(np.diagonal(local.within[which], axis1=1, axis2=2)) + local.precision[where]
            for which, where in zip((earlier, at), places, strict=True)
        ]
        move = np.zeros((1, self.likelihood.size))
        move[0, places[0]] = generator.choice([-1, 1], places[0].shape) / np.sqrt(precisions[0])
        pull = self.likelihood.information(local.point, move)[0, places[1]]
        return bool((pull**2 / precisions[1]).sum() > _TIED * places[0].size)

    def _place(self, local: Quadratic, symbol: Expr, value: Expr) -> None:
        self.moves[symbol] = value - ir.constant(local.point[self.likelihood.places[symbol]])

    def _pull(self, information: Array) -> Expr:
        """The change in a gradient from the dense elements placed so far, given its information with them."""
        moves = [self.moves[symbol] for symbol in self.order if symbol in self.moves]
        return (
            ir.constant(-information) @ _joined(moves)
            if moves and not self._apart
            else ir.zeros(information.shape[:1])
        )

    def _place_effects(
        self, local: Quadratic, effects: GroupEffects, standard: Expr, information: Array
    ) -> None:
        self.coordinates.standard[effects] = standard
        self._place(local, self.variables.deviations[effects], effects.deviation(standard))
        variance = 1 / local.precision[self._places([effects])]
        self.coordinates.strengths[effects] = Strength(
            np.maximum(information, 0).reshape(effects.shape), variance
        )

    def _place_groups(self, local: Quadratic, batch: Sequence[GroupEffects], message: maps.Message) -> None:
        standards, log_jacobian = maps.grouped(
            batch, [self.coordinates.free[part.name] for part in batch], message
        )
        self.coordinates.log_jacobian += log_jacobian
        information, start = np.diagonal(message.information, axis1=1, axis2=2), 0
        for effects, standard in zip(batch, standards, strict=True):
            self._place_effects(local, effects, standard, information[:, start : start + effects.shape[1]])
            start += effects.shape[1]

    def _open_sides(self, local: Quadratic, effects: GroupEffects, information: Array) -> Array:
        """For each effect, the direction in which it can go far at no cost in likelihood, or 0."""
        places = self._places([effects]).ravel()
        far = np.zeros((len(places), self.likelihood.size))
        far[np.arange(len(places)), places] = np.where(information > 0, 10 / np.sqrt(information), 0)
        values = self.likelihood.value(local.point + np.vstack([far, -far, 0 * far[:1]]))
        above, below = (values[:-1] > values[-1] - 0.5).reshape(2, -1)
        return np.asarray(above * 1.0 - below)

    def _place_rotated(self, local: Quadratic, effects: GroupEffects, message: maps.Message) -> None:
        coordinates, information = self.coordinates, message.information.diagonal()
        standard, log_jacobian = maps.rotated(effects, coordinates.free[effects.name], message)
        coordinates.log_jacobian += log_jacobian
        self._place_effects(local, effects, standard, information)
        # Later variables do not follow this stretch, since the likelihood is flat along it.
        if effects.size <= FEW_GROUPS and (sides := self._open_sides(local, effects, information)).any():
            coordinates.standard[effects], log_jacobian = maps.opened(effects, standard, message, sides)
            coordinates.log_jacobian += log_jacobian

    def _eliminated(self, local: Quadratic, information: Array, gradient: Array) -> list[tuple[Array, Array]]:
        """For each small set and then the shared parameters: its rows, with all later ones integrated out."""
        rows, stop = [], len(self.dense)
        precision, point = local.precision[self.dense], local.point[self.dense]
        sizes = [
            *(effects.size for effects in self.small),
            sum(symbol.size for symbol in self.variables.shared),
        ]
        for size in reversed(sizes):
            own, stop = slice(stop - size, stop), stop - size
            rows.append((information[own, : own.stop], gradient[own]))
            if self._apart:
                continue
            response = (
                positive_inverse(information[own, own] + np.diag(precision[own])) @ information[own, :stop]
            )
            gradient = gradient[:stop] - (gradient[own] - (precision * point)[own]) @ response
            information = information[:stop, :stop] - information[:stop, own] @ response
        return rows[::-1]

    def _place_dense(self, local: Quadratic, information: Array, gradient: Array) -> None:
        *rows, (shared, _) = self._eliminated(local, information, gradient)
        for effects, (full, slope) in zip(self.small, rows, strict=True):
            own, pull = full[:, -effects.size :], self._pull(full[:, : -effects.size])
            point, shape = local.point[self._places([effects])], effects.shape
            if effects.scale.shape:
                within = np.einsum("gigj->gij", own.reshape(shape * 2))
                self._place_groups(
                    local, [effects], maps.Message(point, slope.reshape(shape), within, pull.reshape(shape))
                )
            else:
                self._place_rotated(local, effects, maps.Message(point.ravel(), slope, own, pull))
        earlier, start = shared.shape[1] - len(shared), 0
        shift = self._pull(positive_inverse(shared[:, earlier:]) @ shared[:, :earlier])
        for symbol, name in self.variables.shared.items():
            value = self.coordinates.free[name]
            if self.small and not self._apart:
                value += shift[start : start + symbol.size].reshape(symbol.shape)
                self.coordinates.shifted[name] = value
            start += symbol.size
            self._place(local, symbol, value)
