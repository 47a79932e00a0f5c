"""One table gives one model, however it is stored: in fitting, in prediction and in an update."""

import datetime
import enum
import itertools
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import conjugo as cj
from conjugo import ir

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning"),
]


class Size(enum.Enum):
    SMALL, MEDIUM, LARGE, HUGE = "small", "medium", "large", "huge"


WORDS = [size.value for size in Size]
DAYS = [datetime.date(2024, 1, day) for day in (5, 6, 17, 28)]
# Four values of each kind, and the routes that have no way to store them.
LABELS = {
    "words": (pd.Series(["north", "NA", "a/b c", "\xe9t\xe9"]), "csv"),
    "codes": (pd.Series(["007", "07", "7", "0"]), ""),
    "versions": (pd.Series(["1.1", "1.10", "1.9", "2"]), ""),
    "whole": (pd.Series([-3, 9, 10, 2**53 + 1]), ""),
    "doses": (pd.Series([0.5, 1.0, 1.25, 0.1]), ""),
    "float32": (pd.Series([0.1, 0.7, 2.0, 1e-3], dtype="float32"), ""),
    "decimals": (pd.Series(map(Decimal, ["0.50", "1.00", "0.25", "10.10"])), ""),
    "dates": (pd.Series(DAYS), ""),
    "times": (pd.Series(pd.date_range("2024-01-05", periods=4, freq="390min")), ""),
    "uuids": (pd.Series([uuid.UUID(int=7**power) for power in range(30, 34)]), "keys"),
    "periods": (pd.Series(pd.period_range("2023-11", periods=4, freq="M")), "keys"),
    "intervals": (pd.Series(pd.interval_range(0, 20, 4)), "keys"),
    "declared": (pd.Series(pd.Categorical(WORDS, WORDS)), "csv polars keys"),
    "ordered": (pd.Series(pd.Categorical(WORDS, WORDS, ordered=True)), "csv polars keys"),
}


def cut(frame, generator):
    """Uneven partitions, some of them empty."""
    ends = np.sort([0, 0, *generator.integers(len(frame), size=4), len(frame)])
    return from_parts([frame.iloc[start:stop] for start, stop in itertools.pairwise(ends)])


def from_parts(parts):
    import dask

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda at: parts[at], range(len(parts)), meta=parts[0][:0]).optimize()


def written(path, write):
    write(path)
    return path


def as_polars(frame):
    objects = [name for name in frame if frame[name].dtype == object]
    return pl.from_pandas(frame.drop(columns=objects)).with_columns(
        pl.Series(name, frame[name].tolist()) for name in objects
    )


def in_files(frame, folder):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        frame.iloc[rows].to_parquet(folder / f"{number}.parquet")


def padded(frame):
    return frame.assign(
        **{name: frame[name].map("{:.3f}".format) for name in "fg" if frame[name].dtype.kind == "f"}
    )


def two_levels(frame):
    return frame.set_axis(pd.MultiIndex.from_product([frame.columns, [""]]), axis=1)


IN_MEMORY = {
    "csv": lambda frame, path, _: written(path, lambda to: padded(frame).to_csv(to, index=False)),
    "dict": lambda frame, *_: {name: frame[name].array for name in frame},
    "nullable": lambda frame, *_: frame.convert_dtypes(),
    "indexed": lambda frame, *_: two_levels(frame.set_index(["f", "g"])),
    "polars": lambda frame, *_: as_polars(frame),
    "arrow": lambda frame, *_: pa.Table.from_pandas(frame),
    "parquet": lambda frame, path, _: written(path, two_levels(frame.set_index("g")).to_parquet),
}
PARTITIONED = {
    "dask": lambda frame, _, generator: cut(frame, generator),
    "unknown": lambda frame, _, generator: cut(frame, generator).astype({"g": "category"}),
    "folder": lambda frame, path, _: written(path, lambda to: in_files(two_levels(frame), to)),
    "keys": lambda frame, path, _: written(path, lambda to: frame.to_parquet(to, partition_cols=["f", "g"])),
}


