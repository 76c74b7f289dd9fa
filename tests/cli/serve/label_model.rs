//! A model-based test: random operations are applied both to a server and to an in-memory model of the label table.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::harness::{JsonResponse, LABEL_TABLE_PATH, TestServer, create_sandbox_with_videos, get_string};
use crate::sandbox::Sandbox;

const SEED_COUNT: u64 = 3;
const STEP_COUNT_PER_SEED: usize = 150;
const VIDEO_NAME: &str = "2/cam.mp4";

/// A table row whose span is from `start_seconds` to `start_seconds + 1`.
#[derive(Clone, Debug, PartialEq)]
struct LabelRow {
    /// `None` until the server has listed a row that was added externally.
    label_id: Option<String>,
    start_seconds: u32,
    query: String,
    /// The cell of a column that only the user edits.
    note: String,
}

/// A client's cached copy of a row and its API representation, which may be stale.
#[derive(Clone)]
struct RowSnapshot {
    row: LabelRow,
    label: Value,
}

#[derive(Clone)]
struct RowChange {
    change_id: String,
    row_index: usize,
    old_row: Option<LabelRow>,
    new_row: Option<LabelRow>,
    is_undone: bool,
}

struct LabelEditSimulation<'a> {
    sandbox: &'a Sandbox,
    server: TestServer,
    rng: ChaCha8Rng,
    /// The seed and step, for assertion messages and unique cell values.
    step_name: String,
    rows: Vec<LabelRow>,
    /// Each distinct version of each row, oldest first.
    snapshots: Vec<RowSnapshot>,
    /// The changes since the last restart.
    changes: Vec<RowChange>,
}

impl<'a> LabelEditSimulation<'a> {
    fn new(sandbox: &'a Sandbox, seed: u64) -> Self {
        let simulation = Self {
            sandbox,
            server: TestServer::start(sandbox),
            rng: ChaCha8Rng::seed_from_u64(seed),
            step_name: String::new(),
            rows: Vec::new(),
            snapshots: Vec::new(),
            changes: Vec::new(),
        };
        sandbox.write_file(LABEL_TABLE_PATH, simulation.format_table());
        simulation
    }

    fn format_table(&self) -> String {
        let mut table_text = String::from("Note;Video;Start;End;Query\n");
        for LabelRow { start_seconds, query, note, .. } in &self.rows {
            table_text
                .push_str(&format!("{note};{VIDEO_NAME};{start_seconds};{};{query}\n", start_seconds + 1));
        }
        table_text
    }

    fn find_row_index(&self, row: &LabelRow) -> Option<usize> {
        self.rows.iter().position(|candidate_row| candidate_row.label_id == row.label_id)
    }

    fn generate_row(&mut self) -> LabelRow {
        LabelRow {
            label_id: None,
            start_seconds: self.rng.random_range(0..15),
            query: self.step_name.clone(),
            note: String::new(),
        }
    }

    /// Returns one of the ten most recent snapshots.
    fn sample_snapshot(&mut self) -> RowSnapshot {
        let snapshot_count = self.snapshots.len();
        self.snapshots[self.rng.random_range(snapshot_count.saturating_sub(10)..snapshot_count)].clone()
    }

    #[track_caller]
    fn assert_status(&self, response: &JsonResponse, expected_status: u16) {
        assert_eq!(response.status_code, expected_status, "{}: {}", self.step_name, response.body);
    }

    /// Asserts the status of `response` to an edit that was based on `snapshot_row`. Returns the row's index if the
    /// edit was accepted.
    fn check_edit_response(&self, snapshot_row: &LabelRow, response: &JsonResponse) -> Option<usize> {
        let row_index = self.find_row_index(snapshot_row);
        let expected_status = match row_index {
            None => 404,
            Some(current_row_index) if self.rows[current_row_index] != *snapshot_row => 409,
            Some(_) => 200,
        };
        self.assert_status(response, expected_status);
        row_index.filter(|_| expected_status == 200)
    }

    fn record_change(
        &mut self,
        response: &JsonResponse,
        row_index: usize,
        old_row: Option<LabelRow>,
        new_row: Option<LabelRow>,
    ) {
        let change_id = get_string(&response.body, "change_id");
        self.changes.push(RowChange { change_id, row_index, old_row, new_row, is_undone: false });
    }

    /// Creates a label, and repeats the request as a client does after a timeout.
    fn create_label(&mut self) {
        let mut row = self.generate_row();
        let request_body = json!({
            "id": self.server.get_video_id(VIDEO_NAME),
            "start": row.start_seconds,
            "end": row.start_seconds + 1,
            "query": row.query,
            "request_id": self.step_name,
        });
        let response = self.server.post_json("labels", &request_body);
        self.assert_status(&response, 200);
        assert_eq!(self.server.post_json("labels", &request_body).body, response.body, "{}", self.step_name);
        row.label_id = Some(get_string(&response.body["label"], "label_id"));
        self.record_change(&response, self.rows.len(), None, Some(row.clone()));
        self.rows.push(row);
    }

