"""The ELPV solar cell images, a substitute for the paper's private industrial images."""

import numpy as np
from sklearn.model_selection import train_test_split

from qhybrid.data.images.pixels import resize_images

CLEAR_DEFECTS = "elpv-clear"
ALL_DEFECTS = "elpv"

_IMAGE_SIZES = {CLEAR_DEFECTS: (20, 20), ALL_DEFECTS: (60, 60)}
_CELLS_PER_MODULE = 60
_FOLD_COUNT = 5


def split_elpv(task: str, size: tuple[int, int] | None, seed: int) -> list[np.ndarray]:
    """Return the training images, validation images, training labels and validation labels.

    Args:
        task: `CLEAR_DEFECTS` has certain defects (class 1) against intact cells, and validates on
            every fifth module. `ALL_DEFECTS` puts any nonzero defect probability in class 1, and
            splits by cell.
        size: The height and width, or None for the task's default.
        seed: Selects the validation set.
    """
    try:
        from elpv_dataset.utils import load_dataset
    except ImportError as error:
        raise RuntimeError(
            "the ELPV images are not installed. Run pip install elpv-dataset (CC BY-NC-SA 4.0, "
            "not for commercial use), or choose other data, as in --data hypercube --data mnist"
        ) from error
    images, defect_probability, wafers = load_dataset()
    images = resize_images(images[:, None], (1, *(size or _IMAGE_SIZES[task])))
    labels = (defect_probability > 0).astype(int)
    if task == ALL_DEFECTS:
        return train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=seed)
    modules = infer_module_indices(wafers)
    is_used = np.isin(defect_probability, (0, 1)) & (modules >= 0)
    is_held_out = modules % _FOLD_COUNT == seed % _FOLD_COUNT
    masks = is_used & ~is_held_out, is_used & is_held_out
    return [values[mask] for values in (images, labels) for mask in masks]


def infer_module_indices(wafers: np.ndarray) -> np.ndarray:
    """Return the index of each cell's solar module, or -1 if it is ambiguous.

    Cells of one module are similar, so they must not be split between training and validation.
    ELPV has no module labels, but lists the cells module by module, usually 60 each. If a run of
    equal `wafers` contains a smaller module, a cell is assigned only if counting from both ends
    of the run gives the same index.
    """
    modules, first_module = [], 0
    for segment in np.split(wafers, np.flatnonzero(wafers[1:] != wafers[:-1]) + 1):
        module_count, positions = round(len(segment) / _CELLS_PER_MODULE), np.arange(len(segment))
        missing_count = module_count * _CELLS_PER_MODULE - len(segment)
        forwards, backwards = (
            np.clip((positions + shift) // _CELLS_PER_MODULE, 0, module_count - 1)
            for shift in (0, missing_count)
        )
        modules.append(np.where(forwards == backwards, first_module + forwards, -1))
        first_module += module_count
    return np.concatenate(modules)
