"""This module makes the hand-off: a patch that adds the documents and the anchor to an agent's context."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.hashing import hash_content
from engine.reader.artifact import FEATURE_NAMES, UPSTREAM_COMMIT
from engine.reader.queries import Document, Query
from engine.reader.result import Answer

_IDENTITY = {"method_id": "r2ag", "release_id": "acquire.r2ag.common_support"}
_NO_PARITY = {"upstream_checkpoint_parity_claimed": False, "paper_result_parity_claimed": False}
_VISIBLE_NOT_EVIDENCE = {"generated_anchor_visible_to_downstream": True, "generated_anchor_is_evidence": False}
_ANCHOR_PREFACE = "R²AG retrieval-conditioned hypothesis (non-authoritative; verify against the retrieved documents): "
_RESERVED_KEYS = {"document_id", "title", "corpus_revision", "rank", "r2ag_features", "evidence_kind"}


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    max_model_calls: int = 8
    max_retrieval_calls: int = 8
    max_tool_calls: int = 8
    max_output_tokens: int = 4096
    max_context_tokens: int | None = None
    max_cost_usd: int | float | None = None  # 1 and 1.0 hash differently, so each is kept as written


class AgentState(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    query: str
    task_id: str = ""
    instruction: str = ""
    context: list[Any] = []
    messages: list[Any] = []
    tool_names: list[str] = []
    metadata: dict[str, Any] = {}
    budget: Budget = Budget()


def read_state(path: Path) -> AgentState:
    state = jsonio.convert(jsonio.parse(read_text(path), path.name), AgentState, path.name)
    if not state.query.strip():
        raise AnchorscopeError(f"The query in {path.name} is blank.", "Write the agent's question there.")
    for field in ("max_model_calls", "max_retrieval_calls", "max_output_tokens"):
        if getattr(state.budget, field) < 1:
            raise AnchorscopeError(
                f"The agent's budget is spent: {field} in {path.name} is below 1.", "Raise that budget."
            )
    return state


def handoff_problem(query: Query) -> str:
    """Say why the query's documents cannot be handed to an agent, or nothing if they can."""
    ids = [document.id for document in query.documents]
    if len(ids) < 2:
        return f"Query {query.id} has one document, and a hand-off needs two."
    if not all(ids) or len(set(ids)) < len(ids):
        return f"Query {query.id} needs a different, non-empty id on each document."
    for rank, document in enumerate(query.documents, 1):
        if document.rank not in (None, rank):
            return f"Document {document.id} has rank {document.rank} but stands in place {rank}."
        if not document.text.strip():
            return f"Document {document.id} has no text."
        if reserved := sorted(_RESERVED_KEYS & document.metadata.keys()):
            return f"The metadata of document {document.id} uses the reserved key {reserved[0]!r}."
    return ""


def make_patch(
    answer: Answer,
    state: AgentState | None,
    fingerprint: dict[str, Any],
    retriever: dict[str, str],
    warnings: list[str],
) -> dict[str, Any]:
    """`retriever` says how the documents were found. With no `state`, the patch is for a fresh one."""
    query, reader, encoder = answer.query, fingerprint["reader"], fingerprint["feature_encoder"]
    state = state or AgentState(query.question, task_id=query.id)
    features = [asdict(row) for row in answer.features]
    anchor_hash = hash_content(
        {
            "anchor": answer.anchor,
            "rformer": answer.rformer_output_sha256,
            "projection": answer.projection_output_sha256,
        }
    )
    hashes = {"anchor_sha256": anchor_hash, **answer.tensor_hashes}
    # Documents that name no revision are identified by their content.
    own_revision = "sha256:" + hash_content(
        [[document.id, document.title, document.text] for document in query.documents]
    )
    blocks = [
        _document_block(document, rank, row, document.corpus_revision or own_revision)
        for rank, (document, row) in enumerate(zip(query.documents, features, strict=True), 1)
    ]
    anchor_block = {
        "block_id": f"r2ag-generated-anchor:{anchor_hash[:16]}",
        "text": _ANCHOR_PREFACE + answer.anchor,
        "source": "r2ag_common_support_generated_anchor",
        "score": None,
        "metadata": {
            "evidence_kind": "model_generated_non_authoritative_anchor",
            "generated_anchor_is_evidence": False,
            **hashes,
        },
    }
    revisions = ", ".join(dict.fromkeys(block["source"] for block in blocks))
    configuration = {
        "upstream_commit": UPSTREAM_COMMIT,
        "reader": reader,
        "feature_encoder": encoder,
        "external_runtime": fingerprint,
        "retriever": retriever | {"revision": revisions},
        "candidate_document_ids": [document.id for document in query.documents],
        **_NO_PARITY,
    }
    observed = {"feature_names": FEATURE_NAMES, "features": features, "feature_tensor_sha256": hash_content(features)}
    generated = {"marker_positions": answer.prompt.marker_positions, **hashes, **_VISIBLE_NOT_EVIDENCE}
    return {
        **_IDENTITY,
        "source_state_hash": hash_content(msgspec.to_builtins(state)),
        "operations": [
            {
                "op": "add_context",
                "target": "retrieved_evidence_and_generated_anchor",
                "rationale": "the documents are evidence; the reader's answer is a hypothesis to check against them",
                "value": [*blocks, anchor_block],
            }
        ],
        "trace": {
            **_IDENTITY,
            "warnings": warnings,
            "events": [
                {"phase": "prepare", "name": "r2ag_common_support_configuration", "payload": configuration},
                {"phase": "observe", "name": "r2ag_retrieval_feature_tensor", "payload": observed},
                {"phase": "finalize", "name": "r2ag_marker_conditioned_anchor", "payload": generated},
            ],
            "counters": {
                "model_calls": 1,
                "retrieval_calls": 1,
                "embedding_calls": 1,
                **answer.token_counts,
                "conditioned_documents": len(blocks),
                "retrieval_feature_values": len(blocks) * len(FEATURE_NAMES),
            },
        },
        "implementation_identity": f"controlled_marker_conditioned_reader:yefd/RRAG@{UPSTREAM_COMMIT}",
        "profile_kind": "controlled_adapter",
        "metadata": {
            "common_support_adaptation": "custom_reader_answer_as_non_authoritative_downstream_context",
            **_VISIBLE_NOT_EVIDENCE,
            "real_documents_are_evidence": True,
            "marker_only_embedding_replacement": True,
            **_NO_PARITY,
            "reader_manifest_sha256": reader["manifest_sha256"],
            "reader_backbone": reader["reader_backbone"],
            "feature_encoder_load_set_sha256": encoder["model_load_set_sha256"],
        },
    }


def _document_block(document: Document, rank: int, features: dict[str, float], revision: str) -> dict[str, Any]:
    metadata = document.metadata | {
        "document_id": document.id,
        "title": document.title,
        "corpus_revision": revision,
        "rank": rank,
        "r2ag_features": features,
        "evidence_kind": "real_corpus_document",
    }
    return {
        "block_id": document.id,
        "text": document.text,
        "source": revision,
        "score": document.score,
        "metadata": metadata,
    }
