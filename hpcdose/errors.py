"""Every error names its cause and its remedy, and leaves the caller's data as it was."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from .kernels.messages import Status


class DosingError(ValueError):
    """The base of every error that hpcdose raises for bad input."""


class ConfigError(DosingError):
    """A setting, or a combination of settings, is not valid."""


class ContextError(DosingError):
    """A patient's covariates, or a candidate function's values, cannot be used."""


class OutcomeError(DosingError):
    """A reported dose or outcome cannot be used."""


class TableError(DosingError):
    """A table cannot be read, or can be read in more than one way."""


class FileError(DosingError):
    """A file cannot be read or written, is damaged, or comes from a later version."""


class LimitError(DosingError):
    """The input is past a stated limit on size."""


class MissingExtraError(DosingError, ImportError):
    """An optional package is not installed."""


# What each of a kernel's refusals means, by the error that it becomes.
_REFUSALS: dict[type[DosingError], dict[int, str]] = {
    ContextError: {
        Status.CONTEXT_LENGTH: "the context's length is not the model's dim; pass one value for each covariate",
        Status.CONTEXT_VALUE: "the context holds NaN or infinity, or is larger than 1e50; fill in missing values and"
        " rescale huge ones",
        Status.CONTEXT_PAST_BOUND: "the context is longer than context_bound; raise the bound, rescale the "
        "covariates, or use Tight confidence",
        Status.CONTEXT_PAST_PRECISION: "the contexts' summed squares pass 1e26 times the ridge, so the bounds would "
        "lose their accuracy; rescale the covariates or raise the ridge",
        Status.CANDIDATE_COUNT: "the number of candidate values changed; `evaluate` must return one value for each "
        "candidate, every time",
        Status.CANDIDATE_VALUE: "a candidate's value is NaN, infinite or larger than 1e50; `evaluate` must return "
        "finite numbers",
        Status.PAST_THRESHOLD: "this patient's baseline is at the threshold, or on the other side of it from most "
        "before them, so their reading says nothing of the drug; correct it or leave them out. If it is the earlier "
        "ones who are past the threshold, leave those out",
        Status.PER_UNIT: "doses are per unit of a covariate, which must be above zero; check its value",
        Status.HISTORY: "a history must be one row of jit.histories(learner, patients); pass that",
        Status.BOUND_NOT_A_NUMBER: "the model's bound for this context is not a number; rescale the covariates and "
        "outcomes",
    },
    OutcomeError: {
        Status.DOSE_RANGE: "the dose is not between 0 and the maximum dose; give it in the config's unit",
        Status.OUTCOME_VALUE: "an outcome is NaN or infinite, or passes 1e100 when scaled to the full dose; check "
        "the outcome and the dose, and report a patient only once their outcome is known",
        Status.OUTCOME_WITHOUT_DOSE: "a patient who has had no drug has a non-zero outcome; state the reading with "
        "no drug as Config.baseline, or name the patient if this is left from an earlier dose",
        Status.EFFICACY_MISSING: "this model needs an efficacy outcome; pass one, or use Calibrated",
        Status.TOXICITY_MISSING: "the toxicity is missing; pass it by name, as toxicity=...",
        Status.MISSING_CODE: "the reading is so far below zero that it looks like a code for a missing value; leave "
        "a missing one out, or use Scale.LINEAR if toxicity can really be that low",
        Status.BEYOND_LIMIT: "this model needs the reading itself, not a limit; give the laboratory's raw value, or "
        "use Calibrated",
        Status.OPEN_LIMIT: "a reading beyond this limit may or may not be an overdose; give the reading itself, or "
        "mark the visit as lost",
        Status.YES_OR_NO: "every reading so far is 0 or 1, as for no and yes; use Calibrated(scale=Scale.YES_NO) "
        'with a threshold of 0.5 (scale = "yes_no" in a design file) or, if these are measured amounts, state the '
        "detection_limit",
        Status.SOURCE: "source must be Source.POLICY or Source.EXTERNAL",
        Status.SETTLED: "this visit was already reported or lost; to correct it, edit the record and resume",
    },
    ConfigError: {
        Status.RNG_MISSING: "Thompson sampling needs a generator; pass rng=numpy.random.default_rng(seed)",
    },
    LimitError: {
        Status.FULL: "the smooth model has no room for another dosed patient; thaw with a larger size (10,000 at "
        "most), or use Linear or Calibrated",
        Status.TOO_MANY_GROUPS: "a column of Config.groups has more than the 1,000 different values that can be "
        "protected; merge some",
    },
}


def refusal(status: int, where: str = "") -> DosingError:
    """The error for a kernel's status."""
    kind, message = next((kind, messages[status]) for kind, messages in _REFUSALS.items() if status in messages)
    return kind(f"{where}: {message}" if where else message)


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the import of an optional package, so that a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, from hpcdose's '{extra}' extra; in a clone, run: pip install '.[{extra}]'"
        ) from None


def shown(value: object) -> str:
    """A value as it appears in a message: quoted, and cut short."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The remedy for a word that is not one of the choices."""
    known = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold()[:200], known, n=1):
        return f"did you mean {shown(known[close[0]])}?"
    listed = [shown(choice) for choice in known.values()]
    return f"choose from {', '.join(listed[:20])}{', ...' * (len(listed) > 20)}"
