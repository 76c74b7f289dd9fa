//! The HTTP routes.

mod attachment;
mod export;
mod labels;
mod media;
mod search;
mod state;
mod validation;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post, put};
use axum::{Json, Router, middleware};
use serde_json::Value;

pub use self::state::AppState;
use crate::auth::{Authenticator, authenticate_request};
use crate::page;

const MAX_REQUEST_BODY_BYTES: usize = 64 << 10;
const MAX_IMAGE_UPLOAD_BYTES: usize = 20 << 20;
/// Sufficient for about 150,000 moments, because a search for all occurrences has no result limit.
const MAX_EXPORT_REQUEST_BYTES: usize = 16 << 20;

pub fn build_router(app_state: AppState, authenticator: Arc<Authenticator>) -> Router {
    Router::new()
        .route("/", get(page::get_index_page))
        .route("/page/{name}", get(page::get_static_file))
        .route("/api/status", get(get_status))
        .route("/api/find", get(search::find_moments))
        .route("/api/curve", get(search::get_relevance_curve))
        .route("/api/paths", get(search::list_paths))
        .route(
            "/api/pictures",
            post(search::upload_image).layer(DefaultBodyLimit::max(MAX_IMAGE_UPLOAD_BYTES)),
        )
        .route("/api/find.csv", get(export::export_search_csv))
        .route(
            "/api/moments.csv",
            post(export::export_moments_csv).layer(DefaultBodyLimit::max(MAX_EXPORT_REQUEST_BYTES)),
        )
        .route("/api/videos", get(media::list_videos))
        .route("/api/video", get(media::get_video_metadata))
        .route("/api/segment", get(media::get_segment))
        .route("/api/thumbnail", get(media::get_thumbnail))
        .route("/api/clip", get(media::get_clip))
        .route("/api/labels", get(labels::list_labels).post(labels::create_label))
        .route("/api/labels/{label_id}", put(labels::update_label).delete(labels::delete_label))
        .route("/api/changes/{change_id}/undo", post(labels::undo_change))
        .route("/api/changes/{change_id}/redo", post(labels::redo_change))
        .route("/api/train", post(labels::start_training))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BODY_BYTES))
        .layer(middleware::from_fn_with_state(authenticator, authenticate_request))
        .with_state(Arc::new(app_state))
}

/// Returns the indexing and training status. The page polls this route, so it also triggers the periodic scan for changed videos.
async fn get_status(State(app_state): State<Arc<AppState>>) -> Json<Value> {
    app_state.engine.schedule_stale_scan();
    Json(app_state.engine.get_status())
}