def random_table(generator, factor, group):
    """Sorted so that partitions lack levels, and meet the others against the alphabet."""
    count = 96
    f, g = (generator.permutation(np.arange(count) % 4) for _ in range(2))
    x = generator.normal(size=count)
    frame = pd.DataFrame(
        {
            "f": LABELS[factor][0].array[f],
            "g": LABELS[group][0].array[g],
            "x": x,
            "t": generator.random(count) < 0.5,
            "y": f + 3 * g + x + generator.normal(size=count),
            "out": np.where(x + generator.logistic(size=count) > 0, "stayed", "churned"),
        }
    )
    return frame.iloc[np.lexsort([-f, frame.out == "churned"])].reset_index(drop=True)


def routes(among, kinds, frame, folder, generator):
    unable = {route for kind in kinds for route in LABELS[kind][1].split()}
    for name, route in among.items():
        if name not in unable:
            yield name, route(frame, folder / f"{name}{generator.integers(1 << 30)}", generator)


def described(structure):
    """The names, the labels, and the log density at a point."""
    generator, point = np.random.default_rng(0), {}
    for name, parameter in structure.parameters.items():
        free = 0.3 * generator.normal(size=parameter.support.free_shape(parameter.shape))
        point[name] = parameter.support.constrain(ir.constant(free), parameter.shape)[0].value
    density = float(ir.evaluate([structure.log_joint], point)[0])
    return list(structure.parameters), dict(structure.dimensions), pytest.approx(density, rel=1e-8)


def assert_same_model(found, expected, route):
    names, labels, density = described(found)
    assert (names, labels, density.expected) == described(expected), route


def pairs_of_kinds(seed):
    """Each kind is the factor once, and the group once."""
    return list(zip(LABELS, map(str, np.random.default_rng(seed).permutation(list(LABELS))), strict=True))


@pytest.mark.parametrize("kinds", pairs_of_kinds(1), ids="-".join)
def test_every_route_gives_one_model(kinds, tmp_path):
    generator = np.random.default_rng(list(LABELS).index(kinds[0]))
    frame = random_table(generator, *kinds)
    formula = generator.choice(["y ~ 0 + t + factor(f) + (1 | g)", "y ~ t/x + factor(f) + (1 | g:f)"])
    expected = cj.regress(formula, frame).structure
    for route, data in routes(IN_MEMORY, kinds, frame, tmp_path, generator):
        assert_same_model(cj.regress(formula, data).structure, expected, route)
    for route, data in routes(PARTITIONED, kinds, frame, tmp_path, generator):
        assert_same_model(cj.regress(formula, data).plan().compact, expected, route)


@pytest.mark.parametrize("kinds", pairs_of_kinds(2), ids="-".join)
def test_new_rows_mean_the_same_by_every_route(kinds, tmp_path):
    generator = np.random.default_rng(list(LABELS).index(kinds[0]))
    frame = random_table(generator, *kinds)
    formula, first = "y ~ x + factor(f) + (1 | g)", frame.g == frame.g[0]
    old, new = frame[~first], pd.concat([frame[first][:2], frame[~first][-2:]], ignore_index=True)
    fit = cj.regress(formula, old).fit(seed=1, draws=100, chains=2, repair=False)
    expected = fit.predict(new, seed=1)
    assert [len(labels) for labels in expected.unseen.values()] == [1]
    updated = fit.update(new, seed=1).plan.model
    for route, data in routes(IN_MEMORY, kinds, new, tmp_path, generator):
        found = fit.predict(data, seed=1)
        assert found.unseen == expected.unseen, route
        np.testing.assert_allclose(found["y"].draws, expected["y"].draws, rtol=1e-9, err_msg=route)
        assert_same_model(fit.update(data, seed=1).plan.model, updated, route)
