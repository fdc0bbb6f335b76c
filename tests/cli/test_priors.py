import json

import matplotlib.image
import numpy as np
import pytest

from fastprior import load_targets, preset

from ..io.test_prototxt import two_levels
from .test_encode import command


def test_table_array_and_picture(tmp_path):
    args = "FaceBoxes", "--image-size", "480x640", "-o", "boxes", "--plot", "levels.PNG"
    done = command("priors", *args, cwd=tmp_path)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "0 15x20 32x32 21 6,300 32x32 (16 times), 64x64 (4 times), 128x128" in rows
    assert "2 4x5 128x128 1 20 512x512" in rows
    np.testing.assert_array_equal(
        np.load(tmp_path / "boxes"), preset("faceboxes", (480, 640)).boxes
    )
    picture = matplotlib.image.imread(tmp_path / "levels.PNG")
    assert (np.ptp(picture[..., :3], axis=-1) > 0.3).sum() > 500  # coloured outlines


def test_a_prototxt_works_everywhere_and_warns_in_one_line(tmp_path):
    (tmp_path / "net").write_text(two_levels((84, 4)))
    listed = command("priors", "net", cwd=tmp_path)
    assert "13 (net)" in listed.stdout
    assert listed.stderr.startswith("warning: net: the box head predicts 253")
    assert listed.stderr.count("\n") == 1
    args = "--priors", "net", "--image-size", "100", "--rule", "caffe", "-o", "t.npz", "--json"
    assert json.loads(command("encode", *args, cwd=tmp_path).stdout)["priors"] == 17
    assert load_targets(tmp_path / "t.npz").settings["rule"] == "caffe"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["ssd300", "--image-size", "512"], "fixed image_size"),
        (["gone.prototxt"], "gone.prototxt: No such file"),
        (["ssd300", "--plot", "x.doc"], "'doc' is not supported"),
        (["ssd300", "--plot", "x.npy"], "another output"),
        (["retinanet", "--image-size", "999999"], "priors; a set holds at most"),
    ],
)
def test_an_error_writes_nothing(tmp_path, args, cause):
    done = command("priors", *args, "-o", "x.npy", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert cause in done.stderr
