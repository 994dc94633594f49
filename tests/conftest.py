import gc
import os
import shutil
from contextlib import contextmanager

import pytest
from huggingface_hub import constants
from hypothesis import HealthCheck, settings

import resources
from engine.cli.main import main
from engine.core.errors import AnchorscopeError
from engine.core.folders import HOME_VARIABLE
from engine.core.progress import Progress
from engine.models.locate import plan_model
from tests import builders
from tests.mock_hub import hub_handler, serving
from tests.support import Outcome, llama_program, write_lines

os.environ["QT_QPA_PLATFORM"] = "offscreen"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--record-release", action="store_true", help="record what this version offers to programs")
    parser.addoption("--record-schemas", action="store_true", help="record the schemas of new versions of formats")


def pytest_sessionfinish():
    gc.unfreeze()  # or compiled libraries report what they still hold as leaked


def pytest_runtest_setup(item):
    for marker in item.iter_markers("hub"):
        name, purpose = marker.args
        try:
            plan_model(name, purpose, Progress()).fetch(Progress())
        except AnchorscopeError as error:
            pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Unloading a model collects garbage, which would otherwise walk all of torch and transformers each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def data_home(tmp_path_factory, monkeypatch):
    """No test sees or changes the user's own settings, logs and unfinished runs."""
    monkeypatch.setenv(HOME_VARIABLE, str(folder := tmp_path_factory.mktemp("home")))
    return folder


class CommandLine:
    """The command line, run in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        return Outcome(main([str(argument) for argument in arguments]), *self._capsys.readouterr())

    def json(self, *arguments, status=0):
        outcome = self(*arguments, "--json")
        assert outcome.status == status, outcome.err + outcome.out[:2000]
        return outcome.json

    def refusal(self, *arguments):
        """The message of a command that could not run, and knew why."""
        message = self.json(*arguments, status=2)["error"]["message"]
        assert "Unexpected" not in message
        return message


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandLine(capsys)


@pytest.fixture
def watching(monkeypatch):
    @contextmanager
    def watch(owner, method, stop_at=None, error=KeyboardInterrupt):
        """The calls of a method, one of which may raise."""
        calls, original = [], getattr(owner, method)

        def watched(*arguments, **options):
            calls.append(arguments)
            if len(calls) == stop_at:
                raise error
            return original(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(owner, method, watched)
            yield calls

    return watch


@pytest.fixture
def evidence(tmp_path):
    """A copy of the synthetic hf2q set."""
    return shutil.copytree(resources.EXAMPLE_EVIDENCE, tmp_path / "evidence")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return builders.language_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return builders.language_model(tmp_path_factory.mktemp("models") / "other", seed=1)


@pytest.fixture(scope="session")
def quants(tmp_path_factory, tiny_model):
    """A folder with three quantisations of the tiny model."""
    folder = tmp_path_factory.mktemp("files") / "quants"
    folder.mkdir()
    for kind in ("Q8_0", "Q5_0", "Q4_0"):
        builders.write_gguf(tiny_model, folder / f"tiny-{kind}.gguf", matrices=kind)
    return folder


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return builders.encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny_reranker(tmp_path_factory):
    return builders.reranker(tmp_path_factory.mktemp("models") / "reranker")


@pytest.fixture
def artifact(tmp_path, tiny_model):
    return builders.reader_artifact(tmp_path / "artifact", tiny_model)


@pytest.fixture
def queries(tmp_path):
    return write_lines(tmp_path / "queries.jsonl", [builders.query()])


@pytest.fixture
def sequences():
    return [list(range(1, 20)), [5, 300, 7], list(range(340, 300, -1))]


@pytest.fixture
def tokens(tmp_path, sequences):
    return write_lines(tmp_path / "tokens.jsonl", sequences)


@pytest.fixture
def published(tiny_model):
    """The folders of the mock hub, by name."""
    return {"someone/tiny": tiny_model}


@pytest.fixture
def hub(tmp_path, published, monkeypatch):
    """The requests made of a mock hub, by this process and by those that are started afterwards."""
    requests = []
    with serving(hub_handler(published, requests)) as address:
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub" / "hub"))
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield requests


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """An F16 file whose feed-forward is wide enough for every type, and whose layers differ in how much they matter."""
    if not llama_program("llama-quantize"):
        pytest.skip("llama.cpp is not installed")
    folder = tmp_path_factory.mktemp("original")
    return builders.write_gguf(builders.uneven_model(folder / "model"), folder / "tiny-F16.gguf", matrices="F16")
