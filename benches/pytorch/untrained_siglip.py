"""Writes a base-size SigLIP checkpoint with random weights, for benchmarking without access to the Hugging Face hub.

    python untrained_siglip.py OUTPUT_DIRECTORY
"""

import shutil
import sys
from pathlib import Path

import torch
from transformers import SiglipConfig, SiglipModel

TOKENIZER_DIRECTORY = Path(__file__).parents[2] / "crates/drft-video/tests/fixtures/siglip/tiny"

torch.manual_seed(0)
SiglipModel(SiglipConfig()).save_pretrained(sys.argv[1])
for file_name in ("tokenizer.json", "tokenizer_config.json"):
    shutil.copy(TOKENIZER_DIRECTORY / file_name, sys.argv[1])
