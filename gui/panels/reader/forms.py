"""The Reader panel has a form for each of asking, training and evaluating."""

from collections.abc import Callable
from dataclasses import replace

from engine.core.checkpoint import folder_for, is_checkpoint
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.queries import is_queries_file
from engine.reader.request import DEFAULT_MODEL, AskRequest
from engine.reader.scorecard.request import ScorecardRequest
from engine.reader.training.request import TrainRequest
from gui.widgets.form import Field, Form, Switch

# What a laptop's processor can train while its user waits. The window suggests it, where the command has no limit.
_DOCUMENTS, _MINUTES = 4, 20
_PREFIXES = "query_prefix", "document_prefix"


class PrefixField(Field):
    """A prefix keeps its spaces. It may stand in quotes, as its hint does, and two quotes alone mean no prefix."""

    def value(self) -> str | None:
        text = self.edit.text()
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text or None


class AskForm(Form):
    def __init__(self, on_start: Callable[[], object]) -> None:
        introduction = (
            "Ask your own documents. They are embedded once, and the models stay loaded for the next question."
        )
        super().__init__([AskRequest], introduction, "Ask", on_start)
        corpus = self.options["corpus"]
        self.add(Field(replace(corpus, help=f"{corpus.help}, or queries with their documents", is_required=True)))
        self.add(Field(self.options["question"], "What do you want to know?"))
        self.add("expected")
        self.add(Field(replace(self.options["model"], label="Model"), f"{DEFAULT_MODEL}, or any other causal model"))
        self.add("explain")
        self.add("answer", folded=True)
        self.add("artifact", "encoder", folded=True)
        self.add("expect_sha256", "encoder_sha256", folded=True)
        self.add(*(PrefixField(self.options[name]) for name in _PREFIXES), folded=True)
        self.add_the_rest("queries")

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
            "With documents, your own questions are asked of them, and the wrong answers are counted by cause. "
            "Without, plain RAG, R²AG, and R²AG with shuffled features answer questions that bring their passages."
        )
        super().__init__([EvaluateRequest, ScorecardRequest], introduction, "Evaluate", on_start)
        self.add("data")
        self.add("corpus")
        self.add("artifact")
        self.add(Field(self.options["minutes"], str(_MINUTES)), "max_examples")
        self.add("model", "encoder", folded=True)
        self.add("expect_sha256", "encoder_sha256", folded=True)
        self.add(Field(self.options["max_new_tokens"], "32, or 96 with documents"), folded=True)
        self.add(*(PrefixField(self.options[name]) for name in _PREFIXES), folded=True)
        self.add("wrapper", "dtype", folded=True)
        self.add("arm", "min_score", folded=True)
        self.add("seed", folded=True)
        self.add_the_rest()
        self["corpus"].changed.connect(self._show_what_applies)
        self._show_what_applies()

    def read(self) -> EvaluateRequest | ScorecardRequest:
        minutes = self["minutes"].text() or _MINUTES
        if self["corpus"].text():
            return self.request(ScorecardRequest, minutes=minutes)
        return self.request(EvaluateRequest, minutes=minutes)

    def _show_what_applies(self) -> None:
        """Each of the two jobs has a few options that the other would pass over."""
        without, with_corpus = ({option.name for option in request.options()} for request in self.requests)
        self.set_applies(without - with_corpus, not self["corpus"].text())
        self.set_applies(with_corpus - without - {"corpus"}, bool(self["corpus"].text()))