    fn update_label(&mut self) {
        let RowSnapshot { row, label } = self.sample_snapshot();
        let LabelRow { start_seconds, query, .. } = self.generate_row();
        let response = self.server.update_label(&label, f64::from(start_seconds), &query);
        if let Some(row_index) = self.check_edit_response(&row, &response) {
            let updated_row = LabelRow { start_seconds, query, ..row.clone() };
            self.rows[row_index] = updated_row.clone();
            self.record_change(&response, row_index, Some(row), Some(updated_row));
        }
    }

    fn delete_label(&mut self) {
        let RowSnapshot { row, label } = self.sample_snapshot();
        let response = self.server.delete_label(&label);
        if let Some(row_index) = self.check_edit_response(&row, &response) {
            self.rows.remove(row_index);
            self.record_change(&response, row_index, Some(row), None);
        }
    }

    /// Undoes or redoes one of the five most recent changes. With probability 0.2, it requests the invalid direction.
    fn undo_or_redo_change(&mut self) {
        let change_count = self.changes.len();
        let change_index = self.rng.random_range(change_count.saturating_sub(5)..change_count);
        let RowChange { change_id, row_index, old_row, new_row, is_undone } =
            self.changes[change_index].clone();
        let current_row_index = self.find_row_index(old_row.as_ref().or(new_row.as_ref()).unwrap());
        let is_undo = if self.rng.random_bool(0.2) { is_undone } else { !is_undone };
        let (expected_row, target_row) = if is_undo { (new_row, old_row) } else { (old_row, new_row) };
        let response = self.server.apply_change(&change_id, if is_undo { "undo" } else { "redo" });
        if is_undo == is_undone
            || current_row_index.map(|row_index| &self.rows[row_index]) != expected_row.as_ref()
        {
            self.assert_status(&response, 409);
            return;
        }
        self.assert_status(&response, 200);
        self.changes[change_index].is_undone = is_undo;
        if let Some(removal_index) = current_row_index {
            self.rows.remove(removal_index);
        }
        if let Some(row) = target_row {
            let insertion_index = current_row_index.unwrap_or(row_index.min(self.rows.len()));
            self.rows.insert(insertion_index, row);
        }
    }

    /// Inserts, removes, reorders or edits rows by rewriting the file, as a spreadsheet does.
    fn edit_file_externally(&mut self) {
        let row_index = self.rng.random_range(0..self.rows.len());
        match self.rng.random_range(0..6) {
            0 => {
                let row = self.generate_row();
                self.rows.insert(row_index, row);
            }
            1 => {
                self.rows.remove(row_index);
            }
            2 => self.rows.reverse(),
            3 => self.rows[row_index].query = self.step_name.clone(),
            4 => self.rows[row_index].start_seconds = self.rng.random_range(0..15),
            _ => self.rows[row_index].note = self.step_name.clone(),
        }
        self.sandbox.write_file(LABEL_TABLE_PATH, self.format_table());
    }

    fn restart_server(&mut self) {
        self.server.process.kill().unwrap();
        self.server = TestServer::start(self.sandbox);
        for change in std::mem::take(&mut self.changes) {
            self.assert_status(&self.server.apply_change(&change.change_id, "undo"), 404);
        }
    }

    fn apply_random_operation(&mut self) {
        match self.rng.random_range(0..100) {
            _ if self.rows.is_empty() => self.create_label(),
            0..20 => self.update_label(),
            20..32 => self.delete_label(),
            32..60 if !self.changes.is_empty() => self.undo_or_redo_change(),
            60..78 => self.edit_file_externally(),
            78..81 => self.restart_server(),
            _ => self.create_label(),
        }
    }

    /// Asserts that the file's text and the listed labels equal `self.rows`, and that no `label_id` has changed.
    fn check_invariants(&mut self) {
        assert_eq!(self.sandbox.read_text(LABEL_TABLE_PATH), self.format_table(), "{}", self.step_name);
        let labels = self.server.list_labels();
        assert_eq!(labels.len(), self.rows.len(), "{}", self.step_name);
        for (row, label) in self.rows.iter_mut().zip(labels) {
            let label_id = get_string(&label, "label_id");
            assert_eq!(*row.label_id.get_or_insert_with(|| label_id.clone()), label_id, "{}", self.step_name);
            assert_eq!(label["query"], row.query.as_str(), "{}", self.step_name);
            assert_eq!(label["start"], f64::from(row.start_seconds), "{}", self.step_name);
            if !self.snapshots.iter().any(|snapshot| snapshot.row == *row) {
                self.snapshots.push(RowSnapshot { row: row.clone(), label });
            }
        }
    }
}

#[test]
fn random_edits_undos_external_edits_and_restarts_preserve_acknowledged_labels() {
    drft_media::require_ffmpeg!();
    let sandbox = create_sandbox_with_videos();
    for seed in 0..SEED_COUNT {
        let mut simulation = LabelEditSimulation::new(&sandbox, seed);
        for step_index in 0..STEP_COUNT_PER_SEED {
            simulation.step_name = format!("seed {seed} step {step_index}");
            simulation.apply_random_operation();
            simulation.check_invariants();
        }
    }
}
