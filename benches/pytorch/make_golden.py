"""Writes tests/fixtures/golden/<case>.safetensors: models of width 8 with their inputs, outputs, losses and gradients.

Computed in float64 with dropout disabled, and stored as float32. The config is JSON in the file's metadata.
"""

import copy
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from drft import Config, Drft, generate_batch
from safetensors.torch import save_file

BASE_SETTINGS: dict[str, Any] = {
    "vocab": 20, "width": 8, "word_dim": 6, "segments": 40, "co_heads": 4, "global_heads": 2, "dropout": 0.0, "co_dropout": 0.0,
}
CONFIGS_BY_CASE_NAME = {
    "three_streams": Config(**BASE_SETTINGS, streams={"rgb": 12, "flow": 10, "depth": 7}),
    "two_streams": replace(Config(**BASE_SETTINGS), segments=21, global_heads=1, streams={"rgb": 12, "flow": 10}, phrases=5,
                           global_blocks=1, sigmoid_output=True, dqa_lambda=0.2),
    "one_stream": Config(**BASE_SETTINGS, streams={"rgb": 12}),
}
MINIMAL_SETTINGS: dict[str, Any] = BASE_SETTINGS | {
    "segments": 12, "phrases": 2, "kernel": 3, "global_blocks": 1, "streams": {"rgb": 5, "flow": 4, "depth": 3},
}
ABLATION_CONFIGS_BY_CASE_NAME = {
    "averaged": Config(**MINIMAL_SETTINGS, co_attention=False, learned_weights=False),
    "no_co_attention": Config(**MINIMAL_SETTINGS, co_attention=False),
    "unshared_anchor": Config(**MINIMAL_SETTINGS, shared_anchor=False),
    "equal_weights": Config(**MINIMAL_SETTINGS, learned_weights=False),
    "flow_anchor": replace(Config(**MINIMAL_SETTINGS), streams={"flow": 4, "rgb": 5, "depth": 3}),
}


def create_test_model(config: Config) -> Drft:
    """Returns a model with positive spans and weights of standard deviation 1.3 / sqrt(fan_in), so that every layer affects the output."""
    model = Drft(config)
    with torch.no_grad():
        for tensor_name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight.add_(0.1 * torch.randn_like(weight))
            elif "embedding" not in tensor_name and "position" not in tensor_name:
                weight.normal_(0, 1.3 / weight[0].numel() ** 0.5)
        for tensor_name, buffer in model.named_buffers():
            if "running_mean" in tensor_name:
                buffer.normal_(0, 0.3)
            elif "running_var" in tensor_name:
                buffer.uniform_(0.7, 2.0)
        model.regressor.span.weight.mul_(0.1)
        model.regressor.span.bias.copy_(torch.tensor([0.4, 0.7]))
    return model.double()


def compute_golden_tensors(config: Config) -> dict[str, torch.Tensor]:
    model = create_test_model(config)
    batch = generate_batch(config, 6, 7, is_ragged=True)
    batch |= {"category": torch.tensor([0, 0, 0, 1, 2, -1]), "video": torch.tensor([0, 0, 1, 2, 3, 4])}
    batch = {tensor_name: tensor.double() if tensor.is_floating_point() else tensor for tensor_name, tensor in batch.items()}
    tensors_by_group = {"weight": copy.deepcopy(model.state_dict()), "batch": batch, "eval": model.eval()(batch)}
    optimizer = torch.optim.Adam(model.train().parameters(), 4e-4)
    total_losses = []
    for step_index in range(5):
        outputs = model(batch)
        losses = model.compute_losses(batch, outputs)
        optimizer.zero_grad()
        losses["total"].backward()
        if step_index == 0:
            tensors_by_group |= {"train": outputs, "loss": losses, "buffer": copy.deepcopy(dict(model.named_buffers())),
                       "grad": {tensor_name: weight.grad.clone() for tensor_name, weight in model.named_parameters()}}
        optimizer.step()
        total_losses.append(losses["total"])
    weight_change = model.text.lstm.weight_hh_l0 - tensors_by_group["weight"]["text.lstm.weight_hh_l0"]
    tensors_by_group["adam"] = {"totals": torch.stack(total_losses), "moved": weight_change}
    return {
        f"{group_name}.{tensor_name}": torch.atleast_1d(tensor.detach().float() if tensor.is_floating_point() else tensor.int())
        .contiguous()
        .clone()
        for group_name, tensors in tensors_by_group.items()
        for tensor_name, tensor in tensors.items()
        if "num_batches" not in tensor_name
    }


if __name__ == "__main__":
    for case_name, config in (CONFIGS_BY_CASE_NAME | ABLATION_CONFIGS_BY_CASE_NAME).items():
        torch.manual_seed(1)
        output_path = Path(__file__).parents[2] / "tests/fixtures/golden" / f"{case_name}.safetensors"
        tensors = {tensor_name: tensor for tensor_name, tensor in compute_golden_tensors(config).items()
                   if case_name in CONFIGS_BY_CASE_NAME or tensor_name.startswith(("weight.", "batch.", "eval."))}
        save_file(tensors, output_path, {"config": json.dumps(asdict(config))})
