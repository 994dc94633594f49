"""A new kind of source is one module and one registration."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from engine.compare.inputs.layout import Layout
from engine.compare.sources import registry
from engine.compare.sources.file_source import FileSource
from engine.core.progress import Progress
from engine.opening import FormInput, open_path
from tests.builders import logits_of
from tests.support import kl_column


class TableSource(FileSource):
    offered_as = "logits in a .logits table"

    def __init__(self, argument, setting):
        super().__init__(argument, setting)
        self._logits = np.loadtxt(self.path, np.float32)
        self.width, self.description = self._logits.shape[1], "a table of logits"

    @staticmethod
    def is_mine(path):
        return path.suffix == ".logits"

    def own_layout(self, bos):
        return Layout.without_tokens(1, len(self._logits))

    def read(self, layout, batch):
        return self._logits[batch.rows]


def test_a_registered_source_is_offered_opened_compared_and_recorded(cli, monkeypatch, tiny_model, tokens, sequences):
    monkeypatch.setattr(registry, "SOURCES", (TableSource, *registry.SOURCES))
    np.savetxt(path := Path("engine.logits"), logits_of(tiny_model, sequences))
    assert TableSource.offered_as in registry.describe_kinds()
    assert open_path(path, Progress()) == FormInput("source", path)
    output = cli.json("compare", tiny_model, path, "--tokens", tokens, "--rows")
    assert kl_column(output) == pytest.approx(np.zeros(59), abs=1e-9)
    assert output["provenance"]["inputs"][1]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
