"""This module checks that a model's folder holds weights, a config, a tokenizer, and the parts that it names.

Only a folder that claims to be a model is held to this, by its config, its tokenizer or the names of its weights.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from posixpath import basename

from engine.audit.inventory import Inventory, folder_of, join, places_of
from engine.audit.weights import kinds
from engine.audit.weights.consistency import MISSING_TENSOR_ADVICE, missing_tensors
from engine.audit.weights.kinds import INDEX
from engine.audit.weights.structure import USUAL_WEIGHTS, Model, Structure
from engine.core.files import stays_inside
from engine.core.findings import AuditLog, Finding
from engine.models import hub_cache
from engine.models.conventions import settings
from engine.models.tensors import layer_of

_CONFIG, _ADAPTER_CONFIG, _PIPELINE = "config.json", "adapter_config.json", "model_index.json"
_NEEDS_CONFIG = re.compile(
    r"(?:(?:diffusion_)?pytorch_model|tf_model|flax_model|model(?=.*\.safetensors$))"
    r"(?:\.\w+)?(?:-\d+-of-\d+)?\.(?:safetensors|bin|h5|msgpack)"
)
_ADAPTER = re.compile(r"adapter_model\.(?:safetensors|bin)")
# What transformers saves beside a config, and the configs with which other libraries load weights of the same names.
_COMPANION = re.compile(
    r"tokenizer\.(?:json|model)|(?:tokenizer|generation|\w*processor|sentence_bert|quantiz\w+)_config\.json"
)
_OTHER_CONFIG = re.compile(r"[\w-]*(?:config|params)\.(?:json|ya?ml|toml)")
_SETTINGS = ("tokenizer_config.json", "chat_template.jinja", "generation_config.json", "preprocessor_config.json")
_PIPELINE_PART = re.compile(r"text_encoder\w*|safety_checker")  # whose tokenizer, if any, is another part
_OPTIONAL_PARTS = ("safety_checker", "feature_extractor", "image_encoder")  # a pipeline can be told to go without
_REPLACE = "Get the file again from the model's source."
_FETCH = "The download was interrupted, or took only some of the files. Get the rest from the model's source."
_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARY = re.compile(r"[\w.-]*(?:tokenizer|vocab|tekken)[\w.-]*(?<!\.py)|.+\.(?:model|spm|tiktoken)")
_TOKEN_EMBEDDINGS = re.compile(r"emb|wte|shared")
_READS_BYTES = ("ByT5Tokenizer", "CanineTokenizer", "DiaTokenizer", "PerceiverTokenizer")
_BPE_MARKS = ("Ġ", "</w>")  # how byte-level BPE spells a space, and how the older kind ends a word
# Keys of the configs whose vocab_size counts codes of sounds, pictures or numbers.
_NOT_TEXT = ("conv_dim", "image_size", "chronos_config.tokenizer_class")


class CompletenessCheck:
    """It checks each model in turn, and then reports. `remote_files` are those of the download's source, if known."""

    def __init__(self, inventory: Inventory, structure: Structure, remote_files: Collection[str] = ()) -> None:
        self._inventory, self._remote_files, self._load_problems = inventory, remote_files, structure.load_problems
        self._names: dict[str, set[str]] = defaultdict(set)  # of the files that are not empty, by folder
        self._weights: dict[str, list[str]] = defaultdict(list)  # under each folder, however deep
        # Each comes with the folder that cannot be loaded because of it.
        self._lacking = [(folder_of(finding.subject), finding) for finding in structure.unjoined]
        self._models: set[str] = set()  # the folders whose config.json is a model's
        self._required: set[str] = set()  # those that a pipeline or an encoder names as its parts
        self._tensors_are_layers: dict[str, bool] = {}  # by folder, where they were read
        if not inventory.is_whole:
            return
        for name in (*(file.name for file in inventory.payload() if file.size), *inventory.unreadable):
            self._names[folder_of(name)].add(basename(name))
        # An index stands for its shards, whose absence is a failure of its own.
        weights = [
            file.name for file in inventory.payload() if kinds.may_be_weights(file) or INDEX.fullmatch(file.name)
        ]
        for name in (*weights, *kinds.unread_weights(inventory)):
            for place in places_of(name if name in inventory.unreadable else folder_of(name)):
                self._weights[place].append(name)

    def check(self, model: Model) -> None:
        folder, config = model.name, model.description.config
        self._check_tensors(model)
        if model.is_gguf or folder not in self._names:
            return
        if model.weights:
            self._tensors_are_layers[folder] = any(layer_of(tensor.name) for tensor in model.weights.tensors)
        if not config.keys().isdisjoint(("architectures", "model_type", "_diffusers_version")):
            self._models.add(folder)
        self._check_pipeline(model)
        self._check_modules(model)
        self._check_tokenizer(model)
        self._check_contents(model)

    def report(self, audit_log: AuditLog) -> list[str]:
        """Record what is lacking. Give a sentence for each reason why what is not damaged still cannot be loaded."""
        for folder in sorted(self._names):
            self._check_config(folder)
            self._check_weights(folder, audit_log)
            self._check_settings(folder, audit_log)
        load_problems = [(folder_of(finding.subject), finding) for finding in self._load_problems.findings]
        failed = {finding.subject for finding in audit_log.findings if finding.status == "failed"}
        told = failed | {finding.subject for finding in audit_log.findings if finding.status == "warning"}
        audit_log.findings[:0] = [
            *(found for _, found in self._lacking if found.subject not in told),
            *(found for _, found in load_problems if found.subject not in failed),
        ]
        of_models = [
            (folder, found) for folder, found in load_problems if folder in self._weights.keys() | self._required
        ]
        return [found.sentence for folder, found in (*self._lacking, *of_models) if not self._is_optional(folder)]

    def _lack(self, folder: str, name: str, consequence: str, next_step: str = _FETCH) -> None:
        self._fault(folder, join(folder, name), f"is missing, {consequence}", next_step)

    def _fault(self, folder: str, subject: str, fault: str, next_step: str) -> None:
        self._lacking.append((folder, Finding(subject, "warning", f"{subject} {fault}.", next_step=next_step)))

    def _check_tensors(self, model: Model) -> None:
        """Check what the weight files themselves must hold, which applies to a single file too."""
        folder = folder_of(model.config_file)
        if model.is_gguf and _gguf_lacks_tokenizer(model):
            next_step = "Convert it again from a folder that has the tokenizer's files."
            self._fault(folder, model.config_file, "holds no tokenizer, so llama.cpp cannot load it", next_step)
        elif model.is_gguf and model.source is not None and model.weights:
            for key in settings.lacking_in_gguf(model.weights.files[0].metadata):
                self._fault(folder, model.config_file, f"lacks {key}, so llama.cpp cannot load it", "Convert it again.")
        for name in missing_tensors(model.weights.tensors) if model.weights and model.source is not None else ():
            message = f"{name} is missing from {model.source or 'the weights'}, so the model cannot be loaded whole."
            self._lacking.append((folder, Finding(name, "warning", message, next_step=MISSING_TENSOR_ADVICE)))

    def _check_contents(self, model: Model) -> None:
        """Find files that parse but hold nothing to load. Only weights under transformers' names surely need them."""
        folder, names = model.name, self._names[model.name]
        if not (model.weights and any(tensor.name == "model.embed_tokens.weight" for tensor in model.weights.tensors)):
            return
        if _CONFIG in names and folder not in self._models:
            self._fault(folder, join(folder, _CONFIG), "names no model type, so the model cannot be loaded", _REPLACE)
        if "tokenizer.json" in names and not any(key.startswith("model.") for key in model.description.tokenizer):
            self._fault(folder, join(folder, "tokenizer.json"), "holds no tokenizer, so none can be loaded", _REPLACE)

    def _check_config(self, folder: str) -> None:
        names = self._names[folder]
        if any(map(_ADAPTER.fullmatch, names)) and _ADAPTER_CONFIG not in names:
            self._lack(folder, _ADAPTER_CONFIG, "so the adapter cannot be loaded")
        if _CONFIG in names or not any(map(_NEEDS_CONFIG.fullmatch, names)):
            return
        is_unlisted_download = (
            self._tensors_are_layers.get(folder)
            and not any(join(folder, name) in self._remote_files for name in names)
            and hub_cache.is_download(self._inventory.root / folder)
        )
        has_companions = any(_COMPANION.fullmatch(name) for name in names) and self._tensors_are_layers.get(
            folder, True
        )
        has_other_config = any(_OTHER_CONFIG.fullmatch(name) and not _COMPANION.fullmatch(name) for name in names)
        is_named = join(folder, _CONFIG) in self._remote_files or folder in self._required
        if is_named or ((is_unlisted_download or has_companions) and not has_other_config):
            next_step = f"{_FETCH} If the weights are all that you want, audit their file."
            self._lack(folder, _CONFIG, "so the model cannot be loaded", next_step)

    def _check_settings(self, folder: str, audit_log: AuditLog) -> None:
        if folder not in self._models or not any(map(_NEEDS_CONFIG.fullmatch, self._names[folder])):
            return
        for name in (join(folder, setting) for setting in _SETTINGS):
            if name in self._remote_files and name not in self._inventory:
                message = "It was not downloaded, so a loader would fall back on defaults that may not be the model's."
                audit_log.add(name, "warning", message, _FETCH)

    def _check_weights(self, folder: str, audit_log: AuditLog) -> None:
        is_adapter = _ADAPTER_CONFIG in self._names[folder]
        if not (is_adapter or folder in self._models) or self._weights_of(folder):
            return
        # A whole cache also holds repositories of which only the tokenizer or the config was ever wanted.
        is_in_cache = any(hub_cache.is_repository(self._inventory.root / place) for place in places_of(folder) if place)
        kind, usual = ("an adapter", "adapter_model.safetensors") if is_adapter else ("a model", USUAL_WEIGHTS)
        audit_log.add(
            join(folder, usual),
            "warning" if self._weights and (is_in_cache or self._is_optional(folder)) else "failed",
            f"It is missing: the folder has {kind}'s config, but no weights in any format.",
            "The download was interrupted, or took only the config and the tokenizer. Get the weights.",
        )

    def _weights_of(self, folder: str) -> list[str]:
        """List a folder's weights, also in a subfolder such as onnx, but not those of the parts that it names."""
        return [
            name
            for name in self._weights.get(folder, ())
            if folder_of(name) == folder or folder_of(name) not in self._required
        ]

    def _check_tokenizer(self, model: Model) -> None:
        folder, names = model.name, self._names[model.name]
        if folder in self._required and basename(folder).startswith("tokenizer"):
            places = [folder]
        elif self._reads_text(model):
            places = [*places_of(folder), join(folder, "tokenizer")]
        else:
            return
        if _lacks_merges(model, names):
            self._lack(folder, "merges.txt", "so the tokenizer in vocab.json cannot be loaded")
        elif not _needs_no_vocabulary(model) and not any(
            _holds_vocabulary(self._names.get(place, ())) for place in places
        ):
            next_step = "Get the tokenizer's files from the model's source, or copy them from its base model."
            consequence = "and no other file holds a vocabulary, so the tokenizer cannot be loaded"
            self._lack(folder, "tokenizer.json", consequence, next_step)

    def _reads_text(self, model: Model) -> bool:
        """A GGUF file holds its own tokenizer, an adapter takes its base model's, and a pipeline's is a part of it."""
        folder = model.name
        path = self._inventory.root / folder
        is_part = _PIPELINE_PART.fullmatch(path.name) or (
            folder in self._required and self._is_pipeline(folder_of(folder))
        )
        has_plain_weights = any(
            _NEEDS_CONFIG.fullmatch(basename(name)) or name.endswith(".onnx") for name in self._weights_of(folder)
        )
        return (
            folder in self._models
            and has_plain_weights
            and not is_part
            and _needs_tokenizer(model, self._names[folder])
        )

    def _is_pipeline(self, folder: str) -> bool:
        return _PIPELINE in self._names.get(folder, ())

    def _check_pipeline(self, model: Model) -> None:
        """model_index.json gives each part's library and class under the name of its folder."""
        folder = model.name
        has_own_weights = any(folder_of(name) == folder for name in self._weights.get(folder, ()))
        if not self._is_pipeline(folder) or has_own_weights:  # then it loads from that one file
            return
        for key, value in model.description.config.items():
            part = key.removeprefix("model_index.")
            is_part = isinstance(value, list) and len(value) == 2 and all(isinstance(word, str) for word in value)
            if part != key and is_part and not part.startswith("_") and part not in _OPTIONAL_PARTS:
                self._required.add(place := join(folder, part))
                if place not in self._names and place not in self._inventory:
                    self._lack(folder, part, f"so the pipeline in {_PIPELINE} cannot be loaded")

    def _check_modules(self, model: Model) -> None:
        """sentence-transformers lists its modules' folders, of which a normalising one holds nothing."""
        folder, modules = model.name, model.description.config.get("modules")
        for module in modules if isinstance(modules, list) and folder in self._weights else ():
            path, kind = (str(module.get(key)) for key in ("path", "type")) if isinstance(module, dict) else ("", "")
            if not (stays_inside(path) and kind.startswith("sentence_transformers.")):
                continue
            if not kind.endswith((".Pooling", ".Dense")) or (place := join(folder, path)) in self._inventory:
                continue
            self._required.add(place)
            consequence = "so sentence-transformers cannot load the model"
            if kind.endswith(".Dense") and place not in self._weights:
                self._lack(folder, join(path, USUAL_WEIGHTS), consequence)
            elif kind.endswith(".Pooling") and _CONFIG not in self._names.get(place, ()):
                self._lack(folder, join(path, _CONFIG), consequence)

    def _is_optional(self, folder: str) -> bool:
        """Say whether the model loads without a folder, as with an extra one inside it or another commit's snapshot."""
        for inner in places_of(folder):
            if not inner:
                break
            path, outer = self._inventory.root / inner, folder_of(inner)
            if hub_cache.is_snapshot(path):
                return hub_cache.main_snapshot(path.parents[1]) not in (None, path)
            if inner not in self._required and (outer in self._models or self._is_pipeline(outer)):
                return True
        return False


