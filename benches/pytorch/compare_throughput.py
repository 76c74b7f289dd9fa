#!/usr/bin/env python3
"""Alternates the throughput benchmark and the PyTorch baseline, and prints the median speed ratio of each case.

Run it from the repository root, with PyTorch installed:  compare_throughput.py train:32=2.5 infer:1=2 [-- FLAGS]
FLAGS are passed to both benchmarks, except --bf16 and --compile (PyTorch only) and --int8 (drft only).
Exits with status 1 if a case's ratio is below the minimum after its "=".
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

ROUND_COUNT = 3


def measure_throughput(command: list[str]) -> dict[str, float]:
    """Runs `command`, and returns the queries per second of each case."""
    output_lines = subprocess.check_output(command, text=True).splitlines()
    results = [json.loads(line) for line in output_lines if line.startswith("{")]
    return {result["case"]: result["queries_per_s"] for result in results}


def main() -> None:
    separator_index = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    min_ratios_by_case = {}
    for argument in sys.argv[1:separator_index]:
        case_name, _, min_ratio = argument.partition("=")
        min_ratios_by_case[case_name] = float(min_ratio or 0)
    flags = sys.argv[separator_index + 1 :]
    drft_flags = [flag for flag in flags if flag not in ("--bf16", "--compile")]
    pytorch_flags = [flag for flag in flags if flag != "--int8"]
    drft_command = ["cargo", "bench", "--quiet", "--bench", "throughput", "--", *min_ratios_by_case, *drft_flags]
    pytorch_command = [sys.executable, "-B", str(Path(__file__).with_name("bench.py")), "--cases", *min_ratios_by_case, *pytorch_flags]

    round_results = [(measure_throughput(drft_command), measure_throughput(pytorch_command)) for _ in range(ROUND_COUNT)]
    ratios_by_case = {
        case_name: statistics.median(drft_result[case_name] / pytorch_result[case_name] for drft_result, pytorch_result in round_results)
        for case_name in min_ratios_by_case
    }
    for case_name, ratio in ratios_by_case.items():
        drft_throughput = statistics.median(drft_result[case_name] for drft_result, _ in round_results)
        pytorch_throughput = statistics.median(pytorch_result[case_name] for _, pytorch_result in round_results)
        print(f"{case_name} {ratio:.2f}x: drft {drft_throughput}, PyTorch {pytorch_throughput} queries per second")
    sys.exit(any(ratio < min_ratios_by_case[case_name] for case_name, ratio in ratios_by_case.items()))


if __name__ == "__main__":
    main()
