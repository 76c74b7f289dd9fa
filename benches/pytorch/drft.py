"""DRFT in plain PyTorch: the reference implementation for the golden tests, and the throughput baseline.

Shapes: B batch, T segments, L words, N phrases, C width. Masks are False on padding.
The attribute names of modules are tensor names in the golden files.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Config:
    """The model's hyperparameters. The defaults are those for Charades-STA. The first stream is the co-attention anchor.

    The field names are JSON keys in the golden files.
    """

    vocab: int = 1200
    streams: dict[str, int] = field(default_factory=lambda: {"rgb": 1024, "flow": 1024, "depth": 1024})
    width: int = 512
    word_dim: int = 300
    segments: int = 128
    phrases: int = 3
    kernel: int = 15
    global_blocks: int = 2
    global_heads: int = 4
    co_heads: int = 8
    co_attention: bool = True
    shared_anchor: bool = True
    learned_weights: bool = True
    dropout: float = 0.5
    co_dropout: float = 0.1
    sigmoid_output: bool = False
    dqa_lambda: float = 0.3
    temperature: float = 0.1


ACTIVITYNET_PRESET = {"vocab": 11000, "streams": {"rgb": 500, "flow": 500, "depth": 500}, "phrases": 5,
               "global_blocks": 1, "global_heads": 1, "sigmoid_output": True, "dqa_lambda": 0.2}


def compute_masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)


def compute_masked_mean(hidden_states: Tensor, mask: Tensor) -> Tensor:
    return (hidden_states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def apply_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, head_count: int) -> Tensor:
    query, key, value = (tensor.unflatten(-1, (head_count, -1)).transpose(1, 2) for tensor in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, mask[:, None, None]).transpose(1, 2).flatten(2)


class TextEncoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocab, config.word_dim)
        self.lstm = nn.LSTM(config.word_dim, config.width // 2, 2, batch_first=True, bidirectional=True, dropout=config.dropout)

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        packed_embeddings = nn.utils.rnn.pack_padded_sequence(self.embedding(tokens), mask.sum(1).cpu(), True, False)
        words, (final_states, _) = self.lstm(packed_embeddings)
        words, _ = nn.utils.rnn.pad_packed_sequence(words, True, total_length=tokens.shape[1])
        return words, torch.cat([final_states[-2], final_states[-1]], -1)


class PhraseAttention(nn.Module):
    """Extracts N phrases from the sentence by attention, each conditioned on the previous phrase."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.steps = nn.ModuleList(nn.Linear(config.width, config.width) for _ in range(config.phrases))
        self.guide = nn.Linear(2 * config.width, config.width)
        self.key = nn.Linear(config.width, config.width // 2)
        self.word = nn.Linear(config.width, config.width // 2)
        self.score = nn.Linear(config.width // 2, 1)

    def forward(self, words: Tensor, sentence: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        projected_words = self.word(words)
        phrase = torch.zeros_like(sentence)
        phrases = []
        weights = []
        for step_projection in self.steps:
            guidance_vector = self.guide(torch.cat([step_projection(sentence), phrase], -1)).relu()
            weight = compute_masked_softmax(self.score((projected_words + self.key(guidance_vector)[:, None]).tanh())[..., 0], mask)
            phrase = (weight[:, None] @ words)[:, 0]
            phrases.append(phrase)
            weights.append(weight)
        return torch.stack(phrases, 1), torch.stack(weights, 1)


class AttentionScorer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width // 2, bias=False)
        self.score = nn.Linear(width // 2, 1, bias=False)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.score(self.hidden(hidden_states).tanh())[..., 0]


class LocalBranch(nn.Module):
    """Fuses one phrase into every segment, then mixes neighboring segments."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.video, self.phrase, self.mix = (nn.Linear(config.width, config.width) for _ in range(3))
        self.conv1, self.conv2 = (nn.Conv1d(config.width, config.width, config.kernel, padding="same", bias=False) for _ in range(2))
        self.norm1 = nn.BatchNorm1d(config.width)
        self.norm2 = nn.BatchNorm1d(config.width)

    def forward(self, segments: Tensor, phrase: Tensor) -> Tensor:
        hidden_states = self.mix(self.video(segments).relu() * self.phrase(phrase).relu()[:, None]).relu().mT
        return (hidden_states + self.norm2(self.conv2(self.norm1(self.conv1(hidden_states)).relu()))).relu().mT


class GlobalBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_count = config.global_heads
        self.query, self.key, self.value = (nn.Linear(config.width, config.width) for _ in range(3))

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        return hidden_states + apply_attention(
            self.query(hidden_states), self.key(hidden_states), self.value(hidden_states), mask, self.head_count
        )


class StreamEncoder(nn.Module):
    """Local-global interaction of the query with one modality."""

    def __init__(self, config: Config, feature_dim: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.embed = nn.Linear(feature_dim, config.width)
        self.position = nn.Embedding(config.segments, config.width)
        self.phrases = PhraseAttention(config)
        self.branches = nn.ModuleList(LocalBranch(config) for _ in range(config.phrases))
        self.phrase_scorer = AttentionScorer(config.width)
        self.blocks = nn.ModuleList(GlobalBlock(config) for _ in range(config.global_blocks))
        self.projection = nn.Sequential(nn.Linear(config.width, config.width), nn.ReLU(), nn.Linear(config.width, config.width))

    def forward(self, features: Tensor, segment_mask: Tensor, words: Tensor, sentence: Tensor,
                word_mask: Tensor) -> tuple[Tensor, Tensor]:
        segments = self.dropout(self.embed(features).relu()) + self.dropout(self.position.weight.relu())
        segments = segments * segment_mask[..., None]
        phrases, word_weights = self.phrases(words, sentence, word_mask)
        phrase_weights = self.phrase_scorer(phrases).softmax(-1)
        hidden_states = sum(phrase_weights[:, phrase_index, None, None] * branch(segments, phrases[:, phrase_index])
                            for phrase_index, branch in enumerate(self.branches))
        for block in self.blocks:
            hidden_states = block(hidden_states, segment_mask)
        return hidden_states, word_weights


class CoAttention(nn.Module):
    """A post-norm transformer layer whose keys and values come from another stream."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_count = config.co_heads
        self.dropout = nn.Dropout(config.co_dropout)
        self.query, self.key, self.value, self.out = (nn.Linear(config.width, config.width) for _ in range(4))
        self.up = nn.Linear(config.width, config.width)
        self.down = nn.Linear(config.width, config.width)
        self.norm1 = nn.LayerNorm(config.width)
        self.norm2 = nn.LayerNorm(config.width)

    def forward(self, hidden_states: Tensor, other_stream: Tensor, mask: Tensor) -> Tensor:
        attention_output = apply_attention(
            self.query(hidden_states), self.key(other_stream), self.value(other_stream), mask, self.head_count
        )
        hidden_states = self.norm1(hidden_states + self.dropout(self.out(attention_output)))
        return self.norm2(hidden_states + self.dropout(self.down(F.gelu(self.up(hidden_states)))))


class Fusion(nn.Module):
    """A weighted sum of branches. Each non-anchor stream gives two: anchor-to-stream and stream-to-anchor attention.

    Without co-attention, the branches are the streams.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        pair_count = len(config.streams) - 1 if config.co_attention else 0
        branch_count = 2 * pair_count or len(config.streams)
        self.anchors = nn.ModuleList(CoAttention(config) for _ in range(min(pair_count, 1) if config.shared_anchor else pair_count))
        self.others = nn.ModuleList(CoAttention(config) for _ in range(pair_count))
        self.gates = nn.ModuleList(nn.Linear(config.width, 1) for _ in range(branch_count if config.learned_weights else 0))

    def forward(self, streams: list[Tensor], mask: Tensor) -> tuple[Tensor, Tensor]:
        anchor = streams[0]
        branches = []
        for other_stream, anchor_block, other_block in zip(streams[1:], cycle(self.anchors), self.others):
            branches += [anchor_block(anchor, other_stream, mask), other_block(other_stream, anchor, mask)]
        branches = branches or streams
        logits = [gate(compute_masked_mean(branch, mask)) for gate, branch in zip(self.gates, branches)]
        weights = (torch.cat(logits, -1) if logits else anchor.new_zeros(len(anchor), len(branches))).softmax(-1)
        return sum(weights[:, branch_index, None, None] * branch for branch_index, branch in enumerate(branches)), weights


class Regressor(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.activation = torch.sigmoid if config.sigmoid_output else torch.relu
        self.scorer = AttentionScorer(config.width)
        self.embed = nn.Linear(config.width, config.width)
        self.hidden = nn.Linear(config.width, config.width)
        self.span = nn.Linear(config.width, 2)

    def forward(self, hidden_states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        attention = compute_masked_softmax(self.scorer(hidden_states), mask)
        pooled_features = self.embed((attention[:, None] @ hidden_states)[:, 0])
        return self.activation(self.span(self.hidden(pooled_features).relu())), attention


class Drft(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.text = TextEncoder(config)
        self.streams = nn.ModuleDict({stream_name: StreamEncoder(config, dim) for stream_name, dim in config.streams.items()})
        self.fusion = Fusion(config) if len(config.streams) > 1 else None
        self.regressor = Regressor(config)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        mask = batch["segment_mask"]
        word_mask = batch["word_mask"]
        outputs = {}
        outputs["words"], outputs["sentence"] = self.text(batch["tokens"], word_mask)
        for stream_name, stream in self.streams.items():
            outputs[f"stream.{stream_name}"], outputs[f"word_weights.{stream_name}"] = stream(
                batch[f"features.{stream_name}"], mask, outputs["words"], outputs["sentence"], word_mask)
        streams = [outputs[f"stream.{stream_name}"] for stream_name in self.streams]
        outputs["fused"] = streams[0]
        if self.fusion:
            outputs["fused"], outputs["fusion_weights"] = self.fusion(streams, mask)
        outputs["span"], outputs["attention"] = self.regressor(outputs["fused"], mask)
        return outputs

    def compute_losses(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        config = self.config
        foreground_mask = batch["inside"]
        loss_terms = {
            "regression": F.smooth_l1_loss(outputs["span"], batch["target"], reduction="none").sum(1).mean(),
            "guidance": (-(foreground_mask * (outputs["attention"] + 1e-8).log()).sum(1) / foreground_mask.sum(1)).mean(),
            "distinct": sum(
                compute_attention_diversity_loss(outputs[f"word_weights.{stream_name}"], config.dqa_lambda) for stream_name in self.streams
            ),
            "contrastive": sum(
                compute_contrastive_loss(
                    stream.projection(compute_masked_mean(outputs[f"stream.{stream_name}"], foreground_mask)),
                    batch["category"],
                    batch["video"],
                    config.temperature,
                )
                for stream_name, stream in self.streams.items()
            ),
        }
        return loss_terms | {"total": sum(loss_terms.values())}


def compute_attention_diversity_loss(weights: Tensor, target_overlap: float) -> Tensor:
    gram_matrix = weights @ weights.mT
    return (gram_matrix - target_overlap * torch.eye(gram_matrix.shape[-1], device=gram_matrix.device)).square().sum((1, 2)).mean()


def compute_contrastive_loss(embeddings: Tensor, category_ids: Tensor, video_ids: Tensor, temperature: float) -> Tensor:
    """Returns equation 1 of the paper for `embeddings`. In `category_ids`, -1 is unknown. Pairs with equal `video_ids` are excluded."""
    embeddings = F.normalize(embeddings.float(), dim=-1)
    valid_pair_mask = (category_ids[:, None] >= 0) & (category_ids[None] >= 0) & (video_ids[:, None] != video_ids[None])
    positive_mask = valid_pair_mask & (category_ids[:, None] == category_ids[None])
    anchor_mask = positive_mask.any(1)
    logits = embeddings @ embeddings.T / temperature
    positive_log_sums = logits.masked_fill(~positive_mask, -1e9).logsumexp(1)
    anchor_losses = logits.masked_fill(~valid_pair_mask, -1e9).logsumexp(1) - positive_log_sums
    return (anchor_losses * anchor_mask).sum() / anchor_mask.sum().clamp(min=1)


def generate_batch(config: Config, batch_size: int, word_count: int, is_ragged: bool = False) -> dict[str, Tensor]:
    """Returns a random batch of `batch_size` examples. If `is_ragged`, the videos and sentences have random lengths and are padded."""

    def sample_lengths(min_length: int, max_length: int) -> Tensor:
        return torch.randint(min_length if is_ragged else max_length, max_length + 1, (batch_size, 1))

    video_lengths = sample_lengths(config.segments // 3, config.segments)
    mask = torch.arange(config.segments) < video_lengths
    word_mask = torch.arange(word_count) < sample_lengths(1, word_count)
    start_fraction = 0.6 * torch.rand(batch_size, 1)
    target = torch.cat([start_fraction, start_fraction + 0.15 + 0.25 * torch.rand(batch_size, 1)], 1)
    segment_indices = torch.arange(config.segments)
    return {
        "tokens": torch.randint(4, config.vocab, (batch_size, word_count)) * word_mask,
        "word_mask": word_mask,
        "segment_mask": mask,
        "target": target,
        "inside": (segment_indices + 1 > target[:, :1] * video_lengths) & (segment_indices < target[:, 1:] * video_lengths),
        "category": torch.randint(0, max(2, batch_size // 4), (batch_size,)),
        "video": torch.arange(batch_size),
    } | {
        f"features.{stream_name}": torch.randn(batch_size, config.segments, dim) * mask[..., None]
        for stream_name, dim in config.streams.items()
    }
