//! Compares the available backends on the layers of the `paper-charades` model, and end to end.

mod support;

use std::time::Duration;

use burn::prelude::*;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use drft_core::fusion::CoAttention;
use drft_core::interaction::{GlobalBlock, LocalBranch};
use drft_core::nn::{ForwardMode, Init, TemporalConv};
use drft_core::text::PhraseAttention;
use drft_core::{Backend, Grounder};
use drft_train::Trainer;
use support::{Preset, TOTAL_STEP_COUNT, Workload};

const BATCH_SIZE: usize = 8;

struct BackendBenchmarks<'a> {
    criterion: &'a mut Criterion,
    backend: Backend,
    device: Device,
}

impl BackendBenchmarks<'_> {
    /// Benchmarks `routine`, which processes `query_count` queries, including device synchronization.
    fn run_benchmark<T>(&mut self, benchmark_name: &str, query_count: usize, mut routine: impl FnMut() -> T) {
        let mut group = self.criterion.benchmark_group(benchmark_name);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(query_count as u64));
        group.bench_function(BenchmarkId::from_parameter(self.backend), |bencher| {
            bencher.iter(|| {
                let output = routine();
                self.device.sync().expect("`device.sync()` succeeds");
                output
            });
        });
        group.finish();
    }

    fn benchmark_layers(&mut self) {
        let mut workload = Workload::new(Preset::Charades, 1, None);
        let model = workload.create_model(&self.device);
        let network = model.network.as_drft().expect("`Preset::Charades` has the paper's network");
        let batch = workload.generate_batch(BATCH_SIZE, &self.device);
        let model_config = workload.config.model;
        let initializer = &mut Init::new(0, &self.device);
        let segment_mask = batch.videos.mask;
        let input_tensor = initializer.create_normal_parameter([BATCH_SIZE, 128, model_config.width]).val();
        let encoded_text = network.text.forward(&batch.queries, &mut ForwardMode::new_inference());

        self.run_benchmark("text encoder", BATCH_SIZE, || {
            network.text.forward(&batch.queries, &mut ForwardMode::new_inference())
        });
        let phrase_attention =
            PhraseAttention::new(model_config.width, model_config.phrase_count, initializer);
        self.run_benchmark("phrase attention", BATCH_SIZE, || phrase_attention.forward(&encoded_text));
        let convolution = TemporalConv::new(model_config.width, model_config.kernel_size, initializer);
        self.run_benchmark("convolution", BATCH_SIZE, || convolution.forward(input_tensor.clone()));
        let local_branch = LocalBranch::new(model_config.width, model_config.kernel_size, initializer);
        self.run_benchmark("local branch", BATCH_SIZE, || {
            local_branch.forward(
                input_tensor.clone(),
                encoded_text.sentence_embedding.clone(),
                &ForwardMode::new_inference(),
            )
        });
        let global_block = GlobalBlock::new(model_config.width, model_config.global_head_count, initializer);
        self.run_benchmark("global block", BATCH_SIZE, || {
            global_block.forward(input_tensor.clone(), segment_mask.clone())
        });
        let co_attention =
            CoAttention::new(model_config.width, model_config.co_attention_head_count, 0.0, initializer);
        let other_streams = [input_tensor.clone()];
        self.run_benchmark("co-attention", BATCH_SIZE, || {
            co_attention.forward(
                input_tensor.clone(),
                &other_streams,
                segment_mask.clone(),
                &mut ForwardMode::new_inference(),
            )
        });
    }

    fn benchmark_inference(&mut self) {
        let mut workload = Workload::new(Preset::Charades, 3, None);
        let grounder = Grounder::new(&workload.create_model(&self.device));
        let video = workload.generate_video();
        let sentence = workload.generate_sentence();
        for query_count in [1, BATCH_SIZE] {
            let video_query_pairs = vec![(&video, sentence.as_str()); query_count];
            self.run_benchmark(&format!("paper model, answer {query_count}"), query_count, || {
                grounder.find_each(&video_query_pairs).expect("the synthetic `video_query_pairs` are valid")
            });
        }
    }

    fn benchmark_training_step(&mut self) {
        let mut workload = Workload::new(Preset::Small, 3, None);
        let batch_size = workload.config.train.batch_size;
        let mut trainer =
            Trainer::new(workload.create_model(&self.device), &workload.config, TOTAL_STEP_COUNT);
        let batch = workload.generate_batch(batch_size, &self.device.clone().autodiff());
        self.run_benchmark("small model, training step", batch_size, || trainer.run_step(batch.clone()));
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    for backend in Backend::ALL {
        match backend.device() {
            Ok(device) => {
                let mut benchmarks = BackendBenchmarks { criterion: &mut criterion, backend, device };
                benchmarks.benchmark_layers();
                benchmarks.benchmark_inference();
                benchmarks.benchmark_training_step();
            }
            Err(error) => eprintln!("skipped: {error}"),
        }
    }
    criterion.final_summary();
}
