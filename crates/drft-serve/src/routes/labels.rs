//! Request handlers that list and edit labels, and that start fine-tuning on them.

use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::{self, Query, State};
use axum::http::StatusCode;
use drft_base::{Span, get_parent_directory, words};
use drft_media::VideoFile;
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::AppState;
use super::validation::check_query_length;
use crate::api_error::{ApiError, ApiResult};
use crate::catalog::format_path_with_slashes;
use crate::labels::{
    LabelDescription, LabelEditResult, LabelStore, LabelStoreError, LabelValidationError, NewLabel,
    ReplayDirection, StoredLabel, describe_labels, validate_span,
};
use crate::mutex::lock_mutex;

#[derive(Deserialize)]
pub struct CreateLabelRequest {
    #[serde(rename = "id")]
    video_id: String,
    #[serde(rename = "start")]
    start_time: f64,
    #[serde(rename = "end")]
    end_time: f64,
    query: String,
    request_id: Option<String>,
}

#[derive(Deserialize)]
pub struct UpdateLabelRequest {
    expected_version: String,
    #[serde(rename = "start")]
    start_time: f64,
    #[serde(rename = "end")]
    end_time: f64,
    query: String,
}

#[derive(Deserialize)]
pub struct DeleteLabelParams {
    expected_version: String,
}

fn validate_query(query: &str) -> ApiResult<()> {
    if words(query).is_empty() {
        return Err(LabelValidationError::EmptyQuery.into());
    }
    if let Some(character) =
        query.chars().find(|character| character.is_control() && !character.is_whitespace())
    {
        return Err(ApiError::new_bad_request(format!(
            "the query contains the control character {character:?}"
        )));
    }
    check_query_length(query)
}

/// Returns the name under which `video_path` is written to the table: its path relative to the table's directory if it is inside
/// that directory, so that both can be moved together, and otherwise its absolute path.
fn format_video_cell(label_table_path: &Path, video_path: &Path) -> ApiResult<String> {
    let table_directory = get_parent_directory(label_table_path);
    let video_directory = get_parent_directory(video_path);
    let video_directory = video_directory.canonicalize().unwrap_or_else(|_| video_directory.into());
    let absolute_path = video_directory.join(video_path.file_name().unwrap_or_default());
    if !absolute_path.is_file() {
        let lookup_error_message = format!("{} no longer exists", video_path.display());
        return Err(LabelValidationError::MissingVideo { lookup_error_message }.into());
    }
    let video_name = match absolute_path.strip_prefix(table_directory) {
        Ok(relative_path) => format_path_with_slashes(relative_path),
        Err(_) => absolute_path.to_string_lossy().into_owned(),
    };
    if !table_directory.join(video_name.trim_end()).is_file() {
        let error_message =
            format!("the path {video_name:?} has trailing whitespace or is not valid UTF-8; rename the file");
        return Err(ApiError::new_bad_request(error_message));
    }
    Ok(video_name)
}

fn describe_stored_labels(app_state: &AppState, labels: &[StoredLabel]) -> Vec<LabelDescription> {
    let library = app_state.engine.get_library().ok();
    let failed_video_paths = app_state.engine.list_failed_video_paths();
    describe_labels(
        labels,
        &app_state.engine.label_table_path,
        &app_state.engine.catalog,
        library.as_deref(),
        &failed_video_paths,
    )
}

/// Returns the current description of `label_id`, or `None` if it is not in the table.
fn find_label_description(
    app_state: &AppState,
    label_store: &mut LabelStore,
    label_id: &str,
) -> ApiResult<Option<LabelDescription>> {
    let mut labels = label_store.list_labels()?;
    labels.retain(|label| label.label_id == label_id);
    Ok(describe_stored_labels(app_state, &labels).pop())
}

/// Converts the result of a transaction to a response body. A version conflict includes the label's current content.
fn build_edit_response(
    app_state: &AppState,
    label_store: &mut LabelStore,
    edit_result: Result<LabelEditResult, LabelStoreError>,
) -> ApiResult<Value> {
    if let Err(error @ LabelStoreError::VersionMismatch { label_id, .. }) = &edit_result {
        let current_label = find_label_description(app_state, label_store, label_id)?;
        return Err(ApiError::new_conflict("label_changed", error).with_field("label", json!(current_label)));
    }
    let LabelEditResult { label_id, change_id, labels } = edit_result?;
    let labels = describe_stored_labels(app_state, &labels);
    let label = labels.iter().find(|label| label.label_id == label_id);
    let label_table_path = app_state.engine.label_table_path.to_string_lossy();
    Ok(json!({"file": label_table_path, "labels": labels, "label": label, "change_id": change_id}))
}

