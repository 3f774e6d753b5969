"""A profile or a comparison as one HTML page that needs no other file and no network."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from app.exports import report
from app.exports.origin import origin_text
from app.exports.report import Cell, Number, Table
from app.exports.tables import Record
from app.overlay import colours
from engine.profile import MINOR, Step
from engine.profile.timing import Timing
from engine.text import printable

if TYPE_CHECKING:
    from engine.inspection import Comparison

_BARS = 12
_OVERHEAD, _WAITING, _SIDES = "#6b7280", "#d1d5db", (colours.ACCENT, colours.WARNING)


def profile_page(timing: Timing, record: Record) -> str:
    slowest = sorted((node for node in timing if node.ms), key=lambda node: -node.ms)[:_BARS]
    bars = [(node.title, [(node.ms, _colours(node))]) for node in slowest]
    totals = "".join(_section(f"By {title}", _table(table)) for title, table in report.total_tables(timing).items())
    body = (
        _summary(report.profile_summary(timing, record)),
        _section("One run, from start to end", _strip(timing)),
        _section("The slowest rows", _bars(bars)),
        _section("Every row", _table(report.node_table(timing), search=True)),
        _section("Tree, with repeated blocks folded", _table(report.tree_table(timing), sortable=False)),
        f'<div class="columns">{totals}</div>',
    )
    return _page(f"Profile of {record['network']}", body, record)


def comparison_page(comparison: "Comparison", record: Record) -> str:
    *sides, verdict = report.comparison_summary(comparison)
    a, b = comparison.first, comparison.second

    def pairs(times: Iterable[tuple[str, float, float]]) -> str:
        bars = [(name, [(ms, [colour]) for ms, colour in zip(both, _SIDES, strict=True)]) for name, *both in times]
        return _legend(zip("AB", _SIDES, strict=True)) + _bars(bars)

    changed = sorted(comparison.nodes, key=lambda node: -abs(node.second_ms - node.first_ms))[:_BARS]
    tables = {
        "Layer by layer": report.difference_table(comparison),
        "On one side only": report.unmatched_table(comparison),
        "Answers": report.answer_table(comparison),
    }
    body = (
        _summary([verdict, *sides]),
        _section("The whole", pairs([("median", a.profile.total_ms, b.profile.total_ms)])),
        _section("The largest changes", pairs((n.title, n.first_ms, n.second_ms) for n in changed)) if changed else "",
        *(_section(title, _table(t, search=len(t.rows) > _BARS)) for title, t in tables.items() if t.rows),
    )
    return _page(f"{a.network} against {b.network}", body, record)


def _text(text: object) -> str:
    return html.escape(printable(text))


def _page(title: str, body: Iterable[str], record: Record) -> str:
    """The policy lets only the page's own script run, and lets it fetch nothing."""
    style, script = (Path(__file__).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".css", ".js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    data = json.dumps(record).translate({ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"})
    return "\n".join((
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title>\n<style>{style}</style>\n</head>\n<body>\n<h1>{_text(title)}</h1>",
        f'<p class="muted">{_text(origin_text(record))}</p>', *body,
        f'<script type="application/json" id="record">{data}</script>', f"<script>{script}</script>\n</body>\n</html>",
    ))  # fmt: skip


def _section(title: str, content: str) -> str:
    return f"<section><h2>{_text(title)}</h2>\n{content}</section>"


def _summary(lines: Sequence[str]) -> str:
    return f'<div class="summary">{"".join(f"<p>{_text(line)}</p>" for line in lines)}</div>'


def _types(step: Step) -> list[str]:
    return [kind for kind in dict.fromkeys(step.layers.values()) if kind not in MINOR] or [step.type]


def _colours(step: Step) -> list[str]:
    return [*map(colours.of_type, _types(step))]


def _fill(shades: Sequence[str]) -> str:
    """A row of several layers has a band for each."""
    bands = ", ".join(f"{shade} {i / len(shades):.0%} {(i + 1) / len(shades):.0%}" for i, shade in enumerate(shades))
    return f"background: linear-gradient({bands})"


def _legend(entries: Iterable[tuple[str, str]]) -> str:
    items = "".join(f'<span><i style="background: {colour}"></i>{_text(name)}</span>' for name, colour in entries)
    return f'<p class="legend">{items}</p>'


def _strip(timing: Timing) -> str:
    parts = [(node.title, node.ms, _colours(node)) for node in timing if node.ms]
    rest = {name: _OVERHEAD if name == "(overhead)" else _WAITING for name in report.remainder(timing)}
    parts += [(name, ms, [rest[name]]) for name, ms in report.remainder(timing).items()]
    slices = "".join(
        f'<i style="flex: {1e4 * ms / timing.total_ms:.2f}; {_fill(shades)}" title="{_text(name)}: {ms:.3f} ms"></i>'
        for name, ms, shades in parts
    )
    kinds: dict[str, dict[str, None]] = {}
    for kind in (kind for node in timing if node.ms for kind in _types(node)):
        kinds.setdefault(colours.of_type(kind), {})[kind] = None
    entries = [*((", ".join(names), colour) for colour, names in kinds.items()), *rest.items()]
    return f'<div class="strip">{slices}</div>{_legend(entries)}'


def _bars(rows: Sequence[tuple[str, Sequence[tuple[float, Sequence[str]]]]]) -> str:
    longest = max((ms for _, bars in rows for ms, _ in bars), default=0) or 1

    def bar(ms: float, shades: Sequence[str]) -> str:
        return f'<p><i style="width: {0.85 * ms / longest:.2%}; {_fill(shades)}"></i>{ms:.3f} ms</p>'

    lines = "\n".join(f"<span>{_text(name)}</span><div>{''.join(bar(*b) for b in bars)}</div>" for name, bars in rows)
    return f'<div class="bars" role="figure">{lines}</div>'


def _table(table: Table, *, sortable: bool = True, search: bool = False) -> str:
    sides = [' class="number"' if title.startswith(">") else "" for title in table.heading]

    def row(cells: Sequence[Cell]) -> str:
        cells = [*cells, *[""] * (len(sides) - len(cells))]
        keys = [f' data-value="{min(cell.value, 1e300)}"' if isinstance(cell, Number) else "" for cell in cells]
        shown = zip(sides, keys, map(_text, cells), strict=True)
        return f"<tr>{''.join(f'<td{side}{key}>{text}</td>' for side, key, text in shown)}</tr>\n"

    titles = (_text(title.lstrip(">")) for title in table.heading)
    heads = (f"<button>{title}</button>" if sortable and title else title for title in titles)
    head = "".join(f"<th{side}>{title}</th>" for side, title in zip(sides, heads, strict=True))
    box = '<input type="search" placeholder="Search" aria-label="Search the rows">' if search else ""
    body, foot = ("".join(map(row, rows)) for rows in (table.rows, table.footer))
    parts = f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody><tfoot>{foot}</tfoot>"
    return f'{box}<div class="scroll"><table>{parts}</table></div>'
