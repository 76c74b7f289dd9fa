//! Middleware that checks each request's `Host`, `Origin` and token, and adds security headers to each response.

use std::sync::{Arc, Mutex};

use axum::extract::{Query, Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::api_error::{ApiError, ApiResult};
use crate::mutex::lock_mutex;

const MAX_CONCURRENT_REQUEST_COUNT: usize = 512;
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; media-src 'self' blob:; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub struct Authenticator {
    token: String,
    /// A single-use secret that is exchanged for `token`. Other users can read a browser's command line, so the URL that is
    /// passed to the browser contains the ticket instead of the token.
    single_use_ticket: Mutex<Option<String>>,
    request_permits: Semaphore,
}

#[derive(Default, Deserialize)]
struct UrlCredentials {
    token: Option<String>,
    #[serde(rename = "ticket")]
    single_use_ticket: Option<String>,
}

fn generate_secret() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Compares `candidate_secret` with `expected_secret` in constant time, which `blake3::Hash` guarantees.
fn is_matching_secret(candidate_secret: &str, expected_secret: &str) -> bool {
    blake3::hash(candidate_secret.as_bytes()) == blake3::hash(expected_secret.as_bytes())
}

fn get_header_value(request: &Request, header_name: HeaderName) -> Option<&str> {
    request.headers().get(header_name).map(|header_value| header_value.to_str().unwrap_or_default())
}

/// Rejects DNS rebinding and cross-origin requests. Any port is accepted, because an SSH tunnel may change it.
fn check_host_and_origin(request: &Request) -> ApiResult<()> {
    let host_header = get_header_value(request, header::HOST).unwrap_or_default();
    let host_name = match host_header.rsplit_once(':') {
        Some((host_name, port_text)) if port_text.parse::<u16>().is_ok() => host_name,
        _ => host_header,
    };
    if !LOOPBACK_HOSTS.iter().any(|loopback_host| loopback_host.eq_ignore_ascii_case(host_name)) {
        let error_message =
            format!("the Host header must be 127.0.0.1, localhost or [::1], got {host_header:?}");
        return Err(ApiError::new(StatusCode::FORBIDDEN, error_message));
    }
    if let Some(origin_header) = get_header_value(request, header::ORIGIN)
        && origin_header != format!("http://{host_header}")
    {
        let error_message = format!("the Origin header must be http://{host_header}, got {origin_header:?}");
        return Err(ApiError::new(StatusCode::FORBIDDEN, error_message));
    }
    Ok(())
}

impl Authenticator {
    pub fn new() -> Self {
        Self {
            token: generate_secret(),
            single_use_ticket: Mutex::default(),
            request_permits: Semaphore::new(MAX_CONCURRENT_REQUEST_COUNT),
        }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Returns a new single-use ticket, and invalidates the previous ticket.
    pub fn issue_ticket(&self) -> String {
        lock_mutex(&self.single_use_ticket).insert(generate_secret()).clone()
    }

    /// Checks the credentials of `request`. Returns a redirect if it redeems a ticket, and `None` if it is authorized.
    fn authorize_request(&self, request: &Request) -> ApiResult<Option<Redirect>> {
        check_host_and_origin(request)?;
        let Query(UrlCredentials { token, single_use_ticket }) =
            Query::try_from_uri(request.uri()).unwrap_or_default();
        if let Some(candidate_secret) = single_use_ticket
            && lock_mutex(&self.single_use_ticket)
                .take_if(|single_use_ticket| is_matching_secret(&candidate_secret, single_use_ticket))
                .is_some()
        {
            return Ok(Some(Redirect::to(&format!("/?token={}", self.token))));
        }
        let bearer_token = get_header_value(request, header::AUTHORIZATION)
            .and_then(|header_value| header_value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token);
        // An <img> element cannot send a header, so a GET request may pass the token in its URL.
        let url_token = token.as_deref().filter(|_| request.method() == Method::GET);
        let has_valid_token = bearer_token
            .or(url_token)
            .is_some_and(|candidate_secret| is_matching_secret(candidate_secret, &self.token));
        // The static files contain no user data.
        let is_static_file = request.uri().path() == "/" || request.uri().path().starts_with("/page/");
        if is_static_file || has_valid_token {
            Ok(None)
        } else {
            let error_message = "the token is missing or invalid; open the URL that drft serve printed";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, error_message))
        }
    }
}

/// Passes `request` to `next` if it is authorized and within the concurrency limit, and adds the security headers.
pub async fn authenticate_request(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let authorization_result = authenticator.authorize_request(&request);
    let mut response = match (authorization_result, authenticator.request_permits.try_acquire()) {
        (Err(error), _) => error.into_response(),
        (Ok(Some(redirect)), _) => redirect.into_response(),
        (Ok(None), Ok(_permit)) => convert_rejection_to_json(next.run(request).await).await,
        (Ok(None), Err(_)) => {
            let error_message = format!(
                "the number of concurrent requests exceeds the limit of {MAX_CONCURRENT_REQUEST_COUNT}"
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, error_message).into_response()
        }
    };
    for (header_name, header_value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(header_name), HeaderValue::from_static(header_value));
    }
    response
}

/// Converts axum's plain-text rejections to the API's JSON error format.
async fn convert_rejection_to_json(response: Response) -> Response {
    let status_code = response.status();
    let is_json = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|header_value| header_value == "application/json");
    if !status_code.is_client_error() || is_json {
        return response;
    }
    let body_bytes =
        axum::body::to_bytes(response.into_body(), MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
    let error_message = if body_bytes.is_empty() {
        status_code.to_string()
    } else {
        String::from_utf8_lossy(&body_bytes).into_owned()
    };
    ApiError::new(status_code, error_message).into_response()
}
