//! The rows of a track in memory, stored by column.

use std::collections::BTreeMap;

use bytemuck::Pod;
use safetensors::tensor::Dtype;

/// The element type of a column.
pub trait ColumnElement: Pod {
    /// The corresponding safetensors type.
    const DTYPE: Dtype;

    /// Returns false for a value that only a corrupt entry contains.
    fn is_valid(self) -> bool {
        true
    }
}

impl ColumnElement for i8 {
    const DTYPE: Dtype = Dtype::I8;
}

impl ColumnElement for u32 {
    const DTYPE: Dtype = Dtype::U32;
}

impl ColumnElement for f32 {
    const DTYPE: Dtype = Dtype::F32;

    fn is_valid(self) -> bool {
        self.is_finite()
    }
}

impl ColumnElement for f64 {
    const DTYPE: Dtype = Dtype::F64;

    fn is_valid(self) -> bool {
        self.is_finite()
    }
}

pub(crate) struct Column {
    pub dtype: Dtype,
    /// The number of elements in a row.
    pub row_width: usize,
    pub bytes: Vec<u8>,
}

/// Named columns that all have the same number of rows.
#[derive(Default)]
pub struct TrackTable {
    pub(crate) columns: BTreeMap<String, Column>,
    /// Concatenated JPEG files that a journal has not yet written.
    pub(crate) thumbnail_bytes: Vec<u8>,
}

impl TrackTable {
    /// Appends `elements`, as rows of `row_width` elements each, to the column `column_name`,
    /// which is created if necessary.
    pub fn push_column_rows<T: ColumnElement>(
        &mut self,
        column_name: &str,
        row_width: usize,
        elements: &[T],
    ) {
        self.push_column_bytes(column_name, T::DTYPE, row_width, bytemuck::cast_slice(elements));
    }

    pub(crate) fn push_column_bytes(
        &mut self,
        column_name: &str,
        dtype: Dtype,
        row_width: usize,
        bytes: &[u8],
    ) {
        let column =
            self.columns.entry(column_name.into()).or_insert(Column { dtype, row_width, bytes: Vec::new() });
        column.bytes.extend(bytes);
    }

    pub(crate) fn append_table(&mut self, source_table: Self) {
        for (column_name, column) in &source_table.columns {
            self.push_column_bytes(column_name, column.dtype, column.row_width, &column.bytes);
        }
    }

    /// Removes the column `column_name`, if it exists.
    pub fn remove_column(&mut self, column_name: &str) {
        self.columns.remove(column_name);
    }

    /// Returns a copy of the column `column_name`, or an empty vector if there is no such column.
    pub fn read_column<T: ColumnElement>(&self, column_name: &str) -> Vec<T> {
        self.columns
            .get(column_name)
            .map_or_else(Vec::new, |column| bytemuck::pod_collect_to_vec(&column.bytes))
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        let first_column = self.columns.values().next();
        first_column.map_or(0, |column| column.bytes.len() * 8 / column.dtype.bitsize() / column.row_width)
    }
}
