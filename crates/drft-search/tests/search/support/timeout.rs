//! Fails a test whose task exceeds a timeout.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    #[error("panicked on the worker thread")]
    Panicked,
}

/// Runs `task` on a worker thread and returns its result. After `timeout`, detaches the thread.
pub fn run_with_timeout<T: Send + 'static>(
    timeout: Duration,
    task: impl FnOnce() -> T + Send + 'static,
) -> Result<T, TaskError> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        // Sending fails only after the timeout, when the receiver has been dropped.
        let _ = sender.send(task());
    });
    receiver.recv_timeout(timeout).map_err(|error| match error {
        RecvTimeoutError::Timeout => TaskError::TimedOut(timeout),
        RecvTimeoutError::Disconnected => TaskError::Panicked,
    })
}
