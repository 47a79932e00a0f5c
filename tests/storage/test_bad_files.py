import copy
import json
import zlib

import h5py
import numpy as np
import pytest

import conjugo as cj
from conjugo.storage import check_writable
from support import saved_fits


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for name in ("groups", "discrete", "series", "nested"):
        getattr(saved_fits, name)()[0].save(folder / name)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def path(tmp_path, originals):
    (tmp_path / "fit.nc").write_bytes(originals["discrete"])
    return tmp_path / "fit.nc"


def document_of(path):
    with h5py.File(path) as file:
        return json.loads(file["conjugo/document"][...].tobytes())


def rewrite(path, document):
    """Put another document in a file, with a checksum that matches."""
    written = json.dumps(document).encode()
    with h5py.File(path, "r+") as file:
        del file["conjugo/document"]
        file["conjugo/document"] = np.frombuffer(written, np.uint8)
        file["conjugo/document"].attrs["crc32"] = zlib.crc32(written)


def refused(path, cause):
    with pytest.raises(cj.ConjugoError, match=cause):
        cj.load(path)


def test_other_files_are_named_for_what_they_are(path, tmp_path):
    refused(tmp_path / "absent.nc", "no file")
    refused(tmp_path, "no file")
    refused(3, "name of a file")
    with h5py.File(path, "r+") as file:
        file.attrs["conjugo_format_version"] = 99
    refused(path, "newer conjugo.*Upgrade")
    with h5py.File(path, "r+") as file:
        del file.attrs["conjugo_format_version"]
    refused(path, "not a fit that conjugo saved")
    for content in (b"", b"y,x\n1,2\n"):
        path.write_bytes(content)
        refused(path, "not a saved fit")


def test_a_cut_or_changed_file_is_refused_or_reads_the_same(path):
    whole, wanted, random = path.read_bytes(), cj.load(path), np.random.default_rng(0)
    for length in (9, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        refused(path, "damaged")
    refusals = 0
    for place in random.integers(len(whole), size=80):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = cj.load(path)
        except cj.ConjugoError:
            refusals += 1
            continue
        np.testing.assert_equal(loaded.posterior.sample.values, wanted.posterior.sample.values)
        np.testing.assert_equal(loaded.posterior.sample.stats, wanted.posterior.sample.stats)
        assert repr(loaded.plan) == repr(wanted.plan)
    assert refusals > 16


def test_an_index_is_proved_in_range_again(path):
    document = document_of(path)
    document["model"]["parameters"][1]["shape"] = [1]
    rewrite(path, document)
    refused(path, "An index into rates")


@pytest.mark.parametrize("value", [11, -1])
def test_draws_must_lie_within_the_prior(path, value):
    document = document_of(path)
    with h5py.File(path, "r+") as file:
        file["posterior/switch"][0, 0] = value
        document["draws"]["switch"]["crc32"] = zlib.crc32(file["posterior/switch"][...].tobytes())
    rewrite(path, document)
    refused(path, "draws of switch that its prior allows")


def test_a_small_file_cannot_ask_for_a_huge_array_or_for_code(path):
    document = document_of(path)
    for node, cause in [
        ({"op": "broadcast_to", "args": [0], "attr": [10**6, 10**6]}, "at most"),
        ({"op": "eval", "args": [], "attr": "1"}, "known operation"),
        ({"op": "argument", "label": "x", "shape": []}, "the model's parameters"),
    ]:
        changed = copy.deepcopy(document)
        changed["model"]["derived"].append({"name": "more", "node": len(changed["nodes"])})
        changed["nodes"].append(node)
        rewrite(path, changed)
        refused(path, cause)
    document["model"]["parameters"][0]["prior"]["family"] = "os.system"
    rewrite(path, document)
    refused(path, "known family")


@pytest.mark.parametrize("kind", ["unwritten", "compressed", "link"])
def test_numbers_must_be_in_the_file_itself(path, tmp_path, kind):
    (tmp_path / "other.nc").write_bytes(path.read_bytes())
    with h5py.File(path, "r+") as file:
        del file["posterior/rates"]
        if kind == "link":
            file["posterior/rates"] = h5py.ExternalLink(tmp_path / "other.nc", "posterior/rates")
        else:
            file.create_dataset(
                "posterior/rates", (10**9,), float, compression=4 if kind == "compressed" else None
            )
    refused(path, "damaged")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", ["groups", "discrete", "series", "nested"])
def test_a_changed_document_is_refused_or_gives_a_sound_model(name, path, originals):
    """The evaluator checks every index and shape, so a model that it can run stays within its arrays."""
    from conjugo import ir

    path.write_bytes(originals[name])
    document, random = document_of(path), np.random.default_rng(0)
    spots = list(places([document["nodes"], document["model"], document["exact"]]))
    for at in random.integers(len(spots), size=60):
        holder, key = spots[at]
        old = holder[key]
        choices = [old + 1, old - 1, 2 * old, -1, 10**12] if type(old) is int else [None, "x", [], 0, [0, 0]]
        holder[key] = choices[random.integers(len(choices))]
        rewrite(path, document)
        holder[key] = old
        try:
            model = (posterior := cj.load(path).posterior).model
        except cj.ConjugoError:
            continue
        point = {name: values[0] for name, values in posterior.sample.values.items()}
        nodes = [node for node in ir.walk([model.log_joint]) if node.op != "scan"]
        assert [value.shape for value in ir.evaluate(nodes, point)] == [node.shape for node in nodes]


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    before, fit = path.read_bytes(), cj.load(path)

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(cj.ConjugoError, match="No space left"):
            fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    fit.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_bad_path_is_refused_and_a_good_one_is_left_alone(tmp_path):
    for bad in (
        tmp_path,
        tmp_path / "absent" / "fit.nc",
        f"{tmp_path}/new/",
        tmp_path / ("x" * 300),
        "",
        None,
    ):
        with pytest.raises(cj.ConjugoError):
            check_writable(bad)
    check_writable(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


def test_a_family_from_outside_is_refused(tmp_path):
    class Normal(cj.Normal):
        pass

    m = cj.Model()
    m.param("x", Normal(0, 1))
    with pytest.raises(cj.ConjugoError, match="own families"):
        m.fit(draws=5).save(tmp_path / "fit.nc")
