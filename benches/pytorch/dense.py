"""The dense head in plain PyTorch: span proposals, the matcher, the span prior, their losses, and score fusion.

Shapes are as in drft.py, with P proposals and S segment-aligned spans. A span is a last axis of start and end, as
fractions of the video. Videos are never padded, because this head requires linear sampling.
`KEY_RENAMES` in make_dense_golden.py maps the attribute names of modules to the tensor names in model files.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from drft import Config, Fusion, StreamEncoder, TextEncoder, compute_masked_mean
from torch import Tensor, nn

# The number of neighbors on each side with which the span prior compares a segment.
SIMILARITY_RADIUS = 8


@dataclass
class DenseConfig(Config):
    scales: int = 3
    outline: bool = True


@dataclass(frozen=True)
class ScoringWeights:
    """The weight of each signal in a span's logit, for a model with a span prior."""

    span_prior: float = 1.25
    proposals: float = 0.35
    matcher: float = 1.5


def list_span_ranges(segment_count: int) -> list[range]:
    """Returns the segment range of every span of `segment_count` segments, in the order of the span prior's output."""
    return [range(first_index, last_index + 1) for first_index in range(segment_count) for last_index in range(first_index, segment_count)]


def list_anchor_ranges(segment_count: int, scale_count: int) -> list[range]:
    """Returns the segment range of each anchor at `scale_count` scales of `segment_count` segments, finest scale first."""
    return [
        range(first_index, first_index + 2**scale_index)
        for scale_index in range(scale_count)
        for first_index in range(0, segment_count, 2**scale_index)
    ]


def convert_ranges_to_spans(segment_ranges: list[range], reference_tensor: Tensor) -> Tensor:
    """Converts `segment_ranges` to spans with the dtype and device of `reference_tensor`. The last range must end with the video."""
    return reference_tensor.new_tensor([[indices.start, indices.stop] for indices in segment_ranges]) / segment_ranges[-1].stop


def compute_length(spans: Tensor) -> Tensor:
    return (spans[..., 1] - spans[..., 0]).clamp(min=0)


def compute_intersection(left_spans: Tensor, right_spans: Tensor) -> Tensor:
    return (left_spans[..., 1].minimum(right_spans[..., 1]) - left_spans[..., 0].maximum(right_spans[..., 0])).clamp(min=0)


def compute_union(left_spans: Tensor, right_spans: Tensor) -> Tensor:
    return compute_length(left_spans) + compute_length(right_spans) - compute_intersection(left_spans, right_spans)


def compute_iou(left_spans: Tensor, right_spans: Tensor) -> Tensor:
    return compute_intersection(left_spans, right_spans) / compute_union(left_spans, right_spans).clamp(min=1e-30)


def compute_generalized_iou(left_spans: Tensor, right_spans: Tensor) -> Tensor:
    hull_length = left_spans[..., 1].maximum(right_spans[..., 1]) - left_spans[..., 0].minimum(right_spans[..., 0])
    return compute_iou(left_spans, right_spans) - (hull_length - compute_union(left_spans, right_spans)) / hull_length


def encode_duration(duration_seconds: Tensor) -> Tensor:
    return (duration_seconds / 30).log()


class ProposalHead(nn.Module):
    """Regresses one span proposal from each anchor of a temporal feature pyramid."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.anchor_ranges = list_anchor_ranges(config.segments, config.scales)
        self.merge_layers = nn.ModuleList(nn.Linear(2 * config.width, config.width) for _ in range(config.scales - 1))
        self.anchor_embedding = nn.Embedding(len(self.anchor_ranges), config.width)
        self.duration_projection = nn.Linear(1, config.width)
        self.sentence_projection = nn.Linear(config.width, config.width)
        self.hidden_projection = nn.Linear(config.width, config.width)
        self.output_projection = nn.Linear(config.width, 3)

    def forward(self, fused_features: Tensor, duration_seconds: Tensor, sentence: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the proposals [B, P, 2], which may extend outside the video, and their log weights [B, P]."""
        pyramid_levels = [fused_features]
        for merge_layer in self.merge_layers:
            pyramid_levels.append(merge_layer(torch.cat([pyramid_levels[-1][:, 0::2], pyramid_levels[-1][:, 1::2]], -1)).relu())
        context = self.duration_projection(encode_duration(duration_seconds)) + self.sentence_projection(sentence)
        hidden_states = torch.cat(pyramid_levels, 1) + self.anchor_embedding.weight + context[:, None]
        logits = self.output_projection(self.hidden_projection(hidden_states).relu())
        start_distance, end_distance = (0.1 * logits[..., 1:].clamp(max=3).exp()).unbind(-1)
        centers = convert_ranges_to_spans(self.anchor_ranges, fused_features).mean(-1)
        return torch.stack([centers - start_distance, centers + end_distance], -1), logits[..., 0].log_softmax(-1)


