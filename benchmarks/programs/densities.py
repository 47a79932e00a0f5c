"""A program's log density, gradient and computed quantities, against stanli's at random points."""

import hashlib
import json
import warnings

import numpy as np

from benchmarks.programs.coordinates import in_stan_coordinates
from conjugo import ir
from conjugo.codegen.program import Program
from conjugo.stan.program import KEY

POINTS = 4


def stanli_model(text, data):
    import stanli

    with warnings.catch_warnings(action="ignore"):
        return stanli.Model(stan_code=text, data=data)


def stanli_values(text, data):
    """At points where Stan starts, or nearer to 0 if the density fails there; and one row of its output."""
    model, generator, rows = stanli_model(text, data), np.random.default_rng(0), []
    for radius in np.repeat([2, 0.5, 0.1], 10):
        point = generator.uniform(-radius, radius, model.n_unconstrained)
        try:
            value, gradient = model.log_prob_grad(point)
        except RuntimeError:
            continue
        if np.isfinite(value) and np.isfinite(gradient).all():
            rows.append((point, value, gradient))
        if len(rows) == POINTS:
            break
    if not rows:
        raise RuntimeError("stanli has no finite density at any point tried")
    found = dict(zip(("points", "values", "gradients"), map(np.array, zip(*rows, strict=True)), strict=True))
    # A step this small stays at the first point.
    settings = {"warmup": 0, "samples": 1, "max_depth": 1, "step_size": 1e-300, "adapt_engaged": False}
    with warnings.catch_warnings(action="ignore"):
        fit = model.sample(chains=1, inits=rows[0][0], refresh=0, **settings)
    return found | {f"output {name}": fit.draws(name)[0, 0] for name in fit.variables}


def cached_values(text, data, folder):
    content = text + json.dumps(data)
    path = folder / f"{hashlib.sha256(content.encode()).hexdigest()}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, **stanli_values(text, data))
    return dict(np.load(path))


def _relative(ours, theirs):
    """The largest difference, as a share of the largest number if that is above 1."""
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    size = max(1, np.abs(theirs[finite]).max(initial=0))
    return np.nan_to_num(np.abs(ours[finite] - theirs[finite]).max(initial=0) / size, nan=np.inf)


def errors(reading, theirs):
    """Those of the density, up to a constant; of the gradient; and of each quantity that is not random."""
    position, density, parameters = in_stan_coordinates(reading, theirs["points"].shape[1])
    program = Program([position], density, ir.gradient(density, [position]), calls=POINTS)
    values, gradients = program.instance().many(theirs["points"])
    smallest = np.abs(theirs["values"]).argmin()
    shifted = values - values[smallest] + theirs["values"][smallest]
    density_error = max(map(_relative, shifted[:, None], theirs["values"][:, None]))
    fixed = {
        name: expr for name, expr in reading.model.structure.quantities.items() if KEY not in expr.variables
    }
    names = [name for name in fixed if f"output {name}" in theirs]
    outputs = ir.substitute([fixed[name] for name in names], parameters)
    outputs = ir.evaluate(outputs, {position.attr.name: theirs["points"][0]})
    quantities = {
        name: _relative(np.ravel(ours), np.ravel(theirs[f"output {name}"]))
        for name, ours in zip(names, outputs, strict=True)
    }
    return density_error, max(map(_relative, gradients, theirs["gradients"])), quantities
