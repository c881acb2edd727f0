"""Each patient's negative log likelihood. The last axis is the time interval."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

_LARGEST_LOG_HAZARD = 30.0


def piecewise_exponential_loss(
    log_hazard: Tensor, interval: Tensor, event: Tensor, observed: Tensor
) -> Tensor:
    """`sum_k o_k H_k - d log H_y`, which credits only the time that was observed.

    `H_k` is the cumulative hazard over the whole of interval `k`, and `o_k` the share of that
    interval for which the patient was observed. The event, if `d` is 1, came in interval `y`.
    """
    log_hazard = log_hazard.float().clamp(max=_LARGEST_LOG_HAZARD)
    happened = (_steps(log_hazard) == interval[..., None]) & event[..., None]
    return (observed * log_hazard.exp() - happened * log_hazard).sum(-1)


def discrete_loss(log_die: Tensor, log_live: Tensor, interval: Tensor, event: Tensor) -> Tensor:
    """`-log S(y - 1) - log h_y` for an event, and `-log S(y)` for a censored patient.

    This is the field's usual loss. It credits a censored patient with the whole of interval `y`.
    """
    steps = _steps(log_die)
    last = torch.where(event[..., None], log_die, log_live)
    return -(log_live * (steps < interval[..., None]) + last * (steps == interval[..., None])).sum(
        -1
    )


def disambiguation_loss(
    log_die: Tensor, log_live: Tensor, interval: Tensor, event: Tensor
) -> Tensor:
    """`sum_{k > y} w_k (-log S(k - 1) - log h_k)`, with `w = softmax(h_k : k > y)` detached.

    It is zero for an event, and for a patient censored in the last interval.
    """
    later = (_steps(log_die) > interval[..., None]) & ~event[..., None]
    # Hazards lie in [0, 1], so this masked softmax cannot overflow.
    weight = log_die.detach().exp().exp() * later
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1)
    die_in = log_live.cumsum(-1) - log_live + log_die
    return -(weight * die_in).sum(-1)


def cox_loss(log_ratio: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """The negative log partial likelihood over the number of events, with Efron's ties.

    With no events it is a zero that is still part of the graph.
    """
    order = event.byte().argsort(stable=True)
    order = order[time[order].argsort(descending=True, stable=True)]
    log_ratio, earliness, event = log_ratio.float()[order], -time[order], event[order]
    first, end = (torch.searchsorted(earliness, earliness, right=side) for side in (False, True))
    # Within a tie the events come last, and each in turn takes an even share of theirs away.
    counted = torch.cat([event.new_zeros(1), event]).cumsum(0)
    tied = (counted[end] - counted[first]).clamp(min=1)
    gone = (counted[:-1] - counted[first]) / tied
    totals = torch.cat([log_ratio.new_full((1,), -torch.inf), log_ratio.logcumsumexp(0)])
    surviving = (totals[end - tied] - totals[end]).exp()
    each = totals[end] + torch.log1p(-gone * (1 - surviving)) - log_ratio
    return (each * event).sum() / event.sum().clamp(min=1)


def log_chances_from_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """`log h` and `log(1 - h)`, where `h = sigmoid(logit)` is an interval's hazard."""
    return logsigmoid(logits.float()), logsigmoid(-logits.float())


def log_chances_from_log_hazard(log_hazard: Tensor) -> tuple[Tensor, Tensor]:
    """The same for `h = 1 - exp(-H)`."""
    hazard = log_hazard.float().clamp(-_LARGEST_LOG_HAZARD, _LARGEST_LOG_HAZARD).exp()
    return (-torch.expm1(-hazard)).log(), -hazard


def _steps(values: Tensor) -> Tensor:
    return torch.arange(values.shape[-1], device=values.device)
