"""The `[data]` table of a settings file."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from qhybrid.data.schema import Label
from qhybrid.files.stored_names import stored_as
from qhybrid.spec import Spec, SpecPath, locate

BUILT_IN = ("digits", "iris", "wine", "breast-cancer", "mnist", "fashion-mnist")

HeightAndWidth = Annotated[
    tuple[PositiveInt, PositiveInt],
    BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size),
]
ColumnName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


@stored_as("DataSpec")
class DataSpec(Spec):
    """Where the data is, how to read it, and how to split it.

    Attributes:
        source: A built-in name, a directory or a file. With `labels`, by default its directory.
        directory: The directory of the MNIST and Fashion-MNIST files.
        files: A glob that selects the files of a directory; with a leading `!`, excludes them.
        labels: A table of image files and their targets.
        target: The column or array to predict. Without a header, a position counted from 1.
        above: The threshold that binarizes a numeric target: up to this value, and above it.
        task: By default inferred from the target.
        group: The column or array whose equal values stay on one side of every split, besides
            the groups that the data shows. For class directories, `"folder"` keeps together the
            images that share a directory. `"none"` turns all grouping off.
        join_duplicates: Keep copied rows and near-duplicate images on one side.
        tidy: Impute missing values, and exclude rows without a target and misleading columns. If
            False, a missing value is an error, and all images and all columns except row
            identifiers are used.
        ignore: Columns to exclude.
        keep: Columns to use, even if they would be excluded automatically.
        categorical: Columns to read as categories.
        sheet: The sheet of a workbook.
        decimal: The decimal mark, where it is ambiguous in the file.
        encoding: A text file's codec, such as `"cp1251"`. By default UTF-8 where it is valid,
            else UTF-16 or Windows-1252; `"likeliest"` chooses among the three by the text alone.
        image_size: A side length, or `(height, width)`.
        grey: Convert color images to grayscale.
        classes: Use only these classes.
        samples: The size of a stratified random subset to use.
        test_fraction: The fraction held out. By default a predefined test set is used, else 0.2.
        seed: Seeds the subset and the split.
        rules_version: The version of the rules that choose columns, labels and groups. A resumed
            run of release 0.2.0 or earlier uses 2, which reproduces its inputs and split.
    """

    source: str = "digits"
    directory: SpecPath | None = None
    files: str | None = Field(default=None, min_length=1)
    labels: SpecPath | None = None
    target: ColumnName | None = None
    above: float | None = None
    task: Literal["classification", "regression"] | None = None
    group: ColumnName | None = None
    join_duplicates: bool = True
    tidy: bool = True
    ignore: tuple[ColumnName, ...] = ()
    keep: tuple[ColumnName, ...] = ()
    categorical: tuple[ColumnName, ...] = ()
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    image_size: HeightAndWidth | None = None
    grey: bool = False
    classes: tuple[Label, ...] | None = Field(default=None, min_length=2)
    samples: PositiveInt | None = None
    test_fraction: float | None = Field(default=None, gt=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    rules_version: Literal[2, 3] = 3

    @property
    def named_group(self) -> str | None:
        """The column or array that `group` names. Readers use this, since "none" names none."""
        return None if self.group == "none" and self.rules_version > 2 else self.group

    @model_validator(mode="before")
    @classmethod
    def _default_source_to_labels_directory(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and isinstance(settings.get("labels"), str | Path):
            return {"source": Path(settings["labels"]).parent} | settings
        return settings

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            return name if name in (None, "likeliest") else codecs.lookup(str(name)).name
        except LookupError as error:
            raise ValueError(f"{name!r} is unknown; try one such as utf-8 or cp1251") from error

    @field_validator("source", mode="before")
    @classmethod
    def _locate_source(cls, source: Any, info: ValidationInfo) -> Any:
        if source in BUILT_IN or not isinstance(source, str | Path):
            return source
        if not source:
            raise ValueError("is empty; expected a built-in name or a path")
        path, name = locate(Path(source), info), str(source).lower().replace("_", "-")
        return name if name in BUILT_IN and not path.exists() else str(path)
