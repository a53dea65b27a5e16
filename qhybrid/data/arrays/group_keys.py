"""Group keys from the arrays of an NPZ file."""

import numpy as np

from qhybrid.data.dataset import GroupKey, GroupKind
from qhybrid.data.parsing.cell_values import normalize_name
from qhybrid.data.tables.identifier_names import is_identifier_name


def is_identifier_array(name: str, dtype: np.dtype) -> bool:
    """Return whether an array with one value per sample holds identifiers, not measurements."""
    singular = name.removesuffix("s")  # arrays are often named in the plural
    has_name = singular.lower() == "group" or is_identifier_name(singular)
    return dtype.kind in "SU" or (dtype.kind in "iuf" and has_name)


def build_array_key(name: str, kind: GroupKind, array: np.ndarray) -> GroupKey:
    """Build a key whose values equal those of the same column in a table. NaN is missing."""
    distinct, indices = np.unique(array.ravel(), return_inverse=True)
    if distinct.dtype.kind == "f":
        texts = ["" if np.isnan(number) else str(number).removesuffix(".0") for number in distinct]
    elif distinct.dtype.kind == "S":
        texts = np.strings.decode(distinct, "utf-8", "replace").tolist()
    else:
        texts = list(map(str, distinct.tolist()))
    key = GroupKey.from_values(name, kind, list(map(normalize_name, texts)))
    return GroupKey(name, kind, key.codes[indices], key.values)
