//! CSV export of moments.

use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::Response;
use drft_base::Span;
use drft_data::escape_formula;
use serde::Deserialize;

use super::attachment::build_attachment_response;
use super::search::{SearchParams, run_search};
use super::state::AppState;
use crate::api_error::{ApiError, ApiResult};

#[derive(Deserialize)]
pub struct ExportRequest {
    /// `None` for a search by example.
    query: Option<String>,
    moments: Vec<RequestedMoment>,
}

#[derive(Deserialize)]
struct RequestedMoment {
    #[serde(rename = "id")]
    video_id: String,
    #[serde(rename = "start")]
    start_time: f64,
    #[serde(rename = "end")]
    end_time: f64,
    score: Option<f64>,
}

struct CsvRow<'a> {
    video_path: &'a Path,
    span: Span,
    score: Option<f64>,
}

fn build_csv_response(query: &str, csv_rows: &[CsvRow<'_>]) -> ApiResult<Response> {
    let mut csv_writer = csv::Writer::from_writer(Vec::new());
    csv_writer
        .write_record(["video", "start", "end", "query", "score"])
        .map_err(ApiError::from_internal_error)?;
    let query_cell = escape_formula(query);
    for CsvRow { video_path, span, score } in csv_rows {
        let video_cell = escape_formula(&video_path.to_string_lossy());
        csv_writer
            .serialize((video_cell, span.start, span.end, &query_cell, score))
            .map_err(ApiError::from_internal_error)?;
    }
    let csv_bytes = csv_writer.into_inner().map_err(ApiError::from_internal_error)?;
    Ok(build_attachment_response("text/csv; charset=utf-8", "moments.csv", csv_bytes))
}

/// Runs a search and returns its moments as CSV.
pub async fn export_search_csv(
    State(app_state): State<Arc<AppState>>,
    Query(search_params): Query<SearchParams>,
) -> ApiResult<Response> {
    let answer = run_search(&app_state, search_params).await?.answer;
    let mut csv_rows = Vec::new();
    for moment in &answer.moments {
        csv_rows.push(CsvRow { video_path: &moment.video, span: moment.span, score: moment.score });
    }
    build_csv_response(&answer.query, &csv_rows)
}

/// Returns the moments in the request as CSV, so that a download matches the displayed results even if the index has changed.
pub async fn export_moments_csv(
    State(app_state): State<Arc<AppState>>,
    Json(request): Json<ExportRequest>,
) -> ApiResult<Response> {
    let mut csv_rows = Vec::new();
    for moment in &request.moments {
        let video_path = app_state.get_video_path(&moment.video_id)?;
        csv_rows.push(CsvRow {
            video_path,
            span: Span::new(moment.start_time, moment.end_time),
            score: moment.score,
        });
    }
    build_csv_response(request.query.as_deref().unwrap_or_default(), &csv_rows)
}
