"""The Reader panel's three forms, each of which makes a request."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox

from engine.core.checkpoint import folder_for, is_checkpoint
from engine.reader.corpus.collection import KINDS
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.queries import is_queries_file
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS, AskRequest, ReaderChoice
from engine.reader.templates import PAPER_WRAPPERS
from engine.reader.training import request as training
from gui.widgets.basics import STRETCH, row
from gui.widgets.form import Field, FoldingForm

_DATA = "A HotpotQA, 2Wiki, MuSiQue or Natural Questions file, or a folder of *{}* files"
_AS_NAMED = "The one that the reader names"
# What a laptop's processor can train in a sitting.
_DOCUMENTS, _MINUTES = 4, 20.0


def _optional(field: Field, lowest: int) -> int | None:
    return field.number(int, lowest, lowest) if field.text() else None


class _ReaderForm(FoldingForm):
    def add_reader(self) -> None:
        self.artifact = Field("Reader", "The shipped one, or an artifact’s folder", folders=True)
        self.model = Field("Base model", _AS_NAMED, folders=True)
        self.encoder = Field("Encoder", _AS_NAMED, folders=True)
        self.manifest_pin = Field("Manifest SHA-256", "Optional")
        self.encoder_pin = Field("Encoder SHA-256", "Optional")
        self.wrapper = Field("Prompt wrapper", f"For the paper’s checkpoints: {' or '.join(PAPER_WRAPPERS)}")
        self.add(self.artifact)

    def add_reader_settings(self, beside_wrapper: Field) -> None:
        self.add_folded(self.model, self.encoder)
        self.add_folded(self.manifest_pin, self.encoder_pin)
        self.add_folded(beside_wrapper, self.wrapper)

    def choice(self) -> ReaderChoice:
        return ReaderChoice(
            self.artifact.path(),
            self.model.text(),
            self.encoder.text(),
            wrapper=self.wrapper.text(),
            expect_sha256=self.manifest_pin.text(),
            encoder_sha256=self.encoder_pin.text(),
        )


class AskForm(_ReaderForm):
    def __init__(self, on_start: Callable[[], object]) -> None:
        super().__init__(
            "Ask your own documents. They are embedded once, and the models stay loaded for the next question.",
            "Ask",
            on_start,
        )
        self.documents = Field(
            "Documents",
            f"A folder or file of {KINDS}; or queries with their documents",
            files=True,
            folders=True,
        )
        self.question = Field("Question", "What do you want to know?")
        self.expected = Field("Expected", "Optional: the right answer, to learn why it is not given")
        self.explain = QCheckBox("Show what the answer rests on, and plain RAG’s answer")
        self.explain.setChecked(True)
        self.max_new_tokens = Field("Answer limit", f"{DEFAULT_MAX_NEW_TOKENS} tokens")
        self.query_id = Field("Query id", "Of a queries file: ask only this one")
        self.state = Field("Agent state", "Its budgets apply", files=True)
        self.add(self.documents)
        self.add(self.question)
        self.add(self.expected)
        self.add_reader()
        self.add_row("", row(self.explain, STRETCH))
        self.add_reader_settings(self.max_new_tokens)
        self.add_folded(self.query_id, self.state)

    def request(self) -> AskRequest:
        source = self.documents.required_path()
        has_questions = is_queries_file(source)
        if not (has_questions or self.state.text()):
            self.question.required()
        return AskRequest(
            self.choice(),
            queries=source if has_questions else None,
            corpus=None if has_questions else source,
            question=self.question.edit.text().strip() or None,
            query_id=self.query_id.text(),
            expected=self.expected.text(),
            explain=self.explain.isChecked(),
            max_new_tokens=self.max_new_tokens.number(int, DEFAULT_MAX_NEW_TOKENS, lowest=1),
            state=self.state.path(),
        )


class TrainForm(FoldingForm):
    def __init__(self, on_start: Callable[[], object]) -> None:
        super().__init__(
            "Only the R²-Former and its projection learn. Progress is saved as it goes: "
            "start a stopped run again, and it goes on.",
            "Train",
            on_start,
        )
        self.data = Field("Questions", _DATA.format("train"), files=True, folders=True)
        self.out = Field("Save as", "A new folder for the reader", folders=True)
        self.minutes = Field("Minutes", f"{_MINUTES:g}")
        self.documents = Field("Documents", f"The {_DOCUMENTS} closest to each question")
        self.replace = QCheckBox("Replace the reader or the unfinished run that is there")
        self.model = Field("Base model", training.DEFAULT_MODEL, folders=True)
        self.encoder = Field("Encoder", training.DEFAULT_ENCODER, folders=True)
        self.max_examples = Field("Most questions", "All")
        self.epochs = Field("Epochs", str(training.DEFAULT_EPOCHS))
        self.document_chars = Field("Characters", f"{training.DEFAULT_DOCUMENT_CHARS} of each document, or what fits")
        self.former_width = Field("Width", str(training.DEFAULT_WIDTH))
        self.batch = Field("Batch", "1 question a step")
        self.steps = Field("Steps", "In place of epochs")
        self.seed = Field("Seed", "0")
        self.add(self.data)
        self.add(self.out)
        self.add(self.minutes, self.documents)
        self.add_row("", row(self.replace, STRETCH))
        self.add_folded(self.model, self.encoder)
        self.add_folded(self.epochs, self.steps)
        self.add_folded(self.document_chars, self.former_width)
        self.add_folded(self.max_examples, self.batch)
        self.add_folded(self.seed)

    def request(self) -> training.TrainRequest:
        data, out, force = self.data.required_path(), self.out.required_path(), self.replace.isChecked()
        return training.TrainRequest(
            data,
            out,
            self.model.text() or training.DEFAULT_MODEL,
            self.encoder.text() or training.DEFAULT_ENCODER,
            documents=self.documents.number(int, _DOCUMENTS, lowest=2),
            max_examples=_optional(self.max_examples, 1),
            minutes=self.minutes.number(float, _MINUTES),
            steps=_optional(self.steps, 0),
            epochs=self.epochs.number(int, training.DEFAULT_EPOCHS, lowest=1),
            batch=self.batch.number(int, 1, lowest=1),
            width=self.former_width.number(int, training.DEFAULT_WIDTH, lowest=1),
            document_chars=_optional(self.document_chars, 1),
            seed=self.seed.number(int, 0, lowest=0),
            resume=not force and is_checkpoint(folder_for(out.resolve())),
            force=force,
        )


class EvaluateForm(_ReaderForm):
    def __init__(self, on_start: Callable[[], object]) -> None:
        super().__init__(
            "Plain RAG, R²AG, and R²AG with shuffled features answer the same questions. "
            "Those that the reader was trained on are left out.",
            "Evaluate",
            on_start,
        )
        self.data = Field("Questions", _DATA.format("dev"), files=True, folders=True)
        self.minutes = Field("Minutes", f"{_MINUTES:g}")
        self.max_examples = Field("Most questions", "All")
        self.explain = QCheckBox("Also test what the answers rest on")
        self.seed = Field("Seed", "0")
        self.add(self.data)
        self.add_reader()
        self.add(self.minutes, self.max_examples)
        self.add_row("", row(self.explain, STRETCH))
        self.add_reader_settings(self.seed)

    def request(self) -> EvaluateRequest:
        return EvaluateRequest(
            self.data.required_path(),
            self.choice(),
            max_examples=_optional(self.max_examples, 1),
            minutes=self.minutes.number(float, _MINUTES),
            explain=self.explain.isChecked(),
            seed=self.seed.number(int, 0, lowest=0),
        )
