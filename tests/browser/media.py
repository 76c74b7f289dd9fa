"""Synthetic videos in which each scene is one solid color."""

import subprocess
from pathlib import Path

RGB_BY_COLOR_NAME = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "white": (240, 240, 240)}
SCENE_DURATION_SECONDS = 3
VIDEO_DURATION_SECONDS = SCENE_DURATION_SECONDS * len(RGB_BY_COLOR_NAME)

DEFAULT_VIDEO_NAME = "homes/day1.mp4"
UNLABELED_VIDEO_NAME = "homes/day3.mp4"
SILENT_VIDEO_NAME = "silent.mkv"
# Browsers cannot play this container or its codecs without transcoding.
AVI_VIDEO_NAME = "old/tape.avi"
MARKUP_VIDEO_NAME = "<img src=x onerror=alert(1)>.mp4"
SCENE_COLORS_BY_VIDEO_NAME = {
    DEFAULT_VIDEO_NAME: ["red", "green", "blue", "white"],
    "homes/day2.mp4": ["green", "white", "red", "blue"],
    UNLABELED_VIDEO_NAME: ["white", "red", "blue", "green"],
    SILENT_VIDEO_NAME: ["blue", "red", "white", "green"],
    AVI_VIDEO_NAME: ["white", "blue", "green", "red"],
    MARKUP_VIDEO_NAME: ["red", "blue", "white", "green"],
}


def create_video(video_path: Path, scene_colors: list[str]) -> None:
    video_path.parent.mkdir(parents=True, exist_ok=True)
    source_filters = [
        f"color=0x{bytes(RGB_BY_COLOR_NAME[color]).hex()}:s=160x120:r=30:d={SCENE_DURATION_SECONDS}[{color}];" for color in scene_colors
    ]
    filter_graph = "".join(source_filters) + "".join(f"[{color}]" for color in scene_colors) + f"concat=n={len(scene_colors)}"
    if video_path.name != SILENT_VIDEO_NAME:
        filter_graph += f";sine=d={VIDEO_DURATION_SECONDS}"
    codec_options = ["-c:v", "mpeg4", "-c:a", "pcm_s16le"] if video_path.suffix == ".avi" else ["-c:v", "libx264"]
    command = ["ffmpeg", "-nostdin", "-v", "error", "-filter_complex", filter_graph, *codec_options, "-pix_fmt", "yuv420p", str(video_path)]
    subprocess.run(command, check=True)


def create_videos(video_directory: Path) -> None:
    for video_name, scene_colors in SCENE_COLORS_BY_VIDEO_NAME.items():
        create_video(video_directory / video_name, scene_colors)


def create_image(image_path: Path, color_name: str) -> None:
    command = ["ffmpeg", "-nostdin", "-v", "error", "-f", "lavfi", "-i", f"color={color_name}", "-frames:v", "1", str(image_path)]
    subprocess.run(command, check=True)