def _needs_tokenizer(model: Model, names: Collection[str]) -> bool:
    """Say whether a model reads text. `names` are the files in its folder."""
    described = model.description
    if "vocabulary size" not in described.sizes:
        return False
    if _TOKENIZER_CONFIG in names:
        return True
    if described.config.get("model_type") == "imagegpt" or any(key in described.config for key in _NOT_TEXT):
        return False
    if model.weights is None:
        return True
    _, rows = described.sizes["vocabulary size"]
    return any(
        tensor.shape[:1] == (rows,) and _TOKEN_EMBEDDINGS.search(tensor.name) for tensor in model.weights.tensors
    )


def _gguf_lacks_tokenizer(model: Model) -> bool:
    """llama.cpp needs a language model's file to name a kind of tokenizer, even if that is "none"."""
    tensors = model.weights.tensors if model.weights and model.weights.is_whole else []
    is_language_model = any(tensor.name == "token_embd.weight" for tensor in tensors)
    return is_language_model and "tokenizer.ggml.model" not in model.description.tokenizer


def _holds_vocabulary(names: Collection[str]) -> bool:
    return any(_VOCABULARY.fullmatch(name) for name in names if name != _TOKENIZER_CONFIG)


def _needs_no_vocabulary(model: Model) -> bool:
    """A tokenizer with code of its own may keep one anywhere."""
    settings = model.description.tokenizer
    return settings.get("tokenizer_class") in _READS_BYTES or any(key.startswith("auto_map") for key in settings)


def _lacks_merges(model: Model, names: Collection[str]) -> bool:
    """vocab.json is a whole tokenizer only for a model that reads characters or has a SentencePiece file beside it."""
    if "vocab.json" not in names or "merges.txt" in names or _holds_vocabulary(set(names) - {"vocab.json"}):
        return False
    return any(mark in token for token in model.description.tokens.values() for mark in _BPE_MARKS)
