import numpy as np
import pytest

from conjugo.errors import ConjugoError
from conjugo.network import Network

PLAIN = """network n {
}
variable A { type discrete [ 2 ] { a, b }; }
variable B { type discrete [ 2 ] { c, d }; }
probability ( A ) { table 0.25, 0.75; }
probability ( B | A ) {
  (a) 0.1, 0.9;
  (b) 0.6, 0.4;
}
"""

DIALECTS = """// A comment with a } and a "
network "Garden party" { property source = http://example.org/a ; property "note; with {marks}" ; }
probability ( "wet grass" "rain" "age" ) { /* the child varies slowest */
  table 0.1 0.2 0.3 0.4 0.5 0.6
        0.9 0.8 0.7 0.6 0.5 0.4 ;
}
variable "rain" { // 2 values
  property position = (10, 20) ; type discrete[2] { "true""false" }; property it's 5" wide;
}
variable age{type discrete[3]{<5,(5_12],very old/other};}
variable "wet grass" { type discrete [ 2 ] { table default } };
variable slip risk { type discrete [ 2 ] { property, /* no */ >=7.5 }; }
probability(rain){table 2e-1,.8;}
probability ( age ) { default 0.333, 0.333, 0.333; }
probability ( slip risk | age, "wet grass" ) {
  ((5_12], table) 1 0; // (ignored) 0 1;
  default 0.5, 0.5;
  (very old/other, "default") 0.25, 0.75;
}"""


def test_dialects(tmp_path):
    (tmp_path / "a.bif").write_bytes(DIALECTS.replace("\n", "\r\n").encode("utf-8-sig"))
    network = Network.read(tmp_path / "a.bif")
    assert network.name == "Garden party"
    assert network.states == {
        "rain": ("true", "false"),
        "age": ("<5", "(5_12]", "very old/other"),
        "wet grass": ("table", "default"),
        "slip risk": ("property", ">=7.5"),
    }
    assert network.parents["wet grass"] == ("rain", "age")
    np.testing.assert_allclose(network.tables["wet grass"][..., 0], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    np.testing.assert_allclose(network.tables["slip risk"][..., 0], [[0.5, 0.5], [1, 0.5], [0.5, 0.25]])
    np.testing.assert_allclose(network.tables["age"], 1 / 3)


def test_writing_and_reading_changes_nothing(random_network, tmp_path):
    odd = [
        'a "b"',
        "c,d",
        "e|f",
        "};{",
        "// g",
        "/* h",
        "i\\",
        "(j)",
        "k\nl",
        "table",
        "é 日",
        ",",
        "|",
        "m\rn",
    ]
    for seed in range(5):
        network, _ = random_network(np.random.default_rng(seed), zeros=0.2)
        network.name = odd[seed]
        for place, name in enumerate(odd):
            parents = odd[:place][-2:]
            table = np.random.default_rng(seed).dirichlet([1, 1], [2] * len(parents))
            network.add(name, [name, odd[place - 1]], table, parents=parents)
        network.write(tmp_path / "a.bif")
        again = Network.read(tmp_path / "a.bif")
        assert (again.name, again.parents) == (network.name, network.parents)
        assert again.states == {name: tuple(map(str, states)) for name, states in network.states.items()}
        assert all(np.array_equal(again.tables[name], table) for name, table in network.tables.items())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(b) 0.6", "(z) 0.6", "line 8: There is no 'A' state 'z'"),
        ("(b) 0.6", "(a) 0.6", "line 8: This entry repeats"),
        ("(b) 0.6, 0.4;", "", "line 6: The table of 'B' has no row given A=b"),
        ("0.6, 0.4", "0.6", "line 8: .* 1 numbers, not 2"),
        ("0.6, 0.4", "0.6, x", "line 8: .* must hold numbers"),
        ("0.6, 0.4", "0.6, 0.6", "'B' given A=b sums to 1.2"),
        ("0.1, 0.9;", "0.1, 0.9", "line 7"),
        ("B | A", "B | Z", "line 6: There is no variable 'Z'"),
        ("B | A", "A", "two probability blocks"),
        ("( A ) { table", "( A | B ) { default", "cycle"),
        ("[ 2 ] { c", "[ 3 ] { c", "line 4: 'B' declares 3 states but lists 2"),
        ("variable B", "variable A", "declared twice"),
        ("probability ( A ) { table 0.25, 0.75; }", "", "'A' has no table"),
        ("0.4;\n}", "0.4;", "end of the file"),
        ("variable A", "/* variable A", "line 3"),
        (PLAIN, "", "no variables"),
        (PLAIN, "a,b\n1,2\n", "BIF"),
    ],
)
def test_faults_are_located(old, new, message):
    with pytest.raises(ConjugoError, match=message):
        Network.from_bif(PLAIN.replace(old, new))


def test_damaged_text_never_crashes():
    rng, refused = np.random.default_rng(1), 0
    for _ in range(400):
        start = rng.integers(len(DIALECTS))
        text = DIALECTS[:start] + rng.choice(['"', "|", ",", "(", ")", "{", "}", ";", "/*", "", "9"])
        try:
            Network.from_bif(text + DIALECTS[start + rng.integers(6) :])
        except ConjugoError:
            refused += 1
    assert refused > 120


def test_unreadable_files(tmp_path):
    (tmp_path / "packed.bif").write_bytes(b"\x1f\x8b\x08")
    for name, message in {"absent.bif": "Cannot read", "packed.bif": "not UTF-8"}.items():
        with pytest.raises(ConjugoError, match=message):
            Network.read(tmp_path / name)
