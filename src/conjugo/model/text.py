"""A model written out as lines of text."""

from conjugo.ir import Shape
from conjugo.model import notebook
from conjugo.model.dimensions import Dims
from conjugo.model.encoding import Encoder
from conjugo.model.structure import Structure


def _heading(name: str, dims: Dims, shape: Shape) -> str:
    axes = [dim or str(length) for dim, length in zip(dims or (None,) * len(shape), shape, strict=True)]
    return f"{name}[{', '.join(axes)}]" if axes else name


def model_lines(structure: Structure) -> list[str]:
    lines = [
        f"{_heading(p.name, p.dims, p.shape)} ~ {p.distribution!r}{', ordered' if p.ordered else ''}"
        for p in structure.parameters.values()
    ]
    lines += [f"{name} = {expr!r}" for name, expr in structure.derived.items()]
    lines += [
        f"{_heading(o.name, o.dims, o.shape)} ~ {o.distribution!r}, observed"
        + ("" if o.censored is None else ", censored")
        + ("" if o.weights is None else ", weighted")
        for o in structure.observations
    ]
    lines += [f"{factor.name} adds {factor.pointwise!r} to the log density" for factor in structure.factors]
    return lines or ["An empty model."]


def display_model(structure: Structure, encoder: Encoder) -> str:
    return notebook.display(
        notebook.sentences([encoder.heading] if encoder.heading else []),
        notebook.sentences(model_lines(structure), code=True),
        notebook.sentences(encoder.notes),
    )
