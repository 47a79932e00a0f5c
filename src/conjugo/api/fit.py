"""The result of fitting a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from conjugo.graphs import Graph
from conjugo.inference.options import Options, entropy_of
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import absent_inputs
from conjugo.progress import showing
from conjugo.reduce import Plan
from conjugo.results import Diagnostics, Marginal, Posterior
from conjugo.results.summary import summarise
from conjugo.results.text import describe_posterior, display_posterior, reported

if TYPE_CHECKING:
    from os import PathLike

    import pandas

    from conjugo.api.checks import Checks
    from conjugo.api.scores import KFold, Loo
    from conjugo.explanation.document import Explanation
    from conjugo.inference.evidence import Evidence
    from conjugo.results.answers import Answer
    from conjugo.results.prediction import Prediction


class Fit:
    """A posterior, as `Model.fit` and `load` return it.

    `fit[name]` is the `Marginal` of a parameter or derived quantity.

    Examples:
        >>> m = cj.Model()
        >>> y = m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(1, 1))), 7)
        >>> fit = m.fit()
        >>> round(fit["p"].mean(), 3), fit.diagnostics.ok
        (0.667, True)
    """

    def __init__(self, posterior: Posterior, options: Options, encoder: Encoder) -> None:
        self.posterior, self.options, self.encoder = posterior, options, encoder

    def __getitem__(self, name: str) -> Marginal:
        return self.posterior.marginal(self.encoder.name_of(name))

    def __iter__(self) -> Iterator[str]:
        return iter(reported(self.posterior.model, self.encoder))

    @property
    def plan(self) -> Plan:
        """The plan that was followed."""
        return self.posterior.plan

    @property
    def graph(self) -> Graph:
        """The model's dependency graph, with what the plan did to each variable marked."""
        return self.plan.graph

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the draws can be trusted, and if not, why."""
        return self.posterior.diagnostics

    @property
    def complete(self) -> bool:
        """False if Ctrl-C cut the sampling short."""
        return self.posterior.sample.complete

    def summary(self, names: str | Sequence[str] | None = None) -> "pandas.DataFrame":
        """A row for each element of the named variables, or of all of them.

        Args:
            names: A name, or several. By default, all.

        Returns:
            The columns `mean`, `sd`, `2.5%`, `50%`, `97.5%`, `mcse_mean`, `ess_bulk`, `ess_tail` and `r_hat`.
            An exact row has an `mcse_mean` of 0, and no ESS or R-hat.
        """
        chosen = [names] if isinstance(names, str) else self if names is None else names
        return summarise(self[name] for name in chosen).to_frame()

    def explain(self) -> "Explanation":
        """The algebra behind this fit, step by step, in symbols and then in numbers.

        It prints as plain text and a notebook typesets it. Its `latex()` and `html()` serve other documents.
        """
        from conjugo.explanation.fits import explain_fit

        return explain_fit(self.posterior)

    def predict(self, new: Any = None, seed: int | None = None, *, groups: str | None = None) -> "Prediction":
        """The posterior predictive distribution of each response.

        Args:
            new: A table of new rows or, for a model with no inputs, their number. By default, the fitted
                rows.
            seed: Makes the draws repeatable.
            groups: "average" integrates group effects out, and "typical" sets them to zero. By default each
                row has those of its own group.

        Returns:
            A marginal for each response, by name.

        Examples:
            >>> m = cj.Model()
            >>> y = m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1))), [3, 5, 2])
            >>> print(m.fit().predict(1)["y"].mean())
            [3.]
        """
        from conjugo.inference.questions.predicting import predict_for, predict_inputs

        if groups is not None:
            return predict_for(self.posterior, new, entropy_of(seed), self.encoder, groups)
        return predict_inputs(self.posterior, self.encoder(new), entropy_of(seed), self.encoder)

    @showing("Averaging effects")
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
        """A predictor's effect on the expected response, averaged over the fitted rows.

        It is a slope for a number, each level against the first for a factor, and yes against no.

        Args:
            name: The predictor.
            by: A column, or several, within whose subgroups to average.
            at: A value, or a list of them, to give other predictors in every row.
            scale: "difference", "ratio", "odds ratio" or "hazard ratio".
            over: Another table to average over, in place of the fitted rows.
            weights: A column of that table, a number for each row, or "equal" for every combination of
                factors alike.
            groups: "average" integrates group effects out, and "typical" sets them to zero. By default each
                row has those of its own group.
            time: A time, or a list of them, to ask for the chance of lasting beyond it.
            response: The response, if there are several.

        Returns:
            A marginal, which prints as a table.

        Examples:
            >>> rows = {"y": [1.1, 0.8, 1.2, 0.9, 3.0, 3.1, 2.8, 3.1], "arm": list("aaaabbbb")}
            >>> round(cj.regress("y ~ arm", rows).fit(seed=1).effect("arm").mean(), 1)
            2.0
        """
        from conjugo.inference.questions.asking import Request, effect

        request = Request(by, at, over, weights, groups, time, response)
        return effect(self.posterior, self.encoder, name, scale, request)

    @showing("Averaging means")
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
        """The expected response, averaged over the fitted rows with all of them set to each level in turn.

        Args:
            by: The column, or columns, whose levels to compare. If `over` has it, it divides that table.
            over: Another table to average over, in place of the fitted rows.
            weights: A column of that table, a number for each row, or "equal" for every combination of
                factors alike.
            at: A value, or a list of them, to give other predictors in every row.
            groups: "average" integrates group effects out, and "typical" sets them to zero. By default each
                row has those of its own group.
            time: A time, or a list of them, to ask for the chance of lasting beyond it.
            response: The response, if there are several.

        Returns:
            A marginal, whose `pairs()` contrasts the means.
        """
        from conjugo.inference.questions.asking import Request, means

        return means(self.posterior, self.encoder, Request(by, at, over, weights, groups, time, response))

    def update(self, new: Any, seed: int | None = None) -> "Fit":
        """The fit given the old and the new rows together. This fit is not changed.

        Args:
            new: A table of new rows, with their responses.
            seed: Makes the draws repeatable.

        Returns:
            A new fit.

        Examples:
            >>> m = cj.Model()
            >>> y = m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(1, 1))), [1, 1, 0])
            >>> m.fit().update({"y": [1, 1]})["p"].exact
            Beta(5, 2)
        """
        from conjugo.inference.updating import update

        options = self.options if seed is None else replace(self.options, seed=entropy_of(seed))
        with showing("Updating", wanted=options.progress):
            posterior, encoder = update(self.posterior, self.encoder, new, options)
        return Fit(posterior, options, encoder)

    @showing("Finding the evidence")
    def evidence(self, method: str = "auto", seed: int | None = None) -> "Evidence":
        """The log marginal likelihood of the data.

        Args:
            method: "auto", "exact", "quadrature", "bridge" or "laplace".
            seed: Seeds any draws. Without it, a fit gives the same result each time.

        Returns:
            The log evidence, with its error and the method that gave it.

        Examples:
            >>> m = cj.Model()
            >>> y = m.observe("y", cj.Binomial(9, m.param("p", cj.Beta(1, 1))), 7)
            >>> print(f"{np.exp(m.fit().evidence().log):.3f}")
            0.100
        """
        from conjugo.inference.evidence import evidence

        return evidence(self.posterior, method, seed)

    @showing("Leave-one-out")
    def loo(self, refits: int | None = None, *, thin: bool = True) -> "Loo":
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Args:
            refits: The most new fits to make for rows that weighting cannot score. By default up to 10, if
                they are quick.
            thin: False scores every row of a large fit from every draw.

        Returns:
            The expected log predictive density, with its standard error.
        """
        from conjugo.api.scores import Loo
        from conjugo.inference.loo import loo

        if absent_inputs(self.posterior.model):
            from conjugo.inference.loo.partitions import partitioned_loo

            return Loo(**vars(partitioned_loo(self.posterior, refits, thin=thin)))
        return Loo(**vars(loo(self.posterior, self.options, refits, thin=thin)))

    @showing("Cross-validating")
    def kfold(
        self, k: int = 10, by: Any = None, data: Any = None, *, seed: int = 0, mapper: Any = map
    ) -> "KFold":
        """Cross-validate by refitting.

        Args:
            k: The number of folds.
            by: A column's name or values. Its groups are held out whole.
            data: The table that was fitted, if the model does not use the column `by`.
            seed: Seeds the choice of folds.
            mapper: Runs the refits, as `map` or `conjugo.cluster.mapper` would.

        Returns:
            The expected log predictive density, with its standard error.
        """
        from conjugo.api.scores import KFold
        from conjugo.inference.kfold import kfold

        found = kfold(self.posterior, self.options, self.encoder, k, by, data, seed, mapper)
        return KFold(**vars(found), fit=self)

    @showing("Finding R²")
    def r2(self, response: str | None = None) -> Marginal:
        """Bayesian R²: the share of a response's variance that the model explains.

        Args:
            response: The response, if there are several.

        Returns:
            Its marginal.
        """
        from conjugo.inference.r2 import r2

        return r2(self.posterior, self.encoder, response)

    @showing("Checking")
    def check(self, data: Any = None, *, by: Any = None, time: Any = None) -> "Checks":
        """Look for signs that the model does not suit the data.

        Args:
            data: The table that was fitted. It is needed only for columns that the model does not use.
            by: Further columns to check the residuals against: names, or a dict from name to values.
            time: The column, or the values, along which to look for autocorrelation.

        Returns:
            The checks, with what failed and what to try.
        """
        from conjugo.api.checks import Checks

        return Checks(self.posterior, self.encoder, data, by, time)

    @showing("Saving")
    def save(self, path: "str | PathLike[str]", *, all_draws: bool = False) -> None:
        """Write the model, data, plan and draws to one NetCDF file, which `cj.load` and ArviZ open.

        Args:
            path: The file to write.
            all_draws: True also stores the draws of very large variables, which are otherwise made on demand.
        """
        from conjugo.api.storage import save

        save(self, path, all_draws=all_draws)

    @showing("Plotting")
    def plot(self, kind: str | Marginal | None = None, *names: str | Marginal, **options: Any) -> Any:
        """Draw variables of the fit.

        Args:
            kind: A kind of plot, such as "posterior", "trace" or "forest". A name or a marginal in its place
                gets the plot that suits it.
            *names: The variables, elements or marginals to draw.
            **options: Those of the kind, such as the probability `p` of its intervals.

        Returns:
            A Matplotlib figure.
        """
        from conjugo.plots import plot

        return plot(self.posterior, self.encoder, kind, *names, **options)

    @showing("Writing the report")
    def report(self, path: "str | PathLike[str]") -> None:
        """Write one self-contained HTML page: the verdict, the model, the estimates and the checks.

        Args:
            path: The file to write.
        """
        from conjugo.report import write_report

        write_report(self.posterior, self.options, self.encoder, path)

    @showing("Finding states")
    def states(self, name: str, seed: int | None = None) -> Any:
        """The hidden states of a HiddenMarkov response, or the components of a Mixture one.

        Args:
            name: The response.
            seed: Makes the draws repeatable.

        Returns:
            Their probabilities, draws and most probable values.
        """
        from conjugo.results.states import hidden_states

        return hidden_states(self.posterior, name, entropy_of(seed))

    @showing("Exporting")
    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws, sampler statistics and responses in ArviZ's format, with dimensions and labels.

        Args:
            log_likelihood: True includes each row's log likelihood, which `arviz.loo` needs.

        Returns:
            An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x.
        """
        from conjugo.results.export import datasets, to_arviz

        return to_arviz(datasets(self.posterior, self.encoder, log_likelihood=log_likelihood))

    def __repr__(self) -> str:
        return describe_posterior(self.posterior, self.encoder)

    def _repr_html_(self) -> str:
        return display_posterior(self.posterior, self.encoder)
