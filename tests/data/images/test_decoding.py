import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from qhybrid.data import DataSpec, Schema, load_split, read_labelled, read_unlabelled

GRAY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
SCHEMA = Schema(image_shape=(1, 4, 6))


def write_image(path, image=GRAY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def read_intensities(path, schema=SCHEMA):
    inputs = read_unlabelled([path], schema)[0].inputs
    return inputs[0] / np.iinfo(inputs.dtype).max


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.PNG", GRAY),
        ("a.bmp", GRAY),
        ("a.TIF", GRAY),
        ("a.png", GRAY.astype(np.uint16) * 257),
        ("a.tiff", (GRAY.astype(np.uint16) * 257).astype(">u2")),
        ("a.tiff", GRAY.astype(np.float32) / 255),
        *[("a.png", Image.fromarray(GRAY).convert(mode)) for mode in ("RGB", "RGBA", "LA", "P")],
        ("a.tiff", Image.fromarray(GRAY).convert("CMYK")),
    ],
)
def test_all_image_formats_give_equal_intensities(tmp_path, name, image):
    np.testing.assert_allclose(
        read_intensities(write_image(tmp_path / name, image))[0], GRAY / 255, atol=1e-5
    )


def test_transparency_becomes_white_and_color_becomes_luminance(tmp_path):
    pixels = np.zeros((4, 6, 4), np.uint8)
    pixels[0, 0] = 255, 0, 0, 255
    gray = read_intensities(write_image(tmp_path / "a.png", pixels))[0]
    np.testing.assert_allclose(gray[0, :2], [0.299, 1], atol=0.002)


@pytest.mark.parametrize("name", ["a.JPG", "a.tiff"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(
        tmp_path / "class" / name,
        np.rot90(GRAY),
        exif=exif,
        **{"quality": 100} if "J" in name else {},
    )
    images = read_labelled(DataSpec(source=tmp_path)).inputs
    np.testing.assert_allclose(images[0, 0].astype(int), GRAY, atol=3)


def test_directory_with_mixed_sizes_depths_and_channels_is_read(tmp_path):
    write_image(tmp_path / "bad" / "1.png")
    write_image(tmp_path / "bad" / "monday" / "2.png", GRAY.astype(np.uint16) * 257)
    write_image(tmp_path / "good" / "3.png", Image.new("RGB", (30, 50), (255, 0, 51)))
    for extra_file in (".DS_Store", "bad/._1.png", "bad/Thumbs.db", "good/notes.txt"):
        (tmp_path / extra_file).write_text("x")
    samples = read_labelled(DataSpec(source=tmp_path))
    assert samples.targets.tolist() == ["bad", "bad", "good"]
    np.testing.assert_array_equal(samples.inputs[:2] / 257, np.broadcast_to(GRAY, (2, 3, 4, 6)))
    assert (samples.inputs[2, :, 2, 2] / 257).tolist() == [255, 0, 51]
    assert "1 file(s) that are not images" in samples.notes[0]
    assert "Resized 1 image(s) to 4x6" in samples.notes[1]


def test_large_images_are_downscaled_unless_size_is_given(tmp_path):
    write_image(tmp_path / "a" / "1.png", np.zeros((256, 1024), np.uint8))
    assert read_labelled(DataSpec(source=tmp_path)).inputs.shape == (1, 1, 64, 256)
    assert read_labelled(DataSpec(source=tmp_path, image_size=9)).inputs.shape == (1, 1, 9, 9)
    with pytest.raises(MemoryError, match="lower image_size"):
        read_labelled(DataSpec(source=tmp_path, image_size=100_000))


def test_train_and_test_directories_define_the_split(tmp_path):
    for name in ("train/a/1", "train/b/1", "train/b/2", "Test/a/1", "Test/b/1"):
        write_image(tmp_path / f"{name}.png")
    train, test, _ = load_split(DataSpec(source=tmp_path))
    assert train.schema.labels == ("a", "b")
    assert (train.targets.tolist(), test.targets.tolist()) == ([0, 1, 1], [0, 1])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a/2.png", lambda path: path.write_text("<html>"), "damaged"),
        ("a/2.png", lambda p: p.write_bytes(p.with_name("1.png").read_bytes()[:50]), "truncated"),
        ("a/2.heic", lambda path: path.write_text("x"), "convert them"),
        ("2.png", write_image, "has no class"),
        (
            "a/2.tif",
            lambda p: write_image(p, save_all=True, append_images=[Image.new("L", (6, 4))]),
            "several pages",
        ),
        ("a/2.tif", lambda path: write_image(path, GRAY.astype(np.float32) - 5), "run from -5"),
    ],
)
def test_unreadable_image_is_reported_by_name(tmp_path, name, write, message):
    write_image(tmp_path / "a" / "1.png")
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_labelled(DataSpec(source=tmp_path))


@pytest.mark.parametrize(
    ("photo", "mask", "glob"),
    [
        ("1.jpg", "1.png", "*.jpg"),
        ("1.png", "1_mask.png", "!*_mask.*"),
        ("photos/1.png", "masks/1.png", "!masks/*"),
    ],
)
def test_segmentation_mask_is_rejected_as_sample(tmp_path, photo, mask, glob):
    write_image(tmp_path / "a" / mask)
    path = write_image(tmp_path / "a" / photo)
    with pytest.raises(ValueError, match=re.escape(f"--files '{glob}'")):
        read_labelled(DataSpec(source=tmp_path))
    assert read_labelled(DataSpec(source=tmp_path, files=glob)).names == [str(path)]


def test_class_subdirectories_form_named_groups(tmp_path):
    for name in ("a/p1/1", "a/p1/2", "a/p2/1", "b/1", "b/p1/3"):
        write_image(tmp_path / f"{name}.png")
    groups = read_labelled(DataSpec(source=tmp_path, group="folder")).groups
    assert (groups == groups[0]).tolist() == [True, True, False, False, True]
    with pytest.raises(ValueError, match="--labels"):
        read_labelled(DataSpec(source=tmp_path, group="part"))