class Matcher(nn.Module):
    """A bilinear model of a query's mean word embedding and each segment's features."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.segment_projections = nn.ModuleList(nn.Linear(feature_dim, config.width) for feature_dim in config.streams.values())
        self.context_projections = nn.ModuleList(nn.Linear(feature_dim, config.width) for feature_dim in config.streams.values())
        self.word_embedding = nn.Embedding(config.vocab, config.width)
        self.feature_dropout = nn.Dropout(0.5)
        self.word_dropout = nn.Dropout(0.1)

    def forward(self, features: list[Tensor], contexts: list[Tensor], tokens: Tensor, word_mask: Tensor) -> Tensor:
        """Returns the logits [B, B, T] that each query occurs in each segment of each video."""
        segments = sum(
            segment_projection(self.feature_dropout(rows)) + context_projection(0.5 * self.feature_dropout(context))[:, None]
            for segment_projection, context_projection, rows, context in zip(
                self.segment_projections, self.context_projections, features, contexts
            )
        )
        query = compute_masked_mean(self.word_dropout(self.word_embedding(tokens)), word_mask)
        return torch.einsum("qc,vtc->qvt", query, segments) / query.shape[-1] ** 0.5


def compute_self_similarity(rows: Tensor) -> Tensor:
    """Returns [B, T, 2 * SIMILARITY_RADIUS + 2]: the self-similarity features of `rows`.

    They are each segment's cosine similarities within `SIMILARITY_RADIUS`, then its log relative energy.
    """
    batch_size, segment_count, _ = rows.shape
    # The epsilon gives zero similarity to a segment that equals its video's mean.
    energy = rows.square().mean(-1) + 1e-3
    similarities = rows.new_zeros(batch_size, segment_count, 2 * SIMILARITY_RADIUS + 2)
    for segment_index in range(segment_count):
        for neighbor_index in range(max(segment_index - SIMILARITY_RADIUS, 0), min(segment_index + SIMILARITY_RADIUS + 1, segment_count)):
            mean_product = (rows[:, segment_index] * rows[:, neighbor_index]).mean(-1)
            norm = (energy[:, segment_index] * energy[:, neighbor_index]).sqrt()
            similarities[:, segment_index, SIMILARITY_RADIUS + neighbor_index - segment_index] = mean_product / norm
    similarities[..., -1] = (energy / energy.mean(1, keepdim=True)).log()
    return similarities


class SpanPrior(nn.Module):
    """A distribution over segment-aligned spans, from the query, the duration and the video's self-similarity."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.span_ranges = list_span_ranges(config.segments)
        self.similarity_projections = nn.ModuleList(nn.Linear(2 * SIMILARITY_RADIUS + 2, config.width) for _ in config.streams)
        self.word_embedding = nn.Embedding(config.vocab, config.width)
        self.dropout = nn.Dropout(0.5)
        self.duration_projection = nn.Linear(1, config.width)
        self.bias_projection = nn.Linear(config.width, 3 * config.segments)
        self.query_projection = nn.Linear(config.width, config.width)
        self.boundary_projection = nn.Linear(config.width, 3)

    def forward(self, features: list[Tensor], duration_seconds: Tensor, tokens: Tensor, word_mask: Tensor) -> Tensor:
        """Returns the log probability [B, S] of each span."""
        word_mean = self.dropout(compute_masked_mean(self.word_embedding(tokens), word_mask))
        query = (word_mean + self.duration_projection(encode_duration(duration_seconds))).relu()
        start_bias, end_bias, length_bias = self.bias_projection(query).chunk(3, -1)
        segments = sum(layer(compute_self_similarity(rows)) for layer, rows in zip(self.similarity_projections, features))
        hidden_states = (segments + self.query_projection(query)[:, None]).relu()
        start_logits, end_logits, inside_logits = self.boundary_projection(hidden_states).unbind(-1)
        logits = [start_bias[:, span[0]] + end_bias[:, span[-1]] + length_bias[:, len(span) - 1]
                  + start_logits[:, span[0]] + end_logits[:, span[-1]] + inside_logits[:, span.start:span.stop].mean(1)
                  for span in self.span_ranges]
        return torch.stack(logits, 1).log_softmax(1)


