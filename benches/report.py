#!/usr/bin/env python3
"""Rewrites the figures and the chart of docs/internals/performance.md from benches/results, and prints each miss."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
RESULTS, PAGE = ROOT / "benches/results", ROOT / "docs/internals/performance.md"
CHART = PAGE.with_suffix(".svg")
PEER, OURS = "kube-apiserver", "stowage"
EMBEDDED, IN_FRONT = "embedded", "in front of etcd"
MIB = 2**20
# The most that a create may take, in bare etcd transactions.
CREATE_LIMIT = 1.3
# The least share of etcd's own rate of creates.
RATE_LIMIT = 0.6
# The most that a small get may take at the 99th percentile, in milliseconds.
FAIR_WAIT = 20
# How far beyond "flat" or "linear" a time may grow and still count as noise.
GROWTH_TOLERANCE = 1.5

# The label, the name in cost.json, its unit, and how many times less than kube-apiserver the target is.
COSTS = [
    ("CPU, create", "create, CPU us", "µs", 15),
    ("CPU, update", "update, CPU us", "µs", 15),
    ("CPU, apply", "apply, CPU us", "µs", 15),
    ("CPU, consistent get", "get, CPU us", "µs", 15),
    ("CPU, list of 10,000, for each object", "list, CPU us per object", "µs", 40),
    ("CPU, list with a label selector", "selected list, CPU us", "µs", 20),
    ("CPU, event to each of 1,000 watchers", "event per watcher, CPU us", "µs", 5),
    ("CPU, the same at 1,000 events a second", "rapid event per watcher, CPU us", "µs", 20),
    ("Peak memory, 10,000 objects and 8 lists", "peak memory after lists, MB", "MiB", 20),
    ("Idle memory", "idle memory, MB", "MiB", 10),
    ("Start to ready", "start to ready, ms", "ms", 20),
]
# The same, of http.json.
OVER_HTTP = [
    ("CPU, create", "create, CPU us", "µs", 10),
    ("CPU, update", "update, CPU us", "µs", 10),
    ("CPU, apply", "apply, CPU us", "µs", 10),
    ("CPU, list of 10,000, for each object", "list, CPU us per object", "µs", 40),
    ("CPU, list with a label selector", "selected list, CPU us", "µs", 40),
    ("Start, with its storage", "start with storage, ms", "ms", 50),
]


@dataclass(frozen=True)
class Comparison:
    label: str
    unit: str
    peer: float
    ours: float
    target: int

    @property
    def factor(self) -> float:
        """How many times less stowage takes. CPU time below one clock tick reads as zero."""
        return self.peer / self.ours if self.ours else math.inf

    @property
    def is_met(self) -> bool:
        return self.factor >= self.target


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if 0 < value < math.inf else 0
    return f"{value:,.{decimals}f}"


def fraction(factor: float) -> str:
    return f"1/{number(factor)}" if factor >= 1 else number(1 / factor)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(head) - 1), *lines[1:]])


def comparisons(cost: Json, load: Json) -> list[Comparison]:
    found = [Comparison(label, unit, cost[PEER][key], cost[OURS][key], target) for label, key, unit, target in COSTS]
    peer, ours = (load[server]["list after a write"]["back to back, ms"] for server in (PEER, OURS))
    return [*found, Comparison("Median list after a write to another resource", "ms", peer, ours, 10)]


def targets(compared: list[Comparison]) -> str:
    def row(each: Comparison) -> list[str]:
        figures = [f"{number(value)} {each.unit}" for value in (each.peer, each.ours)]
        return [each.label, *figures, fraction(each.factor), f"≤ 1/{each.target}", verdict(each.is_met)]

    return table(["Work", PEER, OURS, "Ratio", "Target", ""], map(row, compared))


def over_http(run: Json) -> str:
    return targets(
        [Comparison(name, unit, run[PEER][key], run[OURS][key], most) for name, key, unit, most in OVER_HTTP]
    )


def floors(cost: Json) -> str:
    def row(label: str, key: str, target: int) -> list[str]:
        floor, ours = cost["floor"][key], cost[OURS][key]
        return [
            label,
            *(f"{number(value)} µs" for value in (cost[PEER][key] / target, floor, ours)),
            number(ours / floor),
        ]

    rows = (row(label, key, target) for label, key, _, target in COSTS if key in cost["floor"])
    return table(["Work", "Target", "Floor", OURS, "Ratio to the floor"], rows)


def against_etcd(load: Json) -> str:
    alone, rate = load[OURS]["one client"], load["etcd"]["create"]["per second"]
    bare, peer = alone["bare transaction, ms"], load[PEER]["one client"]
    times = [
        peer["create, ms"] / peer["bare transaction, ms"],
        *(alone[key] / bare for key in ("relayed transaction, ms", "create, ms")),
    ]
    runs = load[PEER]["create"], load["etcd"]["relayed create"], load[OURS]["create"]
    rates = [run["per second"] / rate for run in runs]
    rows = [
        ["Median create, one client", f"{number(bare)} ms", *map(number, times), f"≤ {CREATE_LIMIT}"],
        [f"Creates a second, {load['clients']} clients", number(rate), *map(number, rates), f"≥ {RATE_LIMIT}"],
    ]
    rows[0].append(verdict(times[-1] <= CREATE_LIMIT))
    rows[1].append(verdict(rates[-1] >= RATE_LIMIT))
    return table(["As a ratio to etcd alone", "etcd alone", PEER, "A relay", OURS, "Target", ""], rows)


def fairness(run: Json) -> str:
    quiet = next(iter(run.values()))["p99, ms"]

    def row(label: str, figures: Json) -> list[str]:
        call, p50, p99 = (figures[key] for key in ("call, ms", "p50, ms", "p99, ms"))
        heavy = "" if label == "Nothing" else number(call)
        return [label, heavy, number(p50), number(p99), number(p99 / quiet), verdict(p99 < FAIR_WAIT)]

    head = ["Beside the get", "That call, ms", "Get p50, ms", "Get p99, ms", "Ratio of p99", f"Under {FAIR_WAIT} ms"]
    return table(head, (row(*each) for each in run.items()))


def freshness(load: Json) -> str:
    def row(label: str, key: str) -> list[str]:
        peer, ours = (load[server]["list after a write"][key] for server in (PEER, OURS))
        return [label, f"{number(peer)} ms", f"{number(ours)} ms", fraction(peer / ours)]

    rows = [row("Back to back", "back to back, ms"), row("With a pause before each write", "after a pause, ms")]
    return table(["Median list", PEER, OURS, "Ratio"], rows)


def throughput(load: Json) -> str:
    works = {
        "create": "Create",
        "update": "Update",
        "apply": "Apply",
        "get": "Consistent get",
        "list": f"Consistent list of {load['objects']:,}",
    }
    rows = [
        [f"{label}, {load[server][work]['calls']:,} calls" if server == PEER else "", name]
        + [number(load[server][work][key]) for key in ("per second", "p50 ms", "p99 ms")]
        for work, label in works.items()
        for server, name in ((PEER, PEER), (OURS, OURS), ("etcd", "etcd alone"))
    ]
    return table([f"{load['clients']} clients", "Server", "Calls a second", "p50, ms", "p99, ms"], rows)


def growth(load: Json) -> str:
    small, large = load["scale"]

    def row(label: str, key: str, allowed: float) -> list[str]:
        grown, limit = large[key] / small[key], allowed * GROWTH_TOLERANCE
        times = [f"{number(size[key])} ms" for size in (small, large)]
        return [label, *times, number(grown), f"≤ {limit:g}", verdict(grown <= limit)]

    rows = [
        row("Consistent get", "get, ms", 1),
        row("Page of 500", "page, ms", 1),
        row("Start of a watch that selects 10 objects", "watch start, ms", 1),
        row("Create, until a selected watch has its event", "event, ms", 1),
        row("Full list", "list, ms", large["objects"] / small["objects"]),
    ]
    sizes = [f"{size['objects']:,} objects" for size in (small, large)]
    return table(["Median, one client", *sizes, "Growth", "Target", ""], rows)


def embedded_growth(run: Json) -> str:
    def row(label: str, part: str, key: str, unit: str, limit: float) -> list[str]:
        small, large = run[part]
        grown, sizes = large[key] / small[key], f"{small['size']:,} and {large['size']:,} {unit}"
        times = [f"{number(size[key])} ms" for size in (small, large)]
        return [label, sizes, *times, number(grown), f"≤ {limit:g}", verdict(grown <= limit)]

    rows = [
        row("Paged list, from the cache", "pages", "cached list, ms", "objects", 12),
        row("Paged list, without a cache", "pages", "uncached list, ms", "objects", 12),
        row("Paged Ranges through etcd's API", "pages", "ranges, ms", "objects", 12),
        row("Rewrite", "pages", "rewrite, ms", "objects", 12),
        row("CPU for a write", "other resources", "CPU, ms", "other resources watched", 1.5),
        row("CPU for a write that no `app=shop,shard=sN` wants", "equality", "CPU, ms", "watchers", 2),
        row("CPU for a write that no `shard in (sN,tN)` wants", "set", "CPU, ms", "watchers", 2),
        *(row(f"One more CRD: {verb}", "crds", f"{verb}, ms", "CRDs", 2) for verb in ("create", "update", "delete")),
        row("One more CRD: CPU for all three", "crds", "CPU, ms", "CRDs", 2),
    ]
    return table(["Work", "Sizes", "Small", "Large", "Growth", "Target", ""], rows)


def memory(load: Json) -> str:
    def row(size: Json) -> list[str]:
        stored, peak = size["stored bytes"], size["peak bytes"]
        limit = 1.5 * stored + 50e6
        figures = [f"{number(value / MIB)} MiB" for value in (stored, size["peak bytes after one list"], peak, limit)]
        return [f"Memory, {size['objects']:,} objects", *figures, verdict(peak < limit)]

    head = ["", "Stored", "Peak after one list", f"Peak with {load['clients']} lists", "Target", ""]
    return table(head, map(row, load["scale"]))


def hardware(load: Json) -> str:
    machine, size = load["machine"], load["scale"][0]
    return (
        f"Measured on {machine['cores']} cores of {machine['processor']} with "
        f"{machine['memory bytes'] / 2**30:.0f} GiB of memory, shared by the server, etcd and the client:\n"
        f"stowage {machine[OURS]}, kube-apiserver {machine[PEER]} and etcd {machine['etcd']}. "
        f"An object is {size['stored bytes'] // size['objects']:,} bytes as stored."
    )


def etcd_api_targets(run: Json) -> str:
    def row(label: str, ours: str, peer: str, figure: Callable[[Json], float], unit: str, limit: float) -> list[str]:
        mine, theirs = (figure(run["stores"][store]) for store in (ours, peer))
        figures = [f"{number(mine)} {unit}", f"{peer}: {number(theirs)} {unit}"]
        return [label, *figures, f"{mine / theirs:.2f}", f"≤ {limit:g}", verdict(mine <= limit * theirs)]

    def cpu(store: Json) -> float:
        return float(store["write"]["CPU us"])

    rows = [
        row("Embedded: CPU for a write", EMBEDDED, "etcd", cpu, "µs", 0.5),
        row("Embedded: CPU for a write", EMBEDDED, "kine", cpu, "µs", 0.25),
        row("Embedded: peak memory", EMBEDDED, "kine", lambda store: store["peak bytes"] / MIB, "MiB", 1),
        row("In front of etcd: our own CPU for a write", IN_FRONT, "etcd", cpu, "µs", 0.5),
        *(
            row(f"In front of etcd: {label}", IN_FRONT, "etcd", itemgetter(key), "ms", 1.3)
            for label, key in (
                ("from a write to its event", "event, ms"),
                (f"list of {run['objects']:,}, watch cache on", "list from the cache, ms"),
                (f"list of {run['objects']:,}, watch cache off", "list from the store, ms"),
            )
        ),
    ]
    return table(["Under kube-apiserver", OURS, "Peer", "Ratio", "Target", ""], rows)


def etcd_api_stores(run: Json) -> str:
    stores, few, many = ["etcd", "kine", EMBEDDED, IN_FRONT], f"{run['objects']:,}", f"{10 * run['objects']:,}"
    figures: dict[str, Callable[[Json], float]] = {
        "Under kube-apiserver: writes a second": lambda store: store["write"]["per second"],
        "Under kube-apiserver: from a write to its event, ms": itemgetter("event, ms"),
        f"Under kube-apiserver: list of {few}, watch cache off, ms": itemgetter("list from the store, ms"),
        f"kube-apiserver's start on {many} objects, s": lambda store: store["start, ms"] / 1000,
        "64 direct clients: creates a second": lambda store: store["direct create"]["per second"],
        "64 direct clients: CPU for a create, µs": lambda store: store["direct create"]["CPU us"],
        "64 direct clients: gets a second": lambda store: store["direct get"]["per second"],
        "64 direct clients: CPU for a get, µs": lambda store: store["direct get"]["CPU us"],
        f"One direct client: range of {few}, ms": itemgetter("range, ms"),
        f"Peak memory in the end, with {many} objects, MiB": lambda store: store["peak bytes in the end"] / MIB,
    }
    rows = ([label, *(number(figure(run["stores"][name])) for name in stores)] for label, figure in figures.items())
    return table(["", "etcd", "kine", "stowage, embedded", "stowage, in front of etcd"], rows)


def on_postgres(run: Json) -> str:
    ours, kine = run["stores"]["stowage"], run["stores"]["kine"]

    def row(label: str, figure: Callable[[Json], float], most: float = 0, least: float = 0) -> list[str]:
        ratio = figure(ours) / figure(kine)
        target = [f"≤ {most:g}", verdict(ratio <= most)] if most else [f"≥ {least:g}", verdict(ratio >= least)]
        return [
            label,
            number(figure(ours)),
            number(figure(kine)),
            f"{ratio:.2f}",
            *(target if most or least else ["", ""]),
        ]

    rows = [
        row("Under kube-apiserver: CPU for a write, µs", lambda store: store["write"]["CPU us"], most=0.5),
        row("Under kube-apiserver: the database's part of it, µs", lambda store: store["write"]["database CPU us"]),
        row("Under kube-apiserver: from a write to its event, ms", itemgetter("event, ms"), most=1),
        row("64 direct clients: creates a second", lambda store: store["direct create"]["per second"], least=2),
        row("64 direct clients: gets a second", lambda store: store["direct get"]["per second"]),
        row(f"A page of 500 of {run['objects']:,} objects, ms", itemgetter("page, ms")),
        row(f"A page of 500 of {10 * run['objects']:,} objects, ms", itemgetter("later page, ms")),
    ]
    growth = ours["later page, ms"] / run["stores"]["stowage, small"]["later page, ms"]
    label = f"That page, as a ratio to one of {run['objects']:,} in the same turns"
    rows.append([label, "", "", f"{growth:.2f}", "≤ 1.5", verdict(growth <= 1.5)])
    return table([f"On PostgreSQL {run['machine']['PostgreSQL']}", OURS, "kine", "Ratio", "Target", ""], rows)


def incidents(run: Json) -> str:
    def row(state: str, name: str) -> list[str]:
        own, peer = run[state][name], run[state]["etcdctl get"]
        ratio, peak = own["seconds"] / peer["seconds"], own["peak MiB"]
        if own is peer:
            return [state, f"`{name}`", f"{number(own['seconds'])} s", "", f"{number(peak)} MiB", ""]
        figures = [f"{number(own['seconds'])} s", f"{ratio:.2f}", f"{number(peak)} MiB"]
        return ["", f"`{name}`", *figures, verdict(ratio <= 2 and peak < 200)]

    head = ["100,000 objects", "Command", "Time", "Ratio", "Peak memory", "≤ 2, and under 200 MiB"]
    return table(head, (row(state, name) for state in run for name in run[state]))


def chart(compared: list[Comparison]) -> str:
    left, span, top, step = 310, 420, 62, 26
    bottom = top + step * len(compared)
    largest = max(max(each.factor, each.target) for each in compared if each.ours)
    decades = math.ceil(math.log10(largest))

    def x(factor: float) -> int:
        return left + round(span * min(1, math.log10(max(1, factor)) / decades))

    def text(at: int, y: int, words: str, anchor: str = "start") -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<g font-weight="bold" font-size="15">{text(16, 24, "How many times less stowage takes than " + PEER)}</g>',
        text(16, 44, "The scale is logarithmic. A black mark is the target, and an orange bar misses it."),
    ]
    for factor in (10**decade for decade in range(decades + 1)):
        shapes.append(f'<path d="M{x(factor)} {top}V{bottom}" stroke="#ccc"/>')
        shapes.append(text(x(factor), bottom + 16, f"{factor:,}", "middle"))
    for index, each in enumerate(compared):
        y, colour = top + step * index, "#2b6cb0" if each.is_met else "#dd6b20"
        shapes += [
            text(left - 10, y + 17, each.label, "end"),
            f'<rect x="{left}" y="{y + 5}" width="{x(each.factor) - left}" height="16" fill="{colour}"/>',
            f'<path d="M{x(each.target)} {y + 2}v22" stroke="black" stroke-width="2"/>',
            text(x(max(each.factor, each.target)) + 6, y + 17, number(each.factor)),
        ]
    size = f'width="{left + span + 60}" height="{bottom + 30}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def fill(page: str, name: str, content: str) -> str:
    start, end = f"<!-- generated: {name} -->", "<!-- end -->"
    page, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{content}\n{end}", page, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{PAGE} must hold {start} once")
    return page


def main() -> None:
    cost, load = (json.loads((RESULTS / name).read_text()) for name in ("cost.json", "load.json"))
    compared = comparisons(cost, load)
    parts = {
        "hardware": hardware(load),
        "over HTTP": over_http(json.loads((RESULTS / "http.json").read_text())),
        "targets": targets(compared),
        "floors": floors(cost),
        "against etcd": against_etcd(load),
        "fairness": fairness(json.loads((RESULTS / "fairness.json").read_text())),
        "freshness": freshness(load),
        "throughput": throughput(load),
        "growth": growth(load),
        "memory": memory(load),
    }
    if (path := RESULTS / "etcd-api.json").exists():
        run = json.loads(path.read_text())
        parts |= {"etcd's API: targets": etcd_api_targets(run), "etcd's API: stores": etcd_api_stores(run)}
    if (path := RESULTS / "postgres.json").exists():
        parts["on PostgreSQL"] = on_postgres(json.loads(path.read_text()))
    if (path := RESULTS / "incidents.json").exists():
        parts["incidents"] = incidents(json.loads(path.read_text()))
    if (path := RESULTS / "growth.json").exists():
        parts["embedded growth"] = embedded_growth(json.loads(path.read_text()))
    page = PAGE.read_text(encoding="utf-8")
    for name, content in parts.items():
        page = fill(page, name, content)
    PAGE.write_text(page, encoding="utf-8")
    CHART.write_text(chart(compared), encoding="utf-8")
    missed = [line for part in parts.values() for line in part.splitlines() if verdict(False) in line]
    print("\n".join(missed) or "Every target is met.")


if __name__ == "__main__":
    main()
