use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A cancellation token. Clones share one flag, so any thread can cancel an operation.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

/// The error that a cancelled operation returns.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the operation was cancelled")]
pub struct Cancelled;

impl CancellationToken {
    /// Requests cancellation. The operation fails at its next call to
    /// [`check_cancellation`](Self::check_cancellation).
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Returns [`Cancelled`] if [`cancel`](Self::cancel) has been called on this token or a clone.
    pub fn check_cancellation(&self) -> Result<(), Cancelled> {
        if self.0.load(Ordering::Relaxed) { Err(Cancelled) } else { Ok(()) }
    }
}
