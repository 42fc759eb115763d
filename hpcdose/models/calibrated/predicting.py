"""What the model expects of a patient: their toxicity at any dose, and whether the drug helps them."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.records import part
from .curve import Outlook
from .forecaster import PRIOR_BEND, bend_of, outlook_of
from .layout import Latest, Memory, covariates_start, forecaster_of, latest_in, progress_of, settings_of, tally_in
from .regression import Placed, Regression, is_placed, place, responses_of, work_of
from .scores import is_ready
from .visits import CHANGES, describe_return, has_past, past_of, surprise_of

FEWEST_EFFICACIES = 20


@inline
def goes_by_past(block: Floats, past: Floats) -> bool:
    """Whether the forecaster of return visits doses this patient. Until it is ready, the first one does."""
    return has_past(past) and is_ready(tally_in(block, True))


@inline
def bend_in(memory: Memory, returns: bool, prior: float) -> tuple[float, float]:
    if not settings_of(memory.block).learns_curve:
        return 0.0, 0.0
    scores, fit = forecaster_of(memory, returns)
    return bend_of(fit, scores.tally, prior)


@called
def _find_outlook(memory: Memory, covariates: Floats, returns: bool) -> None:
    (scores, fit), latest = forecaster_of(memory, returns), latest_in(memory.scratch, returns)
    bend, doubt = bend_in(memory, False, PRIOR_BEND)
    if returns:
        bend, doubt = bend_in(memory, True, bend)
    placed = place(fit, covariates)
    found = outlook_of(fit, scores.tally, placed, bend, doubt)
    latest.usual, latest.response, latest.bend, latest.doubt, latest.descent, latest.leverage, latest.spread, _ = found
    latest.fresh, (latest.inside, latest.outside) = True, placed


@inline
def _foresee(memory: Memory, covariates: Floats, returns: bool) -> Latest:
    latest = latest_in(memory.scratch, returns)
    if not (latest.fresh and is_placed(forecaster_of(memory, returns).fit, covariates)):
        _find_outlook(memory, covariates, returns)
    return latest


@inline
def look(memory: Memory, x: Floats, past: Floats, returns: bool) -> tuple[Outlook, Placed]:
    """Place a patient in one forecaster. That of return visits predicts the change from their own means."""
    covariates, own_dose, own_response, surprise = part(x, 0, len(x)), 0.0, 0.0, 0.0
    if returns:
        dim = settings_of(memory.block).dim
        changes = part(memory.scratch, covariates_start(dim), dim + CHANGES)
        first, bend = forecaster_of(memory, False).fit, bend_in(memory, False, PRIOR_BEND)[0]
        latest_in(memory.scratch, True).change = change = describe_return(first, bend, past, x, changes)
        covariates, own_dose, own_response = changes, past_of(past).dose, past_of(past).response + change
    seen = _foresee(memory, covariates, returns)
    if has_past(past) and not returns:
        surprise = surprise_of(forecaster_of(memory, False).fit, seen.bend, past)
    usual, response = seen.usual + own_dose, seen.response + own_response
    outlook = Outlook(usual, response, seen.bend, seen.doubt, seen.descent, seen.leverage, seen.spread, surprise)
    return outlook, Placed(seen.inside, seen.outside)


@inline
def expected_efficacy(fit: Regression) -> float:
    """At full dose, for the placed patient."""
    return responses_of(fit.means).efficacy + responses_of(work_of(fit.scratch, fit.dim).offsets).efficacy


@inline
def efficacy_bound(memory: Memory, x: Floats, returns: bool) -> float:
    """An optimistic efficacy. A refusal teaches nothing, so each one widens it, and bad luck cannot end dosing."""
    progress = progress_of(memory.block)
    if progress.measured < FEWEST_EFFICACIES:
        return math.inf
    inside = _foresee(memory, x, False).inside if returns else latest_in(memory.scratch, False).inside
    fit = forecaster_of(memory, False).fit
    rows, variance = fit.sums.rows, max(responses_of(fit.squares).efficacy, 0.0) / (progress.measured - 1)
    leverage = (1.0 + rows * inside) / progress.measured
    return expected_efficacy(fit) + math.sqrt(variance * leverage * math.log(rows + progress.refused + 1.0))
