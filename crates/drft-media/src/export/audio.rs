//! Selects the audio stream of clips and playback segments.

use drft_base::CancellationToken;

use crate::error::{Error, Result};
use crate::ffmpeg::{FfmpegArguments, FfmpegProcess};
use crate::video_file::VideoFile;

/// A stream is undecodable if it yields no audio in this many seconds from the start of the file.
const AUDIO_PROBE_DURATION_SECONDS: u32 = 60;

/// The audio stream to transcode.
pub(super) struct AudioSelection {
    /// `None` if the file has no decodable audio stream.
    pub stream_index: Option<u64>,
    /// Describes the substitution, if the preferred stream is undecodable.
    pub warning_message: Option<String>,
}

/// Selects the first decodable audio stream of `video`, starting with the default stream. The result is cached.
pub(super) fn select_audio_stream(
    video: &VideoFile,
    cancellation_token: &CancellationToken,
) -> Result<AudioSelection> {
    let stream_index = match video.decodable_audio_stream_index.get() {
        Some(&stream_index) => stream_index,
        None => {
            let stream_index = find_decodable_stream_index(video, cancellation_token)?;
            *video.decodable_audio_stream_index.get_or_init(|| stream_index)
        }
    };
    let displayed_path = video.path().display();
    let warning_message = match (stream_index, video.header.audio_stream_indices.first()) {
        (Some(selected_stream_index), Some(&preferred_stream_index))
            if selected_stream_index != preferred_stream_index =>
        {
            Some(format!(
                "{displayed_path}: audio stream {preferred_stream_index} cannot be decoded; using audio stream {selected_stream_index}"
            ))
        }
        (None, _) if video.header.has_audio => {
            Some(format!("{displayed_path}: no audio stream can be decoded; the output has no audio"))
        }
        _ => None,
    };
    Ok(AudioSelection { stream_index, warning_message })
}

fn find_decodable_stream_index(
    video: &VideoFile,
    cancellation_token: &CancellationToken,
) -> Result<Option<u64>> {
    let input_options = FfmpegArguments::from_options(&format!("-t {AUDIO_PROBE_DURATION_SECONDS}"));
    for &stream_index in &video.header.audio_stream_indices {
        let output_options =
            FfmpegArguments::from_options(&format!("-map 0:{stream_index} -frames:a 1 -f s16le -"));
        let process = FfmpegProcess::spawn_ffmpeg(video.path(), &input_options, &output_options)?;
        match process.collect_output(cancellation_token) {
            Ok(sample_bytes) if !sample_bytes.is_empty() => return Ok(Some(stream_index)),
            Ok(_) | Err(Error::CorruptVideo { .. } | Error::UnsupportedCodec { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
