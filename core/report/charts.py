"""Line charts as inline SVG, so that the page needs no script."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from motet.core.report.markup import Markup, tag
from motet.core.report.wording import score_text

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 60, 332, 12, 162
# Values that span more than this ratio get a logarithmic axis.
LOG_SPAN = 20
MOST_TOOLTIPS = 100


@dataclass(frozen=True)
class Curve:
    """`style` holds CSS classes: a run's colour and a stage's stroke."""

    label: str
    style: str
    points: Sequence[tuple[float, float | None]]
    has_tooltips: bool = True


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    place: Callable[[float], float]


def chart(
    title: str, curves: Sequence[Curve], from_zero: bool = False, by: str = "epoch", note: str = ""
) -> Markup | None:
    """A figure of the curves `by` epoch or by update, or nothing if they have no finite point."""
    curves = [replace(curve, points=[(x, _finite(y)) for x, y in curve.points]) for curve in curves]
    points = [(x, y) for curve in curves for x, y in curve.points if y is not None]
    if not points:
        return None
    xs, ys = zip(*points, strict=True)
    values = (0, *ys) if from_zero else ys
    is_log = min(values) > 0 and max(values) > LOG_SPAN * min(values)
    x_axis = _count_axis(min(xs), max(xs))
    y_axis = (_log_axis if is_log else _linear_axis)(min(values), max(values))
    drawing = tag(
        "svg",
        _grid(x_axis, y_axis, by),
        (tag("g", _marks(curve, x_axis, y_axis, by), class_=curve.style) for curve in curves),
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{title} by {by}",
    )
    caption = tag("figcaption", title, tag("small", " log scale") if is_log else None)
    return tag("figure", caption, drawing, tag("small", note) if note else None, class_="card")


def _grid(x_axis: Axis, y_axis: Axis, by: str) -> Iterator[Markup]:
    for tick in y_axis.ticks:
        y = y_axis.place(tick)
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        yield tag("text", f"{tick:.5g}", x=LEFT - 6, y=y + 4, text_anchor="end")
    for tick in x_axis.ticks:
        x = x_axis.place(tick)
        yield tag("text", _count_text(tick), x=x, y=BOTTOM + 18, text_anchor="middle")
    yield tag("text", by, x=(LEFT + RIGHT) / 2, y=HEIGHT - 4, text_anchor="middle")


def _marks(curve: Curve, x_axis: Axis, y_axis: Axis, by: str) -> Iterator[Markup]:
    path, pen, dots = [], "M", []
    for x, y in curve.points:
        if y is None:
            pen = "M"
            continue
        left, top = x_axis.place(x), y_axis.place(y)
        # Going nowhere from a first point draws it, even if no second one follows.
        path.append(f"{pen}{left} {top}{'h0' * (pen == 'M')}")
        pen = "L"
        dots.append((x, y, left, top))
    yield tag("path", d="".join(path))
    for x, y, left, top in dots[:: len(dots) // MOST_TOOLTIPS + 1] if curve.has_tooltips else ():
        tip = tag("title", f"{curve.label}, {by} {x:,.0f}: {score_text(y)}")
        yield tag("circle", tip, cx=left, cy=top, r=3, class_="few" * (len(curve.points) < 4))


def _count_text(count: float) -> str:
    size, unit = (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e3 else (1, "")
    return f"{count / size:g}{unit}"


def _count_axis(low: float, high: float) -> Axis:
    step = max(_round_step(high - low or 1, 6), 1)
    ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(ticks, _scale(low, high, LEFT + 6, RIGHT - 6))


def _linear_axis(low: float, high: float) -> Axis:
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-30):
        margin = abs(high) / 10 or 1
        low, high = low - margin * bool(low), high + margin
    step = _round_step(high - low, 5)
    ticks = [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks, _scale(ticks[0], ticks[-1], BOTTOM, TOP))


def _log_axis(low: float, high: float) -> Axis:
    first, last = math.floor(math.log10(low)), min(math.ceil(math.log10(high)), 308)
    place = _scale(first, last, BOTTOM, TOP)
    ticks = [10.0**power for power in range(first, last + 1, (last - first) // 7 + 1)]
    return Axis(ticks, lambda value: place(math.log10(value)))


def _round_step(span: float, most_steps: int) -> float:
    unit = 10.0 ** math.floor(math.log10(span / most_steps))
    return next((unit * n for n in (1, 2, 5) if span / (unit * n) <= most_steps), unit * 10)


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    def place(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(start + share * (stop - start), 1)

    return place


def _finite(value: object) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None
