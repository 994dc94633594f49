"""A stand-in for vLLM that follows its protocol and its limits, and can be made to fail."""

import json
import sys
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler

import torch
import transformers

from tests.mock_hub import serving

DROP = "drop"  # close the connection with no reply
CUT = "cut"  # close it half-way through the reply


@cache
def _loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


def error(status, message):
    return status, {"error": {"message": message, "type": "Error", "param": None, "code": status}}


class Vllm:
    """`models` maps names to folders. The first is the base, and those of other folders are listed as its adapters."""

    def __init__(self, max_model_len=1024, max_logprobs=20, **models):
        self.models, self.max_model_len, self.max_logprobs = models, max_model_len, max_logprobs
        self.scored = []  # the model of each request to score, failed ones included
        self.faults = {}  # by that request's number: DROP, CUT, or a status and a Retry-After
        self.fails_from = sys.maxsize  # from this request on, it answers 503

    def __enter__(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                fault = server.fault_for(body) if self.path == "/v1/completions" else None
                if fault == DROP:
                    return
                status, retry_after = fault if isinstance(fault, tuple) else (None, None)
                status, value = error(status, "Busy") if status else server.reply(self.path, body)
                data = json.dumps(value).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(data)))
                    if retry_after:
                        self.send_header("Retry-After", retry_after)
                    self.end_headers()
                    self.wfile.write(data[: len(data) // 2] if fault == CUT else data)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._serving = serving(Handler)
        self.address = self._serving.__enter__()
        return self

    def __exit__(self, *raised):
        return self._serving.__exit__(*raised)

    def fault_for(self, body):
        number = len(self.scored)
        self.scored.append(body.get("model"))
        return (503, None) if number >= self.fails_from else self.faults.get(number)

    def reply(self, path, body):
        base, base_folder = next(iter(self.models.items()))
        if path == "/v1/models":
            cards = [
                {"id": name, "object": "model", "owned_by": "vllm", "root": str(folder)}
                | {"parent": None if folder == base_folder else base}
                | {"max_model_len": self.max_model_len if folder == base_folder else None}
                for name, folder in self.models.items()
            ]
            return 200, {"object": "list", "data": cards}
        if path not in ("/v1/completions", "/tokenize", "/detokenize"):
            return 404, {"detail": "Not Found"}
        if (name := body.get("model") or base) not in self.models:
            return error(404, f"The model `{name}` does not exist.")
        model, tokenizer = _loaded(self.models[name])
        if path == "/tokenize":
            tokens = tokenizer.encode(body["prompt"], add_special_tokens=body.get("add_special_tokens", True))
            return 200, {"count": len(tokens), "max_model_len": self.max_model_len, "tokens": tokens}
        if path == "/detokenize":
            return 200, {"prompt": tokenizer.decode(body["tokens"])}
        return self._score(model, body["prompt"], body["prompt_logprobs"], body["max_tokens"])

    def _score(self, model, prompt, top_k, max_tokens):
        if top_k > self.max_logprobs:
            allowed = f"which is greater than max allowed: {self.max_logprobs}"
            return error(400, f"Requested prompt logprobs of {top_k}, {allowed}")
        if len(prompt) + max_tokens > self.max_model_len:
            return error(400, f"This model's maximum context length is {self.max_model_len} tokens.")
        with torch.no_grad():
            logprobs = model(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
        rows = [  # the true next token is always listed
            {str(token): {"logprob": row[token].item()} for token in (actual, *row.topk(top_k).indices.tolist())}
            for row, actual in zip(logprobs, prompt[1:], strict=True)
        ]
        return 200, {"choices": [{"index": 0, "text": "", "prompt_logprobs": [None, *rows]}]}
