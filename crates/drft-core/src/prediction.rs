//! Copies a batch's output from the device and decodes it into one prediction per batch item.

use burn::Tensor;
use drft_base::{Span, VideoWindow};

use crate::error::{Error, Result};
use crate::head::{HeadOutput, PredictedSpan, QueryProposals, Scoring, SpanCandidates, SpanDistribution};
use crate::network::NetworkOutput;
use crate::ops::copy_batch_to_host;

/// The weights that convert the dense head's proposals into temporal attention, independent of the model's
/// fitted weights.
const ATTENTION_SCORING: Scoring = Scoring {
    span_prior_weight: 0.0,
    proposal_weight: 1.0,
    matcher_weight: 2.0,
    should_penalize_unknown_words: false,
};

/// The network's prediction for one query in one window. Times are normalized to the window.
#[derive(Default)]
pub(crate) struct Prediction {
    /// The predicted spans, with scores in `[0, 1]`. The regression head predicts one span, with score 1.
    pub candidates: Vec<PredictedSpan>,
    /// The attention weight of each segment, including padding.
    pub attention: Vec<f32>,
    /// The probability that each segment is inside the moment. Empty for the regression head.
    pub relevance: Vec<f32>,
    /// The attention weights, indexed by stream, phrase and word, including padding.
    pub word_attention: Vec<Vec<Vec<f32>>>,
    pub fusion_weights: Vec<f32>,
    /// The probability that the query occurs. `None` for the regression head.
    pub presence_probability: Option<f64>,
    /// The name and logit margin of each signal. Empty for the regression head.
    pub logit_margins: Vec<(&'static str, f32)>,
}

/// The position and size of one window of a video.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowLayout {
    pub video_window: VideoWindow,
    /// The number of segments, excluding padding.
    pub segment_count: usize,
}

/// A prediction and the window to which its times are normalized.
pub(crate) struct WindowPrediction {
    pub window_layout: WindowLayout,
    pub prediction: Prediction,
}

/// The dense head's output for one batch item.
struct DenseOutput<'a> {
    /// The proposals' spans, clamped to `[0, 1]`.
    spans: Vec<Span>,
    log_weights: &'a [f32],
    match_logits: &'a [f32],
    log_priors: Option<&'a [f32]>,
}

impl<'a> DenseOutput<'a> {
    /// Parses one batch item's `rows` of the tensors that `collect_head_tensors` returns.
    fn from_rows(rows: &[&'a [f32]]) -> Self {
        let &[start_times, end_times, log_weights, match_logits, ref optional_rows @ ..] = rows else {
            unreachable!("expected at least 4 rows of dense head output, got {}", rows.len())
        };
        let spans = start_times
            .iter()
            .zip(end_times)
            .map(|(&start, &end)| Span::new(start.into(), end.into()).clamp_to_duration(1.0))
            .collect();
        Self { spans, log_weights, match_logits, log_priors: optional_rows.first().copied() }
    }

    fn as_proposals(&self) -> QueryProposals<'_> {
        QueryProposals { spans: &self.spans, log_weights: self.log_weights, match_logits: self.match_logits }
    }

    /// Returns all segment-aligned spans as candidates, or `None` if the model has no span prior.
    fn build_aligned_candidates(&self) -> Option<SpanCandidates> {
        self.log_priors.map(|log_priors| self.as_proposals().build_aligned_candidates(log_priors))
    }
}

/// Returns the head tensors of `output` that the decoder reads, each with batch size `B`.
fn collect_head_tensors(output: &NetworkOutput) -> Vec<Tensor<2>> {
    match &output.head_output {
        HeadOutput::Regression(regression_output) => {
            vec![regression_output.span.clone(), regression_output.attention.clone()]
        }
        HeadOutput::Dense(proposals) => {
            let match_logits = output
                .matcher_output
                .as_ref()
                .expect("`matcher_output` is set for the dense head")
                .compute_logits();
            let mut tensors = vec![
                proposals.start_times.clone(),
                proposals.end_times.clone(),
                proposals.log_weights.clone(),
                match_logits,
            ];
            tensors.extend(output.span_log_priors.clone());
            tensors
        }
    }
}

/// Copies `tensors` to the host. Returns `Error::NonFiniteOutput` if any value is NaN or infinite.
pub(crate) fn read_finite_values(tensors: impl IntoIterator<Item = Tensor<2>>) -> Result<Vec<Vec<f32>>> {
    let values = copy_batch_to_host(tensors);
    if values.iter().flatten().all(|value| value.is_finite()) {
        Ok(values)
    } else {
        Err(Error::NonFiniteOutput)
    }
}

