//! Assigns stable ids to the rows of a label table that has no id column.
//!
//! Each read of the table is matched against the previous read by hashes of the rows. The assignment is saved in the sidecar
//! file `.NAME.ids`, so that ids persist across restarts and are shared between servers. Deleting that file does not affect the labels.

use std::collections::{HashMap, HashSet, VecDeque};

use drft_base::{stable_hash, write_atomically};
use drft_data::{Label, LabelTable};
use serde::{Deserialize, Serialize};

const SIDECAR_SUFFIX: &str = "ids";
const MAX_ABSENT_ROW_COUNT: usize = 10_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct RowHashes {
    /// The hash of all cells.
    #[serde(rename = "content")]
    content_hash: u64,
    /// The hash of the video and the times.
    #[serde(rename = "span")]
    span_hash: u64,
    /// The hash of the video and the query.
    #[serde(rename = "query")]
    query_hash: u64,
}

impl RowHashes {
    fn from_label(label: &Label) -> Self {
        Self {
            content_hash: label.content_hash,
            span_hash: stable_hash(format!("{}\0{}\0{}", label.video_name, label.span.start, label.span.end)),
            query_hash: stable_hash(format!("{}\0{}", label.video_name, label.sentence)),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct RowRecord {
    #[serde(rename = "id")]
    label_id: String,
    hashes: RowHashes,
}

/// The id of each row of the table, as of the last call to [`Self::reconcile_rows`].
#[derive(Default)]
pub struct LabelIdRegistry {
    /// One record for each row, in file order.
    row_records: Vec<RowRecord>,
    /// Rows that another program removed. A row that reappears, as during an editor's non-atomic save, retains its id.
    absent_row_records: Vec<RowRecord>,
    /// Ids of rows that this process deleted. They are never derived for another row.
    deleted_ids: HashSet<String>,
    /// The sidecar's content when it was last read or written.
    sidecar_bytes: Vec<u8>,
}

impl LabelIdRegistry {
    pub fn get_label_id(&self, row_index: usize) -> &str {
        &self.row_records[row_index].label_id
    }

    pub fn find_row_index(&self, label_id: &str) -> Option<usize> {
        self.row_records.iter().position(|row_record| row_record.label_id == label_id)
    }

    pub fn insert_row(&mut self, row_index: usize, label_id: &str, label: &Label) {
        self.absent_row_records.retain(|row_record| row_record.label_id != label_id);
        self.row_records
            .insert(row_index, RowRecord { label_id: label_id.into(), hashes: RowHashes::from_label(label) });
    }

    pub fn update_row(&mut self, row_index: usize, label: &Label) {
        self.row_records[row_index].hashes = RowHashes::from_label(label);
    }

    pub fn remove_row(&mut self, row_index: usize) {
        self.deleted_ids.insert(self.row_records.remove(row_index).label_id);
    }

    /// Assigns an id to each row of `label_table`. Returns true if another program has edited, removed or restored a row.
    pub fn reconcile_rows(&mut self, label_table: &LabelTable) -> bool {
        self.load_sidecar(label_table);
        let hashes: Vec<_> = label_table.labels().iter().map(RowHashes::from_label).collect();
        let mut label_ids = vec![None; hashes.len()];
        let mut unmatched_row_records = std::mem::take(&mut self.row_records);
        assign_matching_ids(&hashes, &mut label_ids, &mut unmatched_row_records, |row_hashes| {
            row_hashes.content_hash
        });
        let absent_row_count = self.absent_row_records.len();
        assign_matching_ids(&hashes, &mut label_ids, &mut self.absent_row_records, |row_hashes| {
            row_hashes.content_hash
        });
        let has_external_changes =
            !unmatched_row_records.is_empty() || self.absent_row_records.len() < absent_row_count;

        assign_matching_ids(&hashes, &mut label_ids, &mut unmatched_row_records, |row_hashes| {
            row_hashes.span_hash ^ row_hashes.query_hash
        });
        assign_matching_ids(&hashes, &mut label_ids, &mut unmatched_row_records, |row_hashes| {
            row_hashes.span_hash
        });
        assign_matching_ids(&hashes, &mut label_ids, &mut unmatched_row_records, |row_hashes| {
            row_hashes.query_hash
        });
        self.absent_row_records.splice(..0, unmatched_row_records);
        self.absent_row_records.truncate(MAX_ABSENT_ROW_COUNT);

        let absent_ids = self.absent_row_records.iter().map(|row_record| &row_record.label_id);
        let mut used_ids: HashSet<String> =
            label_ids.iter().flatten().chain(absent_ids).chain(&self.deleted_ids).cloned().collect();
        let create_record = |(label_id, hashes): (Option<String>, RowHashes)| RowRecord {
            label_id: label_id.unwrap_or_else(|| derive_unused_id(hashes.content_hash, &mut used_ids)),
            hashes,
        };
        self.row_records = label_ids.into_iter().zip(hashes).map(create_record).collect();
        has_external_changes
    }

    /// Loads the sidecar's assignment if it is valid and another process has written it.
    fn load_sidecar(&mut self, label_table: &LabelTable) {
        let Ok(serialized_records) = std::fs::read(label_table.get_sidecar_path(SIDECAR_SUFFIX)) else {
            return;
        };
        if serialized_records == self.sidecar_bytes {
            return;
        }
        if let Ok(mut row_records) = serde_json::from_slice::<Vec<RowRecord>>(&serialized_records) {
            let mut stored_ids = HashSet::new();
            row_records.retain(|row_record| stored_ids.insert(row_record.label_id.clone()));
            self.absent_row_records.retain(|row_record| !stored_ids.contains(&row_record.label_id));
            self.row_records = row_records;
        }
        self.sidecar_bytes = serialized_records;
    }

    /// Saves the assignment; `label_table` must be locked. Errors are ignored, because the labels are already saved.
    pub fn save_sidecar(&mut self, label_table: &LabelTable) {
        let Ok(serialized_records) = serde_json::to_vec(&self.row_records) else { return };
        let sidecar_path = label_table.get_sidecar_path(SIDECAR_SUFFIX);
        if serialized_records != self.sidecar_bytes
            && write_atomically(&sidecar_path, |writer| writer.write_all(&serialized_records)).is_ok()
        {
            self.sidecar_bytes = serialized_records;
        }
    }
}

/// Assigns to each row without an id the id of the first candidate with an equal key, and removes that candidate.
fn assign_matching_ids(
    hashes: &[RowHashes],
    label_ids: &mut [Option<String>],
    candidate_records: &mut Vec<RowRecord>,
    get_match_key: fn(&RowHashes) -> u64,
) {
    let mut ids_by_key = HashMap::<u64, VecDeque<String>>::new();
    for candidate_record in candidate_records.iter() {
        ids_by_key
            .entry(get_match_key(&candidate_record.hashes))
            .or_default()
            .push_back(candidate_record.label_id.clone());
    }
    for (label_id, row_hashes) in label_ids.iter_mut().zip(hashes) {
        if label_id.is_none() {
            *label_id = ids_by_key.get_mut(&get_match_key(row_hashes)).and_then(VecDeque::pop_front);
        }
    }
    let remaining_ids: HashSet<String> = ids_by_key.into_values().flatten().collect();
    candidate_records.retain(|candidate_record| remaining_ids.contains(&candidate_record.label_id));
}

/// Derives an id from `content_hash` deterministically, and adds it to `used_ids`.
fn derive_unused_id(content_hash: u64, used_ids: &mut HashSet<String>) -> String {
    let mut duplicate_index = 0_usize;
    loop {
        let label_id = format!("{content_hash:016x}-{duplicate_index}");
        if used_ids.insert(label_id.clone()) {
            return label_id;
        }
        duplicate_index += 1;
    }
}
