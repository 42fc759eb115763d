"""State files and tables."""

import tempfile
from pathlib import Path

import attrs
import numpy as np

import hpcdose as hd

from .cases import config_for, patients, trained


def write_record(path: Path, rows: int) -> None:
    """Each patient has five visits. Nobody is overdosed, so the brake stays off."""
    contexts, efficacy, toxicity = patients(rows, 5)
    columns = np.column_stack([np.arange(rows) // 5, contexts, np.full(rows, 0.5), efficacy / 2, toxicity / 2])
    np.savetxt(path, columns, "%.6g", ",", header="id,x0,x1,x2,x3,x4,dose,efficacy,toxicity", comments="")


class StateFiles:
    params, param_names = (["tight", "finite", "smooth", "calibrated"],), ("model",)

    def setup(self, model: str) -> None:
        self.folder, self.state = tempfile.TemporaryDirectory(), trained(model, "large")

    def time_save_and_load(self, model: str) -> None:
        hd.save(self.state, Path(self.folder.name) / "state.json")
        hd.load(Path(self.folder.name) / "state.json", config=self.state.config)


class Tables:
    params, param_names = ([1000, 300_000],), ("rows",)

    def setup_cache(self) -> None:
        for rows in (100, *self.params[0]):  # asv runs each benchmark in this folder
            write_record(Path(f"{rows}.csv"), rows)

    def setup(self, rows: int) -> None:
        self.config = attrs.evolve(config_for("calibrated", "small", named=True), patient="id")
        self.new = {"id": [0]} | {f"x{j}": [0.1] for j in range(5)}
        self.time_recommend(100)

    def time_read(self, rows: int) -> None:
        hd.read_table(f"{rows}.csv")

    def time_recommend(self, rows: int) -> None:
        hd.recommend(self.config, f"{rows}.csv", self.new)

    def time_audit(self, rows: int) -> None:
        hd.audit(f"{rows}.csv", self.config, by={"x1": [0]})

    def time_replay(self, rows: int) -> None:
        hd.replay(self.config, f"{rows}.csv", dose="dose")

    def peakmem_recommend(self, rows: int) -> None:
        self.time_recommend(rows)


class Writing:
    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.file = Path(self.folder.name) / "table.csv"
        write_record(self.file, 300_000)
        self.table = hd.read_table(self.file)

    def time_300000_rows(self) -> None:
        self.table.save(self.file, overwrite=True)
