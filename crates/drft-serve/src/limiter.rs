//! Runs blocking tasks with a concurrency limit and a timeout, and cancels them when the client disconnects.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use drft_base::CancellationToken;
use tokio::sync::Semaphore;

use crate::api_error::{ApiError, ApiResult};

pub struct BlockingTaskLimiter {
    task_permits: Arc<Semaphore>,
    task_timeout: Duration,
}

struct CancelOnDrop(CancellationToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl BlockingTaskLimiter {
    pub fn new(max_concurrent_task_count: usize, task_timeout: Duration) -> Self {
        Self { task_permits: Arc::new(Semaphore::new(max_concurrent_task_count)), task_timeout }
    }

    /// Waits for a permit, then runs `task` on a blocking thread. The timeout excludes the wait for the permit.
    pub async fn run_task<T: Send + 'static>(
        &self,
        task: impl FnOnce(&CancellationToken) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let permit =
            self.task_permits.clone().acquire_owned().await.map_err(ApiError::from_internal_error)?;
        let cancellation_token = CancellationToken::default();
        let _cancel_on_drop = CancelOnDrop(cancellation_token.clone());
        let task_handle = tokio::task::spawn_blocking(move || {
            // The permit is released when the task returns, which can be after the timeout.
            let _permit = permit;
            task(&cancellation_token)
        });
        match tokio::time::timeout(self.task_timeout, task_handle).await {
            Ok(join_result) => join_result.map_err(ApiError::from_internal_error)?,
            Err(_) => Err(ApiError::new(
                StatusCode::GATEWAY_TIMEOUT,
                format!("the request timed out after {} s", self.task_timeout.as_secs()),
            )),
        }
    }
}
