#!/usr/bin/env bash
# Runs the parity tests on both GPU backends, then benchmarks them and PyTorch. Requires an NVIDIA GPU, PyTorch and
# transformers. A failed command does not stop the script, but makes it exit with status 1.
# Arguments such as `--pretrained DIR` are passed to both benchmarks.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
feature_flags=(--features cuda,wgpu)
inference_cases=(infer:1 infer:32 tower:32)
benchmark_flags=(--runs 15 "$@")
exit_status=0
trap 'exit_status=1' ERR

for backend in cuda wgpu; do
  DRFT_TEST_DEVICE=$backend cargo test "${feature_flags[@]}" --no-fail-fast --test golden --test half_precision --test video \
    -- "$backend" golden:: on_every_backend
  cargo bench "${feature_flags[@]}" --bench throughput -- --device "$backend" "${benchmark_flags[@]}" "${inference_cases[@]}" train:32
done
cargo bench "${feature_flags[@]}" --bench throughput -- --device cuda --f16 "${benchmark_flags[@]}" "${inference_cases[@]}"
python3 -B benches/pytorch/bench.py --device cuda "${benchmark_flags[@]}" --cases "${inference_cases[@]}" train:32
python3 -B benches/pytorch/bench.py --device cuda --bf16 "${benchmark_flags[@]}" --cases "${inference_cases[@]}" train:32
exit $exit_status
