"""The reference has every public name, its docstrings describe every parameter, and their examples hold."""

import doctest
import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

import griffe
import numpy as np
import pytest
import yaml

import conjugo as cj

DIRECTIVE = re.compile(r"^::: (\S+)\n((?: .*\n)*)", re.MULTILINE)
MAIN = """
    Model Model.param Model.group Model.observe Model.plan Model.fit Model.mle Model.map Model.empirical_bayes
    Fit Fit.predict Fit.update Fit.effect Fit.evidence Marginal regress from_stan read_table compare
    Distribution Normal Beta Gamma Bernoulli Binomial Poisson Truncated Mixture scan ode
    ab rates james_stein Hypotheses ExponentialFamily Graph Network MarkovChain
    integrate expectation gibbs metropolis nuts em
"""


def public_members(owner):
    """Those that conjugo defines: methods and properties, but not what `Mapping` lends."""
    for name, member in inspect.getmembers(owner):
        function = getattr(member, "fget", getattr(member, "func", member))
        if not name.startswith("_") and inspect.isroutine(function) and "conjugo" in function.__module__:
            yield name


def entries():
    """Each entry's name, its object, and whether users call it."""
    for page in sorted(Path(__file__).parents[1].glob("docs/reference/*.md")):
        for path, settings in DIRECTIVE.findall(page.read_text("utf-8")):
            options = (yaml.safe_load(settings) or {}).get("options", {})
            name, found = path.removeprefix("conjugo."), pkgutil.resolve_name(path)
            yield name, (found, options.get("merge_init_into_class", True) and callable(found))
            members = options.get("members", [])
            for member in public_members(found) if members is None else members:
                value = getattr(found, member)
                yield f"{name}.{member}", (value, not isinstance(value, property | cached_property))


ENTRIES = dict(entries())


def parameters(function):
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return signature.parameters.keys() - {"self", "unnamed"}


def described(function):
    sections = griffe.Docstring(function.__doc__).parse("google", warnings=False)
    listed = [one for section in sections if section.kind.value == "parameters" for one in section.value]
    return {one.name.lstrip("*") for one in listed if one.description}


def test_every_public_name_is_on_a_page():
    assert [name for name in cj.__all__ if name not in ENTRIES] == []
    assert {"Model.fit", "Model.param", "Fit.plan", "Network.learn"} <= ENTRIES.keys()


def test_every_entry_has_a_docstring_of_its_own():
    assert [name for name, (found, _) in ENTRIES.items() if not found.__doc__] == []


def test_docstrings_describe_exactly_the_parameters():
    called = {name: found for name, (found, is_called) in ENTRIES.items() if is_called and found.__doc__}
    wrong = {name: parameters(found) ^ described(found) for name, found in called.items()}
    assert {name: names for name, names in wrong.items() if names} == {}


WITH_EXAMPLES = {name for name, (found, _) in ENTRIES.items() if ">>>" in (found.__doc__ or "")}


@pytest.mark.parametrize("name", sorted(WITH_EXAMPLES | set(MAIN.split())))
def test_the_example_gives_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(
        ENTRIES[name][0].__doc__, {"cj": cj, "np": np}, name, None, 0
    )
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted and not result.failed
