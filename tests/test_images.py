"""Photographs as devices save them give the picture that a person would see."""

import hashlib
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from helpers import QUICK, command, picture, tiny_backbone
from PIL import Image

import dalab
from dalab.data import batches
from dalab.data.domains import from_array
from dalab.data.images import digests, read_image, read_images

UPRIGHT = picture("any", np.random.default_rng(0), side=32)
GREY = np.asarray(UPRIGHT.convert("L"))


def distance(path, expected):
    return np.abs(read_image(path, 32).astype(int) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize("suffix", ["JPG", "png", "webp", "tif", "bmp"])
def test_formats(tmp_path, suffix):
    options = {"JPG": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
    UPRIGHT.save(tmp_path / f"a.{suffix}", **options.get(suffix, {}))
    assert distance(tmp_path / f"a.{suffix}", UPRIGHT) < 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("tag", "turn"), [(3, 180), (6, 90), (8, -90)])
def test_orientation_tags(tmp_path, suffix, tag, turn):
    exif = Image.Exif()
    exif[0x0112] = tag
    options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {}
    UPRIGHT.rotate(turn).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    assert distance(tmp_path / f"a.{suffix}", UPRIGHT) < 1


def test_a_malformed_tag_beside_the_orientation_does_no_harm(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    UPRIGHT.rotate(90).save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert distance(tmp_path / "a.jpg", UPRIGHT) < 1


def test_heic_is_read_and_turned_once(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    UPRIGHT.rotate(90).save(tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444)
    assert distance(tmp_path / "a.heic", UPRIGHT) < 2


@pytest.mark.filterwarnings("error")
def test_a_phones_108_megapixels_are_read(tmp_path):
    Image.new("L", (12_000, 9_000), 90).save(tmp_path / "a.jpg")
    assert digests([tmp_path / "a.jpg"]) and (read_image(tmp_path / "a.jpg", 256) == 90).all()


@pytest.mark.parametrize(
    ("dtype", "white", "bright"),
    [("float32", 1, 1.02), ("float32", 1, 40), ("uint16", 4095, 4200), ("uint16", 4095, 65535)],
)
def test_one_bright_pixel_changes_only_itself(tmp_path, dtype, white, bright):
    pixels, expected = (GREY / 255 * white).astype(dtype), GREY.copy()
    pixels[3, 4], expected[3, 4] = bright, 255
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert distance(tmp_path / "a.tif", Image.fromarray(expected)) == 0
    if white == 1:
        assert np.array_equal(from_array("x", pixels[None]).items[0][..., 0], expected)


def test_a_file_that_changed_since_its_digest_is_refused(tmp_path):
    files = [tmp_path / "kept.png", tmp_path / "bike.png"]
    for file in files:
        UPRIGHT.save(file)
    expected = digests(files)
    assert expected == [hashlib.sha256(files[0].read_bytes()).hexdigest()] * 2
    assert np.array_equal(read_images(files, 32, expected=expected), [np.asarray(UPRIGHT)] * 2)
    UPRIGHT.rotate(90).save(files[1])
    with pytest.raises(dalab.DalabError, match=r"^\S*bike.png has changed.*Load the task again"):
        read_images(files, 32, expected=expected)


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "RGBA", "LA"])
def test_colour_modes(tmp_path, mode):
    UPRIGHT.convert(mode).save(tmp_path / "a.tif")
    assert distance(tmp_path / "a.tif", UPRIGHT.convert(mode)) == 0


@pytest.mark.parametrize(
    ("dtype", "white"), [("uint16", 65535), ("uint16", 4095), ("int32", 65535), ("float32", 1)]
)
def test_bit_depths(tmp_path, dtype, white):
    Image.fromarray((GREY / 255 * white).astype(dtype)).save(tmp_path / "a.tif")
    assert distance(tmp_path / "a.tif", Image.fromarray(GREY)) == 0


def test_transparency_is_white_whatever_hides_under_it(tmp_path):
    Image.new("RGBA", (9, 5), (10, 200, 30, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (5, 9), 0).save(tmp_path / "palette.png", transparency=0)
    assert all((read_image(file, 8) == 255).all() for file in tmp_path.iterdir())


def test_a_large_jpeg_is_decoded_small(tmp_path, monkeypatch):
    UPRIGHT.resize((4000, 3000)).save(tmp_path / "a.jpg")
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda im, *a: sizes.append(im.size) or resize(im, *a)
    )
    assert read_image(tmp_path / "a.jpg", 256).shape == (256, 256, 3) and sizes == [(500, 375)]


def cut_short(path):
    UPRIGHT.resize((200, 200)).save(path)
    path.write_bytes(path.read_bytes()[:2000])


def test_every_bad_file_is_named_at_once(folders):
    source, target = folders
    (source / "ant/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (target / "bee/empty.png").touch()
    (target / "bee/gone.png").symlink_to("nowhere")
    cut_short(target / "cat/cut.jpg")
    with pytest.raises(
        dalab.DalabError, match=r"(?s)4 image.*phone.HEIC.*empty.png.*gone.png.*cut.jpg"
    ):
        dalab.load_task(source, target)


@pytest.mark.parametrize("options", [{}, {"backbone": tiny_backbone()}])
def test_files_with_good_headers_are_named_before_training(folders, options):
    source, target = folders
    cut_short(source / "ant/one.jpg")
    cut_short(target / "cat/two.jpg")
    with pytest.raises(dalab.DalabError, match=r"(?s)2 image.*one.jpg.*two.jpg"):
        dalab.train(dalab.load_task(source, target), **QUICK, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap uses Linux's ulimit")
@pytest.mark.parametrize("side", [9_000, 60_000])
def test_an_oversized_image_is_refused_under_a_memory_cap(folders, tmp_path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    (folders[1] / "ant/huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT"))
    train = command(
        "train", "--source", folders[0], "--target", folders[1], "--out", tmp_path / "run"
    )
    done = subprocess.run(
        ["sh", "-c", 'ulimit -d 1000000; exec "$@"', "sh", *train], capture_output=True, text=True
    )
    assert done.returncode == 1 and "huge.png: over the limit of 80 megapixels" in done.stderr
    assert "Traceback" not in done.stderr


def test_streaming_from_disk_changes_nothing(folders, monkeypatch):
    task = dalab.load_task(*folders)
    in_memory = dalab.train(task, **QUICK, device="cpu")
    monkeypatch.setattr(batches, "HOST_BYTES", 0)
    assert torch.equal(dalab.train(task, **QUICK, device="cpu").logits(), in_memory.logits())


def test_each_image_gets_its_own_crop_and_flip():
    ramp = torch.arange(256, dtype=torch.uint8).expand(200, 3, 256, 256)
    torch.manual_seed(0)
    crops = batches.random_crop(ramp, 32)
    span = crops[:, 0, 0, -1] - crops[:, 0, 0, 0]
    assert 70 < (span < 0).sum() < 130  # about half are flipped
    assert span.abs().min() > 55 and span.abs().max() > 240 and len(span.unique()) > 150


def test_mirror_takes_any_window_either_way_round_and_resizes_nothing():
    ramp = torch.arange(256, dtype=torch.uint8).expand(300, 3, 256, 256)
    torch.manual_seed(0)
    rows = batches.random_mirror(ramp, 224)[:, 0, 0]
    assert set(rows.amin(dim=1).tolist()) == set(range(33))
    slopes = rows.diff()
    assert (slopes.abs() == 1).all() and 120 < (slopes[:, 0] < 0).sum() < 180


def test_each_image_gets_its_own_shift():
    dot = torch.zeros(400, 3, 28, 28, dtype=torch.uint8)
    dot[:, :, 14, 10] = 1
    torch.manual_seed(0)
    places = {tuple(p) for p in batches.random_shift(dot, 28)[:, 0].nonzero()[:, 1:].tolist()}
    assert places == {(y, x) for y in range(12, 17) for x in range(8, 13)}
