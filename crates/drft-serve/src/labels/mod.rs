//! The label store: stable ids, optimistic concurrency, undo and redo, and validation. It does not depend on HTTP.

mod description;
mod ids;
mod store;
mod validation;

pub use self::description::{LabelDescription, describe_labels};
pub use self::store::{LabelEditResult, LabelStore, LabelStoreError, NewLabel, ReplayDirection, StoredLabel};
pub use self::validation::{LabelValidationError, validate_span};
