"""Size limits on the input data, checked before memory is allocated."""

MAX_BYTES = 8 * 2**30
MAX_SAMPLES = 5_000_000
MAX_CLASSES = 1000
MAX_CATEGORIES = 100
MAX_COLUMNS = 1_000_000
MAX_CELLS = 60_000_000
MAX_TEXT_BYTES = 250 * 2**20
MAX_PIXELS = 80_000_000  # in one image


def check_memory_size(source: object, num_bytes: int, hint: str = "") -> None:
    """Raise `MemoryError` if the samples of `source` need more than `MAX_BYTES`."""
    if num_bytes > MAX_BYTES:
        raise MemoryError(
            f"{source} would take {num_bytes / 2**30:.1f} GiB of memory, above the limit of "
            f"{MAX_BYTES // 2**30} GiB{hint}"
        )


def check_count(source: object, count: int, limit: int, unit: str) -> None:
    """Raise `MemoryError` if `source` has a `count` of `unit`, such as cells, above `limit`."""
    if count > limit:
        raise MemoryError(f"{source} has more than the limit of {limit:,} {unit}")


def check_byte_count(source: object, num_bytes: int, limit: int = MAX_TEXT_BYTES) -> None:
    """Raise `MemoryError` if a table, or a part of one, has `num_bytes` above `limit`."""
    if num_bytes > limit:
        raise MemoryError(f"{source} holds more than the limit of {limit >> 20} MiB")
