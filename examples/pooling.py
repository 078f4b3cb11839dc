"""Draw docs/pooled.png: `python examples/pooling.py`."""

from pathlib import Path

import pandas as pd

from prml_jax import GPR, fit_many, plot

HERE = Path(__file__).parent

weather = pd.read_csv(HERE / "nyc_weather_2013.csv").query("month == 7 and origin == 'JFK'")
readings = weather.groupby("day").sample(4, random_state=0)  # four readings a day
data = readings[["hour"]], readings["temp"], readings["day"]
ax = plot.population(fit_many(GPR(), *data, pool=True), *data)
ax.figure.savefig(HERE.parent / "docs" / "pooled.png", dpi=110)
