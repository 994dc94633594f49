"""Whether a model's folder holds what loading it needs: weights, a config, a tokenizer, and the parts that it names.

Only a folder that claims to be a model is held to this, by its config, its tokenizer or the names of its weights.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from posixpath import basename

from engine.audit import hub_cache
from engine.audit.inventory import Inventory, folder_of, join, places_of
from engine.audit.weights import kinds, layers, tokenizer
from engine.audit.weights.kinds import INDEX
from engine.audit.weights.structure import USUAL_WEIGHTS, Model, Structure
from engine.core.files import stays_inside
from engine.core.findings import AuditLog, Finding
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


class Parts:
    """Give it each model in turn, then have it report. `offered` are the files of the download's source, if known."""

    def __init__(self, inventory: Inventory, structure: Structure, offered: Collection[str] = ()) -> None:
        self._inventory, self._offered, self._hindrances = inventory, offered, structure.hindrances
        self._names: dict[str, set[str]] = defaultdict(set)  # of the files that are not empty, by folder
        self._weights: dict[str, list[str]] = defaultdict(list)  # under each folder, however deep
        self._lacking: list[tuple[str, Finding]] = []  # each with the folder that cannot be loaded without it
        self._models: set[str] = set()  # the folders whose config.json is a model's
        self._required: set[str] = set()  # those that a pipeline or an encoder names as its parts
        self._tensors_are_layers: dict[str, bool] = {}  # by folder, where they were read
        if not inventory.is_whole:
            return
        for name in (*(file.name for file in inventory.payload() if file.size), *inventory.obstacles):
            self._names[folder_of(name)].add(basename(name))
        # An index stands for its shards, whose absence is a failure of its own.
        weights = [
            file.name for file in inventory.payload() if kinds.may_be_weights(file) or INDEX.fullmatch(file.name)
        ]
        for name in (*weights, *kinds.unread_weights(inventory)):
            for place in places_of(name if name in inventory.obstacles else folder_of(name)):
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
        """The result says, in a sentence each, why what is not damaged still cannot be loaded."""
        for folder in sorted(self._names):
            self._check_config(folder)
            self._check_weights(folder, audit_log)
            self._check_settings(folder, audit_log)
        hindrances = [(folder_of(finding.subject), finding) for finding in self._hindrances.findings]
        failed = {finding.subject for finding in audit_log.findings if finding.status == "failed"}
        told = failed | {finding.subject for finding in audit_log.findings if finding.status == "warning"}
        audit_log.findings[:0] = [
            *(found for _, found in self._lacking if found.subject not in told),
            *(found for _, found in hindrances if found.subject not in failed),
        ]
        of_models = [(folder, found) for folder, found in hindrances if folder in self._weights.keys() | self._required]
        return [found.sentence for folder, found in (*self._lacking, *of_models) if not self._is_spare(folder)]

    def _lack(self, folder: str, name: str, consequence: str, next_step: str = _FETCH) -> None:
        self._fault(folder, join(folder, name), f"is missing, {consequence}", next_step)

    def _fault(self, folder: str, subject: str, fault: str, next_step: str) -> None:
        self._lacking.append((folder, Finding(subject, "warning", f"{subject} {fault}.", next_step=next_step)))

    def _check_tensors(self, model: Model) -> None:
        """This holds for a single file too."""
        folder = folder_of(model.config_file)
        if model.is_gguf and tokenizer.is_absent_from_gguf(model):
            next_step = "Convert it again from a folder that has the tokenizer's files."
            self._fault(folder, model.config_file, "holds no tokenizer, so llama.cpp cannot load it", next_step)
        elif model.is_gguf and model.source is not None and model.weights:
            for key in settings.lacking_in_gguf(model.weights.files[0].metadata):
                self._fault(folder, model.config_file, f"lacks {key}, so llama.cpp cannot load it", "Convert it again.")
        for name in layers.lost(model.weights.tensors) if model.weights and model.source is not None else ():
            message = f"{name} is missing from {model.source or 'the weights'}, so the model cannot be loaded whole."
            self._lacking.append((folder, Finding(name, "warning", message, next_step=layers.NEXT_STEP)))

    def _check_contents(self, model: Model) -> None:
        """Files that parse, but hold nothing to load. Only weights under transformers' names surely need them."""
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
            and not any(join(folder, name) in self._offered for name in names)
            and hub_cache.is_download(self._inventory.root / folder)
        )
        has_companions = any(_COMPANION.fullmatch(name) for name in names) and self._tensors_are_layers.get(
            folder, True
        )
        has_other_config = any(_OTHER_CONFIG.fullmatch(name) and not _COMPANION.fullmatch(name) for name in names)
        is_named = join(folder, _CONFIG) in self._offered or folder in self._required
        if is_named or ((is_unlisted_download or has_companions) and not has_other_config):
            next_step = f"{_FETCH} If the weights are all that you want, audit their file."
            self._lack(folder, _CONFIG, "so the model cannot be loaded", next_step)

    def _check_settings(self, folder: str, audit_log: AuditLog) -> None:
        if folder not in self._models or not any(map(_NEEDS_CONFIG.fullmatch, self._names[folder])):
            return
        for name in (join(folder, setting) for setting in _SETTINGS):
            if name in self._offered and name not in self._inventory:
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
            "warning" if self._weights and (is_in_cache or self._is_spare(folder)) else "failed",
            f"It is missing: the folder has {kind}'s config, but no weights in any format.",
            "The download was interrupted, or took only the config and the tokenizer. Get the weights.",
        )

    def _weights_of(self, folder: str) -> list[str]:
        """Its own, and those in a subfolder such as onnx, but not those of the parts that it names."""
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
        if tokenizer.lacks_merges(model, names):
            self._lack(folder, "merges.txt", "so the tokenizer in vocab.json cannot be loaded")
        elif not tokenizer.needs_no_vocabulary(model) and not any(
            tokenizer.holds_vocabulary(self._names.get(place, ())) for place in places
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
            and tokenizer.is_needed(model, self._names[folder])
        )

    def _is_pipeline(self, folder: str) -> bool:
        return _PIPELINE in self._names.get(folder, ())

    def _check_pipeline(self, model: Model) -> None:
        """model_index.json gives each part's library and class under the name of its folder."""
        folder = model.name
        if not self._is_pipeline(folder) or self._has_own_weights(folder):  # then it loads from that one file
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

    def _has_own_weights(self, folder: str) -> bool:
        return any(folder_of(name) == folder for name in self._weights.get(folder, ()))

    def _is_spare(self, folder: str) -> bool:
        """Whether what is audited loads without it: an extra in a model's folder, or another commit's snapshot."""
        for inner in places_of(folder):
            if not inner:
                break
            path, outer = self._inventory.root / inner, folder_of(inner)
            if hub_cache.is_snapshot(path):
                return hub_cache.main_snapshot(path.parents[1]) not in (None, path)
            if inner not in self._required and (outer in self._models or self._is_pipeline(outer)):
                return True
        return False
