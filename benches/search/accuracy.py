"""Evaluates the pretrained search on a label file, through the command line.

    accuracy.py DRFT LABELS.csv VIDEO_DIRECTORY

`drft eval` runs each query on its own video. This script also runs it on the entire directory (corpus retrieval), and on
a different video (as a negative).
"""

import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Label = dict[str, str]
Span = tuple[float, float]


def run_search(executable_path: str, search_paths: list[str], sentences: list[str], moment_count: int) -> list[Any]:
    """Returns an answer with up to `moment_count` moments in `search_paths` for each of `sentences`."""
    command = [executable_path, "find", *search_paths, "--json", "--top", str(moment_count)]
    command += [f"--query={sentence}" for sentence in sentences]
    return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


def run_queries(executable_path: str, search_path: Path, labels: list[Label]) -> list[Any]:
    """Returns the top-1 answer in `search_path` for the query of each of `labels`."""
    return run_search(executable_path, [str(search_path)], [label["query"] for label in labels], 1)


def compute_iou(left_span: Span, right_span: Span) -> float:
    intersection = max(0.0, min(left_span[1], right_span[1]) - max(left_span[0], right_span[0]))
    return intersection / (max(left_span[1], right_span[1]) - min(left_span[0], right_span[0]))


def is_true_positive(label: Label, moment: dict[str, Any]) -> bool:
    """Returns whether `moment` is in the video of `label`, with an IoU of at least 0.5."""
    iou = compute_iou((float(label["start"]), float(label["end"])), (moment["start"], moment["end"]))
    return Path(moment["video"]).name == label["video"] and iou >= 0.5


def compute_percentage(outcomes: list[bool]) -> float:
    return round(100 * sum(outcomes) / len(outcomes), 1)


def compute_auc(positive_answers: list[Any], negative_answers: list[Any]) -> float:
    """Returns the probability that a top score in `positive_answers` exceeds one in `negative_answers`. A tie counts as 0.5."""
    score_pairs = [(positive_answer["moments"][0]["score"], negative_answer["moments"][0]["score"])
             for positive_answer in positive_answers for negative_answer in negative_answers]
    concordant_pair_count = sum((positive_score > negative_score) + (positive_score == negative_score) / 2
                                for positive_score, negative_score in score_pairs)
    return round(concordant_pair_count / len(score_pairs), 3)


def main() -> None:
    executable_path = sys.argv[1]
    labels_path = Path(sys.argv[2])
    video_directory = Path(sys.argv[3])
    labels = list(csv.DictReader(labels_path.read_text().splitlines()))
    video_names = sorted({label["video"] for label in labels})
    corpus_answers = run_queries(executable_path, video_directory, labels)
    positive_answers = []
    negative_answers = []
    for video_name, next_video_name in zip(video_names, video_names[1:] + video_names[:1]):
        video_path = video_directory / video_name
        positive_answers += run_queries(executable_path, video_path, [label for label in labels if label["video"] == video_name])
        negative_answers += run_queries(executable_path, video_path, [label for label in labels if label["video"] == next_video_name])
    corpus_true_positives = [is_true_positive(label, answer["moments"][0]) for label, answer in zip(labels, corpus_answers)]
    scores = {
        "miou": json.loads(subprocess.check_output([executable_path, "eval", labels_path, "--json"]))["miou"],
        "r1@0.5 across all videos": compute_percentage(corpus_true_positives),
        "auc": compute_auc(positive_answers, negative_answers),
        "true-positive rate": compute_percentage([answer["found"] for answer in positive_answers]),
        "true-negative rate": compute_percentage([not answer["found"] for answer in negative_answers]),
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
