//! Transactions on the label table. The file is read again for each request, so external edits are preserved.

use std::collections::VecDeque;
use std::path::PathBuf;

use drft_base::Span;
use drft_data::{Label, LabelTable, LabelTableError};

use super::ids::LabelIdRegistry;

const MAX_HISTORY_CHANGE_COUNT: usize = 1000;
/// The maximum number of attempts of a transaction if another program modifies the file while it runs.
const MAX_TRANSACTION_ATTEMPT_COUNT: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum LabelStoreError {
    #[error(transparent)]
    TableAccessFailed(#[from] LabelTableError),
    #[error("label {label_id} is not in the table; it may have been deleted")]
    UnknownLabel { label_id: String },
    #[error(
        "label {label_id} has changed since it was read (expected version {expected_version}, found {actual_version})"
    )]
    VersionMismatch { label_id: String, expected_version: String, actual_version: String },
    #[error(
        "change {change_id} is not among the last {MAX_HISTORY_CHANGE_COUNT} changes since the server started"
    )]
    UnknownChange { change_id: String },
    #[error("change {change_id} has already been undone")]
    AlreadyUndone { change_id: String },
    #[error("change {change_id} cannot be redone, because it is not undone")]
    NotUndone { change_id: String },
    #[error("label {label_id} has changed since change {change_id}; it was not modified")]
    ChangeSuperseded { change_id: String, label_id: String },
    #[error(
        "label {label_id} was created by this request and then deleted; save again to add it as a new label"
    )]
    CreatedLabelDeleted { label_id: String },
}

/// A row of the table, with its id.
pub struct StoredLabel {
    pub label_id: String,
    pub label: Label,
}

pub struct NewLabel {
    /// The video's name, as it is written in the table.
    pub video_name: String,
    pub span: Span,
    pub query: String,
    /// The client's idempotency key.
    pub request_id: Option<String>,
}

/// The outcome of a successful transaction.
pub struct LabelEditResult {
    pub label_id: String,
    /// `None` if the table already had the requested content.
    pub change_id: Option<String>,
    /// All rows after the transaction.
    pub labels: Vec<StoredLabel>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReplayDirection {
    Undo,
    Redo,
}

/// One edit of a row. `old_label` is `None` for a creation, and `new_label` is `None` for a deletion.
#[derive(Clone, Default)]
struct LabelChange {
    change_id: String,
    label_id: String,
    request_id: Option<String>,
    row_index: usize,
    old_label: Option<Label>,
    new_label: Option<Label>,
    is_undone: bool,
}

pub struct LabelStore {
    label_table_path: PathBuf,
    id_registry: LabelIdRegistry,
    change_history: VecDeque<LabelChange>,
}

/// Returns the opaque version string that a client sends as `expected_version`.
pub fn format_label_version(label: &Label) -> String {
    format!("{:016x}", label.content_hash)
}

fn generate_random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn check_label_version(label_id: &str, label: &Label, expected_version: &str) -> Result<(), LabelStoreError> {
    let actual_version = format_label_version(label);
    if actual_version != expected_version {
        return Err(LabelStoreError::VersionMismatch {
            label_id: label_id.into(),
            expected_version: expected_version.into(),
            actual_version,
        });
    }
    Ok(())
}

impl LabelStore {
    pub fn new(label_table_path: PathBuf) -> Self {
        Self { label_table_path, id_registry: LabelIdRegistry::default(), change_history: VecDeque::new() }
    }

    /// Returns all rows in file order. Does not require write access.
    pub fn list_labels(&mut self) -> Result<Vec<StoredLabel>, LabelStoreError> {
        let mut label_table = LabelTable::open(&self.label_table_path)?;
        let has_external_changes = self.id_registry.reconcile_rows(&label_table);
        // After an external change, the ids depend on this process's history, so they are saved to persist across a restart.
        if has_external_changes && let Ok(locked_table) = LabelTable::open_locked(&self.label_table_path) {
            label_table = locked_table;
            self.id_registry.reconcile_rows(&label_table);
            self.id_registry.save_sidecar(&label_table);
        }
        Ok(self.attach_ids(&label_table))
    }

