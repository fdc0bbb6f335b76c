"""An image's size, as it is shown."""

import io

import pytest
from PIL import Image

from fastprior import read_annotations

from .samples import write

WIDE, TALL = [30, 10, 90, 30], [10, 30, 30, 90]


def saved(kind, orientation=None):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    picture = Image.new("RGB", (120, 40))
    more = {"save_all": True, "append_images": [picture]} if kind == "MPO" else {}
    picture.save(file, kind, **more, **({"exif": exif} if orientation else {}))
    return file.getvalue()


def box(folder, suffix, content):
    files = {f"a.{suffix}": content, "a.txt": "0 0.5 0.5 0.5 0.5"}
    return read_annotations(write(folder, files)).boxes[0].tolist()


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_orientation(tmp_path, kind):
    found = [box(tmp_path, kind, saved(kind, orientation)) for orientation in range(1, 9)]
    assert found == [WIDE] * 4 + [TALL] * 4


def test_exif_after_a_pngs_pixels(tmp_path):
    content = saved("PNG", 6)
    start, stop = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    moved = content[:start] + content[stop:-12] + content[start:stop] + content[-12:]
    assert box(tmp_path, "png", moved) == TALL


@pytest.mark.parametrize(
    "suffix", ["jfif", "jpe", "jp2", "j2k", "pgm", "ppm", "bmp", "gif", "avif"]
)
def test_other_formats(tmp_path, suffix):
    assert box(tmp_path, suffix, saved(Image.registered_extensions()[f".{suffix}"])) == WIDE


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [4000, 1000])
def test_more_pixels_than_pillow_will_decode(tmp_path, monkeypatch, limit):
    content = saved("JPEG", 6)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert box(tmp_path, "jpg", content) == TALL


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_that_is_cut_short(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 1
    for length in range(7, len(exif.tobytes())):
        file = io.BytesIO()
        Image.new("RGB", (120, 40)).save(file, kind, exif=exif.tobytes()[:length])
        assert box(tmp_path, kind, file.getvalue()) == WIDE


def test_an_orientation_in_xmp_alone(tmp_path):
    file = io.BytesIO()
    Image.new("RGB", (120, 40)).save(file, "JPEG", xmp=b'<x tiff:Orientation="6"/>')
    assert box(tmp_path, "jpg", file.getvalue()) == TALL


def test_exif_behind_a_long_profile(tmp_path):
    content, profile = saved("JPEG", 6), b"\xff\xe2\x20\x02" + bytes(0x2000)
    assert box(tmp_path, "jpg", content[:2] + profile + content[2:]) == TALL
