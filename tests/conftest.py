import os
from pathlib import Path

import hypothesis
import pytest
from helpers import MODELS

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.register_profile("long", deadline=None, max_examples=5000)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="session")
def data():
    """The folder of IWPC files, which are not part of the project."""
    folder = Path(os.environ.get("HPCDOSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "warfarin.csv").exists():
        pytest.skip("the IWPC warfarin files are not here; set HPCDOSE_DATA to their folder")
    return folder
