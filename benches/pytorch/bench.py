"""Benchmarks the PyTorch baseline on the paper's model. Prints one JSON line for each case, with the median of --runs.

    python bench.py --cases train:32 infer:1 infer:32 [--preset activitynet] [--streams 1] [--rows 40] [--bf16] [--compile]

The case tower:32 embeds 32 images with the SigLIP checkpoint of --pretrained, and requires transformers.
"""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from drft import ACTIVITYNET_PRESET, Config, Drft, generate_batch

SMALL_PRESET = {"width": 64, "word_dim": 64, "segments": 32, "sigmoid_output": True}
SETTINGS_BY_PRESET: dict[str, dict[str, Any]] = {"charades": {}, "activitynet": ACTIVITYNET_PRESET, "small": SMALL_PRESET}


def compile_model_if_requested(arguments: argparse.Namespace, model: torch.nn.Module) -> Any:
    return torch.compile(model, mode=arguments.compile) if arguments.compile else model


def create_tower_step(arguments: argparse.Namespace, batch_size: int) -> Callable[[], None]:
    from transformers import SiglipVisionModel

    dtype = torch.bfloat16 if arguments.bf16 else torch.float32
    model = SiglipVisionModel.from_pretrained(arguments.pretrained, dtype=dtype).to(arguments.device).eval()
    image_size = model.config.image_size
    run_model = compile_model_if_requested(arguments, model)
    images = torch.randint(256, (batch_size, image_size, image_size, 3), dtype=torch.uint8)

    @torch.no_grad()
    def run_step() -> None:
        pixels = images.to(arguments.device).permute(0, 3, 1, 2).to(dtype) / 127.5 - 1
        run_model(pixel_values=pixels).pooler_output.cpu()

    return run_step


def create_benchmark_step(arguments: argparse.Namespace, mode: str, batch_size: int) -> Callable[[], None]:
    if mode == "tower":
        return create_tower_step(arguments, batch_size)
    config = Config(**SETTINGS_BY_PRESET[arguments.preset])
    config.streams = dict(list(config.streams.items())[: arguments.stream_count])
    model = Drft(config).to(arguments.device).train(mode == "train")
    word_count = 25 if arguments.preset == "activitynet" else 10
    batch = {tensor_name: tensor.to(arguments.device) for tensor_name, tensor in generate_batch(config, batch_size, word_count).items()}
    if arguments.row_count:
        batch["segment_mask"][:, arguments.row_count :] = False
        batch["inside"] = batch["segment_mask"]
    optimizer = torch.optim.Adam(model.parameters(), 4e-4, fused=True)
    run_model = compile_model_if_requested(arguments, model)

    def run_step() -> None:
        with torch.set_grad_enabled(mode == "train"), torch.autocast(arguments.device, torch.bfloat16, arguments.bf16):
            outputs = run_model(batch)
            scalar_output = model.compute_losses(batch, outputs)["total"] if mode == "train" else outputs["span"].sum()
        if mode == "train":
            optimizer.zero_grad()
            scalar_output.backward()
            optimizer.step()
        scalar_output.item()

    return run_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["train:32", "infer:1", "infer:32"], help="mode:batch")
    parser.add_argument("--preset", choices=SETTINGS_BY_PRESET, default="charades")
    parser.add_argument("--streams", dest="stream_count", type=int, default=3)
    parser.add_argument("--rows", dest="row_count", type=int, help="number of segments in each video that are not padding")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", nargs="?", const="default", help="torch.compile mode; reduce-overhead enables CUDA graphs")
    parser.add_argument("--pretrained", default="google/siglip2-base-patch16-224")
    parser.add_argument("--runs", dest="run_count", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_float32_matmul_precision("high" if arguments.device == "cuda" else "highest")
    for case_specification in arguments.cases:
        mode, batch_size = case_specification.split(":")
        run_step = create_benchmark_step(arguments, mode, int(batch_size))
        durations_seconds = []
        for _ in range(arguments.run_count + 1):
            start_time = time.perf_counter()
            run_step()
            durations_seconds.append(time.perf_counter() - start_time)
        median_seconds = statistics.median(durations_seconds[1:])
        peak_rss_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps({"case": case_specification, "seconds": round(median_seconds, 4),
                          "first_seconds": round(durations_seconds[0], 3),
                          "queries_per_s": round(int(batch_size) / median_seconds, 2), "process_peak_mb": peak_rss_megabytes}), flush=True)


if __name__ == "__main__":
    main()
