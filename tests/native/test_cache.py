import os
import stat
import sys
from types import SimpleNamespace

import pytest

from conjugo.native import cache, cached_code

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")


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
    monkeypatch.setattr("conjugo.native.cache._PACKAGE", tmp_path)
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


def test_one_file_is_not_taken_for_another(tmp_path):
    cache.write(tmp_path / "one.bin", b"code")
    assert cache.read(tmp_path / "one.bin") == b"code"
    assert cache.read((tmp_path / "one.bin").rename(tmp_path / "other.bin")) is None


@posix
@pytest.mark.parametrize("umask", [0o077, 0o002, 0o000])
def test_everyone_can_read_the_cache_and_only_its_owner_can_write(fetch, tmp_path, umask):
    before = os.umask(umask)
    try:
        assert [fetch(), fetch()] == [b"first", b"first"]
    finally:
        os.umask(before)
    [file] = (tmp_path / "cache").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o644, 0o755]


@posix
@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_a_file_that_others_can_write_is_replaced(fetch, tmp_path, mode):
    fetch()
    [file] = (tmp_path / "cache").iterdir()
    file.chmod(mode)
    assert [fetch(), fetch()] == [b"second", b"second"]


@posix
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_a_folder_that_others_can_write_is_not_used(fetch, tmp_path, capsys, mode):
    fetch()
    (tmp_path / "cache").chmod(mode)
    assert [fetch(), fetch()] == [b"second", b"third"]
    assert capsys.readouterr().err.count("chmod go-w") == 1


@posix
@pytest.mark.parametrize(("owner", "is_loaded"), [(0, True), (1001, True), (1002, True), (1003, False)])
def test_the_owner_must_be_root_the_user_or_the_installer(monkeypatch, owner, is_loaded):
    def status(user):
        return SimpleNamespace(st_uid=user, st_mode=0o644)

    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    monkeypatch.setattr(cache, "_PACKAGE", SimpleNamespace(stat=lambda: status(1002)))
    assert cache._is_protected(status(owner)) == is_loaded
