import pickle

import numpy as np
import pytest

from fastprior import Assigner, load_targets
from fastprior._util.atomic import replacing

from ..support import DATA

VERSION_1 = DATA / "targets_v1.npz"


def test_version_1_opens_whole():
    loaded = pickle.loads(pickle.dumps(load_targets(VERSION_1)))
    assert (len(loaded), loaded.image_ids.tolist()) == (3, [9, 0, 4])
    assert loaded.image_sizes.tolist() == [[100, 200], [50, 50], [480, 640]]
    assert loaded.class_names == ("\u00e9lan", "zebra", "ant")
    assert loaded.skipped == {"crowd": 1, "no_area": 1}
    assert (loaded.priors.image_size, loaded.priors.level_offsets) == ((300, 300), (0, 100, 104))
    assert loaded.settings == {
        "rule": "retinanet",
        "positive": 0.5,
        "negative": 0.4,
        "variances": (0.1, 0.1, 0.2, 0.2),
        "background": 0,
        "ignore": -1,
    }
    assert -2 in loaded.sparse.matched
    fresh = Assigner(loaded.priors, **loaded.settings)(
        loaded.boxes, loaded.box_labels, loaded.box_counts
    )
    for indices in ([0, 1, 2], [2, 0, 2], -1, slice(1, None), []):
        for name, part in vars(loaded.dense(indices)).items():
            np.testing.assert_allclose(part, getattr(fresh, name)[indices], atol=1e-5, strict=True)


def test_version_2_opens_whole():
    loaded = load_targets(DATA / "targets_v2.npz")
    assert (loaded.resize, load_targets(VERSION_1).resize) == ("letterbox", "stretch")
    assert [level.cells for level in loaded.priors.levels] == [(4, 6), (1, 2)]
    assert loaded.boxes[0].tolist() == pytest.approx([2.4, 8.8, 9.6, 18.4])
    fresh = Assigner(loaded.priors, **loaded.settings).sparse(
        loaded.boxes, loaded.box_labels, loaded.box_counts
    )
    for name, part in vars(loaded.sparse).items():
        np.testing.assert_allclose(part, getattr(fresh, name), atol=1e-5, strict=True)


def test_bad_indices():
    with pytest.raises(IndexError, match="image 3 is outside a batch of 3"):
        load_targets(VERSION_1).dense([3])
    with pytest.raises(TypeError, match="image_indices must be"):
        load_targets(VERSION_1).dense([True])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.update(format_version=3), "format version 3.*upgrade"),
        (lambda a: a.pop("deltas"), "deltas is not a file in the archive"),
        (lambda a: a.update(labels=a["labels"][1:]), "labels has shape"),
        (lambda a: a.update(offsets=a["offsets"] + 1), "offsets do not rise"),
        (lambda a: a.update(prior=a["prior"] + 104), "outside the 104 priors"),
        (lambda a: a.update(matched=a["matched"] + 5), "outside its image's boxes"),
        (lambda a: a.update(class_names=np.array([{}])), "allow_pickle"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    with np.load(VERSION_1) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=r"bad\.npz as a target file: .*" + message):
        load_targets(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-99], lambda b: b"", lambda b: b[:3000] + b"xx" + b[3002:]]
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    (tmp_path / "bad.npz").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match="as a target file"):
        load_targets(tmp_path / "bad.npz")


@pytest.mark.filterwarnings("ignore")  # NumPy's, about headers that look old
def test_no_flipped_bit_in_a_header_goes_unnoticed(tmp_path):
    """In an array so long that its header is parsed before its checksum is tested."""
    with np.load(VERSION_1) as file:
        np.savez(tmp_path / "bad.npz", **{**file, "class_names": np.array(["a" * 9] * 999)})
    content = (tmp_path / "bad.npz").read_bytes()
    start = content.index(b"\x93NUMPY", content.index(b"class_names.npy"))
    for bit in range(8 * start, 8 * start + 8 * 80, 3):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        (tmp_path / "bad.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match="as a target file: Bad CRC"):
            load_targets(tmp_path / "bad.npz")


def test_a_file_appears_only_when_whole(tmp_path):
    path, link = tmp_path / "old", tmp_path / "link"
    path.write_bytes(b"old")
    path.chmod(0o640)
    link.symlink_to(path)

    def interrupted():
        with replacing(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (b"old", 2)
    with replacing(link) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, link.is_symlink()) == (
        b"new",
        0o640,
        True,
    )
