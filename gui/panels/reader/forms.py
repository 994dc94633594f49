"""The Reader panel's three forms, each of which makes a request."""

from collections.abc import Callable
from dataclasses import replace

from engine.core.checkpoint import folder_for, is_checkpoint
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.queries import is_queries_file
from engine.reader.request import AskRequest
from engine.reader.training.request import TrainRequest
from gui.widgets.form import Field, Form, Switch

# What a laptop's processor can train in a sitting. The window suggests it, where the command has no limit.
_DOCUMENTS, _MINUTES = 4, 20
_PREFIXES = "query_prefix", "document_prefix"  # they end in a space, which a field would drop


class AskForm(Form):
    def __init__(self, on_start: Callable[[], object]) -> None:
        introduction = (
            "Ask your own documents. They are embedded once, and the models stay loaded for the next question."
        )
        super().__init__([AskRequest], introduction, "Ask", on_start)
        corpus = self.options["corpus"]
        self.add(Field(replace(corpus, help=f"{corpus.help}; or queries with their documents", is_required=True)))
        self.add(Field(self.options["question"], "What do you want to know?"))
        for name in ("expected", "artifact", "explain"):
            self.add(name)
        self.controls["explain"].set(True)
        self.add_the_rest("queries", "documents", "plain", *_PREFIXES)  # a result's page chooses documents

    def read(self) -> AskRequest:
        source = self["corpus"].required_path()
        if is_queries_file(source):
            return self.request(AskRequest, corpus=None, queries=source)
        if not self["state"].text():
            self["question"].required()
        return self.request(AskRequest)


class TrainForm(Form):
    def __init__(self, on_start: Callable[[], object]) -> None:
        introduction = (
            "Only the R²-Former and its projection learn. Progress is saved as it goes: "
            "start a stopped run again, and it goes on."
        )
        super().__init__([TrainRequest], introduction, "Train", on_start)
        self.add("data")
        self.add("out")
        documents = Field(self.options["documents"], f"The {_DOCUMENTS} closest to each question")
        self.add(Field(self.options["minutes"], str(_MINUTES)), documents)
        self.add(Switch(replace(self.options["force"], label="Replace the reader or the unfinished run that is there")))
        self.add("model", "encoder", folded=True)
        self.add("epochs", "steps", folded=True)
        self.add_the_rest()

    def read(self) -> TrainRequest:
        minutes, documents = self["minutes"].text() or _MINUTES, self["documents"].text() or _DOCUMENTS
        request = self.request(TrainRequest, minutes=minutes, documents=documents)
        return replace(request, resume=not request.force and is_checkpoint(folder_for(request.out.resolve())))


class EvaluateForm(Form):
    def __init__(self, on_start: Callable[[], object]) -> None:
        introduction = (
            "Plain RAG, R²AG, and R²AG with shuffled features answer the same questions. "
            "Those that the reader was trained on are left out."
        )
        super().__init__([EvaluateRequest], introduction, "Evaluate", on_start)
        self.add("data")
        self.add("artifact")
        self.add(Field(self.options["minutes"], str(_MINUTES)), "max_examples")
        self.add("explain")
        self.add_the_rest(*_PREFIXES)

    def read(self) -> EvaluateRequest:
        return self.request(EvaluateRequest, minutes=self["minutes"].text() or _MINUTES)
