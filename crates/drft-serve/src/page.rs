//! The page's static files, which are embedded in the binary.

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use crate::api_error::{ApiError, ApiResult};

macro_rules! embed_files {
    ($($file_name:literal)*) => { &[$(($file_name, include_str!(concat!("../page/", $file_name)))),*] };
}

/// The name and content of each file in `page/`.
const EMBEDDED_FILES: &[(&str, &str)] = embed_files! {
    "api.js" "base.css" "clip-downloads.js" "dom.js" "editor-state.js" "editor.js" "format.js" "icon.svg"
    "index.html" "label-form.js" "label-list.js" "label-store.js" "layout.css" "main.js" "player-panel.js"
    "player.css" "player.js" "result-cards.js" "router.js" "search-form.js" "search-results.js"
    "segment-stream.js" "server-status.js" "shortcuts.js" "timeline-drawing.js" "timeline-gestures.js"
    "timeline.js" "toast.js" "training.js" "video-list.js"
};

pub async fn get_index_page() -> ApiResult<Response> {
    get_static_file(Path("index.html".into())).await
}

pub async fn get_static_file(Path(file_name): Path<String>) -> ApiResult<Response> {
    let Some(&(_, file_content)) =
        EMBEDDED_FILES.iter().find(|(embedded_file_name, _)| *embedded_file_name == file_name)
    else {
        return Err(ApiError::new_not_found(
            "unknown_file",
            format!("the page has no file named {file_name:?}"),
        ));
    };
    let media_type = match file_name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, media_type)], file_content).into_response())
}

#[cfg(test)]
mod tests {
    use super::EMBEDDED_FILES;

    #[test]
    fn every_script_and_stylesheet_is_embedded() {
        for directory_entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).unwrap() {
            let file_name = directory_entry.unwrap().file_name().into_string().unwrap();
            if file_name.ends_with(".js") || file_name.ends_with(".css") {
                assert!(
                    EMBEDDED_FILES.iter().any(|(embedded_file_name, _)| *embedded_file_name == file_name),
                    "{file_name} is not in EMBEDDED_FILES"
                );
            }
        }
    }
}
