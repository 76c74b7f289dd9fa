//! Tests the PCA on seeded random rows that lie near a low-rank subspace.

use drft_base::Features;
use drft_video::Pca;

use crate::assert_error_contains;
use crate::synthetic::generate_uniform_values;

/// Returns rows with a random mean, variation in `rank` random directions, and noise of amplitude 1e-3.
fn generate_features(seed: usize, row_count: usize, dim: usize, rank: usize) -> Features {
    let mut random_values = generate_uniform_values(&format!("pca {seed}"));
    let mut generate_values =
        |value_count: usize| random_values.by_ref().take(value_count).collect::<Vec<f64>>();
    let mean = generate_values(dim);
    let directions = generate_values(rank * dim);
    let mut values = Vec::new();
    for _ in 0..row_count {
        let coefficients = generate_values(rank);
        let noise = generate_values(dim);
        values.extend((0..dim).map(|channel_index| {
            let signal: f64 = (0..rank)
                .map(|direction_index| {
                    coefficients[direction_index] * directions[direction_index * dim + channel_index]
                })
                .sum();
            (5.0 * mean[channel_index] + signal + 1e-3 * noise[channel_index]) as f32
        }));
    }
    Features::new(values, dim).unwrap()
}

fn fit_pca(features: &Features, component_count: usize) -> Pca {
    let mut pca = Pca::default();
    pca.fit_components("rgb", features, component_count).unwrap();
    pca
}

fn compute_distance_to_first_row(features: &Features, row_index: usize) -> f32 {
    let differences = features
        .get_row(row_index)
        .iter()
        .zip(features.get_row(0))
        .map(|(value, first_row_value)| value - first_row_value);
    differences.map(|difference| difference * difference).sum::<f32>().sqrt()
}

#[test]
fn projection_never_increases_distances_and_preserves_them_at_full_rank() {
    for seed in 0..12 {
        let dim = 12 + 3 * seed;
        let rank = 2 + seed % 5;
        let features = generate_features(seed, 30 + 5 * seed, dim, rank);
        for component_count in [rank - 1, rank, rank + 2] {
            let projected_features =
                fit_pca(&features, component_count).project_features("rgb", &features).unwrap();
            assert_eq!(projected_features.rows(), features.rows());
            assert_eq!(projected_features.dim(), component_count);
            assert!(
                projected_features.compute_mean(0..features.rows()).iter().all(|mean| mean.abs() < 1e-3),
                "seed {seed}: each projected channel must have a mean within 1e-3 of 0"
            );
            for row_index in 1..features.rows() {
                let distance_decrease = compute_distance_to_first_row(&features, row_index)
                    - compute_distance_to_first_row(&projected_features, row_index);
                assert!(
                    distance_decrease > -1e-3 && (component_count < rank || distance_decrease < 1e-2),
                    "seed {seed}, {component_count} components, rank {rank}: distance decreased by {distance_decrease}"
                );
            }
        }
    }
}

#[test]
fn constant_features_project_to_zero() {
    let features = Features::new(vec![2.0; 8 * 4], 4).unwrap();
    let projected_features = fit_pca(&features, 2).project_features("rgb", &features).unwrap();
    assert!(projected_features.values().iter().all(|value| value.abs() < 1e-6));
}

#[test]
fn saving_and_loading_preserves_the_projection() {
    let features = generate_features(0, 40, 16, 4);
    let temporary_directory = tempfile::tempdir().unwrap();
    let pca_path = temporary_directory.path().join("pca.safetensors");
    let pca = fit_pca(&features, 4);
    pca.save(&pca_path).unwrap();
    let expected = pca.project_features("rgb", &features).unwrap();
    let actual = Pca::load(&pca_path).unwrap().project_features("rgb", &features).unwrap();
    assert_eq!(actual.rows(), expected.rows());
    assert_eq!(actual.dim(), expected.dim());
    assert!(
        actual
            .values()
            .iter()
            .zip(expected.values())
            .all(|(actual, expected)| (actual - expected).abs() < 1e-5)
    );
}

#[test]
fn invalid_component_count_stream_or_width_is_rejected() {
    let features = generate_features(0, 6, 16, 2);
    for component_count in [0, 6] {
        assert_error_contains(
            Pca::default().fit_components("rgb", &features, component_count),
            &["components"],
        );
    }
    let pca = fit_pca(&features, 2);
    assert_error_contains(pca.project_features("flow", &features), &["not fitted to flow"]);
    assert_error_contains(
        pca.project_features("rgb", &generate_features(0, 6, 15, 2)),
        &["not fitted to rgb"],
    );
}
