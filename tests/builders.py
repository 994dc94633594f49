"""Tiny real models and artifacts with seeded random weights."""

import json

import gguf
import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import resources
from engine.core.hashing import hash_bytes, hash_content, hash_tree
from engine.reader.artifact import UPSTREAM_COMMIT

PASSAGE = resources.EXAMPLES / "passage.txt"
VOCABULARY = 384
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}<|end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Is the tide in?"},
    {"role": "assistant", "content": "Not yet."},
    {"role": "user", "content": "Not yet. And now?"},
    {"role": "assistant", "content": "Yes — à demain."},
    {"role": "user", "content": "Thanks."},
]
LLAMA = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}


def tokenizer(text=None):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["<|end|>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([text or PASSAGE.read_text(encoding="utf-8")], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def language_model(folder, config=None, seed=0, edit=None, auto=transformers.AutoModelForCausalLM):
    torch.manual_seed(seed)
    model = auto.from_config(config or transformers.LlamaConfig(**LLAMA))
    if edit:
        with torch.no_grad():
            edit(model)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def logits_of(folder, sequences, auto=transformers.AutoModelForCausalLM, **options):
    """Every row of every sequence, from one plain forward pass each."""
    model = auto.from_pretrained(folder, **{"dtype": torch.float32} | options)
    with torch.no_grad():
        return np.concatenate([model(torch.tensor([tokens[:-1]])).logits[0].float().numpy() for tokens in sequences])


def encoder(folder):
    from sentence_transformers import SentenceTransformer

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.5,
    )
    transformers.BertModel(config).save_pretrained(folder / "bert")
    tokenizer().save_pretrained(folder / "bert")
    SentenceTransformer(str(folder / "bert"), device="cpu").save(str(folder / "encoder"), create_model_card=False)
    return folder / "encoder"


def reranker(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=VOCABULARY, initializer_range=0.5, num_labels=1, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    own = tokenizer()
    own.chat_template = None
    own.save_pretrained(folder)
    return folder


def file_hashes(folder):
    return {
        path.relative_to(folder).as_posix(): hash_bytes(path.read_bytes())
        for path in folder.rglob("*")
        if path.is_file()
    }


def reader_artifact(folder, base_model):
    """An artifact for three documents, whose checkpoint is built from torch's own modules."""
    torch.manual_seed(1)
    former = torch.nn.ModuleDict(
        {
            "input_layer": torch.nn.Linear(3, 8),
            "position_embeddings": torch.nn.Embedding(3, 8),
            "attention_layer": torch.nn.TransformerEncoder(
                torch.nn.TransformerEncoderLayer(8, 2), 1, enable_nested_tensor=False
            ),
            "classifier_layer": torch.nn.Linear(8, 1),
        }
    )
    folder.mkdir()
    torch.save(
        {"r_former": former.state_dict(), "llama_proj": torch.nn.Linear(8, 64).state_dict()}, folder / "checkpoint.pt"
    )
    with_marker = tokenizer()
    with_marker.add_tokens(["<R>"])
    with_marker.save_pretrained(folder / "tokenizer")
    write_manifest(
        folder,
        schema_version="agentinputlab.r2ag-common-support-artifact.v1",
        upstream_commit=UPSTREAM_COMMIT,
        modeling_source_sha256="6b63388bfc97ad093aee9464c73098b1a198e7dd4e8b439404dc1be4309b4be9",
        marker_token="<R>",
        marker_token_id=VOCABULARY,
        feature_names=["rerank", "neighbor", "precedent"],
        reader_backbone=base_model.name,
        base_model_load_set_sha256=hash_tree(file_hashes(base_model)),
        reader_hidden_size=64,
        num_documents=3,
        rformer_hidden_size=8,
        rformer_heads=2,
        rformer_layers=1,
        rformer_dropout=0.1,
        max_sequence_length=600,
        max_document_chars=120,
        upstream_checkpoint_parity_claimed=False,
        paper_result_parity_claimed=False,
        generated_anchor_is_evidence=False,
    )
    return folder


def write_manifest(folder, **changes):
    """Write or change an artifact's manifest, listing the files that are there now."""
    path = folder / "artifact-manifest.json"
    manifest = json.loads(path.read_text()) if path.exists() else {}
    files = {name: digest for name, digest in file_hashes(folder).items() if name != path.name}
    path.write_text(
        json.dumps(manifest | {"artifact_files": files, "artifact_closure_sha256": hash_content(files)} | changes)
    )


def query(**changes):
    documents = [
        {"id": "mill", "title": "Tide mill", "text": "The mill ground wheat until 1928."},
        {"id": "creek", "title": "Creek", "text": "Curlews feed at low water."},
        {"id": "band", "title": "", "text": "The band rehearses on Thursdays."},
    ]
    return {"id": "q1", "question": "When did the mill stop?", "documents": documents} | changes


def write_gguf(folder, path, tensors=None, numbers=None, matrices="F32", tensors_a_part=0, kind="llama", **settings):
    """A Llama model with a byte-level tokenizer, as a GGUF file, with any more tensors, keys and settings."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    words, config = transformers.AutoTokenizer.from_pretrained(folder), model.config
    writer = gguf.GGUFWriter(path, kind, split_max_tensors=tensors_a_part)
    spellings = words.convert_ids_to_tokens(range(config.vocab_size))
    metadata = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "vocab_size": config.vocab_size,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "rope_dimension_count": config.head_dim,
        "file_type": 0,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm" if config.vocab_size == 49152 else "gpt-2",
        "token_list": spellings,
        "token_types": [3 if token in words.added_tokens_decoder else 1 for token in range(len(spellings))],
        "token_merges": [" ".join(pair) for pair in json.loads(words.backend_tokenizer.to_str())["model"]["merges"]],
        "bos_token_id": config.bos_token_id,
        "eos_token_id": config.eos_token_id,
        "add_bos_token": False,
        "chat_template": words.chat_template,
    }
    for key, value in (metadata | settings).items():
        if value is not None:
            getattr(writer, f"add_{key}")(value)
    for key, number in (numbers or {}).items():
        writer.add_uint32(key, number)
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, np.asarray(values, np.float32))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp interleaves the two halves of each head
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = gguf.GGMLQuantizationType[matrices if values.ndim > 1 else "F32"]
        if kind == "llama" or ".mlp." not in name:
            spelt = names.get_name(name, (".weight", ".bias"))
            writer.add_tensor(spelt, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_experts_gguf(folder, path):
    """A Qwen3 file with that model's attention, and four random experts in each layer."""
    random = np.random.default_rng(0)
    shapes = {"gate_inp": (4, 64), "gate_exps": (4, 96, 64), "up_exps": (4, 96, 64), "down_exps": (4, 64, 96)}
    tensors = {
        f"blk.{n}.ffn_{name}.weight": random.normal(0, 0.1, shape) for n in (0, 1) for name, shape in shapes.items()
    }
    tensors |= {f"blk.{n}.attn_{side}_norm.weight": np.ones(16) for n in (0, 1) for side in "qk"}
    experts = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 96, "key_length": 16}
    return write_gguf(folder, path, tensors, kind="qwen3moe", value_length=16, **experts)


def uneven_model(folder, **settings):
    def edit(model):
        model.get_parameter("model.layers.1.mlp.down_proj.weight").mul_(0.05)
        model.get_parameter("model.layers.1.self_attn.o_proj.weight").mul_(0.05)

    settings = LLAMA | {"intermediate_size": 256, "initializer_range": 0.1} | settings
    return language_model(folder, transformers.LlamaConfig(**settings), edit=edit)
