"""Exports a language model with its cache: export.py HUGGING_FACE_NAME OUT.onnx

It takes the new tokens and the cache, and gives the next token's logits and the longer cache.
"""

import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class NextToken(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        every = torch.arange(past[0].shape[2] + tokens.shape[1])
        new = torch.arange(tokens.shape[1]) + past[0].shape[2]
        hidden = torch.where(every > new[:, None], torch.finfo().min, 0)
        result = self.model(
            tokens,
            attention_mask=hidden[None, None],
            position_ids=new[None],
            past_key_values=DynamicCache(zip(past[::2], past[1::2], strict=True)),
            logits_to_keep=1,
        )
        return [result.logits, *cache_of(result)]


def cache_of(result: Any) -> list[torch.Tensor]:
    return [part for layer in result.past_key_values.layers for part in (layer.keys, layer.values)]


if __name__ == "__main__":
    with torch.no_grad():
        step = NextToken(sys.argv[1]).eval()
        past = cache_of(step.model(torch.arange(4)[None]))
        torch.onnx.export(
            step,
            (torch.arange(7)[None], past),
            sys.argv[2],
            input_names=["tokens", *(f"past.{number}" for number in range(len(past)))],
            output_names=["logits", *(f"present.{number}" for number in range(len(past)))],
            dynamic_shapes=({1: "new"}, [{2: "past"} for _ in past]),
            verbose=False,
        )
