"""Mix model: what the media mix model found, and how far the data bears it out."""

from typing import Any

from fastapi import APIRouter, Response

from swanpath.formats import UNITS
from swanpath.schemas.mix import MixFit
from swanpath.schemas.values import Text
from swanpath.services import profiles
from swanpath.web.plots import mix as plots
from swanpath.web.rendering import CurrentView

router = APIRouter()

_CHARTED = 6


@router.get("/mix")
def mix_page(view: CurrentView, model: Text | None = None, channel: Text | None = None) -> Response:
    shown = view.model(model)
    is_fitted = shown and shown.status == "ready" and shown.mix and shown.mix.channels
    fit = profiles.mix(view.service, shown.id) if shown and is_fitted else None
    pictures = _pictures(fit, channel) if fit else {}
    own = {"channel": channel, "fit": fit, "overruled": view.settings.channel_roles}
    return view.render("mix.html", model=shown, **own, **pictures)


def _pictures(fit: MixFit, chosen: str | None) -> dict[str, Any]:
    """Returns the plots, with the curves of the chosen channel or else of the largest ones."""
    what, channels = UNITS[fit.unit], plots.by_size(fit)
    charted = [one for one in channels if one.channel == chosen] or channels[:_CHARTED]
    return {
        "what": what,
        "held_out": plots.HELD_OUT[fit.holdout.of],
        "channels": channels,
        "outcome_plot": plots.outcome(fit),
        "holdout_plot": plots.holdout(fit.holdout),
        "curves": [
            {
                "of": one,
                "adstock": plots.adstock(one),
                "response": plots.response(one, what),
                "densities": plots.prior_and_posterior(one, what),
                "at_usual": plots.at_usual_spend(one),
                "at_double": plots.at_usual_spend(one, 2),
            }
            for one in charted
        ],
    }
