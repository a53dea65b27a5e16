"""The key of a request whose circuit has delays, which releases up to 0.2.0 did not send."""

import logging

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.program import Program
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import RequestKey

log = logging.getLogger(__name__)


def add_delays_to_key(request: RequestKey, program: Program, journal: Journal) -> RequestKey:
    """Add the delays of `program` to `request`, unless `journal` has jobs under its old key."""
    if not program.delays:
        return request
    if journal.predates_delays(request):
        log.warning(
            "%s holds this request from a release that omitted delays, so its results have none. "
            "Use another run_dir, or fresh=True, to measure with the delays",
            journal.directory,
        )
        return request
    name = compute_fingerprint(request.name, program.delays)
    return RequestKey(name, name)
