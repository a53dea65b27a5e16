"""Sample names that are formatted on demand, since a million strings cost more than the data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class NumberedNames:
    """The strings `f"{prefix}{number}{suffix}"`, indexed as a NumPy array of them would be.

    Attributes:
        prefix: Such as `"parts.csv:"`.
        numbers: Integers `(n,)`, such as line numbers.
        suffix: Follows each number.
    """

    prefix: str
    numbers: np.ndarray
    suffix: str = ""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return map(self._format_name, self.numbers)

    def __getitem__(self, index: Any) -> Any:
        numbers = self.numbers[index]
        return replace(self, numbers=numbers) if np.ndim(numbers) else self._format_name(numbers)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tolist(), dtype or str)

    def tolist(self) -> list[str]:
        """Format all names."""
        return list(self)

    def _format_name(self, number: int) -> str:
        return f"{self.prefix}{number}{self.suffix}"
