import subprocess
import sys

import pytest

from conjugo.native import cached_code, load_library


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Gives a new value each time that it has to build."""
    monkeypatch.setenv("CONJUGO_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "source.py").write_text("one")
    builds = iter([b"first", b"second", b"third"])
    return lambda: cached_code("example", [tmp_path / "source.py"], lambda: next(builds))


def test_code_is_built_again_only_when_its_source_changes(fetch, tmp_path):
    assert [fetch(), fetch()] == [b"first", b"first"]
    (tmp_path / "source.py").write_text("two")
    assert fetch() == b"second"


def test_code_is_built_again_when_an_import_changes(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr("conjugo.native.library._PACKAGE", tmp_path)
    for name in ("native/library", "native/machine", "native/export", "files", "errors"):
        (tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").touch()
    (tmp_path / "kernels").mkdir()
    (tmp_path / "source.py").write_text("from conjugo.kernels import (\n    layout as at,\n)")
    (tmp_path / "kernels" / "layout.py").write_text("from conjugo.kernels.random import uniform")
    (tmp_path / "kernels" / "random.py").write_text("one")
    assert [fetch(), fetch()] == [b"first", b"first"]
    (tmp_path / "kernels" / "random.py").write_text("two")
    assert fetch() == b"second"


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: stored[:-1] + b"?"]
)
def test_a_damaged_file_is_replaced(fetch, tmp_path, damage):
    fetch()
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [fetch(), fetch()] == [b"second", b"second"]


def test_an_unwritable_folder_still_gives_the_code(fetch, tmp_path, capsys):
    (tmp_path / "cache").write_text("a file, which stops even root from making the folder")
    assert fetch() == b"first"
    assert "CONJUGO_CACHE_DIR" in capsys.readouterr().err


def test_a_module_that_does_not_compile_says_why():
    with pytest.raises(RuntimeError, match="No module named"):
        load_library("conjugo.engines.kernels.absent")


def test_sampling_loads_neither_numba_nor_rich():
    load_library("conjugo.engines.kernels.nuts")
    script = """
import sys
from conjugo.engines import PythonTarget, sample
sample(PythonTarget(lambda x: -x @ x, dimension=1), chains=1, draws=5)
print(sorted({"numba", "rich", "scipy"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
