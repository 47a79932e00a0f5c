"""The result of fitting a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from conjugo.graphs import Graph
from conjugo.inference.options import Options, entropy_of
from conjugo.model.encoding import Encoder
from conjugo.reduce import Plan
from conjugo.results import Diagnostics, Marginal, Posterior
from conjugo.results.summary import summarise
from conjugo.results.text import describe_posterior, display_posterior, reported

if TYPE_CHECKING:
    from os import PathLike

    import pandas

    from conjugo.api.checks import Checks
    from conjugo.api.scores import KFold, Loo
    from conjugo.inference.evidence import Evidence
    from conjugo.results.answers import Answer
    from conjugo.results.prediction import Prediction


class Fit:
    """A posterior. `fit[name]` is the marginal of a parameter or derived quantity."""

    def __init__(self, posterior: Posterior, options: Options, encoder: Encoder) -> None:
        self.posterior, self.options, self.encoder = posterior, options, encoder

    def __getitem__(self, name: str) -> Marginal:
        return self.posterior.marginal(self.encoder.name_of(name))

    def __iter__(self) -> Iterator[str]:
        return iter(reported(self.posterior.model, self.encoder))

    @property
    def plan(self) -> Plan:
        return self.posterior.plan

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    @property
    def diagnostics(self) -> Diagnostics:
        return self.posterior.diagnostics

    @property
    def complete(self) -> bool:
        """False if Ctrl-C cut the sampling short."""
        return self.posterior.sample.complete

    def summary(self, names: str | Sequence[str] | None = None) -> "pandas.DataFrame":
        """A row for each element of the named variables, or of all of them."""
        chosen = [names] if isinstance(names, str) else self if names is None else names
        return summarise(self[name] for name in chosen).to_frame()

    def predict(self, new: Any = None, seed: int | None = None, *, groups: str | None = None) -> "Prediction":
        """The posterior predictive of each response, at the fitted rows or at `new`, a dict or data frame.

        `groups="average"` integrates group effects out and `"typical"` sets them to zero. The groups' columns
        may then be absent.
        """
        from conjugo.inference.questions.predicting import predict_for, predict_inputs

        if groups is not None:
            return predict_for(self.posterior, new, entropy_of(seed), self.encoder, groups)
        return predict_inputs(self.posterior, self.encoder(new), entropy_of(seed), self.encoder)

    def effect(
        self,
        name: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "difference",
        *,
        over: Any = None,
        weights: Any = None,
        groups: str | None = None,
        time: Any = None,
        response: str | None = None,
    ) -> "Answer":
        """A predictor's effect on the expected response, averaged over the fitted rows, as a marginal.

        It is a slope for a number, each level against the first for a factor, and yes against no. `by`
        averages within subgroups, and `at` gives predictors a value, or each of a list, in every row. `scale`
        may also be "ratio", "odds ratio" or "hazard ratio". The other options are those of `means`.
        """
        from conjugo.inference.questions.asking import Request, effect

        request = Request(by, at, over, weights, groups, time, response)
        return effect(self.posterior, self.encoder, name, scale, request)

    def means(
        self,
        by: str | Sequence[str] | None = None,
        over: Any = None,
        weights: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        groups: str | None = None,
        time: Any = None,
        response: str | None = None,
    ) -> "Answer":
        """The expected response, averaged over the fitted rows with all of them set to each level of `by`.

        `over` is another table to average over, which `by` divides if it has that column. `weights` is one of
        its columns, numbers, or "equal" for every combination of factors alike. `groups` is as in `predict`,
        and `time` asks for the chance of lasting beyond it. `.pairs()` contrasts the means.
        """
        from conjugo.inference.questions.asking import Request, means

        return means(self.posterior, self.encoder, Request(by, at, over, weights, groups, time, response))

    def update(self, new: Any, seed: int | None = None) -> "Fit":
        """The fit given the old and the new rows together. This fit is not changed."""
        from conjugo.inference.updating import update

        options = self.options if seed is None else replace(self.options, seed=entropy_of(seed))
        posterior, encoder = update(self.posterior, self.encoder, new, options)
        return Fit(posterior, options, encoder)

    def evidence(self, method: str = "auto", seed: int | None = None) -> "Evidence":
        """The log marginal likelihood of the data, with its error and the method that gave it."""
        from conjugo.inference.evidence import evidence

        return evidence(self.posterior, method, seed)

    def loo(self, refits: int | None = None, *, thin: bool = True) -> "Loo":
        """Leave-one-out cross-validation, with up to `refits` new fits for rows that weights cannot score.

        With `thin=False`, every row of a large fit is scored from every draw.
        """
        from conjugo.api.scores import Loo
        from conjugo.inference.loo import loo

        return Loo(**vars(loo(self.posterior, self.options, refits, thin=thin)))

    def kfold(self, k: int = 10, by: Any = None, data: Any = None, *, seed: int = 0) -> "KFold":
        """Cross-validation by `k` refits. With `by`, a column's name or values, groups are held out whole."""
        from conjugo.api.scores import KFold
        from conjugo.inference.kfold import kfold

        return KFold(**vars(kfold(self.posterior, self.options, self.encoder, k, by, data, seed)), fit=self)

    def r2(self, response: str | None = None) -> Marginal:
        """Bayesian R²: the share of a response's variance that the model explains."""
        from conjugo.inference.r2 import r2

        return r2(self.posterior, self.encoder, response)

    def check(self, data: Any = None, *, by: Any = None, time: Any = None) -> "Checks":
        """Look for signs that the model is wrong. `by` and `time` name further columns, which `data` has."""
        from conjugo.api.checks import Checks

        return Checks(self.posterior, self.encoder, data, by, time)

    def save(self, path: "str | PathLike[str]", *, all_draws: bool = False) -> None:
        """Write the model, data, plan and draws to one NetCDF file, which `cj.load` and ArviZ open."""
        from conjugo.api.storage import save

        save(self, path, all_draws=all_draws)

    def plot(self, kind: str | Marginal | None = None, *names: str | Marginal, **options: Any) -> Any:
        """A Matplotlib figure of named variables, or of marginals. With no `kind`, the view that suits."""
        from conjugo.plots import plot

        return plot(self.posterior, self.encoder, kind, *names, **options)

    def report(self, path: "str | PathLike[str]") -> None:
        """Write one self-contained HTML page: the verdict, the model, the estimates and the checks."""
        from conjugo.report import write_report

        write_report(self.posterior, self.options, self.encoder, path)

    def states(self, name: str, seed: int | None = None) -> Any:
        """The hidden states of a HiddenMarkov response, or the components of a Mixture one."""
        from conjugo.results.states import hidden_states

        return hidden_states(self.posterior, name, entropy_of(seed))

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws, sampler statistics and responses in ArviZ's format, with dimensions and labels."""
        from conjugo.results.export import datasets, to_arviz

        return to_arviz(datasets(self.posterior, self.encoder, log_likelihood=log_likelihood))

    def __repr__(self) -> str:
        return describe_posterior(self.posterior, self.encoder)

    def _repr_html_(self) -> str:
        return display_posterior(self.posterior, self.encoder)
