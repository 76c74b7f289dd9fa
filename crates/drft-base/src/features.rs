use std::collections::BTreeMap;
use std::sync::Arc;

/// The feature matrix of one stream of one video, of shape `[rows, dim]`. All values are finite, and the
/// rows are evenly spaced over the full duration of the video. Clones share one allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Features {
    values: Arc<Vec<f32>>,
    dim: usize,
}

/// An error from [`Features::new`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum FeaturesError {
    #[error("the feature matrix has no rows; the clip may be shorter than the extractor's window")]
    EmptyMatrix,
    #[error("the value count {value_count} is not a multiple of dim = {dim}")]
    ValueCountMismatch { value_count: usize, dim: usize },
    #[error(
        "row {row_index}, channel {channel_index} is {value} (zero-based indices); expected a finite value"
    )]
    NonFiniteValue { row_index: usize, channel_index: usize, value: f32 },
}

impl Features {
    /// Creates a matrix with `dim` columns from row-major `values`.
    pub fn new(values: Vec<f32>, dim: usize) -> Result<Self, FeaturesError> {
        if values.is_empty() {
            return Err(FeaturesError::EmptyMatrix);
        }
        if !values.len().is_multiple_of(dim) {
            return Err(FeaturesError::ValueCountMismatch { value_count: values.len(), dim });
        }
        // The fold has no early exit, so it is vectorized. The slower search runs only on invalid input.
        if !values.iter().fold(true, |are_all_finite, value| are_all_finite & value.is_finite())
            && let Some(value_index) = values.iter().position(|value| !value.is_finite())
        {
            return Err(FeaturesError::NonFiniteValue {
                row_index: value_index / dim,
                channel_index: value_index % dim,
                value: values[value_index],
            });
        }
        Ok(Self { values: values.into(), dim })
    }

    /// Returns the number of rows.
    pub fn rows(&self) -> usize {
        self.values.len() / self.dim
    }

    /// Returns the number of channels.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// Returns all values in row-major order.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Returns the row at `row_index`. Panics if `row_index` is out of bounds.
    pub fn get_row(&self, row_index: usize) -> &[f32] {
        &self.values[row_index * self.dim..][..self.dim]
    }

    /// Returns the per-channel mean of `row_range`. Panics if `row_range` is out of bounds.
    pub fn compute_mean(&self, row_range: std::ops::Range<usize>) -> Vec<f32> {
        // Summing differences from the first row limits the f32 rounding error, and is exact for constant rows.
        let first_row = self.get_row(row_range.start);
        let mut difference_sums = vec![0.0_f32; self.dim];
        for row in row_range.clone().map(|row_index| self.get_row(row_index)) {
            difference_sums
                .iter_mut()
                .zip(row)
                .zip(first_row)
                .for_each(|((sum, value), offset)| *sum += value - offset);
        }
        difference_sums
            .iter()
            .zip(first_row)
            .map(|(sum, offset)| offset + sum / row_range.len() as f32)
            .collect()
    }
}

/// A video's duration and its features, keyed by stream name.
#[derive(Clone, Debug, PartialEq)]
pub struct VideoFeatures {
    duration: f64,
    features_by_stream: BTreeMap<String, Features>,
}

impl VideoFeatures {
    /// Creates a video of `duration` seconds with no streams.
    pub fn new(duration: f64) -> Self {
        Self { duration, features_by_stream: BTreeMap::new() }
    }

    /// Returns the duration in seconds.
    pub fn duration(&self) -> f64 {
        self.duration
    }

    /// Returns each stream's name and features, sorted by name.
    pub fn streams(&self) -> impl Iterator<Item = (&str, &Features)> {
        self.features_by_stream.iter().map(|(stream_name, features)| (stream_name.as_str(), features))
    }

    /// Returns the features of the stream `stream_name`.
    pub fn get_stream_features(&self, stream_name: &str) -> Option<&Features> {
        self.features_by_stream.get(stream_name)
    }

    /// Adds `features` as the stream `stream_name`. Streams may have different row rates.
    pub fn with_stream(mut self, stream_name: impl Into<String>, features: Features) -> Self {
        self.features_by_stream.insert(stream_name.into(), features);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_values_return_specific_errors() {
        assert_eq!(Features::new(vec![], 3), Err(FeaturesError::EmptyMatrix));
        assert_eq!(
            Features::new(vec![1.0; 4], 3),
            Err(FeaturesError::ValueCountMismatch { value_count: 4, dim: 3 })
        );
        assert_eq!(
            Features::new(vec![1.0], 0),
            Err(FeaturesError::ValueCountMismatch { value_count: 1, dim: 0 })
        );
        assert_eq!(
            Features::new(vec![0.0, 0.0, 0.0, f32::INFINITY], 2),
            Err(FeaturesError::NonFiniteValue { row_index: 1, channel_index: 1, value: f32::INFINITY })
        );
    }
}
