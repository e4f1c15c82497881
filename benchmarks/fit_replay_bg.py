"""Times py-replay-bg's faster method, MAP, on one day of a table in its own layout.

py-replay-bg is GPL and pins other libraries, so it gets an environment of its own:

    python -m venv peer && peer/bin/pip install py-replay-bg==1.4.0
    peer/bin/python benchmarks/fit_replay_bg.py data_day_2.csv 100

That day is among its example data, and 100 kg is that person's weight.
"""

import sys
import tempfile
import time

import pandas as pd
from py_replay_bg.py_replay_bg import ReplayBG


def main(path: str, weight_kg: str) -> None:
    data = pd.read_csv(path, parse_dates=["t"])
    with tempfile.TemporaryDirectory() as folder:
        peer = ReplayBG(blueprint="multi-meal", save_folder=folder, seed=1, plot_mode=False)
        began_s = time.process_time()
        peer.twin(data=data, bw=float(weight_kg), save_name="day", twinning_method="map")
        cpu_s = time.process_time() - began_s
    print(f"{cpu_s:.0f} CPU-s for {len(data) / 288:.2f} days")


if __name__ == "__main__":
    main(*sys.argv[1:])
