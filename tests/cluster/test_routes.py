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


WORDS = ["small", "medium", "large", "huge"]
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
    ends = np.sort([0, 0, *generator.integers(len(frame), size=2), len(frame)])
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
    chosen = {name: PARTITIONED[name] for name in ("keys", generator.choice(["dask", "unknown", "folder"]))}
    for route, data in routes(chosen, kinds, frame, tmp_path, generator):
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
    updating = generator.choice([*IN_MEMORY, *PARTITIONED], 3, replace=False)  # each update is a fit
    for route, data in routes(IN_MEMORY | PARTITIONED, kinds, new, tmp_path, generator):
        found = fit.predict(data, seed=1)
        assert found.unseen == expected.unseen, route
        means = [one.expected("y").mean() for one in (found, expected)]
        np.testing.assert_allclose(*(np.sort(means) if route == "keys" else means), rtol=1e-9, err_msg=route)
        if route in updating:
            assert_same_model(fit.update(data, seed=1).plan.model, updated, route)


def assert_same_formula(formula, partitioned, whole, family="normal"):
    found, expected = cj.regress(formula, partitioned, family), cj.regress(formula, whole, family)
    assert found.encoder.variables.levels == expected.encoder.variables.levels
    assert_same_model(found.plan().compact, expected.structure, formula)
    return found


@pytest.fixture(scope="module")
def table():
    return random_table(np.random.default_rng(3), "ordered", "whole")


@pytest.mark.parametrize(
    "formula", ["y ~ x + offset(x); sigma ~ x", "y ~ (1 | p | g); sigma ~ f + (1 | p | g)"]
)
def test_a_formula_for_sigma_is_learnt_from_partitions(table, formula):
    parts = from_parts([table[:20], table[20:]])
    found, expected = cj.regress(formula, parts), cj.regress(formula, table)
    assert found.encoder.priors == expected.encoder.priors
    if "|" not in formula:
        assert found.mle()["sigma_x"] == pytest.approx(expected.mle()["sigma_x"], abs=1e-5)


@pytest.mark.parametrize(
    "inferred",
    [
        lambda parts: parts.astype({"out": "category"}),
        lambda parts: parts.categorize(["out"]),
        lambda parts: parts.set_index("g").categorize(),
    ],
    ids=["unknown", "categorize", "categorize with an index"],
)
def test_inferred_categories_do_not_depend_on_the_order_of_the_rows(table, inferred):
    halves = [part for _, part in table.groupby(table.out == "churned")]
    found = assert_same_formula("out ~ t", inferred(from_parts(halves)), table, "bernoulli")
    assert found.encoder.variables.levels["out"] == ["churned", "stayed"]


def test_declared_categories_survive_when_dask_does_not_know_them(table, tmp_path):
    parts = [table[:5].assign(f=table.f[:5].cat.remove_unused_categories()), table[5:]]
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet")
    for data in (tmp_path, dd.read_parquet(tmp_path)):
        assert assert_same_formula("y ~ f", data, table).encoder.variables.levels["f"] == WORDS


def test_the_dictionaries_of_polars_files_declare_an_order_only_for_an_enum(table, tmp_path):
    size = enum.Enum("Size", {word.upper(): word for word in WORDS})
    frame = as_polars(table).cast({"f": pl.Enum(WORDS), "out": pl.Categorical})
    frame.write_parquet(tmp_path / "table", partition_by="f")
    assert_same_formula("y ~ f + out", tmp_path / "table", table)
    assert_same_formula(
        "y ~ f + out", cut(table.assign(f=[*map(size, table.f)]), np.random.default_rng(0)), frame
    )


@pytest.mark.parametrize(
    "keys",
    [[2020, 2021, 2023], [0.5, 1.0, -2.25], [True, False, True], ["a", None, "b"], [1.5, None, 4.0]],
    ids=str,
)
def test_folder_keys_have_the_kind_of_their_column(table, tmp_path, keys):
    frame = table.assign(key=keys * (len(table) // 3))
    frame.to_parquet(tmp_path / "table", partition_cols=["key"])
    assert_same_formula("y ~ key", tmp_path / "table", frame)


def test_a_folder_of_categories_that_are_numbers_has_a_factor(table, tmp_path):
    frame = table.assign(g=table.g.astype("category"), dose=pd.Categorical([1, 2, 4] * (len(table) // 3)))
    frame.to_parquet(tmp_path / "table", partition_cols=["dose"])
    assert len(assert_same_formula("y ~ g + dose", tmp_path / "table", frame).encoder.variables.levels) == 2


def test_yes_and_no_are_a_factor_in_any_type(table):
    frame = table.assign(
        maybe=table.t.astype("boolean").mask(table.x > 1), said=np.where(table.x > 0, "Yes", "No")
    )
    for formula in ("y ~ 0 + maybe", "y ~ said/x", "y ~ 0 + I(x > 0)"):
        assert_same_formula(formula, cut(frame.sort_values("x"), np.random.default_rng(0)), frame)


def test_the_keys_of_a_grouped_dask_frame_are_columns(table):
    def means(frame):
        return frame.groupby(["g", "out", "t"]).agg({"y": ["mean", "max"]})

    assert_same_formula(
        "y_mean ~ out + t + (1 | g)", means(dd.from_pandas(table, npartitions=2)), means(table)
    )


def test_a_group_by_hand_and_segments_have_the_same_labels(tmp_path):
    frame = random_table(np.random.default_rng(4), "codes", "float32").astype({"g": "category"})
    frame.to_parquet(tmp_path / "table", partition_cols=["f"])
    expected = ("0.001", "0.1", "0.7", 2)
    for column in (frame.g, cut(frame, np.random.default_rng(0)).g, pl.Series(frame.g.astype("float32"))):
        model = cj.Model()
        model.group("g", column)
        assert model.structure.dimensions["g"] == expected
    for data in (frame, tmp_path / "table"):
        assert list(cj.fit_each("y ~ 1", data, by="f", seed=1).f.unique()) == [0, 7, "007", "07"]
        assert cj.rates(data, events="t", by="f", seed=1).totals.labels == (0, 7, "007", "07")


def test_a_model_by_hand_takes_categorized_columns(table):
    def build(frame):
        model = cj.Model()
        out = model.group("out", frame["out"])
        model.observe("y", cj.Normal(model.param("level", cj.Normal(0, 9), dims="out")[out], 1), frame["y"])
        return model

    found = build(dd.from_pandas(table, npartitions=3).categorize()).plan().compact
    assert_same_model(found, build(table).structure, "categorize")


def test_a_partition_is_read_as_part_of_its_whole_column(table, tmp_path):
    """Alone, N would be a label and 1,250 a thousand or so."""
    frame = table.assign(flag=np.where(table.t, "Y", "N"), dose=np.where(table.x > 0, "0,5", "1,250"))
    frame.to_parquet(tmp_path / "table", partition_cols=["flag", "dose"])
    assert_same_formula("flag ~ dose", tmp_path / "table", frame, "bernoulli")
    found, expected = (cj.rates(data, events="flag", by="f", seed=1) for data in (tmp_path / "table", frame))
    assert found.totals.events.tolist() == expected.totals.events.tolist()


def test_an_ordinal_response_keeps_a_level_that_no_partition_has(table):
    frame = table[table.f != "medium"]
    found = assert_same_formula("f ~ t", cut(frame, np.random.default_rng(0)), frame, "ordinal")
    assert found.encoder.variables.levels["f"] == WORDS
