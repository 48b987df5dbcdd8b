"""Folders of images, as people keep them."""

import io
import shutil
import struct
import unicodedata
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from pcbias import InputError
from pcbias._conditions.data import Data
from pcbias._data import loading, memory
from pcbias._data.loading import load

GREY = np.random.default_rng(0).integers(256, size=(12, 5, 7), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(1024, size=(5, 7, 3), dtype=np.uint16)
FILES = [f"{split}/{name}/{i}.png" for split in ("train", "test") for name in "ab" for i in "123"]


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


@pytest.fixture
def root(tmp_path):
    for file, pixels in zip(FILES, GREY, strict=True):
        put(tmp_path / "pets.v2" / file, pixels)
    return tmp_path / "pets.v2"


def assert_clean(dataset):
    assert np.array_equal(np.concatenate([dataset.x_train, dataset.x_test]), GREY[:, None])
    assert list(dataset.y_train) == list(dataset.y_test) == [0, 0, 0, 1, 1, 1]


def test_litter_is_ignored_and_other_files_are_named(root):
    for litter in ("train/a/.ipynb_checkpoints/1.png", "__MACOSX/train/a/1.png", ".git/a/1.png"):
        put(root / litter, GREY[0])
    for litter in (".DS_Store", "train/a/._1.png", "train/b/Thumbs.db", "README.md"):
        (root / litter).write_bytes(b"\0")
    (root / "train/a/loop").symlink_to(root / "train/a")
    found = load(Data(root))
    assert_clean(found)
    assert (found.name, found.notes) == ("pets.v2", ())
    assert found.example_names("train") + found.example_names("test") == FILES
    (root / "train/b/4.heic").write_bytes(b"\0")
    assert "'train/b/4.heic'" in load(Data(root)).notes[0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "16-bit", "JPG", *range(2, 9)])
@pytest.mark.parametrize("suffix", [".PNG", ".tif"])
def test_a_picture_in_any_mode_has_the_same_pixels(root, mode, suffix):
    (root / FILES[1]).unlink()
    x, path, exif = GREY[1], (root / FILES[1]).with_suffix(suffix), Image.Exif()
    if mode == "16-bit":
        put(path, x.astype(np.uint16) * 257)
    elif mode == "JPG":  # A PNG under the wrong name, as browsers save them.
        put(path.with_suffix(".JPG"), x, format="PNG")
    elif isinstance(mode, int):
        exif[0x0112] = mode
        stored = [x[:, ::-1], x[::-1, ::-1], x[::-1], x.T, np.rot90(x), x[::-1, ::-1].T]
        put(path, [*stored, np.rot90(x, -1)][mode - 2], exif=exif)
    else:
        put(path, Image.fromarray(x).convert(mode))
    assert_clean(load(Data(root)))


def png16(x, *extra):
    """Written by hand, so that it doesn't rest on the library that reads it."""
    kind = {2: 4, 3: 2, 4: 6}[x.shape[2]]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", x.shape[1], x.shape[0], 16, kind, 0, 0, 0),
        *extra,
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in x)),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def first_pixels(root, content):
    (root / FILES[0]).write_bytes(content)
    return load(Data(root)).x_train[0].transpose(1, 2, 0) * 257.0


@pytest.mark.parametrize(
    "encode",
    [
        png16,
        lambda x: png16(np.dstack([x, np.full((5, 7), 65535)])),
        imagecodecs.tiff_encode,
        lambda x: imagecodecs.tiff_encode(x, compression="lzw", byteorder=">"),
        lambda x: imagecodecs.tiff_encode(
            x.transpose(2, 0, 1).copy(), photometric="rgb", planarconfig="separate"
        ),
        lambda x: b"P6 7 5 65535\n" + x.astype(">u2").tobytes(),
        lambda x: ("P3\n7 5\n65535\n" + " ".join(map(str, x.flat))).encode(),
    ],
)
def test_sixteen_bit_colour_keeps_every_bit(root, encode):
    np.testing.assert_allclose(first_pixels(root, encode(DEEP.copy())), DEEP)


def test_sixteen_bit_colour_is_laid_over_white(root):
    half = np.full((5, 7), 13107)
    for x in (DEEP, DEEP[..., :1]):
        found = first_pixels(root, png16(np.dstack([x, half])))
        np.testing.assert_allclose(found, 0.2 * x + 0.8 * 65535)
    found = first_pixels(root, png16(DEEP, b"tRNS" + DEEP[0, 0].astype(">u2").tobytes()))
    np.testing.assert_allclose(found[0], [[65535] * 3, *DEEP[0, 1:]])
    tiff = imagecodecs.tiff_encode(np.dstack([DEEP, half]).astype("u2"), extrasample="assocalpha")
    np.testing.assert_allclose(first_pixels(root, tiff), DEEP + 0.8 * 65535)


@pytest.mark.parametrize("turn", range(1, 9))
def test_sixteen_bit_colour_is_upright(root, turn):
    (exif := Image.Exif())[0x0112] = turn
    x = (DEEP if turn < 5 else DEEP.swapaxes(0, 1)).astype(np.uint8)
    Image.fromarray(x).save(shallow := io.BytesIO(), "PNG", exif=exif)
    deep = png16(x * np.uint16(257), b"eXIf" + exif.tobytes()[6:])
    np.testing.assert_allclose(first_pixels(root, deep), first_pixels(root, shallow.getvalue()))


