"""The object that users write a model on."""

from typing import TYPE_CHECKING, Any

from conjugo.api.estimates import Estimates
from conjugo.api.fit import Fit
from conjugo.graphs import Graph
from conjugo.inference.fitting import fit
from conjugo.inference.options import Options, entropy_of
from conjugo.model.text import display_model, model_lines
from conjugo.progress import showing
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.quadrature import CELLS

if TYPE_CHECKING:
    from os import PathLike

    from conjugo.results.prediction import Prediction


class Model(Estimates):
    """A probability model.

    Declare it with `data`, `group`, `param`, `observe`, `derive` and `add_logp`, and then call `fit`. Each
    declaration is checked at once. Fitting never changes the model.

    Args:
        structure: The declarations of another model to start from. Leave it out for an empty model.

    Examples:
        >>> m = cj.Model()
        >>> p = m.param("p", cj.Beta(2, 5))
        >>> y = m.observe("y", cj.Binomial(13, p), 4)
        >>> m.fit()["p"].exact
        Beta(6, 14)
    """

    @property
    def graph(self) -> Graph:
        """The dependency graph, with what the plan does to each variable marked."""
        return self.plan().graph

    def exchangeable(self, name: str, among: Any = None) -> Any:
        """Whether the model treats a response's rows, or a dimension's groups, as exchangeable.

        Args:
            name: A response or parameter, for its first axis, or a dimension.
            among: The labels, row numbers or boolean mask of those to ask about. By default, all.

        Returns:
            An answer that is true or false, with its `reason`.
        """
        from conjugo.model.exchangeability import exchangeable

        return exchangeable(self.structure, name, among)

    @showing("Planning")
    def plan(self, *, reduce: bool = True, sampler: str = "auto") -> Plan:
        """Say whether each variable is exact, integrated out or sampled, and why, without fitting.

        Args:
            reduce: As in `fit`.
            sampler: As in `fit`. With "gibbs", the plan lists each full conditional.

        Returns:
            The plan, which prints as a table.

        Examples:
            >>> m = cj.Model()
            >>> rate = m.param("rate", cj.Gamma(m.param("shape", cj.HalfNormal(5)), rate=1), shape=3)
            >>> y = m.observe("y", cj.Poisson(rate), [3, 9, 5])
            >>> m.plan().integrated, m.plan().sampled
            (['rate'], ['shape'])
        """
        rewrites = Options(0, sampler=sampler, reduce=reduce).rewrites
        plan = make_plan(self.structure, reduce=rewrites, cells=CELLS[0])
        if sampler != "gibbs":
            return plan
        from conjugo.inference.gibbs import gibbs_plan

        return gibbs_plan(plan, summarise=reduce)

    def fit(
        self,
        draws: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        sampler: str = "auto",
        reduce: bool = True,
        progress: bool | None = None,
        *,
        warmup: int | None = None,
        target_accept: float | None = None,
        max_depth: int = 10,
        steps: int | None = None,
        threads: int | None = None,
        repair: bool = True,
        proposal: Any = None,
        mapper: Any = None,
        checkpoint: "str | PathLike[str] | None" = None,
    ) -> Fit:
        """Compute the posterior.

        What is conjugate is solved, what can be integrated out is, and the rest is sampled. Settings that are
        None are chosen by the sampler.

        Args:
            draws: Draws in each chain: 1,000 by default, or fewer where over 50,000 latent numbers are
                sampled.
            chains: The number of Markov chains.
            seed: Makes the draws repeatable.
            sampler: "auto" follows the plan. "nuts", "hmc", "metropolis" and "gibbs" run on the model as
                written. "laplace" is the normal approximation.
            reduce: False turns off every rule of the plan.
            progress: Forces the progress bar on or off.
            warmup: Warm-up iterations in each chain.
            target_accept: The acceptance rate that the step size is tuned to. Nearer 1 gives smaller steps.
            max_depth: The most doublings of a NUTS trajectory.
            steps: Leapfrog steps, Metropolis proposals or Gibbs sweeps for each draw.
            threads: The threads that the chains share. By default, one for each core. Spare ones split the
                rows of a large model.
            repair: False stops a fit that fails its diagnostics from trying again.
            proposal: For "metropolis": a function from the current values to distributions, or a pair of
                functions `draw(current, generator)` and `log_density(proposed, current)`.
            mapper: A function like `map`, such as `conjugo.cluster.mapper`, that runs each chain elsewhere.
            checkpoint: A file for the chains' state. If the run is killed, the same call resumes it.

        Returns:
            The fit. Check `fit.diagnostics.ok` before you use it.

        Examples:
            >>> m = cj.Model()
            >>> rate = m.param("rate", cj.LogNormal(0, 1))
            >>> y = m.observe("y", cj.Poisson(rate), [4, 6, 3, 5, 2, 4, 5, 4, 3, 5])
            >>> fit = m.fit(seed=1)
            >>> fit.diagnostics.ok, round(fit["rate"].mean())
            (True, 4)
        """
        options = Options(
            entropy_of(seed),
            1000 if draws is None else draws,
            chains,
            sampler,
            reduce,
            progress,
            warmup,
            target_accept,
            max_depth,
            steps,
            threads,
            repair=repair,
            proposal=proposal,
            mapper=mapper,
            may_draw_fewer=draws is None,
        )
        if checkpoint is None:
            return Fit(fit(self.structure, options), options, self.encoder)
        from conjugo.api.resuming import resuming

        with resuming(checkpoint, self.structure, options, seeded=seed is not None) as options:
            return Fit(fit(self.structure, options), options, self.encoder)

    def calibrate(
        self, simulations: int = 200, seed: int | None = None, *, mapper: Any = map, **options: Any
    ) -> Any:
        """Test by simulation-based calibration whether fits recover parameters drawn from the prior.

        Args:
            simulations: The number of data sets to simulate and fit.
            seed: Makes the draws repeatable.
            mapper: What runs the simulations: `map`, or a pool's `map`.
            **options: Passed to each `fit`.

        Returns:
            A `Calibration`, with the ranks and the verdict.
        """
        from conjugo.inference.calibration import calibrate

        return calibrate(self.structure, simulations, Options(entropy_of(seed), **options), mapper)

    def prior_predictive(self, draws: int = 1000, seed: int | None = None) -> "Prediction":
        """Draws of the parameters, derived quantities and responses before any data are seen.

        Args:
            draws: The number of draws.
            seed: Makes the draws repeatable.

        Returns:
            A marginal for each of them, by name.
        """
        from conjugo.inference.prediction import prior_predictive

        return prior_predictive(self.structure, draws, entropy_of(seed), self.encoder)

    def __repr__(self) -> str:
        return "\n".join(model_lines(self.structure))

    def _repr_html_(self) -> str:
        return display_model(self.structure, self.encoder)
