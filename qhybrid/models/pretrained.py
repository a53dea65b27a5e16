"""A frozen pretrained network as a reducer, with its features cached on disk."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pooch
import torch
from torch import nn

from qhybrid.engine.thread_limits import limit_torch_threads
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import stored_as

DEFAULT_BACKBONE = "facebook/dinov2-small"

_MAX_IMAGES_PER_BATCH = 16
_CONVERSION_VARIABLE = "DISABLE_SAFETENSORS_CONVERSION"

_environment_lock = threading.Lock()


@stored_as("Pretrained")
class Pretrained(nn.Module):
    """Maps images `(n, 1 or 3, height, width)` in [0, 1] to a frozen network's features `(n, d)`.

    The features of a transformer are its class token and the mean of its patch tokens; those of a
    convolutional network are the means of its last feature maps. A model file stores the network's
    name and fingerprint, not its weights. Features are cached in the user's cache directory.

    Args:
        backbone: The name of an image model on the Hugging Face hub, or its local directory.
        size: The side that images are resized to, without cropping. Default: the backbone's.
        weights: The expected fingerprint of the backbone. Default: that of the loaded backbone.
    """

    def __init__(
        self, backbone: str = DEFAULT_BACKBONE, size: int | None = None, weights: str | None = None
    ) -> None:
        super().__init__()
        self.backbone = str(backbone)
        self.size = size or _load_backbone(self.backbone).size
        self.weights = weights or _load_backbone(self.backbone).fingerprint

    def forward(self, intensities: torch.Tensor) -> torch.Tensor:
        """Return the features of the images `intensities` on their device; CUDA computes them."""
        if intensities.ndim != 4 or intensities.shape[1] not in (1, 3):
            raise ValueError(
                "a pretrained network needs grayscale or RGB images of shape "
                f"(n, 1 or 3, height, width), got shape {tuple(intensities.shape)}"
            )
        images = intensities.detach().float()
        images = images if images.is_cuda else images.cpu()
        with _open_feature_cache(compute_fingerprint(self.weights, self.size)) as cache:
            features = [
                self._get_cached_features(cache, batch)
                for batch in images.split(_MAX_IMAGES_PER_BATCH)
            ]
        return torch.from_numpy(np.concatenate(features)).to(intensities)

    def _get_cached_features(self, cache: sqlite3.Connection, images: torch.Tensor) -> np.ndarray:
        keys = [compute_fingerprint(image.numpy()) for image in images.cpu()]
        query = f"SELECT * FROM features WHERE image IN ({', '.join('?' * len(keys))})"
        features_by_key = dict(cache.execute(query, keys).fetchall())
        if missing := [index for index, key in enumerate(keys) if key not in features_by_key]:
            rows = self._compute_features(images[missing]).numpy(force=True).astype("<f4")
            new_features = {
                keys[index]: row.tobytes() for index, row in zip(missing, rows, strict=True)
            }
            with cache:
                cache.executemany("REPLACE INTO features VALUES (?, ?)", new_features.items())
            features_by_key |= new_features
        return np.stack([np.frombuffer(features_by_key[key], "<f4") for key in keys])

    @torch.no_grad()
    def _compute_features(self, images: torch.Tensor) -> torch.Tensor:
        backbone = _load_backbone(self.backbone)
        if backbone.fingerprint != self.weights:
            raise ValueError(
                f"{self.backbone} now has other weights than the model was trained with. "
                "Restore those, or train the model anew"
            )
        images = nn.functional.interpolate(images, self.size, mode="bicubic", antialias=True)
        images = (images - backbone.mean.to(images)) / backbone.std.to(images)
        # `limit_model_threads` does not count the backbone, which is not a submodule.
        with limit_torch_threads(is_small=False):
            states = backbone.network.to(images.device)(images).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], dim=1)

    def extra_repr(self) -> str:
        """Format `backbone` and `size` for `repr`."""
        return f"{self.backbone!r}, size={self.size}"


class _Backbone(NamedTuple):
    network: Any
    mean: torch.Tensor
    std: torch.Tensor
    size: int
    fingerprint: str


@lru_cache(maxsize=1)
def _load_backbone(name: str) -> _Backbone:
    try:
        from transformers import AutoModel, ImageProcessingMixin
    except ImportError as error:
        raise RuntimeError(
            'a pretrained reducer needs transformers: pip install ".[vision]" in its source tree'
        ) from error
    try:
        settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
        # No remote code runs, and no pickle is loaded. Unused heads are initialized randomly, hence
        # `fork_rng`.
        with torch.random.fork_rng(devices=[]), _disable_conversion():
            network, loading_info = AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
        mean, std = (np.float32(settings[key]) for key in ("image_mean", "image_std"))
        image_size = settings.get("crop_size") or settings["size"]
    except (OSError, KeyError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        if "model.safetensors" in cause:  # transformers would advise loading the pickle
            cause = "expected its weights in model.safetensors, but there is no such file"
        raise ValueError(f"cannot load {name} as a pretrained image network: {cause}") from error
    state = network.state_dict()
    weights = {key: state[key].numpy() for key in state if key not in loading_info["missing_keys"]}
    return _Backbone(
        network.eval(),
        mean=torch.tensor(mean).reshape(-1, 1, 1).expand(3, 1, 1),
        std=torch.tensor(std).reshape(-1, 1, 1).expand(3, 1, 1),
        size=min(image_size.values()) if isinstance(image_size, dict) else image_size,
        # Hash the values only, since transformers renames weights between releases.
        fingerprint=compute_fingerprint(
            sorted(map(compute_fingerprint, weights.values())), mean, std
        ),
    )


@contextmanager
def _disable_conversion() -> Iterator[None]:
    """Stop transformers from asking the hub to convert a repository that has no safetensors."""
    with _environment_lock:
        previous = os.environ.get(_CONVERSION_VARIABLE)
        os.environ[_CONVERSION_VARIABLE] = "1"
        try:
            yield
        finally:
            if previous is None:
                del os.environ[_CONVERSION_VARIABLE]
            else:
                os.environ[_CONVERSION_VARIABLE] = previous


@contextmanager
def _open_feature_cache(name: str) -> Iterator[sqlite3.Connection]:
    path = pooch.os_cache("qhybrid") / "features" / f"{name[:16]}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, row BLOB)")
            yield cache
    except sqlite3.DatabaseError as error:
        raise OSError(f"cannot use the cache {path}, which may be deleted: {error}") from error