def test_a_stack_of_pages_is_refused_and_a_preview_is_not(root):
    page = Image.fromarray(GREY[0])
    page.save(root / FILES[0], "TIFF", save_all=True, append_images=[page.resize((2, 2))])
    assert_clean(load(Data(root)))
    page.save(root / FILES[0], "TIFF", save_all=True, append_images=[page])
    with pytest.raises(InputError, match="a stack of pages"):
        load(Data(root))


def test_grey_joins_colour_and_what_is_transparent_is_white(root):
    rgba = np.full((5, 7, 4), (10, 20, 30, 255), np.uint8)
    rgba[0, 0, 3] = 0
    put(root / FILES[0], rgba)
    x = load(Data(root)).x_train
    assert list(x[0, :, 0, 0]) == [255] * 3 and list(x[0, :, 1, 1]) == [10, 20, 30]
    assert (x[1] == GREY[1]).all() and x.shape == (6, 3, 5, 7)


@pytest.mark.parametrize(
    ("sizes", "side", "why"),
    [
        ([(900, 600), (600, 900), (70, 90)], 64, "mixed sizes"),
        ([(224, 224)], 64, "are large"),
        ([(9, 9), (9, 9), (20, 30)], 9, "mixed sizes"),
        ([(9, 12), (12, 9)], 9, "mixed sizes"),
    ],
)
def test_photos_are_brought_to_one_size(tmp_path, sizes, side, why):
    for i in range(6):
        put(tmp_path / f"{i % 2}/{i}.jpg", Image.new("RGB", sizes[i % len(sizes)], (40 * i, 0, 99)))
    found = load(Data(tmp_path))
    assert found.shape == (3, side, side) and why in found.summary[-1]
    reds = [40 * int(name[2]) for name in found.example_names("train")]
    np.testing.assert_allclose(found.x_train[:, 0, 3, 3], reds, atol=3)
    assert load(Data(tmp_path, image_size=16)).shape == (3, 16, 16)


def test_other_layouts(root):
    assert_clean(load(Data(root.parent)))
    assert_clean(load(Data(root / "train", test=root / "test")))
    shutil.copytree(root / "train", root / "Val")
    assert_clean(found := load(Data(root)))
    assert "Left out: 'Val'" in found.summary[0]
    shutil.rmtree(root / "Val")
    (root / "test").rename(root / "valid")
    put(root / "test/unknown.png", GREY[0])
    assert_clean(found := load(Data(root)))
    assert "'test' has no labels" in found.notes[0]
    shutil.rmtree(root / "valid/a")
    assert list(load(Data(root)).y_test) == [1, 1, 1]


def test_a_nested_copy_is_no_class(root):
    for name in "ab":
        shutil.copytree(root / "train" / name, root / "train/more" / name)
    assert_clean(found := load(Data(root)))
    assert "repeat the other folders' images were left out: 'train/more'" in found.notes[0]
    for file in root.glob("train/more/*/*"):
        put(file, 255 - GREY[0])
    with pytest.raises(InputError, match="'more' may be no class"):
        load(Data(root))
    assert_clean(load(Data(root, classes=["a", "b"])))


def test_class_names(root):
    names = ["train", unicodedata.normalize("NFD", "café crème"), "<script>", "=1+1"]
    for name, folder in zip(names, sorted(root.glob("*/*")), strict=True):
        folder.rename(root.parent / name)
    shutil.rmtree(root)
    assert load(Data(root.parent)).classes == ("<script>", "=1+1", "café crème", "train")
    found = load(Data(root.parent, classes=["café crème", "train"]))
    assert all((root.parent / name).exists() for name in found.example_names("train"))


@pytest.mark.parametrize("length", [0, 20, 60])
def test_a_corrupt_image_is_refused_by_name_unless_it_is_not_chosen(root, length):
    for split in ("train", "test"):
        shutil.copytree(root / split / "a", root / split / "c")
    (root / "test/c/2.png").write_bytes((root / FILES[0]).read_bytes()[:length])
    with pytest.raises(InputError, match=r"test/c/2\.png can't be read as an image"):
        load(Data(root))
    assert_clean(load(Data(root, classes=["a", "b"])))


@pytest.mark.parametrize(
    ("removed", "given", "message"),
    [
        (["train/b"], "", r"test/b/1\.png is a test example of class 'b'"),
        (["train/b", "test/b"], "", "single class"),
        ([], "train/a", "no folders of images"),
    ],
)
def test_a_bad_layout_is_refused(root, removed, given, message):
    for folder in removed:
        shutil.rmtree(root / folder)
    with pytest.raises(InputError, match=message):
        load(Data(root / given))


def test_too_much_data_is_refused_before_any_is_decoded(root, monkeypatch):
    monkeypatch.setattr(memory, "limit", lambda: 10**9)
    monkeypatch.delattr(Image.Image, "convert")
    with pytest.raises(InputError, match=r"GB of memory.*--image-size 128"):
        load(Data(root, image_size=5000))


def test_imagenet20_comes_from_the_users_copy(tmp_path, monkeypatch):
    monkeypatch.delenv("PCBIAS_IMAGENET", raising=False)
    assert "$PCBIAS_IMAGENET" in loading.missing("imagenet20")
    assert not loading.at_hand("imagenet20")
    for i in range(60):
        for split in ("train", "val"):
            put(tmp_path / f"{split}/n{i:02}/1.JPEG", GREY[i % 12])
    monkeypatch.setenv("PCBIAS_IMAGENET", str(tmp_path))
    found = load("imagenet20")
    assert found.classes == tuple(f"n{i:02}" for i in range(0, 60, 3))
    assert found.shape[1:] == (64, 64) and found.example_names("test")[1] == "val/n03/1.JPEG"
    assert loading.at_hand("imagenet20") and not loading.missing("imagenet20")
