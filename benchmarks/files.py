"""State files, tables, the command line and start-up."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import hpcdose as hd

from .cases import MODELS, SIZES, config_for, patients, trained

SIGNALS = "--noise 0.1 --norm-bound 1"
OPTIONS = {
    "tight": SIGNALS,
    "paper": f"{SIGNALS} --context-bound 1",
    "thompson": f"{SIGNALS} --thompson",
    "smooth": f"{SIGNALS} --model smooth --length-scale 1",
    "calibrated": "--start-dose 0.1",
}
FIRST_DECISION = """
import hpcdose as hd
signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
config = hd.Config(model=hd.Linear(dim=2, efficacy=signal, toxicity=signal), threshold=0.5, delta=0.05)
hd.decide(hd.init(config), [0.6, 0.8])
"""


class StateFiles:
    params, param_names = (MODELS, SIZES), ("model", "size")

    def setup(self, model: str, size: str) -> None:
        self.folder, self.state = tempfile.TemporaryDirectory(), trained(model, size)

    def time_save_and_load(self, model: str, size: str) -> None:
        hd.save(self.state, Path(self.folder.name) / "state.json")
        hd.load(Path(self.folder.name) / "state.json", config=self.state.config)


class Tables:
    params, param_names = (["tight", "calibrated"], [1000, 200_000]), ("model", "rows")

    def setup(self, model: str, rows: int) -> None:
        self.folder, self.config = tempfile.TemporaryDirectory(), config_for(model, "small", named=True)
        self.file, self.new = Path(self.folder.name) / "table.csv", {f"x{j}": [0.1] for j in range(5)}
        columns, header = (
            np.column_stack([*patients(rows, "small"), np.ones(rows)]),
            "x0,x1,x2,x3,x4,efficacy,toxicity,dose",
        )
        np.savetxt(self.file, columns, "%.6g", ",", header=header, comments="")
        hd.recommend(self.config, {**self.new, "dose": [1], "efficacy": [1], "toxicity": [1]}, self.new)
        hd.replay(self.config, {**self.new, "efficacy": [1], "toxicity": [1]})

    def time_recommend(self, model: str, rows: int) -> None:
        hd.recommend(self.config, self.file, self.new)

    def time_replay(self, model: str, rows: int) -> None:
        hd.replay(self.config, self.file, response=hd.Response(full_dose=1))

    def time_audit(self, model: str, rows: int) -> None:
        hd.audit(self.file, self.config, by={"x0": [0]})

    def peakmem_recommend(self, model: str, rows: int) -> None:
        self.time_recommend(model, rows)


class CommandLine:
    params, param_names = (list(OPTIONS), [1, 100]), ("model", "trials")

    def setup_cache(self) -> None:
        for model in OPTIONS:  # compiles
            self.time_simulate(model, 1)

    def time_simulate(self, model: str, trials: int) -> None:
        options = f"simulate --threshold 0.5 --delta 0.05 {OPTIONS[model]} --rounds 300 --trials {trials} --json"
        subprocess.run([sys.executable, "-m", "hpcdose", *options.split()], check=True, capture_output=True)


class StartUp:
    def setup_cache(self) -> None:
        subprocess.run([sys.executable, "-c", FIRST_DECISION], check=True)

    def timeraw_import(self) -> str:
        return "import hpcdose"

    def timeraw_first_decision_warm_cache(self) -> tuple[str, str]:
        return FIRST_DECISION, "import hpcdose"

    def timeraw_first_decision_cold_cache(self) -> tuple[str, str]:
        empty_cache = (
            "import os, tempfile; folder = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = folder.name"
        )
        return FIRST_DECISION, f"{empty_cache}; import hpcdose"

    timeraw_first_decision_cold_cache.repeat = 1
