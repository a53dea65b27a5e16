"""The built-in datasets: scikit-learn's toy datasets, MNIST and Fashion-MNIST."""

import hashlib
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qhybrid.data.arrays.idx import find_idx_files, open_idx
from qhybrid.data.arrays.numpy_files import LazyArray, build_samples, load_samples
from qhybrid.data.dataset import Samples
from qhybrid.data.limits import check_memory_size
from qhybrid.data.schema import Column, Schema
from qhybrid.data.spec import DataSpec


class DownloadSource(NamedTuple):
    """The base URL of a dataset's four IDX files, and the SHA-256 of the values in each."""

    url: str
    digests: tuple[str, ...]


_IDX_FILE_KEYS = (("train", "images"), ("train", "labels"), ("t10k", "images"), ("t10k", "labels"))

# Mirrors compress the same values differently, so the digests cover the decompressed values.
DOWNLOADS = {
    "mnist": DownloadSource(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "741c988805d008ac6e4c904b69001ba184c24b2c540a4ef403f4c71b676cf757",
            "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13",
            "6d87418db22cc8025d05968bec9bd5c3932904b23485740db143a061a2c9d161",
            "ddeff807876a9661a1110d45c266c86239a3a1b7d37da0c3716a7a683c852ff5",
        ),
    ),
    "fashion-mnist": DownloadSource(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "2e487a6c89124f78f2d7521542223cafe96f7123c3ca13d447772ac6ecbb3012",
            "657fbd221bfc9f4198cc14b5619cc33ec57c58dd0e47af4d99d6650759e869a7",
            "c867c93ff95360594e8ec3287995350b824dd110b11595c0e13d5423f621867a",
            "3d0e6c6ea990b53b6f8f500a41cac93881d981b315f84578b7d915342ade01e9",
        ),
    ),
}


def read_built_in(spec: DataSpec, schema: Schema | None) -> Samples:
    """Read the dataset `spec.source`, downloading it if it is not cached."""
    if spec.source in DOWNLOADS:
        dataset_directory = _resolve_directory(spec.source, spec.directory)
        arrays = [
            _fetch_array(spec.source, dataset_directory, file_index)
            for file_index in range(len(_IDX_FILE_KEYS))
        ]
        pairs = [(arrays[0], arrays[1]), (arrays[2], arrays[3])]
        return load_samples(spec.source, pairs, spec, schema)

    from sklearn import datasets

    bunch = getattr(datasets, f"load_{spec.source.replace('-', '_')}")()
    labels = bunch.target_names[bunch.target]
    if spec.source == "digits":
        return build_samples(spec.source, bunch.images / 16, labels, spec, schema)
    samples = build_samples(spec.source, bunch.data, labels, spec, schema)
    columns = tuple(Column(name=name) for name in bunch.feature_names)
    return replace(samples, schema=schema or Schema(columns=columns))


def _resolve_directory(name: str, directory: Path | None) -> Path:
    """Return the data directory if it contains IDX files, or else its subdirectory `name`."""
    import pooch

    root = Path(directory or os.environ.get("QHYBRID_DATA") or pooch.os_cache("qhybrid"))
    root = root.expanduser()
    has_idx_files = root.is_dir() and find_idx_files(root) and not (root / name).is_dir()
    return root if has_idx_files else root / name


def _fetch_array(name: str, dataset_directory: Path, file_index: int) -> LazyArray:
    path = (
        find_idx_files(dataset_directory).get(_IDX_FILE_KEYS[file_index])
        if dataset_directory.is_dir()
        else None
    )
    return (
        _download_array(name, dataset_directory, file_index)
        if path is None
        else _load_verified_array(name, path, file_index)
    )


def _load_verified_array(name: str, path: Path, file_index: int) -> LazyArray:
    array = open_idx(path)
    check_memory_size(path, math.prod(array.shape) * array.dtype.itemsize)
    values = array.load()
    if hashlib.sha256(values.data).hexdigest() != DOWNLOADS[name].digests[file_index]:
        raise ValueError(
            f"{path} fails the checksum of {name}: it is damaged, or from another data set. "
            "To read other IDX files, give their directory as the data"
        )
    return array._replace(load=lambda: values)


def _download_array(name: str, dataset_directory: Path, file_index: int) -> LazyArray:
    import pooch

    from qhybrid.files.atomic import write_atomically

    prefix, content = _IDX_FILE_KEYS[file_index]
    file_name = f"{prefix}-{content}-idx{3 if content == 'images' else 1}-ubyte.gz"
    url = DOWNLOADS[name].url + file_name
    try:
        with write_atomically(dataset_directory / file_name) as file:
            pooch.HTTPDownloader(timeout=30)(url, file, None)
            file.flush()
            return _load_verified_array(name, Path(file.name), file_index)
    except (OSError, ValueError) as error:
        raise OSError(
            f"{file_name} is not in {dataset_directory}, and downloading {url} failed. Give the "
            f"directory that holds {name}'s four IDX files as QHYBRID_DATA, --data-dir or "
            f"data.directory. The cause: {error}"
        ) from error
