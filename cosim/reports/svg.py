"""A small chart in inline SVG. Shapes are given in data units, and all text is escaped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from cosim.arrays import Floats, Mask

INK, MUTED, RULE, ALERT = "#1c2733", "#5d6b7a", "#dfe5eb", "#b3261e"
PHONE_WIDTH = 360
LETTER_PX = 6.6  # The mean width of a letter in a chart.
_PALETTE = ("#1769aa", "#c8551b", "#7b4fb3", "#00857c", "#b8336a", "#7a6a00", "#4a5a6a", "#3d9bd9")
N_COLORS = len(_PALETTE)


def series_color(index: int) -> str:
    return _PALETTE[index % N_COLORS]


def shortened(label: str, longest: int) -> str:
    """Cut the middle out, since names often differ only at their end."""
    half = longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"


@dataclass(frozen=True)
class Axis:
    """Runs from `low`, at the left or bottom, to `high`."""

    low: float
    high: float
    ticks: Mapping[float, str] = field(default_factory=dict)
    title: str = ""

    def share(self, values: ArrayLike) -> Floats:
        """Return how far along the axis the values lie. Those beyond it stay at its end."""
        along = (np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low)
        return np.clip(along, 0, 1)


def round_axis(low: float, high: float, title: str = "", n_ticks: int = 5) -> Axis:
    """Return an axis with round ticks that covers `low` to `high`."""
    if not high - low > max(1e-9 * abs(low), 1e-100):
        room = max(1, 1e-3 * abs(low))
        low, high = (low - room, low + room) if math.isfinite(low) else (0, 1)
    rough = (high - low) / n_ticks
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    ticks = [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], {tick: f"{tick:g}" for tick in ticks}, title)


class Canvas(Protocol):
    """What is needed of a `Chart` to draw on it. A matplotlib figure offers the same."""

    x: Axis
    y: Axis
    plot_width: int

    def line(self, x: ArrayLike, y: ArrayLike, color: str, width: float = ...) -> None: ...

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str, opacity: float = ...
    ) -> None: ...

    def points(
        self, x: ArrayLike, y: ArrayLike, color: str, size: float = ..., opacity: float = ...
    ) -> None: ...

    def box(
        self, x: tuple[float, float], y: tuple[float, float], color: str, opacity: float = ...
    ) -> None: ...

    def text(
        self,
        x: float,
        y: float,
        text: str,
        color: str = ...,
        anchor: str = ...,
        shift: tuple[float, float] = ...,
    ) -> None: ...


class Chart:
    """Sizes are in pixels at the chart's natural width; it then scales with its place on a page."""

    def __init__(
        self,
        x: Axis,
        y: Axis,
        description: str,
        *,
        size: tuple[int, int] = (520, 260),
        margins: tuple[int, int, int, int] = (22, 16, 38, 40),  # Top, right, bottom, left.
    ) -> None:
        self.x, self.y, self._description, self._size = x, y, description, size
        self._top, self._left = margins[0], margins[3]
        self._right, self._bottom = size[0] - margins[1], size[1] - margins[2]
        self.plot_width = self._right - self._left
        self._shapes: list[Markup] = []

    def line(
        self, x: ArrayLike, y: ArrayLike, color: str, width: float = 1.8, *, dashed: bool = False
    ) -> None:
        """Draw a line that breaks at each NaN."""
        xs, ys = self._pixels(x, y)
        path = "".join(f"M{_pairs(xs[part], ys[part])}h0" for part in stretches(~np.isnan(ys)))
        dashes = "4 4" if dashed else None
        self._add("path", d=path, stroke=color, stroke_width=width, stroke_dasharray=dashes)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str, opacity: float = 0.2
    ) -> None:
        (xs, lows), (_, highs) = self._pixels(x, low), self._pixels(x, high)
        path = "".join(
            f"M{_pairs(xs[part], lows[part])} {_pairs(xs[part][::-1], highs[part][::-1])}z"
            for part in stretches(~np.isnan(lows + highs))
        )
        self._add("path", d=path, fill=color, fill_opacity=opacity)

    def points(
        self, x: ArrayLike, y: ArrayLike, color: str, size: float = 6, opacity: float = 1
    ) -> None:
        xs, ys = self._pixels(x, y)
        known = ~np.isnan(xs + ys)
        path = "".join(f"M{a:.1f} {b:.1f}h0" for a, b in zip(xs[known], ys[known], strict=True))
        self._add("path", d=path, stroke=color, stroke_width=size, stroke_opacity=opacity)

    def box(
        self, x: tuple[float, float], y: tuple[float, float], color: str, opacity: float = 1
    ) -> None:
        xs, ys = self._pixels(x, y)
        path = f"M{xs[0]:.1f} {ys[0]:.1f}H{xs[1]:.1f}V{ys[1]:.1f}H{xs[0]:.1f}z"
        self._add("path", d=path, fill=color, fill_opacity=opacity)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        color: str = INK,
        anchor: str = "middle",
        shift: tuple[float, float] = (0, 0),
        halo: str | None = None,
    ) -> None:
        """Write `text` centred on its height, `shift` pixels to the right and down.

        A `halo` of the background's colour keeps it legible over other shapes.
        """
        xs, ys = self._pixels(x, y)
        label = _label(xs[0] + shift[0], ys[0] + shift[1], text, color, anchor)
        outlined = Markup('<g stroke="{}" stroke-width="4" paint-order="stroke">{}</g>')
        self._shapes.append(outlined.format(halo, label) if halo else label)

    def __html__(self) -> Markup:
        frame = []
        for value, label in self.x.ticks.items():
            x = self._pixels(value, 0)[0][0]
            frame.append(_tag("path", d=f"M{x:.1f} {self._top}V{self._bottom}", stroke=RULE))
            frame.append(_label(x, self._bottom + 12, label, MUTED, "middle"))
        for value, label in self.y.ticks.items():
            y = self._pixels(0, value)[1][0]
            frame.append(_tag("path", d=f"M{self._left} {y:.1f}H{self._right}", stroke=RULE))
            frame.append(_label(self._left - 7, y, label, MUTED, "end"))
        middle = (self._left + self._right) / 2
        frame.append(_label(middle, self._bottom + 29, self.x.title, MUTED, "middle"))
        frame.append(_label(2, self._top - 14, self.y.title, MUTED, "start"))
        # A phone shrinks a chart of half a page, so it gets larger letters. A wider one scrolls.
        is_wide = self._size[0] > 2 * PHONE_WIDTH
        is_half = not is_wide and self._size[0] > 1.25 * PHONE_WIDTH
        svg = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}"{}>{}</svg>').format(
            *self._size,
            self._description,
            Markup(' class="half"' * is_half),
            Markup().join(frame + self._shapes),
        )
        return Markup('<div class="scroll wide">{}</div>').format(svg) if is_wide else svg

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        xs, ys = np.broadcast_arrays(np.atleast_1d(self.x.share(x)), self.y.share(y))
        return (
            self._left + xs * (self._right - self._left),
            self._bottom + ys * (self._top - self._bottom),
        )

    def _add(self, name: str, **attributes: object) -> None:
        if attributes["d"]:
            self._shapes.append(_tag(name, **attributes))


def _tag(name: str, **attributes: object) -> Markup:
    pairs = (
        f'{key.replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name} {' '.join(pairs)}/>")


def _label(x: float, y: float, text: str, color: str, anchor: str) -> Markup:
    place = f'x="{x:.1f}" y="{y + 4:.1f}" fill="{escape(color)}" text-anchor="{escape(anchor)}"'
    return Markup(f"<text {place}>{escape(text)}</text>" if text else "")


def _pairs(xs: Floats, ys: Floats) -> str:
    return " ".join(f"{x:.1f} {y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))


def stretches(holds: Mask) -> list[slice]:
    """Return the unbroken runs of true values."""
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]
