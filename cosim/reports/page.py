"""The frame and the building blocks of every report.

Each block is HTML that nests in others. A plain `str` is always escaped, wherever it goes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from cosim.files.output import write_text
from cosim.reports.svg import PHONE_WIDTH, Chart

Block: TypeAlias = Markup | Chart | str


@dataclass(frozen=True)
class Cell:
    """A table cell with a quieter second part, or a verdict that shows as a mark and a colour."""

    text: str
    aside: str = ""
    verdict: Literal["good", "bad"] | None = None
    color: str | None = None  # Of a dot before the text, to match a chart.


def write_page(
    path: Path, title: str, subtitle: str, blocks: Iterable[Block], *, one_sheet: bool = False
) -> None:
    """Write one self-contained HTML file. `one_sheet` sets it tightly, to print on a page."""
    page = _templates().get_template("page.html")
    write_text(path, page.render(title=title, subtitle=subtitle, blocks=blocks, sheet=one_sheet))


def section(title: str, note: str, *blocks: Block) -> Markup:
    return _blocks().section(title, note, blocks)


def folded(title: str, *blocks: Block, is_open: bool = False) -> Markup:
    return _blocks().folded(title, blocks, is_open)


def columns(n: int, *blocks: Block) -> Markup:
    """Lay blocks out `n` to a row."""
    return _blocks().columns(n, blocks)


def to_fit(draw: Callable[[int], Block], width: int = 1050) -> Markup:
    """Draw a chart at `width` and again for phones, where its text would shrink too far."""
    return _blocks().to_fit(draw(width), draw(PHONE_WIDTH))


def figure(title: str, *blocks: Block, note: str = "", color: str | None = None) -> Markup:
    return _blocks().figure(title, note, color, blocks)


def table(
    header: Sequence[str | Cell],
    rows: Iterable[Sequence[str | Cell]],
    *,
    n_labels: int = 1,
    is_tall: bool = False,
) -> Markup:
    """The first `n_labels` columns are set to the left, and the rest as numbers.

    A tall table scrolls under its header.
    """

    def cells(row: Sequence[str | Cell]) -> list[Cell]:
        return [cell if isinstance(cell, Cell) else Cell(cell) for cell in row]

    return _blocks().table(cells(header), map(cells, rows), n_labels, is_tall)


def facts(pairs: Mapping[str, str]) -> Markup:
    return _blocks().facts(pairs)


def bullets(items: Iterable[Block]) -> Markup:
    return _blocks().bullets(items)


def legend(colors: Mapping[str, str]) -> Markup:
    return _blocks().legend(colors)


def remark(text: str) -> Markup:
    """A quiet line under a chart or table."""
    return _blocks().remark(text)


def notice(text: str) -> Markup:
    """Something that the reader must not miss."""
    return _blocks().notice(text)


def aside(title: str, text: str) -> Markup:
    """Something that the reader must know before the results, though nothing went wrong."""
    return _blocks().aside(title, text)


def number(value: float, decimals: int = 1, *, signed: bool = False) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:{'+' if signed else ''}z,.{decimals}f}".replace("-", "−")


def counted(n: float, noun: str) -> str:
    digits = f"{n:,.2f}".rstrip("0").rstrip(".")
    return f"{digits} {noun}{'' if digits == '1' else 's'}"


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


@cache
def _blocks() -> Any:
    return _templates().get_template("blocks.html").module