/// Returns row `batch_index` of each of the row-major `matrices`, which have `batch_size` rows.
pub(crate) fn select_sample_rows(
    matrices: &[Vec<f32>],
    batch_index: usize,
    batch_size: usize,
) -> Vec<&[f32]> {
    matrices
        .iter()
        .map(|matrix| {
            let row_length = matrix.len() / batch_size;
            &matrix[batch_index * row_length..][..row_length]
        })
        .collect()
}

/// Returns the candidates that the dense head ranks for each batch item, or an empty list for the regression head.
pub(crate) fn decode_span_candidates(output: &NetworkOutput) -> Result<Vec<SpanCandidates>> {
    let HeadOutput::Dense(proposals) = &output.head_output else { return Ok(Vec::new()) };
    let matrices = read_finite_values(collect_head_tensors(output))?;
    let [batch_size, _] = output.encoded_text.mask.dims();
    let decode_sample = |batch_index: usize| {
        let dense_output = DenseOutput::from_rows(&select_sample_rows(&matrices, batch_index, batch_size));
        dense_output
            .build_aligned_candidates()
            .unwrap_or_else(|| dense_output.as_proposals().build_proposal_candidates(&proposals.cells))
    };
    Ok((0..batch_size).map(decode_sample).collect())
}

/// Returns the prediction for each batch item of `output`. `scoring` applies only to the dense head.
pub(crate) fn decode_predictions(output: &NetworkOutput, scoring: Scoring) -> Result<Vec<Prediction>> {
    let [batch_size, word_count] = output.encoded_text.mask.dims();
    let mut tensors = collect_head_tensors(output);
    let head_tensor_count = tensors.len();
    tensors.extend(
        output
            .stream_outputs
            .iter()
            .map(|stream_output| stream_output.word_attention.clone().flatten::<2>(1, 2)),
    );
    tensors.extend(output.fusion_weights.clone());
    let matrices = read_finite_values(tensors)?;

    let decode_sample = |batch_index: usize| {
        let rows = select_sample_rows(&matrices, batch_index, batch_size);
        let (head_rows, remaining_rows) = rows.split_at(head_tensor_count);
        let (stream_rows, fusion_rows) = remaining_rows.split_at(output.stream_outputs.len());
        let head_prediction = match &output.head_output {
            HeadOutput::Regression(_) => decode_regression_output(head_rows[0], head_rows[1]),
            HeadOutput::Dense(proposals) => {
                decode_dense_output(&DenseOutput::from_rows(head_rows), &proposals.cells, scoring)
            }
        };
        Prediction {
            word_attention: stream_rows
                .iter()
                .map(|row| row.chunks(word_count).map(<[f32]>::to_vec).collect())
                .collect(),
            fusion_weights: fusion_rows.first().map_or_else(|| vec![1.0], |weights| weights.to_vec()),
            ..head_prediction
        }
    };
    Ok((0..batch_size).map(decode_sample).collect())
}

fn decode_regression_output(span: &[f32], attention: &[f32]) -> Prediction {
    Prediction {
        candidates: vec![PredictedSpan { span: Span::new(span[0].into(), span[1].into()), score: 1.0 }],
        attention: attention.into(),
        ..Prediction::default()
    }
}

fn decode_dense_output(dense_output: &DenseOutput<'_>, cells: &[Span], scoring: Scoring) -> Prediction {
    let proposal_candidates = dense_output.as_proposals().build_proposal_candidates(cells);
    let aligned_candidates = dense_output.build_aligned_candidates();
    let candidates = aligned_candidates.as_ref().unwrap_or(&proposal_candidates);
    let distribution = SpanDistribution::new(&candidates.compute_probabilities(scoring));

    // The first `segment_count` cells form the finest pyramid level, which has one cell per segment.
    let segment_count = dense_output.match_logits.len();
    let proposal_probabilities = proposal_candidates.compute_probabilities(ATTENTION_SCORING);
    let segment_weights =
        proposal_probabilities[..segment_count].iter().map(|proposal| proposal.score.max(f64::MIN_POSITIVE));
    let total_weight: f64 = segment_weights.clone().sum();
    let named_margins = Scoring::SIGNAL_NAMES.into_iter().zip(candidates.compute_margins(scoring));
    // The span prior is the first signal.
    let unused_signal_count = usize::from(aligned_candidates.is_none());
    Prediction {
        candidates: distribution.score_spans(&dense_output.spans),
        attention: segment_weights.map(|weight| (weight / total_weight) as f32).collect(),
        relevance: cells[..segment_count].iter().map(|&cell| distribution.compute_coverage(cell)).collect(),
        presence_probability: Some(distribution.compute_presence_probability()),
        logit_margins: named_margins.skip(unused_signal_count).collect(),
        ..Prediction::default()
    }
}
