"""Description of a model's inputs and outputs, so that new files can be read to match."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from qhybrid.files.stored_names import stored_as

Label = int | float | str


@stored_as("Column")
class Column(BaseModel):
    """A column of numbers, which is one input, or of categories, each of which is one.

    Attributes:
        name: As in the table's header.
        categories: None for numbers. The category `""` stands for a missing value.
        fill: The imputation value, which is the median or the most frequent category of the
            training rows. With None, a missing value is an error.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    categories: tuple[str, ...] | None = None
    fill: float | str | None = Field(default=None, exclude_if=lambda fill: fill is None)

    @property
    def width(self) -> int:
        """The number of inputs that the column gives."""
        return len(self.categories) if self.categories else 1


class TableLayout(BaseModel):
    """How the training table was read, so that other files are read in the same way.

    Attributes:
        column_names: All columns in file order, including the target and those that are no inputs.
        delimiter: The field delimiter; None for a workbook.
        decimal_marks: The mark of each numeric column for which the table determined one.
        encoding: The encoding that the user named.
        numeric_labels: For classes that are numbers, the user's spelling of each value.
    """

    model_config = ConfigDict(frozen=True)

    column_names: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal_marks: tuple[tuple[str, str], ...] = ()
    encoding: str | None = None
    numeric_labels: tuple[tuple[float, Label], ...] = ()


@stored_as("Schema")
class Schema(BaseModel):
    """Describes images or rows, and their target.

    Attributes:
        image_shape: `(channels, height, width)`, or None for rows.
        raw_pixels: Whether pixels are measurements in arbitrary units, not normalized intensities.
        columns: The features of a row, in order.
        target: The name of the target.
        labels: The classes, in the order of the model's outputs. None means regression.
        layout: None unless the samples or labels came from a table under `rules_version` 3.
    """

    model_config = ConfigDict(frozen=True)

    image_shape: tuple[int, int, int] | None = None
    raw_pixels: bool = False
    columns: tuple[Column, ...] = ()
    target: str = "label"
    labels: tuple[Label, ...] | None = None
    layout: TableLayout | None = Field(default=None, exclude_if=lambda layout: layout is None)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.image_shape or (sum(column.width for column in self.columns),)

    @property
    def num_outputs(self) -> int:
        """The number of classes, or 1 for regression."""
        return 1 if self.labels is None else len(self.labels)

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
        """Yield each column with a view `(n, width)` of its features.

        Args:
            rows: The feature matrix `(n, features)`.
        """
        start = 0
        for column in self.columns:
            yield column, rows[:, start : start + column.width]
            start += column.width


def create_numbered_schema(count: int) -> Schema:
    """Create a schema of `count` numeric columns named `x0`, `x1` and so on."""
    return Schema(columns=tuple(Column(name=f"x{index}") for index in range(count)))
