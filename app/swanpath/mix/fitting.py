"""Fits the mix model to a history, tries it on weeks held out, and describes what it found."""

from collections.abc import Callable
from dataclasses import astuple, replace
from datetime import date

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from swanpath.columnar.arrays import Floats
from swanpath.credit.estimator import INTERVAL
from swanpath.mix import checks, sampler
from swanpath.mix.curves import Curves
from swanpath.mix.design import FREE, Design, design_of, with_free_periods, with_spikes_allowed
from swanpath.mix.history import History
from swanpath.mix.model import DRAWS, Effects, Mix
from swanpath.mix.posterior import Posterior
from swanpath.mix.priors import INCREMENTALITY, PRIORS
from swanpath.schemas.mix import Banded, Densities, Holdout, MixChannel, MixFit, TrackingChange
from swanpath.schemas.models import Check

_MOST_WEEKS_HELD_OUT = 8  # Enough to test a forecast, while most weeks stay in the fit.
_ADSTOCK_DAYS = 57  # Those that are shown: eight weeks.
_PRIOR_DRAWS = 4000  # They need no sampler, so are cheap.


def fit(
    history: History, seed: int, between_steps: Callable[[], None] = lambda: None
) -> tuple[Mix, list[Check]]:
    # With more threads, sums are rounded differently from one machine to the next.
    with threadpool_limits(1):
        return _fit(history, np.random.default_rng(seed), between_steps)


def _fit(
    history: History, rng: np.random.Generator, between_steps: Callable[[], None]
) -> tuple[Mix, list[Check]]:
    design = design_of(history)
    start = sampler.mode(design.posterior, np.zeros(design.posterior.size))
    posterior = with_spikes_allowed(design.posterior, start)

    def prompted(points: Floats) -> Floats:
        """Returns the daily outcome [draws, channels], without the orders that clicks began."""
        parameters = posterior.parameters(points)
        return np.asarray((parameters.prompted * parameters.quality).T * design.prompted_of)

    sample = sampler.sample(posterior, sampler.mode(posterior, start), prompted, rng, between_steps)
    kept = sample.draws[rng.permutation(len(sample.draws))[:DRAWS]]
    error = np.hypot(PRIORS.error_of_form, PRIORS.error_of_pooling * bool(history.regions))
    daily = prompted(kept) * rng.lognormal(0, error, (DRAWS, len(history.channels)))
    # All draws tell the mean better than those that are kept.
    daily *= prompted(sample.draws).mean(0) / daily.mean(0)
    visits, incremental = history.visits, INCREMENTALITY["prospecting"]
    # Clicks also began some of the untracked and the repeat orders, which the log does not show.
    daily += design.clicked * (visits.unseen if visits else 0)
    effects = _effects(history, design, posterior.parameters(kept).curves, daily)
    if not np.isfinite([*effects.curves, effects.ceilings]).all():
        raise FloatingPointError("The mix model's draws are not finite.")

    def in_all(of_prompts: Floats) -> Floats:
        shares = rng.beta(*incremental, of_prompts.shape) * sum(incremental) / incremental.a
        return np.asarray((of_prompts + design.clicked * shares) * history.days)

    before = prompted(posterior.prior_points(_PRIOR_DRAWS, rng))
    before = before[before.sum(1) < PRIORS.largest_share * design.prompted_of]
    weeks, outcome, by_week = _by_week(history, design, effects)
    baseline = outcome - by_week.sum(0)
    verdicts = checks.of_channels(history, sample, before, prompted(sample.draws), baseline)
    totals, prior_totals = in_all(daily), in_all(before)
    found = MixFit(
        unit=history.unit,
        first_day=date.fromordinal(history.first_day),
        last_day=date.fromordinal(history.first_day + history.days - 1),
        regions=history.regions,
        controls=list(history.controls),
        weeks=weeks,
        outcome=outcome.tolist(),
        baseline=baseline.tolist(),
        channels=[
            _channel(history, design, effects, n, own, by_week[n], totals[:, n], prior_totals[:, n])
            for n, own in enumerate(verdicts)
        ],
        holdout=_holdout(history, design, posterior),
        tracking_changes=[
            TrackingChange(day=date.fromordinal(history.first_day + day), factor=factor)
            for day, factor in design.shifts
        ],
        r_hat=sample.r_hat,
        effective_draws=sample.effective_draws,
    )
    mix = Mix(has_visits=visits is not None, effects=effects, fit=found)
    return mix, checks.of_model(history, found, verdicts)


def _effects(history: History, design: Design, curves: Curves, daily: Floats) -> Effects:
    """Returns the curves, scaled so that each draw's mean daily effect is that in `daily`."""
    unscaled = Effects(
        first_day=history.first_day,
        step=design.step,
        sizes=history.sizes,
        usual_spend=design.usual_spend,
        curves=np.array(astuple(curves)),
        ceilings=np.ones(daily.T.shape),
        delays=history.visits.delays if history.visits else np.ones(1),
        delivery_elasticity=PRIORS.delivery_elasticity,
    )
    means = [
        (history.sizes @ unscaled.levels(place, spend, history.first_day)).mean(1)
        for place, spend in enumerate(history.spend)
    ]
    return unscaled.model_copy(update={"ceilings": daily.T / np.array(means)})


