"""Printing users' text, such as class, column and file names, so that no terminal interprets it."""

import re
from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.status import Status
from rich.text import Text

MAX_WIDTH = 100

# C0 and C1 controls, line separators, bidirectional overrides, and undecodable bytes of file names.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str, *, keep: str = "") -> str:
    """Return `text` with its control characters, except those in `keep`, as Python escapes."""
    return _CONTROL_CHARACTER.sub(
        lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text
    )


class LiteralConsole(Console):
    """A console that applies no markup, and escapes the control characters in all that it shows."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)
        if "width" not in options:
            self.width = min(self.width, MAX_WIDTH) if self.file.isatty() else MAX_WIDTH

    def render_str(self, text: str, **options: Any) -> Text:
        """Convert `text`, which is one line."""
        return super().render_str(escape_controls(text), **options)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        """Render text that is not a plain string too: that of progress bars and log records."""
        for text, style, control in super().render(renderable, options):
            yield Segment(text if control else escape_controls(text, keep="\n"), style, control)

    def status(self, status: RenderableType, **options: Any) -> Status:
        """Show `status` beside a spinner, which would read markup in a string."""
        return super().status(self.render_str(str(status)), **options)
