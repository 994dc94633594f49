"""The reader's job: audit the artifact, load the models, and answer each query."""

from dataclasses import replace
from typing import TYPE_CHECKING

from engine.core.errors import AnchorscopeError
from engine.core.findings import Ledger
from engine.core.hashing import parse_hex
from engine.core.progress import Notice, Progress
from engine.core.results import Input, Provenance
from engine.core.wording import count, excerpt, short_path
from engine.models.costs import announce
from engine.models.devices import Device, choose_device
from engine.models.locate import ModelFiles, plan_model
from engine.reader import handoff
from engine.reader.artifact import MANIFEST_NAME, Artifact, Manifest, audit_artifact, confirm_base_model, is_artifact
from engine.reader.encoder import check_encoder
from engine.reader.handoff import AgentState
from engine.reader.prompt import Prompt
from engine.reader.queries import Query, read_queries
from engine.reader.request import AskRequest
from engine.reader.result import Answers

if TYPE_CHECKING:
    from engine.reader.generation import Reader


def ask(request: AskRequest, progress: Progress) -> Answers:
    _check_settings(request)
    ledger = Ledger()
    artifact = _open_artifact(request, ledger, progress)
    state = handoff.read_state(request.state) if request.state else None
    queries = _select_queries(request, state, artifact.manifest)
    obstacle = next(filter(None, map(handoff.obstacle, queries)), "")
    if obstacle and (request.for_handoff or state):
        raise AnchorscopeError(f"No hand-off can be made. {obstacle}", f"Correct {request.queries.name}.")

    model, encoder_files, device = _fetch_models(request, artifact, progress)
    encoder = check_encoder(request, artifact.manifest, encoder_files, ledger, progress)
    confirmed = confirm_base_model(artifact, model, ledger, progress)
    from engine.reader.generation import load_reader

    reader = load_reader(artifact, model, device.name, progress)
    max_new_tokens = min(request.max_new_tokens, state.budget.max_output_tokens) if state else request.max_new_tokens
    prompts = [_build_prompt(reader, query, artifact.manifest, state, max_new_tokens) for query in queries]
    warnings = [*filter(None, [device.note]), *ledger.warnings()]
    fingerprint = {
        "runtime": "r2ag_common_support_context_runtime.v1",
        "reader": artifact.fingerprint(),
        "feature_encoder": encoder.fingerprint(),
    }
    readings, patches = [], []
    for query, prompt in zip(queries, prompts, strict=True):
        features = encoder.features(query, device, progress)
        progress.stage(f"Answering “{excerpt(query.question, 50)}”", max_new_tokens)
        reading = reader.read(query, prompt, features, max_new_tokens, request.seed, progress)
        notes = reader.prompts.notes(query)
        if len(reading.output_ids) == max_new_tokens:
            notes.append(f"The answer to query {query.id} reached the limit of {max_new_tokens} new tokens.")
        if reading.min_new_tokens:
            notes.append(f"For query {query.id} the model was kept from stopping at once (min_new_tokens=1).")
        if not obstacle:
            patches.append(
                handoff.make_patch(reading, state, fingerprint, request.queries.name, ledger.warnings() + notes)
            )
        readings.append(reading)
        warnings += notes
    if request.for_handoff and not all(document.corpus_revision for query in queries for document in query.documents):
        warnings.append("Documents with no corpus_revision are identified in the hand-off by a hash of their content.")

    inputs = [
        Input("artifact manifest", short_path(artifact.folder / MANIFEST_NAME), artifact.manifest_sha256),
        Input("base model", model.name, model.tree_hash(progress)),
        Input("encoder", encoder.files.name, encoder.sha256),
        *(
            Input.from_file(role, path)
            for role, path in (("queries", request.queries), ("state", request.state))
            if path
        ),
    ]
    return Answers(
        title=excerpt(queries[0].question, 60)
        if len(queries) == 1
        else f"{len(queries)} questions of {request.queries.name}",
        provenance=Provenance.record(
            request.command(), inputs, device.label, ["torch", "transformers", "sentence-transformers"]
        ),
        warnings=tuple(warnings),
        readings=tuple(readings),
        base_model_confirmed=confirmed,
        fingerprint=fingerprint,
        findings=tuple(ledger.findings),
        handoffs=tuple(patches),
    )


