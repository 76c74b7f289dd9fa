//! Search by text, by a moment of a video, or by an uploaded image.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use drft_base::CancellationToken;
use drft_search::{Answer, Example, Library, MomentSelection};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::AppState;
use super::validation::{check_query_length, clamp_span};
use crate::api_error::{ApiError, ApiResult};
use crate::catalog::{compute_video_id, normalize_path_name};

const MAX_MOMENT_COUNT: usize = 100;
const MAX_SUGGESTION_COUNT: usize = 10;

#[derive(Deserialize)]
pub struct SearchParams {
    #[serde(rename = "q")]
    query_text: Option<String>,
    /// The id of the video whose span from `start_time` to `end_time` is the query.
    #[serde(rename = "like")]
    example_video_id: Option<String>,
    #[serde(rename = "start")]
    start_time: Option<f64>,
    #[serde(rename = "end")]
    end_time: Option<f64>,
    #[serde(rename = "picture")]
    image_key: Option<String>,
    /// Restricts the search to the video or directory with this name.
    #[serde(rename = "within")]
    path_filter: Option<String>,
    /// Restricts the search to this video, and takes precedence over `path_filter`.
    #[serde(rename = "id")]
    video_id: Option<String>,
    #[serde(rename = "top")]
    moment_count: Option<usize>,
    /// Selects every occurrence instead of the top-ranked moments. It is mutually exclusive with `moment_count`.
    #[serde(default, rename = "all")]
    should_list_all_occurrences: bool,
    /// Includes `coverage` in the response even if every selected video was searched.
    #[serde(default, rename = "coverage")]
    should_include_coverage: bool,
}

/// The number of selected videos in each indexing state at the time of a search.
#[derive(Serialize)]
struct SearchCoverage {
    #[serde(rename = "searched_videos")]
    searched_video_count: usize,
    #[serde(rename = "pending_videos")]
    pending_video_count: usize,
    #[serde(rename = "failed_videos")]
    failed_video_count: usize,
    revision: String,
}

pub struct SearchResult {
    pub answer: Answer,
    coverage: SearchCoverage,
}

impl SearchParams {
    fn resolve_moment_selection(&self, default_selection: MomentSelection) -> ApiResult<MomentSelection> {
        match (self.moment_count, self.should_list_all_occurrences) {
            (None, false) => Ok(default_selection),
            (None, true) => Ok(MomentSelection::AllOccurrences),
            (Some(moment_count @ 1..=MAX_MOMENT_COUNT), false) => Ok(MomentSelection::Top(moment_count)),
            (Some(moment_count), false) => Err(ApiError::new_bad_request(format!(
                "top must be from 1 to {MAX_MOMENT_COUNT}, got {moment_count}"
            ))),
            (Some(moment_count), true) => Err(ApiError::new_bad_request(format!(
                "the URL parameters top={moment_count} and all=true are mutually exclusive"
            ))),
        }
    }

