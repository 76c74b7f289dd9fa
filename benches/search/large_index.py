"""Generates a large synthetic index for benchmarking `drft find`. Requires numpy, safetensors and blake3.

    DRFT_CACHE=EMPTY_DIRECTORY large_index.py DRFT SOURCE_VIDEO OUTPUT_DIRECTORY FILE_COUNT DURATION_SECONDS

The files in OUTPUT_DIRECTORY are placeholders, which are never decoded. Their index rows are random blocks of consecutive
rows of SOURCE_VIDEO, with added noise.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from blake3 import blake3
from safetensors.numpy import load_file, save_file

BLOCK_ROW_COUNT = 10


def main() -> None:
    executable_path, source_video_path, output_directory = sys.argv[1:4]
    file_count = int(sys.argv[4])
    duration_seconds = int(sys.argv[5])
    subprocess.run([executable_path, "index", source_video_path], check=True)
    [model_listing] = json.loads(subprocess.check_output([executable_path, "index", "--list", "--json"]))["models"]
    index_directory = Path(model_listing["folder"])
    rng = np.random.default_rng(0)
    source_entry = load_file(next(index_directory.glob("*.safetensors")))
    noise = rng.integers(-3, 4, (2 * duration_seconds, source_entry["vectors"].shape[1]), dtype="i2")
    header = {"drft.index": json.dumps({"duration": duration_seconds, "damage": []})}
    for file_index in range(file_count):
        placeholder_bytes = f"placeholder {file_index}".encode()
        placeholder_path = Path(output_directory, f"{file_index // 100}/{file_index}.mp4")
        placeholder_path.parent.mkdir(parents=True, exist_ok=True)
        placeholder_path.write_bytes(placeholder_bytes)
        block_start_indices = rng.integers(0, len(source_entry["ends"]) - BLOCK_ROW_COUNT,
                                           (duration_seconds // BLOCK_ROW_COUNT + 1, 1))
        row_indices = (block_start_indices + np.arange(BLOCK_ROW_COUNT)).ravel()[:duration_seconds]
        entry = {column_name: column[row_indices] for column_name, column in source_entry.items()}
        entry_noise = noise[rng.integers(duration_seconds) :][:duration_seconds]
        entry["vectors"] = (entry["vectors"] + entry_noise).clip(-127, 127).astype("i1")
        entry["ends"] = np.arange(1.0, duration_seconds + 1)[:, None]
        save_file(entry, index_directory / f"{blake3(placeholder_bytes).hexdigest()}.safetensors", header)
    subprocess.run([executable_path, "index", output_directory], check=True)


if __name__ == "__main__":
    main()
