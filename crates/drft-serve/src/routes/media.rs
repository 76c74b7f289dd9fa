//! Request handlers for video metadata, playback segments, thumbnails and clips.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use drft_base::{CancellationToken, FileSignature};
use drft_media::VideoFile;
use serde::Deserialize;
use serde_json::{Value, json};

use super::attachment::build_attachment_response;
use super::state::AppState;
use super::validation::clamp_span;
use crate::api_error::{ApiError, ApiResult};
use crate::catalog::compute_video_id;
use crate::limiter::BlockingTaskLimiter;

const MAX_CLIP_DURATION_SECONDS: f64 = 600.0;

#[derive(Deserialize)]
pub struct MediaParams {
    #[serde(rename = "id")]
    video_id: String,
    #[serde(default, rename = "index")]
    segment_index: u32,
    #[serde(default, rename = "time")]
    thumbnail_time: f64,
    #[serde(default, rename = "start")]
    start_time: f64,
    #[serde(default, rename = "end")]
    end_time: f64,
}

/// Returns a cache key for `video_id` that changes when its file does.
fn build_cache_key(app_state: &AppState, video_id: &str) -> ApiResult<String> {
    let video_path = app_state.get_video_path(video_id)?;
    let file_signature = FileSignature::from_path(video_path)
        .map_err(|error| ApiError::from_internal_error(format!("{}: {error}", video_path.display())))?;
    Ok(format!("{video_id} {file_signature:?}"))
}

/// Opens `video_id` and runs `task` on it under `limiter`.
async fn run_video_task<T: Send + 'static>(
    app_state: &Arc<AppState>,
    limiter: &BlockingTaskLimiter,
    video_id: String,
    task: impl FnOnce(&VideoFile, &CancellationToken) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let app_state = app_state.clone();
    let open_video_and_run_task = move |cancellation_token: &CancellationToken| -> ApiResult<T> {
        let video_path = app_state.get_indexed_video(&video_id)?.path;
        let library = app_state.engine.get_library()?;
        let cache_key = build_cache_key(&app_state, &video_id)?;
        let video_file = app_state
            .video_file_cache
            .get_or_insert_with(&cache_key, || library.open_video(video_path).map(Arc::new))?;
        task(&video_file, cancellation_token)
    };
    limiter.run_task(open_video_and_run_task).await
}

pub async fn list_videos(State(app_state): State<Arc<AppState>>) -> Json<Value> {
    let mut video_entries = Vec::new();
    for (video_path, duration_seconds) in
        app_state.engine.get_library().map(|library| library.list_video_durations()).unwrap_or_default()
    {
        let video_name = app_state.engine.catalog.format_video_name(&video_path);
        video_entries.push(
            json!({"id": compute_video_id(&video_path), "name": video_name, "duration": duration_seconds}),
        );
    }
    Json(video_entries.into())
}

/// Returns the metadata that the player needs in order to request segments.
pub async fn get_video_metadata(
    State(app_state): State<Arc<AppState>>,
    Query(MediaParams { video_id, .. }): Query<MediaParams>,
) -> ApiResult<Json<Value>> {
    let video_name = app_state.engine.catalog.format_video_name(app_state.get_video_path(&video_id)?);
    let segment_plan = run_video_task(
        &app_state,
        &app_state.segment_limiter,
        video_id.clone(),
        |video_file, cancellation_token| Ok(video_file.plan_segments(cancellation_token)?),
    )
    .await?;
    Ok(Json(json!({
        "id": video_id,
        "name": video_name,
        "duration": segment_plan.duration,
        "rate": segment_plan.frame_rate,
        "segment_seconds": segment_plan.segment_duration_seconds,
        "mime": segment_plan.mime_type,
        "warnings": segment_plan.warnings,
    })))
}

pub async fn get_segment(
    State(app_state): State<Arc<AppState>>,
    Query(MediaParams { video_id, segment_index, .. }): Query<MediaParams>,
) -> ApiResult<Response> {
    let cache_key = format!("{} segment {segment_index}", build_cache_key(&app_state, &video_id)?);
    let segment_future = run_video_task(
        &app_state,
        &app_state.segment_limiter,
        video_id,
        move |video_file, cancellation_token| {
            Ok(video_file.encode_segment(segment_index, cancellation_token)?)
        },
    );
    let segment_bytes = app_state.encoded_media_cache.get_or_insert_async(&cache_key, segment_future).await?;
    Ok(([(CONTENT_TYPE, "video/mp4")], segment_bytes).into_response())
}

pub async fn get_thumbnail(
    State(app_state): State<Arc<AppState>>,
    Query(MediaParams { video_id, thumbnail_time, .. }): Query<MediaParams>,
) -> ApiResult<Response> {
    let library = app_state.engine.get_library()?;
    let video_path = app_state.get_indexed_video(&video_id)?.path.to_owned();
    let cache_key = format!("{} thumbnail {thumbnail_time}", build_cache_key(&app_state, &video_id)?);
    let thumbnail_future = app_state.thumbnail_limiter.run_task(move |cancellation_token| {
        Ok(library.thumbnail(&video_path, thumbnail_time, cancellation_token)?)
    });
    let jpeg_bytes = app_state.encoded_media_cache.get_or_insert_async(&cache_key, thumbnail_future).await?;
    Ok(([(CONTENT_TYPE, "image/jpeg")], jpeg_bytes).into_response())
}

/// Encodes a clip and returns it as an attachment. Concurrent requests wait for `clip_limiter` in arrival order.
pub async fn get_clip(
    State(app_state): State<Arc<AppState>>,
    Query(MediaParams { video_id, start_time, end_time, .. }): Query<MediaParams>,
) -> ApiResult<Response> {
    let span = clamp_span(start_time, end_time, app_state.get_indexed_video(&video_id)?.duration_seconds)?;
    if span.length() > MAX_CLIP_DURATION_SECONDS {
        let error_message =
            format!("the clip is {:.1} s long; the limit is {MAX_CLIP_DURATION_SECONDS} s", span.length());
        return Err(ApiError::new_bad_request(error_message));
    }
    let engine = app_state.engine.clone();
    let encode_clip =
        move |video_file: &VideoFile, cancellation_token: &CancellationToken| -> ApiResult<Vec<u8>> {
            let output_directory = tempfile::tempdir().map_err(ApiError::from_internal_error)?;
            let output_path = output_directory.path().join("clip.mp4");
            for warning_message in video_file.export_clip(span, &output_path, cancellation_token)?.warnings {
                engine.notify_observer(drft_search::ProgressEvent::UserMessage(&warning_message));
            }
            std::fs::read(output_path).map_err(ApiError::from_internal_error)
        };
    let clip_bytes = run_video_task(&app_state, &app_state.clip_limiter, video_id, encode_clip).await?;
    Ok(build_attachment_response("video/mp4", "clip.mp4", clip_bytes))
}
