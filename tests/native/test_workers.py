import importlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import conjugo
from conjugo.cli import main
from conjugo.native import library, load_library

# Two small kernels of one module, and what `tally` makes of the codes 1, 1, 0.
SCATTER = "conjugo.numerics.kernels.scatter"
PRELUDE = f"""
import numpy as np
from conjugo.native import expect_kernels, load_library
scatter = load_library({SCATTER!r})

def tally():
    sizes = np.zeros(2, np.int64)
    scatter.call("tally", 3, np.array([1, 1, 0]), sizes, np.zeros(2, np.int64))
    print(sizes, flush=True)
"""
TALLY = "[1 2]\n"


@pytest.fixture
def run(tmp_path):
    """Runs a script in a process of its own, whose cache starts empty."""

    def run(script, **variables):
        variables["CONJUGO_CACHE_DIR"] = str(tmp_path / "cache")
        command = [sys.executable, "-c", PRELUDE + script]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def cached(folder):
    return sorted(file.name.rpartition("-")[0].rpartition(".")[2] for file in (folder / "cache").iterdir())


def test_only_what_is_used_is_compiled_and_only_once(run, tmp_path):
    first = run("tally()")
    assert (first.stdout, cached(tmp_path)) == (TALLY, ["tally"])
    assert "compiling" in first.stderr
    second = run(f"expect_kernels({SCATTER!r}, 'add_by_group'); tally()")
    assert (second.stdout, second.stderr, cached(tmp_path)) == (TALLY, "", ["tally"])


def test_expected_kernels_are_compiled_beside_a_missing_one(run, tmp_path):
    script = f"""
from conjugo.native import workers
expect_kernels({SCATTER!r}, "add_by_group")
tally()
for answer in workers._pool.answers.values():
    answer.result()
"""
    run(script)
    assert cached(tmp_path) == ["add_by_group", "tally"]


def test_the_users_settings_for_numba_are_not_read(run, tmp_path):
    (tmp_path / ".numba_config.yaml").write_text("disable_jit: 1\n")
    assert run("tally()", NUMBA_DISABLE_JIT="1").stdout == TALLY


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_process_forked_during_a_compile_has_workers_of_its_own(run):
    script = """
import os
scatter.request("tally")
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
tally()
"""
    assert run(script).stdout == TALLY * 2


def test_no_worker_outlives_its_parent(run):
    script = """
import time
from conjugo.native import workers
load_library("conjugo.engines.kernels.nuts").request("drive")
while not workers._pool.children:
    time.sleep(0.01)
print(*[child.pid for child in workers._pool.children])
"""
    assert not psutil.pid_exists(int(run(script).stdout))


def test_a_module_that_does_not_compile_says_why():
    with pytest.raises(RuntimeError, match="No module named"):
        load_library("conjugo.engines.kernels.absent", "drive")


def test_sampling_loads_neither_numba_nor_rich():
    load_library("conjugo.engines.kernels.nuts", "drive")
    script = """
import sys
from conjugo.engines import PythonTarget, sample
sample(PythonTarget(lambda x: -x @ x, dimension=1), chains=1, draws=5)
print(sorted({"numba", "rich", "scipy"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_list_of_kernels_is_that_of_the_modules_that_export():
    from conjugo.native.export import Export

    package, expected = Path(conjugo.__file__).parent, {}
    for source in package.rglob("*.py"):
        if "from conjugo.native.export" in source.read_text("utf-8") and source.parent.name != "native":
            module = ".".join(source.relative_to(package.parent).with_suffix("").parts)
            members = vars(importlib.import_module(module)).items()
            if names := [name for name, member in members if isinstance(member, Export)]:
                expected[module] = names
    assert "drive" in expected["conjugo.engines.kernels.nuts"]
    assert library.exported_kernels() == expected


def test_precompile_fails_if_the_code_cannot_be_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(library, "exported_kernels", lambda: {SCATTER: ["tally"]})
    with pytest.raises(SystemExit, match="0"):
        main(["precompile"])
    assert "The compiled code is in" in capsys.readouterr().out

    (tmp_path / "cache").write_text("a file, which stops even root from making the folder")
    monkeypatch.setenv("CONJUGO_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(SystemExit, match="2"):
        main(["precompile"])
    assert "could not be kept" in capsys.readouterr().err
