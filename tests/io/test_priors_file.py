import numpy as np
import pytest

from fastprior import PriorSet, load_priors, load_targets, preset

from ..support import DATA, assert_same_bits

VERSION_1 = DATA / "priors_v1.npz"


def described(priors):
    return repr(priors), [(*g[:2], g.sides.tolist(), g.offset) for g in priors.levels]


def test_version_1_opens_whole():
    priors = load_priors(VERSION_1)
    assert (len(priors), priors.image_size, priors.normalized) == (28, (32, 48), False)
    assert (priors.variances, priors.level_offsets) == ((1, 1, 1, 1), (0, 24, 28))
    assert described(priors)[1] == [
        ((4, 6), (8, 8), [[9, 12.5]], 0.5),
        ((1, 2), (32, 32), [[20, 10], [30, 40]], 0.5),
    ]
    assert priors.boxes[[1, -1]].tolist() == [[7.5, -2.25, 16.5, 10.25], [33, -4, 63, 36]]


@pytest.mark.parametrize("name", ["ssd300", "faceboxes", "ssdlite320", None])
def test_a_saved_set_comes_back(tmp_path, name):
    priors = (
        preset(name)
        if name
        else PriorSet([[0, 0, 0.1, 1]], image_size=(3, 4), normalized=True, variances=2)
    )
    priors.save(str(tmp_path / "any name"))
    loaded = load_priors(tmp_path / "any name")
    assert_same_bits(loaded.boxes, priors.boxes)
    assert described(loaded) == described(priors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.update(priors_version=2), "format version 2.*upgrade"),
        (lambda a: a.pop("priors_version"), "fastprior did not write it"),
        (lambda a: a.pop("level_steps"), "level_steps is not a file"),
        (lambda a: a.update(level_cells=a["level_cells"] + 1), "do not add up"),
        (lambda a: a.update(level_sides=a["level_sides"][1:]), "do not add up"),
        (lambda a: a.update(level_centres=[0.5]), "do not describe the 2"),
        (lambda a: a.update(level_steps=a["level_steps"] * np.nan), "not finite"),
        (lambda a: a.update(priors=a["priors"][:, ::-1]), "row 0 is"),
        (lambda a: a.update(priors=np.array([{}])), "allow_pickle"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    with np.load(VERSION_1) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=r"bad\.npz as a priors file: .*" + message):
        load_priors(tmp_path / "bad.npz")


def test_the_two_kinds_of_file_are_told_apart():
    with pytest.raises(ValueError, match="it is a target file"):
        load_priors(DATA / "targets_v1.npz")
    with pytest.raises(ValueError, match="it is a priors file"):
        load_targets(VERSION_1)
