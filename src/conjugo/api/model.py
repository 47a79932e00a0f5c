"""The object that users write a model on."""

from typing import TYPE_CHECKING, Any

from conjugo.api.estimates import Estimates
from conjugo.api.fit import Fit
from conjugo.graphs import Graph
from conjugo.inference.fitting import fit
from conjugo.inference.options import Options, entropy_of
from conjugo.model.text import display_model, model_lines
from conjugo.reduce import Plan, make_plan

if TYPE_CHECKING:
    from os import PathLike

    from conjugo.results.prediction import Prediction


class Model(Estimates):
    """A probability model, declared with `data`, `group`, `param`, `observe`, `derive` and `add_logp`."""

    @property
    def graph(self) -> Graph:
        """The dependency graph, with what the plan does to each variable marked."""
        return self.plan().graph

    def exchangeable(self, name: str, among: Any = None) -> Any:
        """Whether the model treats a response's rows, or a dimension's groups, as exchangeable, and why."""
        from conjugo.model.exchangeability import exchangeable

        return exchangeable(self.structure, name, among)

    def plan(self, *, reduce: bool = True, sampler: str = "auto") -> Plan:
        """For each variable: exact, integrated out or sampled; by which rule; and if by none, why not."""
        plan = make_plan(self.structure, reduce=Options(0, sampler=sampler, reduce=reduce).rewrites)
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
        """The posterior, with `draws` draws in each of `chains` chains.

        The default is 1,000, or fewer where over 50,000 latent numbers are sampled, to fit in a gigabyte.
        Naming a `sampler` runs it on the model as written, and `reduce=False` turns every rewrite off.
        A fit that falls short runs again with smaller steps or for longer, unless `repair` is False.
        `progress` forces the progress bar on or off. The other settings go to the sampler, which chooses its
        own where they are None. For "metropolis", `proposal` is a function of the current values that returns
        distributions, or a pair `draw(current, generator)` and `log_density(proposed, current)`.
        With a `checkpoint` file, the same call goes on from where a run was killed, to the same draws.
        `mapper`, such as `conjugo.cluster.mapper`, runs each chain elsewhere, to the same draws too.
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
        """Simulation-based calibration: whether fits recover parameters that were drawn from the prior.

        `options` are those of `fit`. `mapper` runs the simulations, as `map` or a pool's `map` would.
        """
        from conjugo.inference.calibration import calibrate

        return calibrate(self.structure, simulations, Options(entropy_of(seed), **options), mapper)

    def prior_predictive(self, draws: int = 1000, seed: int | None = None) -> "Prediction":
        """Draws of the parameters, derived quantities and responses before any data are seen."""
        from conjugo.inference.prediction import prior_predictive

        return prior_predictive(self.structure, draws, entropy_of(seed), self.encoder)

    def __repr__(self) -> str:
        return "\n".join(model_lines(self.structure))

    def _repr_html_(self) -> str:
        return display_model(self.structure, self.encoder)