    fn select_video_paths<'a>(&self, app_state: &'a AppState) -> ApiResult<Vec<&'a Path>> {
        let catalog = &app_state.engine.catalog;
        if let Some(video_id) = &self.video_id {
            return Ok(vec![app_state.get_video_path(video_id)?]);
        }
        let Some(path_filter) = &self.path_filter else {
            return Ok(catalog.video_paths().iter().map(PathBuf::as_path).collect());
        };
        let video_paths = catalog.select_video_paths(path_filter);
        if video_paths.is_empty() {
            let name_substring = normalize_path_name(path_filter.trim());
            let candidate_names = catalog.group_videos_by_name().into_keys();
            let suggested_names: Vec<String> = candidate_names
                .filter(|candidate_name| normalize_path_name(candidate_name).contains(&name_substring))
                .take(MAX_SUGGESTION_COUNT)
                .collect();
            let error = ApiError::new_not_found(
                "unknown_path",
                format!("no video or directory is named {path_filter:?}"),
            );
            return Err(error.with_field("suggestions", suggested_names));
        }
        Ok(video_paths)
    }

    fn embed_moment(&self, app_state: &AppState, library: &Library, video_id: &str) -> ApiResult<Example> {
        let indexed_video = app_state.get_indexed_video(video_id)?;
        let (Some(start_time), Some(end_time)) = (self.start_time, self.end_time) else {
            return Err(ApiError::new_bad_request(
                "the URL parameter like requires the parameters start and end",
            ));
        };
        library
            .embed_moment(
                indexed_video.path,
                clamp_span(start_time, end_time, indexed_video.duration_seconds)?,
            )
            .map_err(|error| {
                let stale_video_paths = library.find_stale_videos();
                app_state.engine.queue_reindexing(&stale_video_paths);
                if stale_video_paths.iter().any(|stale_path| stale_path.as_path() == indexed_video.path) {
                    app_state.create_not_indexed_error(indexed_video.path)
                } else {
                    error.into()
                }
            })
    }

    fn search_library(&self, app_state: &AppState) -> ApiResult<SearchResult> {
        // The revision is read first, so that a change during the search marks the result as stale.
        let revision = app_state.engine.get_revision();
        let library = app_state.engine.get_library()?;
        let moment_selection = self.resolve_moment_selection(app_state.default_moment_selection)?;
        let example;
        let query = match (&self.query_text, &self.example_video_id, &self.image_key) {
            (Some(query_text), None, None) => {
                if query_text.trim().is_empty() {
                    return Err(ApiError::new_bad_request("the query has no words"));
                }
                check_query_length(query_text)?;
                drft_search::Query::Sentence(query_text)
            }
            (None, Some(video_id), None) => {
                example = self.embed_moment(app_state, &library, video_id)?;
                drft_search::Query::Example(&example)
            }
            (None, None, Some(image_key)) => {
                example = app_state.image_embedding_cache.get(image_key).ok_or_else(|| {
                    ApiError::new_not_found(
                        "unknown_picture",
                        format!("the image {image_key:?} is no longer cached; upload it again"),
                    )
                })?;
                drft_search::Query::Example(&example)
            }
            _ => {
                return Err(ApiError::new_bad_request(
                    "exactly one of the parameters q, like and picture is required",
                ));
            }
        };

        let mut selected_video_paths = self.select_video_paths(app_state)?;
        let indexed_video_paths = app_state.engine.list_indexed_video_paths();
        let mut searched_video_paths: HashSet<&Path> = selected_video_paths
            .iter()
            .copied()
            .filter(|&video_path| indexed_video_paths.contains(video_path))
            .collect();
        let mut answer = app_state.search_thread_pool.install(|| {
            library.search(query, moment_selection, |video_path: &Path| {
                searched_video_paths.contains(video_path)
            })
        })?;
        app_state.engine.queue_reindexing(&answer.stale_video_paths);
        if self.example_video_id.is_some() {
            // A search for similar moments is a ranking; it does not test whether an event occurs.
            answer.found = !answer.moments.is_empty();
        }

        let stale_video_paths: HashSet<&Path> =
            answer.stale_video_paths.iter().map(PathBuf::as_path).collect();
        searched_video_paths.retain(|video_path| !stale_video_paths.contains(*video_path));
        selected_video_paths.retain(|video_path| !searched_video_paths.contains(*video_path));
        let failed_video_count = app_state.engine.count_failed_videos(&selected_video_paths);
        let coverage = SearchCoverage {
            searched_video_count: searched_video_paths.len(),
            pending_video_count: selected_video_paths.len() - failed_video_count,
            failed_video_count,
            revision,
        };
        Ok(SearchResult { answer, coverage })
    }
}

pub async fn run_search(app_state: &Arc<AppState>, search_params: SearchParams) -> ApiResult<SearchResult> {
    let task_app_state = app_state.clone();
    app_state.search_limiter.run_task(move |_| search_params.search_library(&task_app_state)).await
}

