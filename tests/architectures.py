"""Tiny configs of every kind of architecture."""

import transformers

from tests.builders import LLAMA

VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
CONFIGS = {
    "dense": lambda: transformers.LlamaConfig(**LLAMA),
    "soft cap": lambda: transformers.Gemma2Config(**LLAMA, head_dim=16, final_logit_softcapping=3.0, sliding_window=8),
    "scale": lambda: transformers.CohereConfig(**LLAMA, logit_scale=0.3),
    "divisor": lambda: transformers.GraniteConfig(**LLAMA, logits_scaling=3.0),
    "bias": lambda: transformers.PhiConfig(**LLAMA),
    "experts": lambda: transformers.MixtralConfig(**LLAMA, **EXPERTS),
    "transposed experts": lambda: transformers.GptOssConfig(**LLAMA, **EXPERTS, head_dim=16),
    "hybrid attention": lambda: transformers.Qwen3_5TextConfig(**LLAMA, **HYBRID),
    "state space": lambda: transformers.MambaConfig(vocab_size=384, hidden_size=64, num_hidden_layers=2, state_size=4),
    "vision": lambda: transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**VISION),
        text_config=transformers.LlamaConfig(**LLAMA),
        image_token_index=383,
    ),
}


def auto_class(kind):
    return transformers.AutoModelForImageTextToText if kind == "vision" else transformers.AutoModelForCausalLM
