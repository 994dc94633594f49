"""The weights being learned, and one step of each phase. A step depends only on the seed, its number and the state."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from engine.core.errors import AnchorscopeError
from engine.reader.artifact import Sizes
from engine.reader.backbone import Backbone
from engine.reader.prompt import Prompt
from engine.reader.rformer import Conditioner
from engine.reader.training.data import TrainingData

_RATE = 2e-4  # the paper's, at its width
_PAPER_WIDTH = 256
_MOST_WARM_RATE = 1e-3
_RELEVANCE_BATCH = 16
_WARM_PASSES = 2  # over every order of every question
_WARM_STEPS = 40, 4000  # the least and the most
_RAMP_STEPS = 8
_MAX_GRADIENT_NORM = 0.3
# A step may move a marker by about this share of a token embedding's spread, whatever the two widths are.
_MARKER_STEP = 0.25
_MARKER_START = 0.5
_MOST_AVERAGING = 0.98


@dataclass(frozen=True)
class Lesson:
    """One question as the language model is shown it."""

    row: int  # in the material
    prompt: Prompt
    target: tuple[int, ...]  # the answer, then a stop token


class Learner:
    """It learns on standardised features, on the CPU; only the language model runs on the device."""

    def __init__(self, sizes: Sizes, material: TrainingData, token_spread: float, seed: int) -> None:
        self._seed = seed
        self._reseed(0, 0)
        features = torch.from_numpy(material.features)
        self._mean = features.flatten(0, 2).mean(0)
        self._spread = features.flatten(0, 2).std(0).clamp(min=1e-3)
        self._features = (features - self._mean) / self._spread
        self._supporting = torch.from_numpy(material.supporting)
        self._learning = Conditioner(sizes).train()
        former, projection = self._learning.children()
        torch.nn.init.normal_(self._learning.llama_proj.weight, std=_MARKER_START * token_spread / sizes.width**0.5)
        torch.nn.init.zeros_(self._learning.llama_proj.bias)
        # A running average does the work of a falling rate, which would need to know when the time runs out.
        self._average = copy.deepcopy(self._learning).requires_grad_(False)
        warm_rate = min(_RATE * _PAPER_WIDTH / sizes.width, _MOST_WARM_RATE)
        self._warming = torch.optim.AdamW(former.parameters(), warm_rate, weight_decay=0)
        self._rates = (_RATE, _MARKER_STEP * token_spread / sizes.width)
        self._optimiser = torch.optim.AdamW(
            [{"params": part.parameters()} for part in (former, projection)], weight_decay=0
        )

    @property
    def warm_steps(self) -> int:
        questions, orders = self._features.shape[:2]
        return int(np.clip(_WARM_PASSES * questions * orders // _RELEVANCE_BATCH, *_WARM_STEPS))

    def warm(self, step: int) -> float:
        """Teach the R²-Former relevance alone, which needs no language model. Return the loss."""
        self._reseed(1, step)
        loss = self._relevance_loss()
        loss.backward()
        self._warming.step()
        self._learning.zero_grad()
        self._follow(step)
        return loss.item()

    def end_warming(self) -> None:
        self._learning.load_state_dict(self._average.state_dict())

    def learn(self, step: int, lessons: list[Lesson], backbone: Backbone) -> tuple[float, float]:
        """One step on the joint loss. Return its two parts: the answer's and relevance's."""
        self._reseed(2, step)
        answer_loss = 0.0
        for lesson in lessons:
            projection = self._learning(self._features[None, lesson.row, 0]).projection
            tokens = lesson.prompt.tokens + lesson.target[:-1]
            embeddings = backbone.embed(tokens, lesson.prompt.marker_positions, projection)
            [logits], _ = backbone.last_logits(embeddings, len(lesson.target), use_cache=False)
            loss = functional.cross_entropy(logits, torch.tensor(lesson.target, device=logits.device)) / len(lessons)
            loss.backward()
            answer_loss += loss.item()
        relevance_loss = self._relevance_loss([lesson.row for lesson in lessons])
        relevance_loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self._learning.parameters(), _MAX_GRADIENT_NORM).isfinite():
            raise AnchorscopeError(
                f"The gradient of step {step + 1} is not finite.", "Check the base model, or use another device."
            )
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1, (step + 1) / _RAMP_STEPS)
        self._optimiser.step()
        self._learning.zero_grad()
        self._follow(step)
        return answer_loss, relevance_loss.item()

    def finished(self) -> Conditioner:
        """The averaged weights, with the standardising folded into the input layer."""
        conditioner = copy.deepcopy(self._average).eval()
        layer = conditioner.r_former.input_layer
        layer.weight.div_(self._spread)
        layer.bias.sub_(layer.weight @ self._mean)
        return conditioner

    def state(self) -> dict[str, np.ndarray]:
        """All that the joint steps carry from one to the next."""
        tensors = {f"learning/{name}": value for name, value in self._learning.state_dict().items()}
        tensors |= {f"average/{name}": value for name, value in self._average.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in moments.items()}
        return {name: value.numpy() for name, value in tensors.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, value in state.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = torch.tensor(value)
        self._learning.load_state_dict(groups.pop("learning"))
        self._average.load_state_dict(groups.pop("average"))
        moments = {int(index): values for index, values in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _relevance_loss(self, own_rows: list[int] | None = None) -> torch.Tensor:
        """Other questions fill the batch: they cost next to nothing, and one alone would make the ranking drift."""
        questions, orders = self._features.shape[:2]
        own = torch.tensor(own_rows or [], dtype=torch.long)
        others = max(_RELEVANCE_BATCH - len(own), 0)
        rows = torch.cat([own, torch.randint(questions, [others])])
        order = torch.cat([torch.zeros_like(own), torch.randint(orders, [others])])
        logits = self._learning(self._features[rows, order]).relevance_logits
        return functional.binary_cross_entropy_with_logits(logits, self._supporting[rows, order])

    def _follow(self, step: int) -> None:
        kept = min(step / (step + 5), _MOST_AVERAGING)
        for average, weight in zip(self._average.parameters(), self._learning.parameters(), strict=True):
            average.lerp_(weight.detach(), 1 - kept)

    def _reseed(self, phase: int, step: int) -> None:
        torch.manual_seed(int(np.random.default_rng([self._seed, phase, step]).integers(2**63)))
