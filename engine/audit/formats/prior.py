"""A fitted prior, or a bare predictor file."""

from engine.audit.request import Format
from engine.prior.folder import MANIFEST, audit_prior, is_prior

FORMAT = Format(
    "prior", is_prior, lambda request, ledger, progress: audit_prior(request.path, ledger, progress), MANIFEST
)
