"""Works out what response curves and plans are made from."""

from swanpath.planning.response import Margins, sum_margins
from swanpath.schemas.reports import ReportQuery
from swanpath.tasks.answering import Work, question
from swanpath.tasks.experiments import calibrated


@question("respond")
def respond(work: Work) -> Margins:
    query = ReportQuery.model_validate(work.arguments["query"])
    scorer = calibrated(work, work.arguments["zone"]) if query.calibrated else work.scorer
    assert scorer is not None
    log = work.media_log() if scorer.mix else None
    return sum_margins(work.data(marginal=True), query, scorer, log)
