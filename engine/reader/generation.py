"""This module loads a reader, which replaces the markers and generates greedily. The last one used stays loaded."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models import loading
from engine.models.batches import with_room
from engine.models.devices import Device
from engine.models.generation import generate_with_cache
from engine.models.model_files import ModelFiles
from engine.reader.artifact import QWEN_FP8_BACKBONE, Artifact
from engine.reader.backbone import Backbone, CachedPrefix, load_backbone
from engine.reader.features import Features, feature_matrix
from engine.reader.prompt import INCONSISTENT, Prompt, PromptBuilder, frame_of
from engine.reader.rformer import Conditioner, Conditioning, load_conditioner
from engine.reader.templates import EVIDENCE, MARKER, Template

_FIRST_LINE = re.compile(r".*\n")
# A list, or a line that announces one, goes on until the model stops or begins another prompt.
_ANSWER_OR_LIST = re.compile(r"(?!1[.)] ).*[^:\s] *\n|(?s:.+?)\n(?=Question|Answer|Context)")

_loaded: dict[object, tuple[Conditioner, PromptBuilder]] = {}


@dataclass(frozen=True)
class Generation:
    """It holds a generated answer, with what it takes to score it again."""

    prompt: Prompt
    projection: torch.Tensor | None
    tokens: tuple[int, ...]  # a closing stop token counts
    text: str
    has_ended: bool  # by its last token, and not by the limit
    was_kept_going: bool  # the model would have stopped before it had said anything
    prefix: CachedPrefix

    @property
    def words(self) -> tuple[int, ...]:
        """These are the tokens without the one that ended the answer."""
        return self.tokens[:-1] if self.has_ended and len(self.tokens) > 1 else self.tokens


@dataclass(frozen=True)
class Reader:
    conditioner: Conditioner
    prompts: PromptBuilder
    backbone: Backbone
    one_line: bool  # an answer ends with its first line
    progress: Progress  # of the job, which is told if memory runs out

    def condition(self, features: tuple[Features, ...]) -> Conditioning:
        matrix = torch.from_numpy(feature_matrix(features))[None]
        conditioning: Conditioning = with_room(lambda: self.conditioner(matrix), self.progress)
        return conditioning

    def generate(
        self,
        prompt: Prompt,
        projection: torch.Tensor | None,
        max_new_tokens: int,
        on_text: Callable[[str], object],
    ) -> Generation:
        """`on_text` gets the answer so far after each token."""
        return with_room(lambda: self._generate(prompt, projection, max_new_tokens, on_text), self.progress)

    def _generate(
        self, prompt: Prompt, projection: torch.Tensor | None, max_new_tokens: int, on_text: Callable[[str], object]
    ) -> Generation:
        stops, so_far, text, was_kept_going = self.backbone.stop_tokens, list[int](), "", False

        is_over, may_list = False, projection is None and self.prompts.template.reads_evidence

        def keep_going(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Forbid a stop token before any text, since an untrained model often stops at once."""
            nonlocal was_kept_going
            if not text and int(scores.argmax()) in stops:
                scores[:, stops], was_kept_going = -torch.inf, True
            return scores

        def on_token(token: int) -> bool:
            nonlocal text, is_over
            so_far.append(token)
            said = self.prompts.decode(so_far).lstrip()
            answer = self.one_line and (_ANSWER_OR_LIST if may_list else _FIRST_LINE).match(said)
            text, is_over = (answer[0] if answer else said).rstrip(), bool(answer)
            on_text(text)
            return is_over

        tokens, cache = generate_with_cache(
            self.backbone.model,
            self.backbone.embed(prompt.tokens, prompt.marker_positions, projection),
            max_new_tokens,
            on_token,
            suppress_tokens=self._suppressed_tokens() or None,
            logits_processor=[keep_going],
        )
        has_ended = tokens[-1] in stops or is_over
        return Generation(
            prompt, projection, tuple(tokens), text, has_ended, was_kept_going, CachedPrefix(prompt.tokens, cache)
        )

    def follow(self, prompt: Prompt, projection: torch.Tensor | None, text: str) -> Generation:
        """Take a given answer as if the model had generated it."""

        @torch.inference_mode()
        def read() -> CachedPrefix:
            embeddings = self.backbone.embed(prompt.tokens, prompt.marker_positions, projection)
            return CachedPrefix(prompt.tokens, self.backbone.last_logits(embeddings, 1, use_cache=True)[1])

        tokens = self.prompts.encode_answer(text)
        return Generation(prompt, projection, tokens, text, False, False, with_room(read, self.progress))

    def _suppressed_tokens(self) -> list[int]:
        """List the marker, and the rows that pad an embedding table beyond its tokenizer."""
        rows, prompts = self.backbone.table.num_embeddings, self.prompts
        marker = [prompts.marker_id] if prompts.marker_text == MARKER and prompts.marker_id < rows else []
        return sorted({*marker, *range(prompts.vocabulary_size, rows)})


