"""Exports many architectures to ONNX with random weights: export.py FOLDER [NAME ...]

Needs torch, torchvision, transformers, onnx and onnxscript, and downloads nothing.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

IMAGE = (1, 3, 224, 224)
TOKENS = (1, 128)
VISION: dict[str, tuple[int, ...]] = {
    "convnext_tiny": IMAGE,
    "deeplabv3_mobilenet_v3_large": (1, 3, 512, 512),
    "googlenet": IMAGE,
    "inception_v3": (1, 3, 299, 299),
    "lraspp_mobilenet_v3_large": (1, 3, 512, 512),
    "maxvit_t": IMAGE,
    "mnasnet1_0": IMAGE,
    "r2plus1d_18": (1, 3, 8, 56, 56),
    "regnet_y_400mf": IMAGE,
    "shufflenet_v2_x1_0": IMAGE,
    "squeezenet1_1": IMAGE,
    "swin_v2_t": (1, 3, 256, 256),
    "vit_b_32": IMAGE,
}
# Two layers show every kind of layer that a deeper model has.
SMALL_TEXT = {"num_hidden_layers": 2, "vocab_size": 1000, "use_cache": False}
NARROW = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
TRANSFORMERS: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "deberta-v2": (TOKENS, SMALL_TEXT | NARROW | {"relative_attention": True}),
    "gpt2": (TOKENS, SMALL_TEXT),
    "llama": (TOKENS, SMALL_TEXT | NARROW | {"num_key_value_heads": 3, "head_dim": 64}),
    "mobilevit": ((1, 3, 256, 256), {}),
    "mpnet": (TOKENS, SMALL_TEXT),
    "poolformer": (IMAGE, {}),
    "roberta": (TOKENS, SMALL_TEXT),
    "segformer": ((1, 3, 512, 512), {}),
    "wav2vec2": ((1, 32000), {"num_hidden_layers": 2}),
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = self.inner(x)
        return next(iter(result.values())) if isinstance(result, dict) else result


def load(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    if name in VISION:
        options = {"weights_backbone": None} if "_mobilenet" in name else {}
        quick = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        return torchvision.models.get_model(name, **options, **quick), torch.randn(VISION[name])
    shape, settings = TRANSFORMERS[name]
    config = transformers.AutoConfig.for_model(name, **settings)
    example = torch.randint(1000, shape) if shape == TOKENS else torch.randn(shape)
    return transformers.AutoModel.from_config(config), example


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or [*VISION, *TRANSFORMERS]:
        torch.manual_seed(0)
        model, example = load(name)
        # Users choose either exporter, and the two write different graphs.
        how = {"opset_version": 17, "dynamo": False} if name in VISION else {"verbose": False}
        torch.onnx.export(FirstOutput(model).eval(), (example,), folder / f"{name}.onnx", **how)
        print(name, flush=True)


if __name__ == "__main__":
    main()
