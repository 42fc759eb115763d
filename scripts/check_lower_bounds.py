"""Run the tests in a new environment, with each dependency at the lower bound that pyproject.toml gives it.

Use the oldest Python that the project supports: old packages have no wheels for new ones. Arguments go to pytest.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_LOWER_BOUND = re.compile(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)")


def oldest() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    return [f"{bound[1]}=={bound[2]}" for needs in lists for need in needs if (bound := _LOWER_BOUND.match(need))]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(scratch, with_pip=True)
        python, pins = Path(scratch, "Scripts" if os.name == "nt" else "bin", "python"), Path(scratch, "pins.txt")
        pins.write_text("\n".join(oldest()), encoding="utf-8")
        print("Installing", *oldest(), flush=True)
        install = [python, "-m", "pip", "install", "--quiet", "--constraint", pins, "--editable", ".[test]"]
        # Kernels from the old Numba stay out of the clone's own cache.
        variables = os.environ | {"NUMBA_CACHE_DIR": str(Path(scratch, "numba"))}
        return (
            subprocess.run(install, cwd=ROOT).returncode
            or subprocess.run([python, "-m", "pytest", *sys.argv[1:]], cwd=ROOT, env=variables).returncode
        )


if __name__ == "__main__":
    sys.exit(main())
