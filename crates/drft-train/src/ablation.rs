//! Seed sweeps, and the paper's ablation table.

use std::path::{Path, PathBuf};

use drft_core::base::words;
use drft_core::{Device, Grounder, HeadKind};
use drft_data::{Dataset, Scores};
use serde::Serialize;

use crate::{Config, Evaluator, Event, Result, corpus_for, train};

/// One row of the ablation table.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AblationResult {
    /// The row's name, which describes its difference from the full model.
    #[serde(rename = "row")]
    pub name: String,
    /// The scores of each seed's run.
    #[serde(rename = "runs")]
    pub scores_by_seed: Vec<Scores>,
}

/// A series of runs with consecutive seeds, starting at `train.seed`.
#[derive(Clone, Copy)]
pub struct SeedSweep<'a> {
    /// The dataset for training and evaluation.
    pub dataset: &'a Dataset,
    /// The name of the evaluation split.
    pub split_name: &'a str,
    /// The number of seeds.
    pub seed_count: usize,
    /// The device for training and evaluation.
    pub device: &'a Device,
}

impl SeedSweep<'_> {
    /// Trains or resumes the run of each seed in `get_run_directory(seed)`, and returns each best model's scores.
    pub fn run(
        self,
        config: &Config,
        get_run_directory: impl Fn(u64) -> PathBuf,
        mut on_event: impl FnMut(Event<'_>),
    ) -> Result<Vec<Scores>> {
        let Self { dataset, split_name, seed_count, device } = self;
        // Fail before training if `dataset` has no split named `split_name`.
        dataset.split(split_name)?;
        let mut config = config.clone();
        let mut scores_by_seed = Vec::new();
        for seed in (config.train.seed..=u64::MAX).take(seed_count) {
            config.train.seed = seed;
            let run_directory = get_run_directory(seed);
            on_event(Event::Note(&format!("seed {seed}: {}", run_directory.display())));
            let outcome = train(dataset, &config, &run_directory, device, &mut on_event)?;
            let grounder = Grounder::load(outcome.model, device)?;
            let corpus = corpus_for(grounder.model(), dataset, split_name, config.data.should_skip_missing)?;
            let evaluation = Evaluator::new(&grounder, &corpus).run(&corpus.splits()[0].queries, |_| {})?;
            scores_by_seed.push(evaluation.scores);
        }
        Ok(scores_by_seed)
    }
}

/// Trains each ablation of `base_config` with `seed_count` consecutive seeds, and evaluates it on `split_name`.
///
/// Each run has its own subdirectory of `output_directory`, so repeating the call resumes after an interruption.
pub fn run_ablations(
    dataset: &Dataset,
    base_config: &Config,
    split_name: &str,
    seed_count: usize,
    output_directory: &Path,
    device: &Device,
    mut on_event: impl FnMut(Event<'_>),
) -> Result<Vec<AblationResult>> {
    let sweep = SeedSweep { dataset, split_name, seed_count, device };
    let stream_names: Vec<String> = if base_config.data.stream_names.is_empty() {
        dataset.stream_names().map(Into::into).collect()
    } else {
        base_config.data.stream_names.clone()
    };
    let mut ablation_results = Vec::new();
    for Ablation { name, config } in list_ablations(base_config, &stream_names, dataset.has_categories()?) {
        let directory_name_prefix = words(&name.replace('-', " ")).join("-");
        on_event(Event::Note(&name));
        let get_run_directory = |seed: u64| output_directory.join(format!("{directory_name_prefix}-{seed}"));
        let scores_by_seed = sweep.run(&config, get_run_directory, &mut on_event)?;
        ablation_results.push(AblationResult { name, scores_by_seed });
    }
    Ok(ablation_results)
}

struct Ablation {
    /// The row's name. The names of its run directories are derived from it.
    name: String,
    config: Config,
}

/// Returns the paper's ablations, except those that duplicate another ablation for `base_config` and `stream_names`.
fn list_ablations(base_config: &Config, stream_names: &[String], has_categories: bool) -> Vec<Ablation> {
    let model_config = &base_config.model;
    let has_fusion = stream_names.len() > 1;
    let has_co_attention = has_fusion && model_config.uses_co_attention;
    let is_mean_fusion = !model_config.uses_co_attention
        && !model_config.learns_fusion_weights
        && base_config.loss.contrastive_weight == 0.0;
    let anchor_stream_name =
        stream_names.iter().find(|&stream_name| *stream_name == model_config.anchor_stream_name);
    let auxiliary_stream_names =
        stream_names.iter().filter(|&stream_name| *stream_name != model_config.anchor_stream_name);
    let first_auxiliary_stream_name = auxiliary_stream_names.clone().next();

    let mut ablations = Vec::new();
    let mut add_ablation = |ablation_name: &str, modify_config: &dyn Fn(&mut Config)| {
        let mut config = base_config.clone();
        modify_config(&mut config);
        ablations.push(Ablation { name: ablation_name.to_owned(), config });
    };
    add_ablation("full model", &|_| {});
    if has_fusion {
        for stream_name in stream_names {
            add_ablation(&format!("{stream_name} alone"), &|config| {
                config.data.stream_names = vec![stream_name.clone()]
            });
        }
    }
    if stream_names.len() > 2 {
        let paired_stream_names: Vec<String> =
            anchor_stream_name.into_iter().chain(auxiliary_stream_names).take(2).cloned().collect();
        let pair_name = paired_stream_names.join(" + ");
        add_ablation(&pair_name, &|config| config.data.stream_names = paired_stream_names.clone());
        if !is_mean_fusion {
            add_ablation(&format!("{pair_name} averaged"), &|config| {
                config.data.stream_names = paired_stream_names.clone();
                select_mean_fusion(config);
            });
        }
    }

    if has_fusion && !is_mean_fusion {
        add_ablation("all streams averaged", &select_mean_fusion);
    }
    if has_fusion && is_mean_fusion && model_config.head == HeadKind::SpanMap {
        add_ablation("with learned weights", &|config| config.model.learns_fusion_weights = true);
        add_ablation("with co-attention and learned weights", &|config| {
            config.model.learns_fusion_weights = true;
            config.model.uses_co_attention = true;
            config.model.anchor_stream_name = anchor_stream_name.unwrap_or(&stream_names[0]).clone();
        });
    }
    if has_co_attention {
        add_ablation("without co-attention", &|config| config.model.uses_co_attention = false);
        if let Some(stream_name) = first_auxiliary_stream_name {
            add_ablation(&format!("{stream_name} as the anchor"), &|config| {
                config.model.anchor_stream_name = stream_name.clone()
            });
        }
        if stream_names.len() > 2 && model_config.shares_anchor_block {
            add_ablation("anchor block not shared", &|config| config.model.shares_anchor_block = false);
        }
    }
    if has_fusion && model_config.learns_fusion_weights {
        add_ablation("equal fusion weights", &|config| config.model.learns_fusion_weights = false);
    }
    if has_categories && base_config.loss.contrastive_weight > 0.0 {
        add_ablation("without the contrastive loss", &|config| config.loss.contrastive_weight = 0.0);
    }
    ablations
}

/// Selects the paper's baseline: an unweighted mean of the streams, without co-attention or the contrastive loss.
fn select_mean_fusion(config: &mut Config) {
    config.model.uses_co_attention = false;
    config.model.learns_fusion_weights = false;
    config.loss.contrastive_weight = 0.0;
}
