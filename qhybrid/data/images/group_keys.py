"""Group keys from the sub-directories that hold image files."""

import unicodedata
from collections.abc import Sequence

from qhybrid.data.dataset import GroupKey


def build_directory_keys(
    directories: Sequence[Sequence[str]], class_depth: int
) -> tuple[GroupKey, ...]:
    """Return a key for each directory level, outermost first, and one for the whole path.

    A level's key joins equal names under different parents, since one part may have images in
    several classes. The whole path serves where too few names recur in every class for that.

    Args:
        directories: For each image, the names of its directories below any train or test directory.
        class_depth: The number of leading names that give the class.
    """
    paths = [[unicodedata.normalize("NFC", name) for name in names] for names in directories]
    values = {
        f"directory level {level + 1 - class_depth}": [
            path[level] if level < len(path) else "" for path in paths
        ]
        for level in range(class_depth, max(map(len, paths)))
    }
    if values:
        values["directory path"] = ["/".join(path) * (len(path) > class_depth) for path in paths]
    return tuple(GroupKey.from_values(name, "directory", texts) for name, texts in values.items())