def _by_week(
    history: History, design: Design, effects: Effects
) -> tuple[list[date], Floats, Floats]:
    """Returns the weeks with an outcome, that outcome, and [channels, weeks] of the effects."""
    outcome = np.full(history.days, np.nan)
    if (earlier := history.outcome) is not None:
        outcome[earlier.start :][: earlier.amounts.shape[1]] = earlier.amounts.sum(0)
    if (visits := history.visits) is not None:
        outcome[visits.start :][: len(visits.orders)] = visits.orders
    daily = np.array(
        [
            effects.daily(place, spend, history.first_day)[0].sum(0)
            + design.clicked[place] * spend.sum(0) / spend.sum(0).mean()
            for place, spend in enumerate(history.spend)
        ]
    )
    first = int(np.isfinite(outcome).argmax())
    days = np.arange(first, first + (history.days - first) // 7 * 7).reshape(-1, 7)
    days = days[np.isfinite(outcome[days].sum(1))]
    weeks = [date.fromordinal(history.first_day + day) for day in days[:, 0].tolist()]
    return weeks, outcome[days].sum(1), daily[:, days].sum(2)


def _channel(
    history: History,
    design: Design,
    effects: Effects,
    place: int,
    verdict: checks.Verdict,
    by_week: Floats,
    totals: Floats,
    prior_totals: Floats,
) -> MixChannel:
    curves, usual = Curves(*effects.curves[:, place]), design.usual_spend[place]
    spend, weights = history.spend[place].sum(0), curves.daily_weights()
    steady = np.linspace(0, max(2 * usual, np.quantile(spend, 0.99)), 41)
    impressions = (steady / usual) ** effects.delivery_elasticity
    odds = (impressions / curves.half_saturation[:, None]) ** curves.slope[:, None]
    # The clicks' orders are taken to follow the same curve.
    whole = totals.mean() / max(totals.mean() - design.clicked[place] * history.days, 1e-9)
    lags = weights @ np.arange(weights.shape[1])
    logs = [np.log(one) for one in (prior_totals, totals)]
    ends = np.quantile(logs[0], [0.01, 0.99]), np.quantile(logs[1], [0, 1])
    grid = np.linspace(np.min(ends), np.max(ends), 120)
    prior, posterior = (stats.gaussian_kde(one)(grid).tolist() for one in logs)
    return MixChannel(
        channel=history.channels[place],
        evidence=verdict.evidence,
        evidence_note=verdict.note,
        spend=spend.sum(),
        effect=totals.mean(),
        effect_interval=np.quantile(totals, INTERVAL).tolist(),
        prior_interval=np.quantile(prior_totals, INTERVAL).tolist(),
        rests_on_prior=verdict.rests_on_prior,
        mean_lag_days=lags.mean(),
        mean_lag_interval=np.quantile(lags, INTERVAL).tolist(),
        usual_spend=usual,
        by_week=by_week.tolist(),
        adstock=_banded(np.arange(_ADSTOCK_DAYS, dtype=np.float64), weights[:, :_ADSTOCK_DAYS]),
        response=_banded(steady, whole * effects.ceilings[place, :, None] * odds / (1 + odds)),
        densities=Densities(effect=np.exp(grid).tolist(), prior=prior, posterior=posterior),
    )


def _banded(x: Floats, draws: Floats) -> Banded:
    low, high = np.quantile(draws, INTERVAL, axis=0).tolist()
    return Banded(x=x.tolist(), mean=draws.mean(0).tolist(), low=low, high=high)


def _holdout(history: History, design: Design, posterior: Posterior) -> Holdout:
    """Fits again without the last weeks. Each of their periods gets a free regressor, whose
    coefficient is then the error of its prediction."""
    main, *others = posterior.observed
    length, in_week = main.values.shape[1], 7 // main.days
    weeks = int(np.clip(length // in_week // 7, 2, _MOST_WEEKS_HELD_OUT))
    held = np.arange(length - weeks * in_week, length)
    observed, cut = [with_free_periods(main, held)], main.start + held[0] * main.every
    for one in others:
        seen = slice((cut - one.start) // one.every)
        observed.append(
            replace(one, values=one.values[:, seen], regressors=one.regressors[:, seen])
        )
    blind = replace(posterior, observed=observed)
    point = sampler.mode(blind, np.zeros(blind.size))
    variances = blind.parameters(point[None]).variances[0, :, 0]
    means, covariance = observed[0].coefficients(blind.media(point)[0], variances)
    scale, summer = design.scale * main.days, np.eye(weeks).repeat(in_week, 1)
    actual = scale * summer @ main.values[0, held]
    predicted = actual - scale * FREE * summer @ means[-len(held) :]
    variance = (summer @ covariance[-len(held) :, -len(held) :] @ summer.T).diagonal()
    width = stats.norm.ppf(INTERVAL[1]) * scale * FREE * np.sqrt(variance)
    first = history.first_day + int(cut) * design.step
    return Holdout(
        of="arrivals" if history.visits else history.unit,
        weeks=[date.fromordinal(first + 7 * week) for week in range(weeks)],
        actual=actual.tolist(),
        predicted=predicted.tolist(),
        low=(predicted - width).tolist(),
        high=(predicted + width).tolist(),
        error=np.abs(predicted - actual).sum() / max(actual.sum(), 1e-9),
    )
