"""A new process, with the compiled kernels on disk and without."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .files import write_record

FIRST_ROUND = """
import hpcdose as hd
signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
signals = dict(dim=2, efficacy=signal, toxicity=signal)
lines = hd.Candidates(lambda x: [x[0], x[1]], noise=signal.noise)
state = hd.init(hd.Config(model=hd.{model}, threshold=0.5, delta=0.05))
dose = hd.decide(state, [0.6, 0.8]).dose
hd.update(state, [0.6, 0.8], dose=dose, efficacy=0.6 * dose, toxicity=0.8 * dose)
"""
MODELS = {
    "linear": "Linear(**signals)",
    "finite": "Finite(efficacy=lines, toxicity=lines)",
    "smooth": "Smooth(**signals, covariance=hd.RBF(1))",
    "calibrated": "Calibrated(dim=2, start_dose=0.1)",
}
DESIGN = """
threshold = 0.5
delta = 0.05
covariates = ["x0", "x1", "x2", "x3", "x4"]
patient = "id"
model = { kind = "calibrated", start_dose = 0.1 }
"""
COMMANDS = {
    "simulate": "simulate --threshold 0.5 --delta 0.05 --start-dose 0.1 --rounds 300 --trials 100",
    "recommend": "recommend design.toml record.csv new.csv",
    "audit": "audit record.csv --threshold 0.5 --delta 0.05",
}
PROGRAMS = {
    "import": ["-c", "import hpcdose"],
    **{f"{name} round": ["-c", FIRST_ROUND.format(model=model)] for name, model in MODELS.items()},
    **{name: ["-m", "hpcdose", *command.split()] for name, command in COMMANDS.items()},
}


class NewProcess:
    params, param_names = (list(PROGRAMS),), ("program",)
    number, repeat, warmup_time = 1, 3, 0

    def setup_cache(self) -> None:
        write_record(Path("record.csv"), 100)
        Path("design.toml").write_text(DESIGN, encoding="utf-8")
        Path("new.csv").write_text("id,x0,x1,x2,x3,x4\n0,0.6,0.1,0,0,0\n", encoding="utf-8")
        for program in PROGRAMS:
            self.time_warm_cache(program)

    def time_warm_cache(self, program: str, **variables: str) -> None:
        command = [sys.executable, *PROGRAMS[program]]
        subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)

    def time_empty_cache(self, program: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.time_warm_cache(program, NUMBA_CACHE_DIR=folder)