/// Runs `task` on a blocking thread, with exclusive access to the label store.
async fn run_store_task(
    app_state: Arc<AppState>,
    task: impl FnOnce(&AppState, &mut LabelStore) -> ApiResult<Value> + Send + 'static,
) -> ApiResult<Json<Value>> {
    let task_app_state = app_state.clone();
    let body_future = app_state.label_limiter.run_task(move |_| {
        let mut label_store = lock_mutex(&task_app_state.label_store);
        task(&task_app_state, &mut label_store)
    });
    body_future.await.map(Json)
}

pub async fn list_labels(State(app_state): State<Arc<AppState>>) -> ApiResult<Json<Value>> {
    run_store_task(app_state, |app_state, label_store| {
        let labels = describe_stored_labels(app_state, &label_store.list_labels()?);
        Ok(json!({"file": app_state.engine.label_table_path.to_string_lossy(), "labels": labels}))
    })
    .await
}

pub async fn create_label(
    State(app_state): State<Arc<AppState>>,
    Json(request): Json<CreateLabelRequest>,
) -> ApiResult<Json<Value>> {
    run_store_task(app_state, move |app_state, label_store| {
        let indexed_video = app_state.get_indexed_video(&request.video_id)?;
        validate_query(&request.query)?;
        let edit_result = label_store.create_label(&NewLabel {
            video_name: format_video_cell(&app_state.engine.label_table_path, indexed_video.path)?,
            span: validate_span(
                Span::new(request.start_time, request.end_time),
                indexed_video.duration_seconds,
            )?,
            query: request.query,
            request_id: request.request_id,
        });
        build_edit_response(app_state, label_store, edit_result)
    })
    .await
}

pub async fn update_label(
    State(app_state): State<Arc<AppState>>,
    extract::Path(label_id): extract::Path<String>,
    Json(request): Json<UpdateLabelRequest>,
) -> ApiResult<Json<Value>> {
    run_store_task(app_state, move |app_state, label_store| {
        validate_query(&request.query)?;
        let current_label = find_label_description(app_state, label_store, &label_id)?;
        let max_end_time = current_label.map_or(VideoFile::MAX_DURATION_SECONDS, |label| label.max_end_time);
        let span = validate_span(Span::new(request.start_time, request.end_time), max_end_time)?;
        let edit_result =
            label_store.update_label(&label_id, &request.expected_version, span, &request.query);
        build_edit_response(app_state, label_store, edit_result)
    })
    .await
}

pub async fn delete_label(
    State(app_state): State<Arc<AppState>>,
    extract::Path(label_id): extract::Path<String>,
    Query(delete_params): Query<DeleteLabelParams>,
) -> ApiResult<Json<Value>> {
    run_store_task(app_state, move |app_state, label_store| {
        let edit_result = label_store.delete_label(&label_id, &delete_params.expected_version);
        build_edit_response(app_state, label_store, edit_result)
    })
    .await
}

async fn replay_change(
    app_state: Arc<AppState>,
    change_id: String,
    direction: ReplayDirection,
) -> ApiResult<Json<Value>> {
    run_store_task(app_state, move |app_state, label_store| {
        let edit_result = label_store.replay_change(&change_id, direction);
        build_edit_response(app_state, label_store, edit_result)
    })
    .await
}

pub async fn undo_change(
    State(app_state): State<Arc<AppState>>,
    extract::Path(change_id): extract::Path<String>,
) -> ApiResult<Json<Value>> {
    replay_change(app_state, change_id, ReplayDirection::Undo).await
}

pub async fn redo_change(
    State(app_state): State<Arc<AppState>>,
    extract::Path(change_id): extract::Path<String>,
) -> ApiResult<Json<Value>> {
    replay_change(app_state, change_id, ReplayDirection::Redo).await
}

/// Starts fine-tuning in the background, and returns the labels that it skips.
pub async fn start_training(State(app_state): State<Arc<AppState>>) -> ApiResult<(StatusCode, Json<Value>)> {
    let body_future = run_store_task(app_state, |app_state, label_store| {
        let labels = describe_stored_labels(app_state, &label_store.list_labels()?);
        let skipped_labels = app_state.engine.start_training(labels)?;
        Ok(json!({"skipped_labels": skipped_labels}))
    });
    Ok((StatusCode::ACCEPTED, body_future.await?))
}
