"""For every row of the conjugacy table, the printed formulas evaluate to the fit's own answers."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

import conjugo as cj
from conjugo.explanation.kernels import FORMS
from conjugo.reduce.conjugate import matching
from conjugo.reduce.conjugate.links import NotConjugateError
from conjugo.reduce.conjugate.rows import Remnant, Rows
from support.printed import SIX_DIGITS, Reader, assert_alike
from tests.distributions.cases import JOINT, SCALARS

EXAMPLES = [case.law for case in (*SCALARS, *JOINT)]
ROWS = 40  # enough to be summarised, which the explanation must undo
SIZE = 3  # of the examples' vectors
# Priors and rows whose examples do not fit the table, which takes only some values of their arguments.
PRIORS = {
    "Uniform": lambda: cj.Uniform(0, 1),
    "Flat": cj.Flat,
    "HalfFlat": cj.HalfFlat,
    "PowerLaw": lambda: cj.PowerLaw(-1),
    "ImproperBeta": lambda: cj.Beta(0, 0),
    "ImproperDirichlet": lambda: cj.Dirichlet([0, 0, 0]),
}
SPELLINGS = [
    lambda x: cj.Uniform(0, x),
    lambda x: cj.Beta(x, 1),
    lambda x: cj.Weibull(2, scale=x**-0.5),
    lambda x: cj.Categorical([1 - x, x]),
    lambda x: cj.Multinomial(6, [x * x, 2 * x * (1 - x), (1 - x) * (1 - x)]),
]


def priors_of(family):
    if family.__name__ in PRIORS:
        return [PRIORS[family.__name__]()]
    return [one for one in EXAMPLES if type(one) is family]


def spellings_of(family):
    """Each example, with a power of the variable in place of one argument."""
    examples = [one for one in EXAMPLES if type(one) is family]
    for power, example in itertools.product((1, -1, 0.5, -0.5), examples):
        for key in example.arguments:
            yield lambda x, one=example, key=key, power=power: one.from_arguments(
                {**one.arguments, key: x**power}
            )
    yield from SPELLINGS


def model_of(kernel, priors, children):
    """The first model of these families that the kernel takes, with its rows."""
    for prior, child in itertools.product([one for family in priors for one in priors_of(family)], children):
        shape = prior.event_shape or (SIZE,) * kernel.event_ndim
        truth = (
            prior.mean()
            if prior.proper and prior.event_ndim == kernel.event_ndim
            else np.full(shape, 1 / SIZE)
        )
        for spelling in spellings_of(child):
            with suppress(cj.ConjugoError, NotConjugateError):
                m = cj.Model()
                likelihood = spelling(m.param("theta", prior, shape=shape))
                if type(likelihood) is not child:
                    continue
                y = spelling(cj.ir.constant(truth)).sample(ROWS, seed=3)
                m.observe("y", likelihood, y)
                model = m.structure
                found, _ = matching.update(model.parameters["theta"], [Rows.of(model.observations[0])], model)
                if type(found) is kernel:
                    return m, y
    raise AssertionError("No example fits this row of the table. Add one to PRIORS or SPELLINGS.")


def table_rows():
    for kernel in matching.KERNELS:
        children = [family for family in kernel.children if not issubclass(family, Remnant)]
        for child in children:
            yield pytest.param(
                kernel, list(kernel.priors), [child], id=f"{kernel.__name__}-{child.__name__}-rows"
            )
        for prior in kernel.priors:
            yield pytest.param(kernel, [prior], children, id=f"{kernel.__name__}-{prior.__name__}-prior")


def test_every_kernel_has_formulas():
    assert set(matching.KERNELS) <= FORMS.keys()


@pytest.mark.parametrize(("kernel", "priors", "children"), list(table_rows()))
def test_the_printed_formulas_give_the_fit(kernel, priors, children):
    m, y = model_of(kernel, priors, children)
    fit, term = m.fit(seed=1), m.structure.observations[0]
    explanation = fit.explain()
    assert [section.title for section in explanation.sections].count("theta: a conjugate update") == 1
    reader = Reader(explanation, y=y, theta=np.nan)
    (subject,) = (left for left in reader.results if left.startswith(("theta", "sqrt(theta")))
    quantity = eval(subject.removesuffix(" | y"), {"theta": m.structure.quantity("theta"), "sqrt": cj.sqrt})
    assert_alike(reader.results[subject], fit.plan.closed_form(quantity), SIX_DIGITS)
    assert reader.compared
    if m.structure.parameters["theta"].distribution.proper:
        derived = Reader(str(explanation).split("The evidence")[0], y=y, theta=np.nan).results["log p(y)"]
        assert derived == pytest.approx(fit.evidence().log, rel=SIX_DIGITS)
    if "new(y) | y" in reader.results:
        assert_alike(reader.results["new(y) | y"], fit.plan.predictive(term.distribution), SIX_DIGITS)
    else:  # a predictive that looks its terms up has no formula
        child = kernel.children[type(term.distribution)]
        assert child.predictive is None or (
            kernel.event_ndim == 0 and type(term.distribution) is cj.Categorical
        )
