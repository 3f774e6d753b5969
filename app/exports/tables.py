"""Predictions and profiles as CSV, JSON and Chrome traces."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.exports.destination import Inputs, exporting
from engine.profile import RunProfile

if TYPE_CHECKING:
    from engine.accessors import Prediction
    from engine.inspection import Comparison

VERSION = 1
PREDICTION_SUFFIXES = (".csv", ".json")
TRACE_SUFFIXES = (".trace.json", ".trace")
PROFILE_SUFFIXES = (".csv", ".json", *TRACE_SUFFIXES)

Record = dict[str, Any]


def top_record(top: Iterable["Prediction"]) -> list[Record]:
    return [{"index": int(p.index), "label": p.label, "score": _number(p.score)} for p in top]


def prediction_record(
    file: str | Path,
    network: str,
    device: str,
    top: Iterable["Prediction"],
    meaningless: bool = False,
    activation: str | None = None,
    fit: float | None = None,
) -> Record:
    record = {"file": str(file), "network": network, "device": device, "top": top_record(top), "activation": activation}
    return record | ({"meaningless": True} if meaningless else {}) | ({} if fit is None else {"nothing_fits": fit < 0})


def error_record(file: str | Path, error: object) -> Record:
    return {"file": str(file), "error": str(error)}


def profile_record(profile: RunProfile, network: str, device: str) -> Record:
    nodes = [asdict(node) | {"share": node.ms / profile.total_ms, "gflops": node.gflops} for node in profile]
    for row in nodes:
        del row["on_host"]  # It is for the engine's own timing, and no part of the format.
    totals = {"total_ms": profile.total_ms, "overhead_ms": profile.overhead_ms}
    return {"version": VERSION, "network": network, "device": device, **totals, "nodes": nodes}


def comparison_record(comparison: "Comparison") -> Record:
    record: Record = {}
    for key, side in (("first", comparison.first), ("second", comparison.second)):
        record[key] = {"network": side.network, "device": side.device, "total_ms": side.profile.total_ms}
        record[key] |= {"top": top_record(side.top), "meaningless": side.meaningless, "activation": side.activation}
    gaps = [asdict(n) | {"largest": _number(n.largest), "relative": _number(n.relative)} for n in comparison.nodes]
    return record | {"nodes": gaps}


def write_predictions(path: str | Path, records: Iterable[Record], inputs: Inputs = (), *, typed: bool = False) -> None:
    """Write prediction and error records as they come, so that many files cost no more memory than one."""
    with exporting(path, PREDICTION_SUFFIXES, inputs) as temporary:
        if Path(path).suffix.lower() == ".csv":
            columns = ["file", "rank", "index", "label", "score", "network", "device", "meaningless", "error"]
            columns += ["nothing_fits"] if typed else []
            _write_csv(temporary, columns, (row for record in records for row in _ranked(record)))
            return
        with temporary.open("w", encoding="utf-8") as file:
            file.write(f'{{"version": {VERSION}, "predictions": [')
            for place, record in enumerate(records):
                file.write(f"{',' if place else ''}\n{json.dumps(record)}")
            file.write("\n]}\n")


def write_profile(
    path: str | Path, profile: RunProfile, network: str, device: str, inputs: Inputs = (), *, trace: bool = False
) -> None:
    """`.csv`, `.json`, or `.trace.json` for a Chrome trace. In each, the rows and the overhead equal the total.

    With `trace`, a plain `.json` holds a trace too.
    """
    record, name = profile_record(profile, network, device), Path(path).name.lower()
    with exporting(path, PROFILE_SUFFIXES, inputs) as temporary:
        if name.endswith(".csv"):
            columns = ["name", "type", "stage", "fused", "shape", "kernel", "ms", "share", "gflops"]
            rows = [
                n | {"fused": " ".join(n["fused"]), "shape": "x".join(map(str, n["shape"]))} for n in record["nodes"]
            ]
            rest = {"name": "(overhead)", "ms": profile.overhead_ms, "share": profile.overhead_ms / profile.total_ms}
            _write_csv(temporary, columns, [*rows, rest])
        else:
            content = _trace(record) if trace or name.endswith(TRACE_SUFFIXES) else record
            temporary.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def _ranked(record: Record) -> Iterator[Record]:
    for rank, prediction in enumerate(record.get("top", ()), 1):
        yield record | prediction | {"rank": rank}
    if "error" in record:
        yield record


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Record]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet takes text that starts with one of these signs for a formula, unless a quote comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _trace(record: Record) -> Record:
    """Frame, stages and nodes as nested slices, laid end to end. Whole nanoseconds keep the nesting exact."""

    def event(name: str, category: str, start: int, end: int, details: Record) -> Record:
        times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
        return {"name": name, "cat": category, "ph": "X", **times, "pid": 1, "tid": 1, "args": details}

    events, now = [], 0
    for stage, nodes in groupby(record["nodes"], lambda node: node["stage"]):
        first, slices = now, []
        for node in nodes:
            start, now = now, now + round(node["ms"] * 1e6)
            slices.append(event(node["name"], node["type"], start, now, node))
        events += [event(stage, "stage", first, now, {}), *slices] if stage else slices
    frame = event(record["network"], "frame", 0, max(now, round(record["total_ms"] * 1e6)), {})
    title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": f"NodeLens on {record['device']}"}}
    return {"displayTimeUnit": "ms", "metadata": {"version": VERSION}, "traceEvents": [title, frame, *events]}
