"""Writes tests/fixtures/golden/dense/: for each case a model file, and its inputs, outputs, losses and predictions.

Computed in float64 with dropout disabled, and stored as float32.
"""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from dense import DenseConfig, DenseDrft, predict_moments, prepare_stream
from drft import generate_batch
from make_golden import MINIMAL_SETTINGS
from safetensors.torch import save_file
from torch import Tensor, nn

OUTPUT_DIRECTORY = Path(__file__).parents[2] / "tests/fixtures/golden/dense"
# 20 segments exceed the 17-segment similarity window of the span prior, so the central segments have a complete window.
SPAN_PRIOR_CONFIG = replace(DenseConfig(**MINIMAL_SETTINGS), segments=20, streams={"rgb": 5, "flow": 4})
CONFIGS_BY_CASE_NAME = {
    "outlined": SPAN_PRIOR_CONFIG,
    "no_outline": replace(SPAN_PRIOR_CONFIG, segments=12, scales=2, streams={"rgb": 5}, outline=False),
}
ROW_COUNTS_BY_STREAM = {"rgb": 23, "flow": 14}
BATCH_SIZE = 6
# The name in the golden files of each model output.
STORED_OUTPUT_NAMES = {"log_weights": "log_shares", "matches": "matches", "span_prior": "outline"}
# Patterns and replacements that convert state dict keys to the tensor names of a model file.
KEY_RENAMES = [
    (r"^span_prior\.", "outline."),
    (r"\.anchor_embedding\.", ".place."),
    (r"\.hidden_projection\.", ".voter."),
    (r"\.output_projection\.", ".vote."),
    (r"\.duration_projection\.", ".length."),
    (r"\.similarity_projections\.", ".likenesses."),
    (r"\.bias_projection\.", ".habits."),
    (r"\.query_projection\.", ".guide."),
    (r"\.boundary_projection\.", ".roles."),
    (r"\.merge_layers\.", ".merges."),
    (r"\.sentence_projection\.", ".sentence."),
    (r"\.segment_projections\.", ".segments."),
    (r"\.context_projections\.", ".contexts."),
    (r"\.word_embedding\.", ".words."),
    (r"lstm\.(\w+)_l(\d)_reverse$", r"layers.\2.reverse.\1"),
    (r"lstm\.(\w+)_l(\d)$", r"layers.\2.forward.\1"),
    (r"\.(embedding|position|place|words)\.weight$", r".\1"),
    (r"\.position$", ".embedding.position"),
    (r"\.embed\.", ".embedding.features."),
    (r"streams\.(\d+)\.projection\.0", r"projections.\1.hidden"),
    (r"streams\.(\d+)\.projection\.2", r"projections.\1.out"),
    (r"fusion\.gates", "fusion.weights.gates"),
    (r"(norm\d)\.weight", r"\1.gamma"),
    (r"(norm\d)\.bias", r"\1.beta"),
]


def collect_file_tensors(model: DenseDrft) -> dict[str, Tensor]:
    """Returns views of the weights of `model`, with the names and the layout of a model file."""
    tensors_by_name = {}
    for tensor_name, tensor in model.state_dict().items():
        is_embedding = isinstance(model.get_submodule(tensor_name.rpartition(".")[0]), nn.Embedding)
        for stream_index, stream_name in enumerate(model.streams):
            tensor_name = tensor_name.replace(f"streams.{stream_name}.", f"streams.{stream_index}.")
        for pattern, replacement in KEY_RENAMES:
            tensor_name = re.sub(pattern, replacement, tensor_name)
        if "num_batches" not in tensor_name:
            tensors_by_name[tensor_name] = tensor if is_embedding else tensor.permute(*reversed(range(tensor.dim())))
    return tensors_by_name


def create_test_model(config: DenseConfig) -> DenseDrft:
    """Returns a model with weights of standard deviation 1.3 / sqrt(fan_in), so that every layer affects the output."""
    model = DenseDrft(config)
    with torch.no_grad():
        for tensor_name, tensor in collect_file_tensors(model).items():
            if "running_var" in tensor_name:
                tensor.uniform_(0.7, 2.0)
            elif tensor.dim() == 1:
                tensor.add_(0.1 * torch.randn_like(tensor))
            elif not tensor_name.endswith(("embedding", "position", "place", "words")):
                tensor.normal_(0, 1.3 / tensor[..., 0].numel() ** 0.5)
        model.head.output_projection.weight.mul_(0.5)
        # The last proposal exceeds the clamp on boundary distances, but its weight does not dominate the softmax.
        model.head.output_projection.weight[:, 0] = torch.tensor([-0.1, 0.3, 0.2])
        model.head.anchor_embedding.weight[-1] = 15 * model.head.hidden_projection.weight.inverse()[:, 0]
    return model.double().eval()


