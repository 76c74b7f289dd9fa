//! Distributed training on two MPI ranks.

use std::process::Command;

use burn::module::{ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::prelude::*;
use drft_core::file::StoragePrecision;
use drft_core::nn::ForwardMode;
use drft_data::synthetic::Layout;
use drft_train::{RunManifest, Trainer, World};

use crate::sandbox::{Sandbox, WIDTH_8_MODEL_FLAGS, assert_contains, get_number};
use crate::workload::{Preset, Workload};

const RANK_BATCH_SIZE: usize = 8;

/// Under `mpirun`, runs `job` as one rank and returns `None`. Otherwise runs the test `test_name` on two ranks, and
/// returns their working directory.
fn run_distributed_test(test_name: &str, job: fn(World)) -> Option<Sandbox> {
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        let run_rank = |world: World| -> drft_train::Result<()> {
            assert_eq!(world.size, 2);
            job(world);
            Ok(())
        };
        World::run_job(run_rank, |error| eprintln!("{error}")).unwrap();
        return None;
    }
    let sandbox = Sandbox::new();
    let mut test_command = Command::new(std::env::current_exe().unwrap());
    test_command.arg(format!("distributed_training::{test_name}")).args(["--exact", "--nocapture"]);
    sandbox.run_command_on_two_ranks(&test_command);
    Some(sandbox)
}

/// Concatenates the gradients of a module's parameters, in traversal order.
struct GradientCollector<'a> {
    gradients: &'a GradientsParams,
    gradient_values: Vec<f32>,
}

impl ModuleVisitor for GradientCollector<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if let Some(gradient) = self.gradients.get::<D>(param.id) {
            self.gradient_values.extend(gradient.into_data().iter::<f32>());
        }
    }
}

/// Returns the flattened gradient of batch `batch_index` (0 or 1), averaged over the ranks of `world`.
fn compute_gradient(world: World, batch_index: usize) -> Vec<f32> {
    let mut workload = Workload::new(Preset::Default, 2, None);
    let device = Device::flex();
    let network = workload.create_model(&device).network.train();
    let batches = [(); 2].map(|()| workload.generate_batch(RANK_BATCH_SIZE, &device.clone().autodiff()));
    let batch = &batches[batch_index];
    let mode = &mut ForwardMode::new_training(batch_index as u64);
    let total_loss = network
        .compute_losses(&batch.videos, &batch.queries, &batch.targets, &workload.config.loss, mode)
        .total;
    let local_gradients = GradientsParams::from_grads(total_loss.backward(), &network);
    let (network, averaged_gradients) = world.average_gradients(network, local_gradients);
    let mut collector = GradientCollector { gradients: &averaged_gradients, gradient_values: Vec::new() };
    network.visit(&mut collector);
    collector.gradient_values
}

fn compute_max_difference(left_values: &[f32], right_values: &[f32]) -> f32 {
    left_values.iter().zip(right_values).map(|(left, right)| (left - right).abs()).fold(0.0, f32::max)
}

#[test]
fn averaged_gradient_is_the_mean_over_ranks() {
    let write_gradient = |world: World| {
        let json_bytes = serde_json::to_vec(&compute_gradient(world, world.rank)).unwrap();
        std::fs::write(format!("{}.json", world.rank), json_bytes).unwrap();
    };
    let Some(sandbox) = run_distributed_test("averaged_gradient_is_the_mean_over_ranks", write_gradient)
    else {
        return;
    };
    assert!(sandbox.read_bytes("0.json") == sandbox.read_bytes("1.json"));
    let actual_gradient: Vec<f32> = serde_json::from_slice(&sandbox.read_bytes("0.json")).unwrap();

    let first_gradient = compute_gradient(World::SINGLE_PROCESS, 0);
    let second_gradient = compute_gradient(World::SINGLE_PROCESS, 1);
    let expected_gradient: Vec<f32> = first_gradient
        .iter()
        .zip(&second_gradient)
        .map(|(first_value, second_value)| (first_value + second_value) / 2.0)
        .collect();
    assert_eq!(actual_gradient.len(), expected_gradient.len());
    let max_absolute_error = compute_max_difference(&actual_gradient, &expected_gradient);
    let single_rank_error = compute_max_difference(&first_gradient, &expected_gradient);
    assert!(
        max_absolute_error < 1e-3 * single_rank_error,
        "max_absolute_error = {max_absolute_error}, single_rank_error = {single_rank_error}"
    );
}

#[test]
fn two_ranks_end_with_identical_weights() {
    let train_models = |world: World| {
        for (model_name, training_world) in [("distributed", world), ("independent", World::SINGLE_PROCESS)] {
            let mut workload = Workload::new(Preset::Default, 2, None);
            let device = Device::flex();
            let mut trainer =
                Trainer::new(workload.create_model(&device), &workload.config, 4).with_world(training_world);
            for _ in 0..4 {
                let batches =
                    [(); 2].map(|()| workload.generate_batch(RANK_BATCH_SIZE, &device.clone().autodiff()));
                trainer.run_step(batches[world.rank].clone());
            }
            trainer
                .snapshot_model()
                .save(format!("{model_name}-{}", world.rank), StoragePrecision::F32)
                .unwrap();
        }
    };
    let Some(sandbox) = run_distributed_test("two_ranks_end_with_identical_weights", train_models) else {
        return;
    };
    assert!(sandbox.read_bytes("distributed-0") == sandbox.read_bytes("distributed-1"));
    assert!(sandbox.read_bytes("independent-0") != sandbox.read_bytes("independent-1"));
    assert!(sandbox.read_bytes("distributed-0") != sandbox.read_bytes("independent-0"));
}

#[test]
fn two_ranks_write_one_deterministic_run() {
    let sandbox = Sandbox::with_dataset(Layout::CharadesSta);
    sandbox.replace_text("data/dataset.toml", "\ntest =", "\nval =");
    let train_model_on_two_ranks = |run_name: &str| {
        let arguments = format!("train data --out {run_name} {WIDTH_8_MODEL_FLAGS} --epochs 2");
        sandbox.run_command_on_two_ranks(&sandbox.build_command(&arguments))
    };
    for run_name in ["first", "second"] {
        let output = train_model_on_two_ranks(run_name);
        assert_eq!(output.stdout.matches("best epoch").count(), 1, "{}", output.stdout);
        assert_eq!(output.stderr.matches("epoch 2/2").count(), 1, "{}", output.stderr);
    }
    assert_eq!(sandbox.run_json_command("inspect first")["finished"], true);

    let distributed_scores =
        RunManifest::read_epoch_metrics(&sandbox.resolve_path("first")).unwrap()[1].validation;
    let expected_scores = sandbox.run_json_command("eval first/last.safetensors data --split val");
    assert_eq!(expected_scores["queries"], distributed_scores.query_count);
    assert!(
        (get_number(&expected_scores["miou"]) - distributed_scores.miou).abs() < 1e-3,
        "expected {expected_scores}, got {distributed_scores:?}"
    );
    assert!(sandbox.read_bytes("first/last.safetensors") == sandbox.read_bytes("second/last.safetensors"));
    assert_contains(&train_model_on_two_ranks("first").stderr, &["already finished"]);
}
