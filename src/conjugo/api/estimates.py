"""The methods of `Model` that give point estimates."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from conjugo.api.fit import Fit
from conjugo.distributions.horseshoe import has_local_scales
from conjugo.errors import ConjugoError
from conjugo.inference.options import entropy_of
from conjugo.model import ModelBuilder
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import summarised
from conjugo.model.responses import is_latent
from conjugo.progress import showing

if TYPE_CHECKING:
    from conjugo.explanation.document import Explanation
    from conjugo.inference.estimates.estimate import Estimate
    from conjugo.inference.estimates.ladder import Ladder

Fixed = Mapping[str, Any] | None
Names = str | Iterable[str] | None


def _explain(estimate: "Estimate") -> "Explanation":
    from conjugo.explanation.estimates import explain_estimate

    return explain_estimate(estimate)


class Estimates(ModelBuilder):
    """In each, `fixed` holds parameters at given values, and `starts` overrides the number of climbs.

    `seed` governs the further starts and the draws of `est.posterior`.
    """

    encoder = Encoder()
    fit: Callable[..., Fit]

    def _presented(self, estimate: "Estimate") -> "Estimate":
        estimate.present, estimate.order = partial(Fit, encoder=self.encoder), self.encoder.order
        estimate.explainer = _explain
        return estimate

    def _latent_values(self) -> list[str]:
        """The true values of mi() and me() predictors, unless they are discrete and so are summed out."""
        found = self.structure.parameters.items()
        return [name for name, one in found if is_latent(name) and not one.distribution.discrete]

    def _refuse_shrinkage(self, lacking: str) -> None:
        if self.encoder.formula and any(map(has_local_scales, self.structure.parameters)):
            raise ConjugoError(
                f"Under a Horseshoe or R2D2 prior {lacking}. Use fit(), and take its means or medians."
            )

    def _integrating(
        self, latent: list[str], priors: bool, fixed: Fixed, starts: int | None, seed: int | None
    ) -> "Estimate":
        """Maximising over a value for each row would bias every other estimate."""
        from conjugo.inference.estimates.hierarchy import default_hyper, parents

        hyper, parameters = default_hyper(self.structure), self.structure.parameters
        rest = [name for name in parameters if name not in hyper and not is_latent(name)]
        if any(parents(parameters[name]) for name in rest):
            raise ConjugoError(
                f"{latent[0]} must be integrated out, and {rest[0]} cannot then be maximised. Use "
                f"{'map2' if priors else 'empirical_bayes'}(), which integrates out both."
            )
        title = "Posterior mode" if priors else "Maximum likelihood"
        return self._marginal_mode([*hyper, *rest], priors, seed, fixed=fixed, starts=starts, title=title)

    @showing("Maximising")
    def mle(self, fixed: Fixed = None, *, starts: int | None = None, seed: int | None = 0) -> "Estimate":
        """Maximum likelihood. Every prior is ignored but for its support, so group effects are unpooled.

        Args:
            fixed: Values at which to hold parameters, by name.
            starts: A number of starts to climb from, in place of the default search for modes.
            seed: Seeds the starts.

        Returns:
            The estimate.

        Examples:
            >>> m = cj.Model()
            >>> y = m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(6, 6))), 7)
            >>> round(m.mle()["p"], 3)
            0.7
        """
        from conjugo.inference.estimates.joint import mle

        if latent := self._latent_values():
            return self._integrating(latent, False, fixed, starts, seed)
        return self._presented(mle(self.structure, fixed, starts, entropy_of(seed)))

    @showing("Maximising")
    def map(self, fixed: Fixed = None, *, starts: int | None = None, seed: int | None = 0) -> "Estimate":
        """The posterior mode, on the scale that the model is written on.

        Args:
            fixed: Values at which to hold parameters, by name. A hierarchy needs its hyperparameters held.
            starts: A number of starts to climb from, in place of the default search for modes.
            seed: Seeds the starts.

        Returns:
            The estimate.

        Examples:
            >>> m = cj.Model()
            >>> y = m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(6, 6))), 7)
            >>> round(m.map()["p"], 3)
            0.6
        """
        from conjugo.inference.estimates.joint import posterior_mode

        self._refuse_shrinkage("the density is infinite at 0, so there is no mode")
        if latent := self._latent_values():
            return self._integrating(latent, True, fixed, starts, seed)
        return self._presented(posterior_mode(self.structure, fixed, starts, entropy_of(seed)))

    def empirical_bayes(
        self,
        hyper: Names = None,
        *,
        fixed: Fixed = None,
        method: str = "auto",
        nodes: int | None = None,
        starts: int | None = None,
        seed: int | None = 0,
    ) -> "Estimate":
        """Maximise the marginal likelihood over the hyperparameters, and integrate out the rest.

        Args:
            hyper: The parameters to maximise over. By default, those that have no parents.
            fixed: Values at which to hold parameters, by name.
            method: For what cannot be integrated exactly: "laplace", "quadrature" (for one grouping factor),
                or "auto", which improves on the Laplace approximation where its error matters.
            nodes: The number of quadrature nodes on each axis.
            starts: A number of starts to climb from, in place of the default search for modes.
            seed: Seeds the starts and any draws.

        Returns:
            The estimate. Its `posterior` is that of the other unknowns, given the maximised ones.

        Examples:
            >>> m = cj.Model()
            >>> tau = m.param("tau", cj.HalfNormal(5))
            >>> theta = m.param("theta", cj.Normal(0, tau), shape=4)
            >>> y = m.observe("y", cj.Normal(theta, 1), [-3, -1, 1, 3])
            >>> round(m.empirical_bayes()["tau"], 3)
            2.0
        """
        return self._marginal_mode(hyper, False, seed, fixed=fixed, method=method, nodes=nodes, starts=starts)

    def map2(
        self,
        hyper: Names = None,
        *,
        fixed: Fixed = None,
        method: str = "auto",
        nodes: int | None = None,
        starts: int | None = None,
        seed: int | None = 0,
    ) -> "Estimate":
        """Maximise the marginal likelihood times the prior of the hyperparameters.

        Args:
            hyper: The parameters to maximise over. By default, those that have no parents.
            fixed: Values at which to hold parameters, by name.
            method: For what cannot be integrated exactly: "laplace", "quadrature" (for one grouping factor),
                or "auto", which improves on the Laplace approximation where its error matters.
            nodes: The number of quadrature nodes on each axis.
            starts: A number of starts to climb from, in place of the default search for modes.
            seed: Seeds the starts and any draws.

        Returns:
            The estimate, as from `empirical_bayes`.
        """
        return self._marginal_mode(hyper, True, seed, fixed=fixed, method=method, nodes=nodes, starts=starts)

    @showing("Maximising")
    def _marginal_mode(self, hyper: Names, priors: bool, seed: int | None, **options: Any) -> "Estimate":
        from conjugo.inference.estimates.marginal import marginal_mode

        self._refuse_shrinkage("no normal approximation can integrate out the coefficients' own scales")
        return self._presented(
            marginal_mode(summarised(self.structure), hyper, priors=priors, seed=entropy_of(seed), **options)
        )

    @showing("Climbing the ladder")
    def ladder(
        self,
        names: Names = None,
        *,
        fixed: Fixed = None,
        p: float = 0.95,
        method: str = "auto",
        draws: int = 1000,
        seed: int | None = None,
    ) -> "Ladder":
        """Run `mle`, `map`, `empirical_bayes`, `map2` and `fit`, and set them side by side.

        Args:
            names: The variables to report.
            fixed: The hyperparameters' values at the MAP level. By default, their prior medians.
            p: The probability of each interval.
            method: For what cannot be integrated exactly: "laplace", "quadrature" (for one grouping factor),
                or "auto", which improves on the Laplace approximation where its error matters.
            draws: Draws in each chain of the full fit.
            seed: Makes the draws repeatable.

        Returns:
            The five answers.
        """
        from conjugo.inference.estimates.ladder import checked_names, climb_ladder

        seed, order = entropy_of(seed), self.encoder.order
        chosen = checked_names(summarised(self.structure), names, order, fixed, p, method, draws)
        methods: dict[str, Callable[..., Any]] = {
            "mle": partial(self.mle, seed=seed),
            "map": partial(self.map, seed=seed),
            "empirical_bayes": partial(self.empirical_bayes, method=method, seed=seed),
            "map2": partial(self.map2, method=method, seed=seed),
            "full": partial(self.fit, draws, seed=seed),
        }
        return climb_ladder(summarised(self.structure), methods, fixed or {}, chosen, p)

    @showing("EM")
    def em(self, **options: Any) -> "Estimate":
        """Maximum likelihood, or the posterior mode, by the EM algorithm.

        Args:
            **options: `map=True` keeps the priors. `fixed` and `start` map names to values to hold and to
                start from. `starts` and `seed` set the number of starts and their seed. `tolerance` and
                `max_iterations` end a climb, and `accelerate=False` turns extrapolation off.

        Returns:
            The estimate, with the objective at each step in `trace`.
        """
        from conjugo.inference.em import em

        if self._latent_values():
            raise ConjugoError("EM has no E step for mi() and me() predictors. mle() integrates them out.")
        return self._presented(em(summarised(self.structure), **options))
