//! Embeddings quantized to int8, and their dot products with a query.

use std::borrow::Cow;
use std::ops::Range;

use crate::{IndexEntry, Result, TrackTable};

const DEFAULT_COLUMNS: EmbeddingColumns =
    EmbeddingColumns { vector_column_name: "vectors", scale_column_name: "scales" };
const MAX_EMBEDDING_VALUE: f32 = 127.0;
/// With 12-bit queries, a dot product over 8,192 channels fits in an `i32`.
const MAX_QUERY_VALUE: f32 = 2047.0;

/// The two columns that store one embedding for each row, which is the row's vector multiplied by its scale.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingColumns {
    /// The name of the `i8` column of quantized vectors.
    pub vector_column_name: &'static str,
    /// The name of the `f32` column of scales.
    pub scale_column_name: &'static str,
}

/// Returns `vector` as integers of magnitude at most `max_value`, and the scale that converts them back.
fn quantize_vector(vector: &[f32], max_value: f32) -> (impl Iterator<Item = f32>, f32) {
    let scale =
        vector.iter().fold(1e-20f32, |max_magnitude, value| max_magnitude.max(value.abs())) / max_value;
    (vector.iter().map(move |value| (value / scale).round()), scale)
}

impl TrackTable {
    /// Quantizes `embedding` and appends it as the next row.
    pub fn push_embedding(&mut self, embedding: &[f32]) {
        self.push_embedding_to_columns(DEFAULT_COLUMNS, embedding);
    }

    /// Quantizes `embedding` and appends it as the next row of `columns`.
    pub fn push_embedding_to_columns(&mut self, columns: EmbeddingColumns, embedding: &[f32]) {
        let (quantized_values, scale) = quantize_vector(embedding, MAX_EMBEDDING_VALUE);
        self.push_column_rows(
            columns.vector_column_name,
            embedding.len(),
            &quantized_values.map(|value| value as i8).collect::<Vec<_>>(),
        );
        self.push_column_rows(columns.scale_column_name, 1, &[scale]);
    }
}

/// The affine function `scale * dot(quantized_values, embedding) + offset` of an embedding.
#[derive(Clone, Debug)]
pub struct QuantizedQuery {
    quantized_values: Vec<i16>,
    scale: f32,
    offset: f32,
}

impl QuantizedQuery {
    /// Creates the function `dot(vector, embedding)`.
    pub fn new(vector: &[f32]) -> Self {
        let (quantized_values, scale) = quantize_vector(vector, MAX_QUERY_VALUE);
        Self { quantized_values: quantized_values.map(|value| value as i16).collect(), scale, offset: 0.0 }
    }

    /// Returns the function `factor * self(embedding) + offset`.
    pub fn with_affine(self, factor: f32, offset: f32) -> Self {
        Self { scale: self.scale * factor, offset: self.offset * factor + offset, ..self }
    }
}

/// A non-empty sequence of int8 embeddings, each with its own scale.
#[derive(PartialEq)]
pub struct QuantizedEmbeddings<'a> {
    vectors: Cow<'a, [i8]>,
    scales: Vec<f32>,
}

impl QuantizedEmbeddings<'static> {
    /// Copies the rows that [`TrackTable::push_embedding`] appended to `table`.
    pub fn from_table(table: &TrackTable) -> Self {
        Self::from_table_columns(table, DEFAULT_COLUMNS)
    }

    /// Copies the rows that [`TrackTable::push_embedding_to_columns`] appended to `columns` of `table`.
    pub fn from_table_columns(table: &TrackTable, columns: EmbeddingColumns) -> Self {
        Self {
            vectors: table.read_column(columns.vector_column_name).into(),
            scales: table.read_column(columns.scale_column_name),
        }
    }

    /// Quantizes `embeddings`, which must all have the same length.
    pub fn from_vectors(embeddings: &[impl AsRef<[f32]>]) -> Self {
        let mut table = TrackTable::default();
        for embedding in embeddings {
            table.push_embedding(embedding.as_ref());
        }
        Self::from_table(&table)
    }
}

