"""A bar chart in SVG: one panel for each case, each with its own scale from zero."""

from collections.abc import Iterator, Mapping
from html import escape

from .output import number

COLUMNS = 3
PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 300, 125, 16
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 100, 140, 21
OWN_COLOUR, OTHER_COLOUR = "#0b6fa4", "#a9b4bc"


def _panel(title: str, values: Mapping[str, float], left: int, top: int) -> Iterator[str]:
    yield f'<text x="{left}" y="{top + 14}" font-weight="bold">{escape(title)}</text>'
    for row, (name, value) in enumerate(values.items()):
        x, y = left + LABEL_WIDTH, top + 24 + row * ROW_HEIGHT
        width = max(1, round(BAR_WIDTH * value / max(values.values())))
        colour = OWN_COLOUR if name.startswith("tarn") else OTHER_COLOUR
        yield f'<text x="{left}" y="{y + 12}">{escape(name)}</text>'
        yield f'<rect x="{x}" y="{y}" width="{width}" height="16" fill="{colour}"/>'
        yield f'<text x="{x + width + 5}" y="{y + 12}">{number(value)}</text>'


def draw(panels: Mapping[str, Mapping[str, float]], caption: str) -> str:
    width = COLUMNS * PANEL_WIDTH + MARGIN
    height = -(-len(panels) // COLUMNS) * PANEL_HEIGHT + 3 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#ffffff"/>',
    ]
    for index, (title, values) in enumerate(panels.items()):
        row, column = divmod(index, COLUMNS)
        lines += _panel(title, values, MARGIN + column * PANEL_WIDTH, MARGIN + row * PANEL_HEIGHT)
    lines.append(f'<text x="{MARGIN}" y="{height - MARGIN}" fill="#59636e">{escape(caption)}</text>')
    return "\n".join([*lines, "</svg>", ""])
