"""Draw a line chart as SVG, with a logarithmic x axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 56, 616, 20, 286
STROKES = ('stroke="#777" stroke-dasharray="6 4"', 'stroke="#c2571a"', 'stroke="#1462b8"')


@dataclass
class Series:
    name: str
    values: list[float]


def lines(xs: Sequence[float], series: Sequence[Series], x_label: str, y_label: str) -> str:
    highest = max(max(one.values) for one in series)
    step = math.ceil(highest / 7)
    top = step * math.ceil(highest / step)

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(value / xs[0]) / math.log(xs[-1] / xs[0]), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for tick in range(0, top + 1, step):
        parts.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick}</text>')
    parts += [f'<text x="{x(tick)}" y="{BOTTOM + 18}" text-anchor="middle">{tick}</text>' for tick in xs]
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 12}" text-anchor="middle">{x_label}</text>')
    parts.append(
        f'<text transform="translate(18 {(TOP + BOTTOM) / 2}) rotate(-90)" text-anchor="middle">{y_label}</text>'
    )
    for index, (one, stroke) in enumerate(zip(series, STROKES, strict=True)):
        points = " ".join(f"{x(at)},{y(value)}" for at, value in zip(xs, one.values, strict=True))
        legend = TOP + 20 + 20 * index
        parts.append(f'<polyline points="{points}" fill="none" stroke-width="2.5" {stroke}/>')
        parts.append(f'<path d="M{RIGHT - 140} {legend}h30" stroke-width="2.5" {stroke}/>')
        parts.append(f'<text x="{RIGHT - 102}" y="{legend + 4}">{one.name}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])
