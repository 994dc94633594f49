import pytest

from engine.core.progress import Progress
from engine.prior.method.settings import Settings
from engine.prior.ranking.fit import FitRequest, fit
from tests.engine.prior.journals import invented_runs
from tests.support import write_lines


@pytest.fixture(scope="session")
def planted_journal(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("planted") / "runs.jsonl", invented_runs(100, planted=True))


@pytest.fixture(scope="session")
def trained_prior(planted_journal):
    folder = planted_journal.with_name("prior")
    fit(FitRequest(planted_journal, folder, Settings(head="mlp")), Progress())
    return folder