class DenseDrft(nn.Module):
    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.config = config
        self.text = TextEncoder(config)
        self.streams = nn.ModuleDict(
            {stream_name: StreamEncoder(config, feature_dim) for stream_name, feature_dim in config.streams.items()}
        )
        self.fusion = Fusion(config) if len(config.streams) > 1 else None
        self.head = ProposalHead(config)
        self.matcher = Matcher(config)
        self.span_prior = SpanPrior(config) if config.outline else None

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        segment_mask = batch["segment_mask"]
        tokens = batch["tokens"]
        word_mask = batch["word_mask"]
        features = [batch[f"features.{stream_name}"] for stream_name in self.streams]
        contexts = [batch[f"context.{stream_name}"] for stream_name in self.streams]
        words, sentence = self.text(tokens, word_mask)
        streams = [stream(rows, segment_mask, words, sentence, word_mask)[0] for stream, rows in zip(self.streams.values(), features)]
        fused_features = self.fusion(streams, segment_mask)[0] if self.fusion else streams[0]
        outputs = {"pairwise_matches": self.matcher(features, contexts, tokens, word_mask)}
        outputs["matches"] = torch.einsum("qqt->qt", outputs["pairwise_matches"])
        outputs["proposals"], outputs["log_weights"] = self.head(fused_features, batch["seconds"], sentence)
        if self.span_prior:
            outputs["span_prior"] = self.span_prior(features, batch["seconds"], tokens, word_mask)
        return outputs

    def compute_losses(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns the loss terms of the dense head. drft.py defines the distinct and contrastive terms."""
        target = batch["target"][:, None]
        anchor_weights = compute_intersection(convert_ranges_to_spans(self.head.anchor_ranges, target), target)
        anchor_weights = anchor_weights / anchor_weights.sum(1, keepdim=True).clamp(min=1e-9)
        loss_terms = {
            "regression": (anchor_weights * (1 - compute_generalized_iou(outputs["proposals"], target))).sum(1).mean(),
            "guidance": F.cross_entropy(outputs["log_weights"], anchor_weights),
            "matching": compute_matching_loss(outputs["pairwise_matches"], batch["inside"], batch["absent"]),
        }
        if self.span_prior:
            soft_labels = (compute_iou(convert_ranges_to_spans(self.span_prior.span_ranges, target), target) / 0.1).softmax(1)
            # Cropping shifts and lengthens the target span, so cropped examples are down-weighted to avoid biasing the prior.
            weight = torch.where(batch["cropped"][:, 0], 0.1, 1.0)
            loss_terms["outline"] = (weight * F.cross_entropy(outputs["span_prior"], soft_labels, reduction="none")).mean()
        return loss_terms


def compute_matching_loss(pairwise_matches: Tensor, foreground_mask: Tensor, absent_mask: Tensor) -> Tensor:
    """Returns the matcher's loss. `absent_mask[q, v]` is True if query q is known not to occur in video v."""
    span_logits = (pairwise_matches * foreground_mask).sum(-1) / foreground_mask.sum(-1)
    positive_loss = F.softplus(-span_logits.diagonal()).mean()
    negative_loss = F.softplus(span_logits[absent_mask]).sum() / absent_mask.sum().clamp(min=1)
    attention = torch.einsum("qqt->qt", pairwise_matches).softmax(-1)
    attention_loss = (-(foreground_mask * (attention + 1e-8).log()).sum(1) / foreground_mask.sum(1)).mean()
    return positive_loss + negative_loss + attention_loss


def compute_proposal_density(proposals: Tensor, weights: Tensor, segment_count: int) -> Tensor:
    """Returns the probability [T, T] of each first and last segment, under Laplace kernels at `proposals` mixed by `weights`."""
    segment_indices = torch.arange(segment_count, device=proposals.device)
    proposals = proposals * segment_count
    bandwidth = 0.15 * compute_length(proposals)[:, None] + 0.5
    start_probabilities = (-(segment_indices - proposals[:, :1]).abs() / bandwidth).softmax(1)
    end_probabilities = (-(segment_indices + 1 - proposals[:, 1:]).abs() / bandwidth).softmax(1)
    return torch.einsum("p,pf,pl->fl", weights, start_probabilities, end_probabilities)


def refine_boundaries(endpoints: Tensor, weights: Tensor, segment_count: int) -> Tensor:
    """Returns [T + 1]: each segment boundary, moved toward the weighted mean of the proposal `endpoints` nearest to it."""
    nearest_indices = (endpoints * segment_count + 0.5).floor()
    boundaries = []
    for boundary_index in range(segment_count + 1):
        assigned_weights = weights * (nearest_indices == boundary_index)
        boundaries.append((0.1 * boundary_index / segment_count + assigned_weights @ endpoints) / (0.1 + assigned_weights.sum()))
    return torch.stack(boundaries)


def apply_soft_nms(spans: Tensor, scores: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    remaining_indices = list(range(len(spans)))
    selected_indices = []
    scores = scores.clone()
    for _ in range(min(top_k, len(spans))):
        best_index = remaining_indices.pop(int(scores[remaining_indices].argmax()))
        scores[remaining_indices] *= (-compute_iou(spans[remaining_indices], spans[best_index]).square() / 0.2).exp()
        selected_indices.append(best_index)
    return spans[selected_indices], scores[selected_indices]


def predict_moments(config: DenseConfig, outputs: dict[str, Tensor], example_index: int, scoring_weights: ScoringWeights | None = None,
                    top_k: int = 5) -> dict[str, Tensor]:
    """Fuses the proposals, the matcher and the span prior into ranked moments for example `example_index`, without sliding windows."""
    scoring_weights = scoring_weights or ScoringWeights()
    anchor_ranges = list_anchor_ranges(config.segments, config.scales)
    proposals = outputs["proposals"][example_index].clamp(0, 1)
    log_weights = outputs["log_weights"][example_index]
    matches = outputs["matches"][example_index]

    def pool_matches(segment_ranges: list[range]) -> Tensor:
        return torch.stack([matches[indices.start:indices.stop].mean() for indices in segment_ranges])

    proposal_logits = log_weights + 2 * pool_matches(anchor_ranges)
    if config.outline:
        span_ranges = list_span_ranges(config.segments)
        weights = log_weights.exp()
        first_indices = torch.tensor([indices[0] for indices in span_ranges])
        last_indices = torch.tensor([indices[-1] for indices in span_ranges])
        starts, ends = (refine_boundaries(endpoints, weights, config.segments) for endpoints in proposals.unbind(-1))
        candidates = torch.stack([starts[first_indices], ends[last_indices + 1]], -1)
        match_logits = pool_matches(span_ranges)
        log_density = (compute_proposal_density(proposals, weights, config.segments)[first_indices, last_indices] + 1e-12).log()
        logits = (
            scoring_weights.span_prior * outputs["span_prior"][example_index]
            + scoring_weights.proposals * log_density
            + scoring_weights.matcher * match_logits
        )
    else:
        candidates = proposals
        match_logits = pool_matches(anchor_ranges)
        logits = proposal_logits
    presence_probability = (logits.softmax(0) @ match_logits).sigmoid()
    probabilities = presence_probability * logits.softmax(0)

    def compute_expected_iou(spans: Tensor) -> Tensor:
        return compute_iou(spans[:, None], candidates) @ probabilities

    # Coordinate ascent: replace the best proposal's start, then its end, with the proposed value that maximizes expected IoU.
    spans = proposals.clone()
    best_index = compute_expected_iou(proposals).argmax()
    for boundary_index in [0, 1]:
        candidate_spans = spans[best_index].repeat(len(proposals), 1)
        candidate_spans[:, boundary_index] = proposals[:, boundary_index]
        spans[best_index] = candidate_spans[compute_expected_iou(candidate_spans).argmax()]
    moments, scores = apply_soft_nms(spans, compute_expected_iou(spans), top_k)
    segments = convert_ranges_to_spans(anchor_ranges[:config.segments], proposals)
    return {
        "moments": moments,
        "scores": scores,
        "presence": presence_probability,
        "relevance": compute_intersection(segments[:, None], candidates) @ probabilities / compute_length(segments),
        "attention": proposal_logits[:config.segments].softmax(0),
    }


def prepare_stream(rows: Tensor, mean: Tensor, scale: Tensor, segment_count: int) -> tuple[Tensor, Tensor]:
    """Returns a stream's centered segments [T, dim] and its context [dim]. `mean` and `scale` are training set statistics."""
    if len(rows) > 2 * segment_count:
        raise ValueError(f"got {len(rows)} rows, expected at most {2 * segment_count}: this reference does not implement row averaging")
    resampled_rows = F.interpolate(rows.T[None], segment_count, mode="linear")[0].T
    return (resampled_rows - rows.mean(0)) * scale, (rows.mean(0) - mean) * scale
