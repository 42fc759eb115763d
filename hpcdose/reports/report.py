"""A study's tidy CSV, and its self-contained HTML report."""

import base64
import math
from collections.abc import Iterator, Mapping
from importlib import resources

from ..extras import needs
from ..files import PathLike, make_folder, replacing
from ..settings.checks import one_of
from ..settings.plain import Plain, describe
from ..simulation.designs import Design, Oracle, config_of
from ..simulation.results import DOSE_SHARES, Estimate, Result
from ..simulation.study import StudyResults
from ..tables.writing import write_csv
from ..version import __version__
from .plots import image_of, plot
from .wording import promise


def write_report(done: StudyResults, folder: PathLike) -> None:
    """Write `results.csv` and `report.html` into a folder. The same results give the same bytes."""
    one_of(done, "the study's results", StudyResults)
    target = make_folder(folder)
    write_csv(target / "results.csv", _tidy_rows(done))
    page = _page(done)
    with replacing(target / "report.html") as stream:
        stream.write(page.encode())


def _tidy_rows(done: StudyResults) -> Iterator[tuple[str | float | None, ...]]:
    yield ("scenario", "design", "metric", "subgroup", "value", "standard_error", "trials", "rounds", "seed", "version")
    for scenario, results in done.results.items():
        for design, result in results.items():
            rows = [(metric, "", estimate.mean, estimate.error) for metric, estimate in result.totals.items()]
            rows += [("overdose_rate", group, rate.mean, rate.error) for group, rate in result.subgroups.items()]
            rows += [(f"dose_quantile_{share:g}", "", result.dose_quantile(share), math.nan) for share in DOSE_SHARES]
            run = done.study.trials, int(result.so_far.rounds[-1]), done.study.seed, __version__
            for metric, group, *numbers in rows:
                yield scenario, design, metric, group, *(None if math.isnan(n) else n for n in numbers), *run


def exceeds(rate: Estimate, design: Design) -> bool:
    """Whether a rate is above delta by more than Monte Carlo error explains."""
    return rate.mean - 2 * (0.0 if math.isnan(rate.error) else rate.error) > config_of(design).delta


def _most_effective_safe(results: Mapping[str, Result]) -> str | None:
    safe = [name for name, result in results.items() if not exceeds(result.overdose_rate, result.design)]
    real = [name for name in safe if not isinstance(results[name].design, Oracle)]
    return max(real, key=lambda name: results[name].efficacy.mean, default=None)


def _in_words(data: Plain) -> str:
    """A description on one line, in the form in which it would be typed."""
    if isinstance(data, list):
        return f"[{', '.join(map(_in_words, data))}]"
    if not isinstance(data, dict):
        return f"{data:g}" if isinstance(data, float) else str(data)
    if "sha256" in data:
        return f"data {_in_words(data['shape'])} #{str(data['sha256'])[:8]}"
    if data.get("kind") == "numeric" and (data["centre"], data["scale"]) == (0, 1):
        return str(data["name"])
    fields = [
        f"{name} = {_in_words(item)}" for name, item in data.items() if name != "kind" and item not in (None, [], {})
    ]
    return str(data.get("kind", "")) + (f"({', '.join(fields)})" if fields else "")


def _page(done: StudyResults) -> str:
    with needs("report"):
        import jinja2

    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = pages.from_string(resources.files("hpcdose.reports").joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        study=done.study,
        results=done.results,
        version=__version__,
        best={name: _most_effective_safe(results) for name, results in done.results.items()},
        figures={
            name: base64.b64encode(image_of(plot(results), "png")).decode() for name, results in done.results.items()
        },
        exceeds=exceeds,
        promise=promise,
        config_of=config_of,
        in_words=lambda thing: _in_words(describe(thing, hash_data=True)),
        isnan=math.isnan,
    )