    /// Appends a row, unless the request is a retry or the table has an identical label.
    ///
    /// A retry whose label has been deleted fails once and releases its `request_id`, because the page reuses that id when the
    /// user saves the draft again.
    pub fn create_label(&mut self, new_label: &NewLabel) -> Result<LabelEditResult, LabelStoreError> {
        let NewLabel { video_name, span, query, request_id } = new_label;
        let is_identical_label = |label: &Label| {
            label.video_name.trim_start_matches("./") == video_name.as_str()
                && label.has_content(*span, query)
        };
        let is_same_request = |change: &LabelChange| {
            request_id.is_some()
                && change.request_id == *request_id
                && change.new_label.as_ref().is_some_and(is_identical_label)
        };
        self.run_transaction(|label_store, label_table| {
            let original_change_index = label_store.change_history.iter().position(is_same_request);
            if let Some(change) =
                original_change_index.map(|change_index| &label_store.change_history[change_index])
                && label_store.id_registry.find_row_index(&change.label_id).is_some()
            {
                return Ok(label_store.build_edit_result(
                    label_table,
                    &change.label_id,
                    Some(&change.change_id),
                ));
            }
            if let Some(row_index) = label_table.labels().iter().position(is_identical_label) {
                return Ok(label_store.build_edit_result(
                    label_table,
                    label_store.id_registry.get_label_id(row_index),
                    None,
                ));
            }
            if let Some(change_index) = original_change_index {
                let change = &mut label_store.change_history[change_index];
                change.request_id = None;
                return Err(LabelStoreError::CreatedLabelDeleted { label_id: change.label_id.clone() });
            }
            let row_index = label_table.labels().len();
            label_table.append_label(video_name, *span, query)?;
            let label_id = generate_random_id();
            let label = label_table.labels()[row_index].clone();
            label_store.id_registry.insert_row(row_index, &label_id, &label);
            let request_id = request_id.clone();
            let change = LabelChange {
                label_id,
                request_id,
                row_index,
                new_label: Some(label),
                ..LabelChange::default()
            };
            Ok(label_store.record_change(label_table, change))
        })
    }

    /// Sets the times and the query of `label_id`, if its version is `expected_version`.
    pub fn update_label(
        &mut self,
        label_id: &str,
        expected_version: &str,
        span: Span,
        query: &str,
    ) -> Result<LabelEditResult, LabelStoreError> {
        self.run_transaction(|label_store, label_table| {
            let row_index = label_store.require_row_index(label_id)?;
            let old_label = label_table.labels()[row_index].clone();
            // A retry has a stale version, but requests the content that the row already has.
            if old_label.has_content(span, query) {
                return Ok(label_store.build_edit_result(label_table, label_id, None));
            }
            check_label_version(label_id, &old_label, expected_version)?;
            label_table.update_label(row_index, span, query)?;
            let new_label = label_table.labels()[row_index].clone();
            label_store.id_registry.update_row(row_index, &new_label);
            let change = LabelChange {
                label_id: label_id.into(),
                row_index,
                old_label: Some(old_label),
                new_label: Some(new_label),
                ..LabelChange::default()
            };
            Ok(label_store.record_change(label_table, change))
        })
    }

    /// Deletes `label_id`, if its version is `expected_version`.
    pub fn delete_label(
        &mut self,
        label_id: &str,
        expected_version: &str,
    ) -> Result<LabelEditResult, LabelStoreError> {
        self.run_transaction(|label_store, label_table| {
            let row_index = label_store.require_row_index(label_id)?;
            let old_label = label_table.labels()[row_index].clone();
            check_label_version(label_id, &old_label, expected_version)?;
            label_table.remove_label(row_index)?;
            label_store.id_registry.remove_row(row_index);
            let change = LabelChange {
                label_id: label_id.into(),
                row_index,
                old_label: Some(old_label),
                ..LabelChange::default()
            };
            Ok(label_store.record_change(label_table, change))
        })
    }

