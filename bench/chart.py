"""Speed-up against batch size, from cold, as the measured times imply it."""

import numpy as np
from matplotlib.figure import Figure

SHOWN = ("rvm-batch", "ppca-gaps-batch", "ppca-batch", "rvc-batch", "ard-batch", "fa-batch")


def draw(results, path):
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, sizes = figure.subplots(), np.geomspace(10, 1e6, 200)
    for name, result in results.items():
        if name not in SHOWN or not result["peers"]:
            continue
        peer, share = result["peers"][0], sizes / result["n_sets"]
        ours = result["cold"] - result["seconds"] + share * result["seconds"]
        label = f"{name} against {peer['peer']}"
        (line,) = axes.loglog(sizes, share * peer["seconds"] / ours, label=label)
        axes.plot(result["n_sets"], peer["seconds"] / result["cold"], "x", color=line.get_color())
        if peer["break_even"]:
            axes.plot(peer["break_even"], 1, "o", color=line.get_color())
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="datasets", ylabel="speed-up, compilation included", ylim=(0.03, None))
    axes.set_title("× measured   ● break-even   lines: compile time plus time a fit", fontsize=10)
    axes.legend(fontsize=8, loc="lower right")
    figure.savefig(path, dpi=110)
