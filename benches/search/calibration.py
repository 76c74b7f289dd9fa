"""Measures `found` and the reliability of scores, through the command line.

    calibration.py DRFT ABSENT.txt LABELS.csv VIDEO_DIRECTORY [LABELS.csv VIDEO_DIRECTORY]...

Searches all directories together for every labeled sentence and every absent sentence. Then searches each video alone
for its own sentences and for an equal fraction of the absent ones.
"""

import csv
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from accuracy import Span, compute_iou, run_search

MIN_CORRECT_IOU = 0.3
MOMENTS_PER_VIDEO_SEARCH = 3
SCORE_BIN_COUNT = 5

# The labeled spans of each sentence, by video path and then by sentence.
LabelIndex = dict[str, dict[str, list[Span]]]


def read_labels(path_arguments: list[str]) -> LabelIndex:
    """Reads `path_arguments`, in which each label file is followed by the directory of its videos."""
    label_index: LabelIndex = defaultdict(lambda: defaultdict(list))
    for labels_path, video_directory in zip(path_arguments[::2], path_arguments[1::2], strict=True):
        for label in csv.DictReader(Path(labels_path).read_text().splitlines()):
            video_path = str(Path(video_directory, label["video"]))
            label_index[video_path][label["query"]].append((float(label["start"]), float(label["end"])))
    return label_index


def compute_reliability(answers: list[Any], label_index: LabelIndex) -> list[dict[str, float]]:
    """Returns the count, mean score and precision of the moments of `answers` in each score bin."""
    outcomes_by_bin: dict[int, list[tuple[float, bool]]] = defaultdict(list)
    for answer in answers:
        for moment in answer["moments"]:
            labeled_spans = label_index[moment["video"]].get(answer["query"], [])
            is_correct = any(compute_iou((moment["start"], moment["end"]), span) >= MIN_CORRECT_IOU for span in labeled_spans)
            outcomes_by_bin[min(int(SCORE_BIN_COUNT * moment["score"]), SCORE_BIN_COUNT - 1)].append((moment["score"], is_correct))
    return [{"moment_count": len(outcomes),
             "mean_score": round(statistics.fmean(score for score, _ in outcomes), 2),
             "precision": round(statistics.fmean(is_correct for _, is_correct in outcomes), 2)}
            for _, outcomes in sorted(outcomes_by_bin.items())]


def summarize_answers(answers: list[Any], absent_sentences: list[str], label_index: LabelIndex) -> dict[str, Any]:
    def compute_found_percentage(is_absent: bool) -> float:
        return round(100 * statistics.fmean(answer["found"] for answer in answers if (answer["query"] in absent_sentences) == is_absent), 1)

    return {"labeled_found": compute_found_percentage(False), "absent_found": compute_found_percentage(True),
            "reliability": compute_reliability(answers, label_index)}


def main() -> None:
    executable_path, absent_path, *path_arguments = sys.argv[1:]
    absent_sentences = Path(absent_path).read_text().splitlines()
    label_index = read_labels(path_arguments)
    labeled_sentences = [sentence for spans_by_sentence in label_index.values() for sentence in spans_by_sentence]
    library_answers = run_search(executable_path, list(label_index), labeled_sentences + absent_sentences, 1)
    print(json.dumps({"all videos": summarize_answers(library_answers, absent_sentences, label_index)}), flush=True)

    video_answers = []
    for video_index, (video_path, spans_by_sentence) in enumerate(label_index.items()):
        sentences = [*spans_by_sentence, *absent_sentences[video_index :: len(label_index)]]
        video_answers += run_search(executable_path, [video_path], sentences, MOMENTS_PER_VIDEO_SEARCH)
    print(json.dumps({"one video": summarize_answers(video_answers, absent_sentences, label_index)}))


if __name__ == "__main__":
    main()