def load_reader(
    artifact: Artifact, model: ModelFiles, template: Template | None, device: Device, dtype: str, progress: Progress
) -> Reader:
    """With no `template`, the model is not the artifact's, and is only asked without markers, in its own frame."""
    key = (artifact.manifest_sha256, artifact.needs, model.state(), template)
    if key not in _loaded:
        _loaded.clear()
        conditioner = load_conditioner(artifact)
        width = getattr(loading.load_config(model).get_text_config(), "hidden_size", None)
        if template and width != conditioner.sizes.model_width:
            raise AnchorscopeError(
                f"{model.name} is {width} wide, and the artifact makes vectors {conditioner.sizes.model_width} wide.",
                f"Use the model that the artifact was made for, {artifact.needs.backbone}.",
            )
        _loaded[key] = conditioner, _prompt_builder(artifact, model, template)
    repair_fp8 = artifact.needs.backbone == QWEN_FP8_BACKBONE
    backbone = load_backbone(model, device, dtype, progress, repair_fp8=repair_fp8)
    return Reader(*_loaded[key], backbone, artifact.needs.one_line, progress)


def _prompt_builder(artifact: Artifact, model: ModelFiles, template: Template | None) -> PromptBuilder:
    needs = artifact.needs
    if template and artifact.tokenizer_folder:
        tokenizer = _own_tokenizer(artifact, artifact.tokenizer_folder)
        marker, marker_id = tokenizer.added_tokens_decoder.get(needs.marker_id), needs.marker_id
        if marker is None or marker.content != needs.marker or marker_id is None:
            raise AnchorscopeError(
                f"The artifact's tokenizer does not give {needs.marker} the id {marker_id} that the artifact states.",
                INCONSISTENT,
            )
    elif model.has_tokenizer:
        tokenizer = loading.load_tokenizer(model.tokenizer_folder, model.name)
        word = needs.marker or tokenizer.unk_token or MARKER
        if word not in tokenizer.get_added_vocab():
            tokenizer.add_tokens([word])
        marker_id = tokenizer.convert_tokens_to_ids(word)
    else:
        raise AnchorscopeError(
            f"Neither the artifact nor {model.name} holds a tokenizer."
            if template
            else f"{model.name} has no tokenizer.",
            "Copy the tokenizer files of the model that it was tuned from into the model's folder.",
        )
    template = template or replace(EVIDENCE, frame=frame_of(tokenizer, model.name))
    return PromptBuilder(tokenizer, marker_id, template, needs.max_document_chars)


def _own_tokenizer(artifact: Artifact, folder: str) -> loading.Tokenizer:
    """Load from a private copy of the audited bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in artifact.files:
            if name.startswith(folder):
                copy = Path(scratch, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(artifact.read(name))
        return loading.load_tokenizer(Path(scratch, folder), "The artifact's tokenizer")