def _check_settings(request: AskRequest) -> None:
    if request.max_new_tokens < 1:
        raise AnchorscopeError(f"{request.max_new_tokens} new tokens cannot hold an answer.", "Allow 1 or more.")
    if not 0 <= request.seed < 2**64:
        raise AnchorscopeError(f"The seed {request.seed} is out of range.", "Use a whole number from 0 to 2**64 - 1.")
    if "" in (request.query_prefix, request.document_prefix):
        raise AnchorscopeError("The query and document prefixes cannot be empty.", "Leave them out to get E5's own.")


def _open_artifact(request: AskRequest, ledger: Ledger, progress: Progress) -> Artifact:
    request.artifact.stat()  # a missing path gets its own message
    folder = request.artifact.parent if request.artifact.name == MANIFEST_NAME else request.artifact
    if not is_artifact(folder):
        raise AnchorscopeError(
            f"{request.artifact} is not a reader artifact.", f"Give the folder that holds {MANIFEST_NAME}."
        )
    ledger.pin(folder / MANIFEST_NAME, request.expect_sha256, progress)
    artifact = audit_artifact(folder, ledger, progress)
    ledger.require_sound("The reader artifact")
    assert artifact is not None
    if request.expect_sha256 and artifact.manifest_sha256 != parse_hex(request.expect_sha256, "The expected SHA-256"):
        raise AnchorscopeError(f"{MANIFEST_NAME} changed while it was being audited.", "Audit the artifact again.")
    return artifact


def _select_queries(request: AskRequest, state: AgentState | None, manifest: Manifest) -> list[Query]:
    queries, name = read_queries(request.queries), request.queries.name
    if request.query_id is not None:
        first_ids = ", ".join(query.id for query in queries[:5])
        queries = [query for query in queries if query.id == request.query_id]
        if not queries:
            raise AnchorscopeError(
                f"{name} has no query with the id {request.query_id!r}.", f"Its ids include {first_ids}."
            )
    if request.question is not None:
        queries = [replace(query, question=request.question) for query in queries]
    if state:
        queries = [query for query in queries if query.question.strip() == state.query.strip()]
        if not queries:
            raise AnchorscopeError(
                f"The agent's state asks {state.query!r}, and no query in {name} does.",
                "Give the documents retrieved for it.",
            )
    for query in queries:
        if not query.question.strip():
            raise AnchorscopeError(f"The question of query {query.id} is blank.", "Write a question.")
        if len(query.documents) != manifest.num_documents:
            raise AnchorscopeError(
                f"Query {query.id} has {count(len(query.documents), 'document')}; "
                f"this artifact reads exactly {manifest.num_documents}.",
                "Retrieve that many.",
            )
    return queries


def _fetch_models(request: AskRequest, artifact: Artifact, progress: Progress) -> tuple[ModelFiles, ModelFiles, Device]:
    manifest = artifact.manifest
    model_name, encoder_name = request.model or manifest.base_model, request.encoder or manifest.encoder
    if not model_name:
        raise AnchorscopeError(
            "No base model was given.", f"Give the folder or Hugging Face name of {manifest.reader_backbone} (--model)."
        )
    if not encoder_name:
        raise AnchorscopeError(
            "The artifact does not name its encoder.", "Give one (--encoder), such as intfloat/e5-small-v2."
        )
    model, encoder = plan_model(model_name, "language model", progress), plan_model(encoder_name, "encoder", progress)
    progress.stage("Importing torch and transformers")
    device = choose_device(request.compute)
    from engine.reader.generation import is_loaded

    if is_loaded(artifact, model.on_disk, device.name) and encoder.on_disk:
        progress.report(Notice(f"{model.label} is already loaded on {device.label}."))
    else:
        weight_bytes = model.parameters * (2 if device.name.startswith("cuda") else 4) + encoder.parameters * 4
        announce([model, encoder], weight_bytes, device, request.compute, progress)
    return model.fetch(progress), encoder.fetch(progress), device


def _build_prompt(
    reader: "Reader", query: Query, manifest: Manifest, state: AgentState | None, max_new_tokens: int
) -> Prompt:
    prompt = reader.prompts.build(query)
    budgets = {
        "the artifact's max_sequence_length": manifest.max_sequence_length,
        "the agent's max_context_tokens budget": state.budget.max_context_tokens if state else None,
        f"the model's context, less {max_new_tokens} new tokens,": reader.context_limit
        and reader.context_limit - max_new_tokens,
    }
    for name, limit in budgets.items():
        if limit is not None and len(prompt.tokens) > limit:
            raise AnchorscopeError(
                f"The prompt for query {query.id} has {len(prompt.tokens):,} tokens, and {name} is {limit:,}.",
                "Shorten the question or the documents.",
            )
    return prompt