impl<'a> QuantizedEmbeddings<'a> {
    /// Borrows the embeddings of `entry`, which must have `dim` channels.
    pub fn from_entry(entry: &IndexEntry<'a>, dim: usize) -> Result<Self> {
        Self::from_entry_columns(entry, DEFAULT_COLUMNS, dim)
    }

    /// Borrows the embeddings in `columns` of `entry`, which must have `dim` channels.
    pub fn from_entry_columns(entry: &IndexEntry<'a>, columns: EmbeddingColumns, dim: usize) -> Result<Self> {
        Ok(Self {
            vectors: bytemuck::cast_slice(entry.get_column_bytes::<i8>(columns.vector_column_name, dim)?)
                .into(),
            scales: entry.read_column(columns.scale_column_name, 1)?,
        })
    }

    /// The number of embeddings.
    pub fn row_count(&self) -> usize {
        self.scales.len()
    }

    /// The number of channels.
    pub fn dim(&self) -> usize {
        self.vectors.len() / self.scales.len()
    }

    fn get_vectors(&self, row_range: &Range<usize>) -> &[i8] {
        &self.vectors[row_range.start * self.dim()..row_range.end * self.dim()]
    }

    /// Returns the embedding at `row_index` as `f32` values.
    pub fn dequantize_row(&self, row_index: usize) -> impl Iterator<Item = f32> {
        let scale = self.scales[row_index];
        self.get_vectors(&(row_index..row_index + 1)).iter().map(move |&value| f32::from(value) * scale)
    }

    /// Returns the query that computes dot products with the embedding at `row_index`, with no further rounding.
    pub fn convert_row_to_query(&self, row_index: usize) -> QuantizedQuery {
        let quantized_values =
            self.get_vectors(&(row_index..row_index + 1)).iter().map(|&value| value.into()).collect();
        QuantizedQuery { quantized_values, scale: self.scales[row_index], offset: 0.0 }
    }

    /// Returns the sum of `weight * embedding[row_index]` over the `(row_index, weight)` pairs in `row_weights`.
    pub fn compute_weighted_sum(&self, row_weights: impl IntoIterator<Item = (usize, f32)>) -> Vec<f32> {
        let mut channel_sums = vec![0.0; self.dim()];
        for (row_index, weight) in row_weights {
            for (channel_sum, value) in channel_sums.iter_mut().zip(self.dequantize_row(row_index)) {
                *channel_sum += weight * value;
            }
        }
        channel_sums
    }

    /// Returns a copy of the embeddings in `row_range`.
    pub fn copy_rows(&self, row_range: Range<usize>) -> QuantizedEmbeddings<'static> {
        QuantizedEmbeddings {
            vectors: self.get_vectors(&row_range).to_vec().into(),
            scales: self.scales[row_range].into(),
        }
    }

    /// Returns the value of `query` for every embedding.
    pub fn score_all_rows(&self, query: &QuantizedQuery) -> Vec<f32> {
        self.score_rows(query, 0..self.row_count())
    }

    /// Returns the value of `query` for each embedding in `row_range`.
    pub fn score_rows(&self, query: &QuantizedQuery, row_range: Range<usize>) -> Vec<f32> {
        let vectors = self.get_vectors(&row_range);
        let mut scores = self.scales[row_range].to_vec();
        fearless_simd::dispatch!(fearless_simd::Level::new(), _simd_token => {
            for (vector, score) in vectors.chunks_exact(query.quantized_values.len()).zip(&mut scores) {
                let mut dot_product = 0i32;
                for (&value, &query_value) in vector.iter().zip(&query.quantized_values) {
                    dot_product = dot_product.wrapping_add(i32::from(value).wrapping_mul(i32::from(query_value)));
                }
                *score = *score * (dot_product as f32 * query.scale) + query.offset;
            }
        });
        scores
    }
}
