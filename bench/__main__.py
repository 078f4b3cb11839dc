"""`python -m bench [ROW ...]`: our fits beside the peers', at equal quality."""

import argparse
import importlib.util
import json
import statistics
import sys
from pathlib import Path

import numpy as np

from bench import timing
from bench.machine import describe
from bench.shapes import EVERY_ROW as ROWS
from bench.shapes import SHAPES

QUICK_SETS, QUICK_SHRINK = 200, 10
# Two RVM solvers reach different local maxima: on one dataset ours is from 36 nats under fastrvm's
# to 144 above. So a row of one fit is judged on the mean of several.
QUICK_DRAWS_OF_ONE_RVM = 8


def compare(case, ours, number):
    row = ROWS[case.name]
    peer, target = row.rivals[number]
    theirs = timing.peer(case, number)
    seconds = statistics.median(theirs["seconds"])
    # Quality is compared on the datasets that both sides fitted.
    shared = min(len(theirs["scores"][0]), len(ours["scores"][0]))
    means = [np.mean([s[:shared] for s in side["scores"]], axis=(0, 1)) for side in (ours, theirs)]
    ratios = np.divide(theirs["seconds"], ours["seconds"])
    return {
        "peer": peer.name,
        "seconds": seconds,
        "speed_up": statistics.median(ratios),
        "worst_speed_up": min(ratios),
        "target": None if case.lone_peer else target,
        "quality": {
            measure.name: {"ours": a, "peer": b, "holds": bool(measure.holds(a, b))}
            for measure, a, b in zip(row.measures, *means, strict=True)
        },
    }


def run(case, with_peers, quick=False):
    with timing.empty_store():
        row, ours = ROWS[case.name], timing.in_fresh_process(timing.ours, case)
        # The times are those of the median draw.
        middle = np.argsort(ours["seconds"])[len(case.seeds) // 2]
        alone = case._replace(seeds=case.seeds[middle:])
        later = None if quick else timing.in_fresh_process(timing.first_call, alone)
    with timing.empty_store():
        cold = ours["first"][0]
        if middle > 0:
            cold = timing.in_fresh_process(timing.first_call, alone)
    rivals = row.rivals[:1] if case.lone_peer else row.rivals
    installed = [importlib.util.find_spec(peer.module) is not None for peer, _ in rivals]
    means = np.mean(ours["scores"], axis=(0, 1))
    return {
        "n_sets": case.n_sets * case.copies,
        "device": ours["device"],
        "seconds": ours["seconds"][middle],
        "cold": cold,
        "later": later,
        "peak_gib": ours["peak_gib"],
        "quality": {measure.name: x for measure, x in zip(row.measures, means, strict=True)},
        "peers": [compare(case, ours, at) for at, ok in enumerate(installed) if ok and with_peers],
        "absent": [peer.name for (peer, _), ok in zip(rivals, installed, strict=True) if not ok],
    }


def show(name, result):
    later = f"{result['later']:.3g} s in a later process, " if result["later"] else ""
    print(
        f"{name}: {result['n_sets']:,} in {result['seconds']:.4g} s warm, "
        f"{later}{result['cold']:.3g} s with nothing stored, "
        f"{result['peak_gib']:.2f} GiB at peak"
    )
    for peer in result["peers"]:
        target = peer["target"]
        verdict = (
            f", target {target}× {'met' if peer['speed_up'] >= target else 'MISSED'}"
            if target
            else ""
        )
        print(
            f"  {peer['peer']}: {peer['seconds']:.4g} s, so {peer['speed_up']:.3g}× "
            f"(worst draw {peer['worst_speed_up']:.3g}×){verdict}"
        )
        for measure, score in peer["quality"].items():
            mark = "" if score["holds"] else "  FALLS SHORT"
            print(f"    {measure}: ours {score['ours']:.7g}, theirs {score['peer']:.7g}{mark}")
    if not result["peers"]:
        print("".join(f"  {name}: {x:.7g}" for name, x in result["quality"].items()))
    if result["absent"]:
        print(f"  not installed: {', '.join(result['absent'])}")
    sys.stdout.flush()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, for correctness alone")
    parser.add_argument("--sweep", action="store_true", help="the other shapes and signals")
    parser.add_argument("--seeds", type=int, default=3, help="draws of each row's shape and signal")
    parser.add_argument("--sets", type=int, help="datasets in each batch row")
    parser.add_argument("--dtype", choices=["float32", "float64"])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--json", type=Path, help="write the figures here")
    options = parser.parse_args(arguments)
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row {min(unknown)!r}: choose from {', '.join(ROWS)}")

    results = {}
    for name in options.rows or [name for name in ROWS if (name in SHAPES) == options.sweep]:
        n_sets = ROWS[name].n_sets
        if n_sets > 1 and "weather" not in name:
            n_sets = options.sets or (min(n_sets, QUICK_SETS) if options.quick else n_sets)
        seeds, shrink = (1, QUICK_SHRINK) if options.quick else (options.seeds, 1)
        if options.quick and n_sets == 1 and ROWS[name].estimator == "RVR":
            seeds = QUICK_DRAWS_OF_ONE_RVM
        case = timing.Case(name, n_sets, tuple(range(seeds)), shrink, options.dtype)
        results[name] = run(case, not options.no_peers, options.quick)
        show(name, results[name])
    if options.json:
        options.json.write_text(json.dumps({"machine": describe(), "rows": results}, indent=1))
    scores = [s for r in results.values() for p in r["peers"] for s in p["quality"].values()]
    return int(not all(score["holds"] for score in scores))


if __name__ == "__main__":
    sys.exit(main())
