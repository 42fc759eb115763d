"""What is remembered of a named patient, and how a return visit differs from their past."""

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part, record
from .regression import Regression, column_at, held_to_range, net_slope, responses_of

# The running means weigh each visit alike up to this many, and then let the oldest fade.
REMEMBERED_VISITS = 4
# A return visit's covariates are these, and then the change in each of the patient's own.
OWN_RECORD, LATEST_SURPRISE, NEWNESS, CHANGES = range(4)


class Past:
    """It is followed by the running means of their covariates, and then by their latest covariates."""

    visits: int
    dose: float  # these two are running means, on the model's scale
    response: float
    latest_dose: float
    latest_response: float
    tolerated: float  # the highest dose that they tolerated
    highest_read: float  # the highest with a reading that was not a bare zero
    fallback: float  # their latest dose, if they tolerated it


past_of, PAST_SIZE = record(Past)


def past_size(dim: int) -> int:
    return PAST_SIZE + 2 * dim


@inline
def has_past(past: Floats) -> bool:
    return len(past) > 0 and past_of(past).visits > 0


@inline
def _residual(first: Regression, bend: float, x: Floats, dose: float, response: float) -> float:
    """How much more toxic a visit was than the forecaster of first visits would now expect."""
    mean = responses_of(first.means)
    residual = response - mean.toxicity - bend * (dose - mean.dose)
    for j in range(first.dim):
        column = column_at(first.columns, j)
        residual -= net_slope(first.slopes, j, bend) * (held_to_range(column, x[j]) - column.mean)
    return residual


@inline
def _residuals(first: Regression, bend: float, past: Floats) -> tuple[float, float]:
    """At a patient's running means, and at their latest visit."""
    own, means, latest = past_of(past), part(past, PAST_SIZE, first.dim), part(past, PAST_SIZE + first.dim, first.dim)
    usual = _residual(first, bend, means, own.dose, own.response)
    return usual, _residual(first, bend, latest, own.latest_dose, own.latest_response)


@inline
def surprise_of(first: Regression, bend: float, past: Floats) -> float:
    usual, latest = _residuals(first, bend, past)
    return max(usual, latest)


@inline
def _change(first: Regression, bend: float, before: Floats, x: Floats) -> float:
    change = 0.0
    for j in range(first.dim):
        if x[j] != before[j]:
            column = column_at(first.columns, j)
            change += net_slope(first.slopes, j, bend) * (
                held_to_range(column, x[j]) - held_to_range(column, before[j])
            )
    return change


@inline
def response_now(first: Regression, bend: float, past: Floats, x: Floats) -> float:
    """A patient's latest response, raised if their covariates have since changed for the worse."""
    latest = part(past, PAST_SIZE + first.dim, first.dim)
    return past_of(past).latest_response + max(_change(first, bend, latest, x), 0.0)


@inline
def describe_return(first: Regression, bend: float, past: Floats, x: Floats, covariates: Floats) -> float:
    """Write the covariates of a return visit. Returns the change in response that they would bring at a first one."""
    own, means, (usual, latest) = past_of(past), part(past, PAST_SIZE, first.dim), _residuals(first, bend, past)
    covariates[OWN_RECORD] = usual / own.visits
    covariates[LATEST_SURPRISE] = latest - usual
    covariates[NEWNESS] = 1.0 / own.visits
    for j in range(first.dim):
        covariates[CHANGES + j] = x[j] - means[j]
    return _change(first, bend, means, x)


@inline
def remember(past: Floats, dim: int, x: Floats, dose: float, response: float) -> None:
    own, means, latest = past_of(past), part(past, PAST_SIZE, dim), part(past, PAST_SIZE + dim, dim)
    own.visits = min(own.visits + 1, REMEMBERED_VISITS)
    kept = 1.0 - 1.0 / own.visits  # in this form a first visit, or an unchanged value, leaves no rounding error
    own.dose = dose + kept * (own.dose - dose)
    own.response = response + kept * (own.response - response)
    own.latest_dose, own.latest_response = dose, response
    for j in range(dim):
        means[j] = x[j] + kept * (means[j] - x[j])
        latest[j] = x[j]