def create_model_card(config: DenseConfig, statistics_by_stream: dict[str, Tensor]) -> dict[str, Any]:
    excluded_keys = ["vocab", "streams", "segments", "sigmoid_output", "dqa_lambda", "temperature"]
    return {
        "config": {key: value for key, value in asdict(config).items() if key not in excluded_keys} | {"head": "dense"},
        "preparation": {"segments": config.segments, "sampling": "linear", "centre": True},
        "streams": [{"name": stream_name, "dim": len(mean), "mean": mean.tolist(), "scale": scale.tolist()}
                    for stream_name, (mean, scale) in statistics_by_stream.items()],
        "vocabulary": [f"w{word_id}" for word_id in range(4, config.vocab)],
        "protocol": "clamped",
        "trained_on": [],
    }


def generate_dense_batch(config: DenseConfig, statistics_by_stream: dict[str, Tensor]) -> dict[str, Tensor]:
    batch = generate_batch(config, BATCH_SIZE, 7, is_ragged=True)
    batch["target"] = batch["target"].double()
    centers = (torch.arange(config.segments) + 0.5) / config.segments
    batch |= {
        "segment_mask": torch.ones(BATCH_SIZE, config.segments, dtype=torch.bool),
        "inside": (centers > batch["target"][:, :1]) & (centers < batch["target"][:, 1:]),
        "seconds": (8 + 60 * torch.rand(BATCH_SIZE, 1)).double(),
        "absent": (torch.rand(BATCH_SIZE, BATCH_SIZE) < 0.5) & ~torch.eye(BATCH_SIZE, dtype=torch.bool),
        "cropped": torch.arange(BATCH_SIZE)[:, None] % 3 == 0,
    }
    for stream_name, (mean, scale) in statistics_by_stream.items():
        rows = torch.randn(BATCH_SIZE, ROW_COUNTS_BY_STREAM[stream_name], len(mean)) + torch.randn(BATCH_SIZE, 1, len(mean))
        # The last video is scaled by 0.03, so that the epsilon in the segment energy affects the result.
        rows[-1] *= 0.03
        batch[f"rows.{stream_name}"] = rows.double()
        prepared_streams = [prepare_stream(video_rows, mean, scale, config.segments) for video_rows in rows.double()]
        batch[f"features.{stream_name}"], batch[f"context.{stream_name}"] = (
            torch.stack(video_tensors) for video_tensors in zip(*prepared_streams)
        )
    return batch


def convert_tensors_to_stored_dtypes(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: torch.atleast_1d(tensor.float() if tensor.is_floating_point() else tensor.int()).contiguous().clone()
            for name, tensor in tensors.items()}


@torch.no_grad()
def write_golden_case(case_name: str, config: DenseConfig) -> None:
    statistics_by_stream = {name: torch.stack([torch.randn(dim), 0.5 + torch.rand(dim)]) for name, dim in config.streams.items()}
    model = create_test_model(config)
    batch = generate_dense_batch(config, statistics_by_stream)
    outputs = model(batch)
    predictions = [predict_moments(config, outputs, example_index) for example_index in range(BATCH_SIZE)]
    tensors_by_group = {
        "batch": batch,
        "eval": {"start": outputs["proposals"][..., 0], "end": outputs["proposals"][..., 1]}
        | {stored_name: outputs[name] for name, stored_name in STORED_OUTPUT_NAMES.items() if name in outputs},
        "loss": model.compute_losses(batch, outputs),
        "answer": {name: torch.stack([prediction[name] for prediction in predictions]) for name in predictions[0]},
    }
    stored_tensors = {
        f"{group_name}.{name}": tensor for group_name, tensors in tensors_by_group.items() for name, tensor in tensors.items()
    }
    save_file(
        convert_tensors_to_stored_dtypes(stored_tensors),
        OUTPUT_DIRECTORY / f"{case_name}.safetensors",
        {"config": json.dumps(asdict(config))},
    )
    header = json.dumps({"format": 1, "content": create_model_card(config, statistics_by_stream)})
    save_file(
        convert_tensors_to_stored_dtypes(collect_file_tensors(model)), OUTPUT_DIRECTORY / f"{case_name}.model.safetensors", {"drft": header}
    )


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for case_name, config in CONFIGS_BY_CASE_NAME.items():
        torch.manual_seed(1)
        write_golden_case(case_name, config)