/// Returns the JSON of `drft find --json`, with each moment's `id`, `name` and `copy_names`, and `coverage` if it is
/// incomplete or requested.
pub async fn find_moments(
    State(app_state): State<Arc<AppState>>,
    Query(search_params): Query<SearchParams>,
) -> ApiResult<Json<Value>> {
    let should_include_coverage = search_params.should_include_coverage;
    let SearchResult { answer, coverage } = run_search(&app_state, search_params).await?;
    let mut response_body = json!(answer);
    let catalog = &app_state.engine.catalog;
    for (moment_index, moment) in answer.moments.iter().enumerate() {
        let moment_json = &mut response_body["moments"][moment_index];
        moment_json["id"] = compute_video_id(&moment.video).into();
        moment_json["name"] = catalog.format_video_name(&moment.video).into();
        let copy_names: Vec<String> =
            moment.copy_paths.iter().map(|copy_path| catalog.format_video_name(copy_path)).collect();
        moment_json["copy_names"] = copy_names.into();
    }
    if should_include_coverage || coverage.pending_video_count > 0 || coverage.failed_video_count > 0 {
        response_body["coverage"] = json!(coverage);
    }
    Ok(Json(response_body))
}

/// Returns the query's relevance over equal intervals of the video `id`.
pub async fn get_relevance_curve(
    State(app_state): State<Arc<AppState>>,
    Query(search_params): Query<SearchParams>,
) -> ApiResult<Json<Value>> {
    if search_params.video_id.is_none() {
        return Err(ApiError::new_bad_request("the URL parameter id is required"));
    }
    let top_moment_params =
        SearchParams { moment_count: Some(1), should_list_all_occurrences: false, ..search_params };
    let mut search_result = run_search(&app_state, top_moment_params).await?;
    let relevance =
        search_result.answer.timelines.pop().map(|timeline| timeline.relevance).unwrap_or_default();
    Ok(Json(json!({"relevance": relevance})))
}

/// Returns every valid value of `within`, for autocompletion.
pub async fn list_paths(State(app_state): State<Arc<AppState>>) -> Json<Value> {
    let catalog = &app_state.engine.catalog;
    let indexed_video_paths = app_state.engine.list_indexed_video_paths();
    let mut path_entries = Vec::new();
    for (relative_name, video_paths) in catalog.group_videos_by_name() {
        let path_kind =
            if catalog.format_video_name(video_paths[0]) == relative_name { "video" } else { "directory" };
        let indexed_video_count =
            video_paths.iter().filter(|&&video_path| indexed_video_paths.contains(video_path)).count();
        path_entries.push(
            json!({"name": relative_name, "kind": path_kind, "video_count": video_paths.len(), "indexed_count": indexed_video_count}),
        );
    }
    Json(path_entries.into())
}

/// Embeds the image in the request body, caches the embedding, and returns its key. The image is not stored.
pub async fn upload_image(
    State(app_state): State<Arc<AppState>>,
    image_bytes: Bytes,
) -> ApiResult<Json<Value>> {
    let image_key = blake3::hash(&image_bytes).to_hex()[..32].to_owned();
    let library = app_state.engine.get_library()?;
    let embed_image = move |_: &CancellationToken| -> ApiResult<Example> {
        // The directory is otherwise empty, so a playlist that is uploaded as an image cannot refer to other files.
        let upload_directory = tempfile::tempdir().map_err(ApiError::from_internal_error)?;
        let image_path = upload_directory.path().join("upload");
        std::fs::write(&image_path, &image_bytes).map_err(ApiError::from_internal_error)?;
        library.embed_image(&image_path).map_err(|error| match error {
            drft_search::Error::Media(cause) if cause.video_path().is_some() => {
                ApiError::new_bad_request("ffmpeg cannot decode the upload as an image; use JPEG or PNG")
            }
            error => error.into(),
        })
    };
    let example = app_state.search_limiter.run_task(embed_image).await?;
    app_state.image_embedding_cache.insert(image_key.clone(), example);
    Ok(Json(json!({"picture": image_key})))
}
