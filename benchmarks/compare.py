"""Time Agent Orchestrator beside its peers, in one run, and print the figures as Markdown.

Each round starts every engine afresh; the figures are the medians of the rounds. It exits 1 if
a target is missed. docs/performance.md says what to install.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from engines import Engine, Orchestrator, Peer

PEERS = ["floor", "dbos", "temporal"]
BARE_IMPORTS = (sys.executable, "-c", "import zmq, msgpack, click")

Figures = dict[str, float]


def measure(engine: Engine, items: int, steps: int) -> Figures:
    figures = {
        "fanout": items / engine.time("fanout", items),
        "chain": 1000 * engine.time("chain", steps) / steps,
    }
    if isinstance(engine, Orchestrator):
        figures["rules"] = items / engine.time("rules", items)
        figures["tenfold"] = 10 * items / engine.time("fanout", 10 * items)
        pairs = [
            (
                engine.time_command("orchestrator", "task", "list"),
                engine.time_command(*BARE_IMPORTS),
            )
            for _ in range(15)
        ]
        figures["list"], figures["imports"] = (
            1000 * median(side) for side in zip(*pairs, strict=True)
        )
        time.sleep(2)  # Let auditd copy the last records.
        # Long enough to take in the work that comes twice a minute, such as the metrics' tally.
        figures["idle"] = 100 * engine.idle(60)
    return figures


def targets(figures: dict[str, Figures]) -> list[tuple[str, float, str, bool | None]]:
    """Each with its figure, its target, and whether that is met (None for a further goal)."""
    ours, rows = figures["orchestrator"], []
    for peer, least in (("dbos", 2), ("temporal", 4)):
        if peer in figures:
            ratio = ours["fanout"] / figures[peer]["fanout"]
            rows.append((f"Fan-out rate / {peer}", ratio, f"at least {least}", ratio >= least))
    if "floor" in figures:
        rows.append(
            ("Fan-out rate / floor", ours["fanout"] / figures["floor"]["fanout"], "goal 0.8", None)
        )
    for peer, most in (("dbos", 1.25), ("temporal", 1 / 3)):
        if peer in figures:
            ratio = ours["chain"] / figures[peer]["chain"]
            rows.append((f"Chain time / {peer}", ratio, f"at most {most:.2f}", ratio <= most))
    ratio = ours["rules"] / ours["fanout"]
    name = f"Rate with a prehook, a capture and finalize rules ({ours['rules']:.0f}/s) / without"
    rows.append((name, ratio, "at least 0.6", ratio >= 0.6))
    ratio = ours["fanout"] / ours["tenfold"]
    name = f"Time per item at ten times the items ({ours['tenfold']:.0f}/s) / as above"
    rows.append((name, ratio, "at most 1.3", ratio <= 1.3))
    ratio = ours["list"] / ours["imports"]
    times = f"{ours['list']:.0f} ms / {ours['imports']:.0f} ms"
    rows.append((f"`task list` / bare imports ({times})", ratio, "at most 1.5", ratio <= 1.5))
    rows.append(("Idle, % of a core", ours["idle"], "under 1", ours["idle"] < 1))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--items", type=int, default=3000, help="of the fan-out")
    parser.add_argument("--steps", type=int, default=1000, help="of the chain")
    options = parser.parse_args()

    rounds: dict[str, list[Figures]] = defaultdict(list)
    versions = {}
    for _ in range(options.rounds):
        for name in ("orchestrator", *options.peers):
            with tempfile.TemporaryDirectory(prefix="bench-") as home:
                engine = Peer(Path(home), name) if name in PEERS else Orchestrator(Path(home))
                try:
                    engine.start()
                    versions[name] = engine.version
                    rounds[name].append(measure(engine, options.items, options.steps))
                finally:
                    engine.stop()
            print(name, {key: round(v, 2) for key, v in rounds[name][-1].items()}, file=sys.stderr)
    figures = {
        name: {key: median(each[key] for each in results) for key in results[0]}
        for name, results in rounds.items()
    }

    print(f"{os.cpu_count()} cores, median of {options.rounds}\n")
    print(f"| Engine | {options.items} items, steps/s | Chain of {options.steps}, ms/step |")
    print("|---|---|---|")
    for name, each in figures.items():
        print(f"| {name} {versions[name]} | {each['fanout']:.0f} | {each['chain']:.2f} |")
    print("\n| Measure | Figure | Target |\n|---|---|---|")
    rows = targets(figures)
    for name, figure, target, is_met in rows:
        print(f"| {name} | {figure:.2f} | {target}{', MISSED' if is_met is False else ''} |")
    return int(any(is_met is False for *_, is_met in rows))


if __name__ == "__main__":
    sys.exit(main())