    /// Undoes or redoes `change_id`, unless its row has changed since it was last applied.
    pub fn replay_change(
        &mut self,
        change_id: &str,
        direction: ReplayDirection,
    ) -> Result<LabelEditResult, LabelStoreError> {
        let Some(change_index) = self.change_history.iter().position(|change| change.change_id == change_id)
        else {
            return Err(LabelStoreError::UnknownChange { change_id: change_id.into() });
        };
        let LabelChange { label_id, row_index: original_row_index, old_label, new_label, is_undone, .. } =
            self.change_history[change_index].clone();
        let (expected_label, target_label) = match (direction, is_undone) {
            (ReplayDirection::Undo, false) => (new_label, old_label),
            (ReplayDirection::Redo, true) => (old_label, new_label),
            (ReplayDirection::Undo, true) => {
                return Err(LabelStoreError::AlreadyUndone { change_id: change_id.into() });
            }
            (ReplayDirection::Redo, false) => {
                return Err(LabelStoreError::NotUndone { change_id: change_id.into() });
            }
        };
        self.run_transaction(|label_store, label_table| {
            let current_row_index = label_store.id_registry.find_row_index(&label_id);
            let current_content_hash =
                current_row_index.map(|row_index| label_table.labels()[row_index].content_hash);
            if current_content_hash != expected_label.as_ref().map(|label| label.content_hash) {
                let label_id = label_id.clone();
                return Err(LabelStoreError::ChangeSuperseded { change_id: change_id.into(), label_id });
            }
            match (current_row_index, &target_label) {
                (Some(row_index), Some(label)) => {
                    label_table.restore_label(row_index, label)?;
                    label_store.id_registry.update_row(row_index, label);
                }
                (Some(row_index), None) => {
                    label_table.remove_label(row_index)?;
                    label_store.id_registry.remove_row(row_index);
                }
                (None, Some(label)) => {
                    let row_index = original_row_index.min(label_table.labels().len());
                    label_table.insert_label(row_index, label)?;
                    label_store.id_registry.insert_row(row_index, &label_id, label);
                }
                (None, None) => {}
            }
            label_store.change_history[change_index].is_undone = direction == ReplayDirection::Undo;
            Ok(label_store.build_edit_result(label_table, &label_id, Some(change_id)))
        })
    }

    /// Runs `apply_edit` on the current table while holding its lock. It is retried if another program modifies the file.
    fn run_transaction(
        &mut self,
        apply_edit: impl Fn(&mut Self, &mut LabelTable) -> Result<LabelEditResult, LabelStoreError>,
    ) -> Result<LabelEditResult, LabelStoreError> {
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            let mut label_table = LabelTable::open_locked(&self.label_table_path)?;
            self.id_registry.reconcile_rows(&label_table);
            let edit_result = apply_edit(self, &mut label_table);
            let is_retryable = matches!(
                edit_result,
                Err(LabelStoreError::TableAccessFailed(LabelTableError::ModifiedConcurrently { .. }))
            );
            if !is_retryable || attempt_count == MAX_TRANSACTION_ATTEMPT_COUNT {
                self.id_registry.save_sidecar(&label_table);
                return edit_result;
            }
        }
    }

    fn require_row_index(&self, label_id: &str) -> Result<usize, LabelStoreError> {
        self.id_registry
            .find_row_index(label_id)
            .ok_or_else(|| LabelStoreError::UnknownLabel { label_id: label_id.into() })
    }

    /// Assigns an id to `change` and appends it to the history.
    fn record_change(&mut self, label_table: &LabelTable, mut change: LabelChange) -> LabelEditResult {
        change.change_id = generate_random_id();
        let edit_result = self.build_edit_result(label_table, &change.label_id, Some(&change.change_id));
        if self.change_history.len() == MAX_HISTORY_CHANGE_COUNT {
            self.change_history.pop_front();
        }
        self.change_history.push_back(change);
        edit_result
    }

    fn build_edit_result(
        &self,
        label_table: &LabelTable,
        label_id: &str,
        change_id: Option<&str>,
    ) -> LabelEditResult {
        LabelEditResult {
            label_id: label_id.into(),
            change_id: change_id.map(Into::into),
            labels: self.attach_ids(label_table),
        }
    }

    fn attach_ids(&self, label_table: &LabelTable) -> Vec<StoredLabel> {
        let indexed_labels = label_table.labels().iter().enumerate();
        indexed_labels
            .map(|(row_index, label)| StoredLabel {
                label_id: self.id_registry.get_label_id(row_index).into(),
                label: label.clone(),
            })
            .collect()
    }
}
