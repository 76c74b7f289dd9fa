//! Tests that training runs are deterministic, resumable and never overwritten.

use std::ops::ControlFlow;
use std::path::PathBuf;

use drft_core::base::{Stream, Vocabulary};
use drft_core::{Device, Model, ModelCard, file};
use drft_data::synthetic::{self, Layout};
use drft_data::{Dataset, Selection};
use drft_train::{
    Config, EpochMetrics, Error, Event, InMemoryDataset, Result, RunManifest, TrainingOutcome, train,
};

const DIVERGENT_SETTINGS: [&str; 3] = ["train.rate=1e12", "train.batch=100", "train.epochs=50"];

/// Returns the config of a model with width 8, with the overrides in `settings`.
fn create_config(settings: &[&str]) -> Result<Config> {
    let base_settings = ["model.width=8", "model.word_dim=8", "train.batch=16", "train.epochs=3"];
    base_settings
        .iter()
        .chain(settings)
        .try_fold(Config::load("small")?, |config, setting| config.with(setting))
}

/// A temporary directory with a synthetic dataset in `data`.
struct TrainingFixture {
    temporary_directory: tempfile::TempDir,
    dataset: Dataset,
}

impl TrainingFixture {
    fn new() -> Self {
        Self::with_video_count(30)
    }

    fn with_video_count(video_count: usize) -> Self {
        let temporary_directory = tempfile::tempdir().unwrap();
        let dataset_directory = temporary_directory.path().join("data");
        synthetic::write(&dataset_directory, Layout::CharadesSta, video_count, 0).unwrap();
        Self { temporary_directory, dataset: Dataset::open(dataset_directory).unwrap() }
    }

    fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.temporary_directory.path().join(relative_path)
    }

    fn train_run_with_callback(
        &self,
        run_name: &str,
        settings: &[&str],
        on_event: impl FnMut(Event<'_>),
    ) -> Result<TrainingOutcome> {
        train(
            &self.dataset,
            &create_config(settings)?,
            &self.resolve_path(run_name),
            &Device::flex(),
            on_event,
        )
    }

    fn train_run(&self, run_name: &str, settings: &[&str]) -> Result<TrainingOutcome> {
        self.train_run_with_callback(run_name, settings, |_| {})
    }

    fn train_best_model(&self, run_name: &str, settings: &[&str]) -> Model {
        Model::load(self.train_run(run_name, settings).unwrap().model, &Device::flex()).unwrap()
    }

    fn read_last_model_bytes(&self, run_name: &str) -> Vec<u8> {
        std::fs::read(self.resolve_path(run_name).join("last.safetensors")).unwrap()
    }

    /// Saves a random model that has the architecture of `settings` and a two-word vocabulary. Returns it with the
    /// `train.init` override that selects it.
    fn create_initial_model(&self, settings: &[&str]) -> (Model, String) {
        let trained_card = self.train_best_model("source", settings).card;
        let card = ModelCard {
            vocabulary: Vocabulary::default().extended(["zebra door"], &trained_card.preparation),
            ..trained_card
        };
        let model = Model::new(card, 7, &Device::flex()).unwrap();
        let initial_model_path = self.resolve_path("initial.safetensors");
        model.save(&initial_model_path, file::StoragePrecision::F32).unwrap();
        (model, format!("train.init={}", initial_model_path.display()))
    }

    fn train_model_in_memory(
        &self,
        settings: &[&str],
        on_progress: impl FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Option<Model>> {
        let corpus = self.dataset.check(&Selection::default())?;
        let dataset = InMemoryDataset {
            queries: &corpus.split("train")?.queries,
            streams: corpus.streams(),
            load_features: &|video_id| Ok(corpus.features(video_id)?.to_vec()),
            word_dim: 4,
            embed_words: &|sentence| vec![sentence.len() as f32 / 100.0; 4],
        };
        dataset.train(&create_config(settings)?, &Device::flex(), on_progress)
    }
}

#[test]
fn seed_determines_model() {
    let fixture = TrainingFixture::new();
    for (run_name, setting) in
        [("baseline", "train.seed=1"), ("same_seed", "train.seed=1"), ("different_seed", "train.seed=2")]
    {
        fixture.train_run(run_name, &[setting]).unwrap();
    }
    assert!(fixture.read_last_model_bytes("baseline") == fixture.read_last_model_bytes("same_seed"));
    assert!(fixture.read_last_model_bytes("baseline") != fixture.read_last_model_bytes("different_seed"));
}

#[test]
fn best_epoch_has_highest_validation_miou_and_config_file_round_trips() {
    let fixture = TrainingFixture::new();
    let outcome = fixture.train_run("run", &[]).unwrap();
    let epoch_metrics = RunManifest::read_epoch_metrics(&fixture.resolve_path("run")).unwrap();
    assert_eq!(epoch_metrics.len(), 3);
    assert!(epoch_metrics.iter().all(|metrics| metrics.validation.miou <= outcome.best.validation.miou));
    // Validation uses the three held-out training videos, not the six test videos.
    assert_eq!(outcome.best.validation.query_count, 9);
    let stored_config = Config::load(fixture.resolve_path("run/config.toml").to_str().unwrap()).unwrap();
    assert_eq!(stored_config, RunManifest::read(&fixture.resolve_path("run")).unwrap().config);
}

#[test]
fn best_epoch_excludes_first_half_of_cosine_schedule() {
    let fixture = TrainingFixture::new();
    fixture.train_run("run", &["train.cosine=true", "train.epochs=5"]).unwrap();
    let mut epoch_metrics = RunManifest::read_epoch_metrics(&fixture.resolve_path("run")).unwrap();
    for (metrics, miou) in epoch_metrics.iter_mut().zip([90.0, 80.0, 10.0, 30.0, 20.0]) {
        metrics.validation.miou = miou;
    }
    let best_epoch_numbers = [2, 3, 5].map(|epoch_count| {
        EpochMetrics::find_best_epoch(&epoch_metrics[..epoch_count]).unwrap().epoch_number
    });
    assert_eq!(best_epoch_numbers, [2, 3, 4]);
}

#[test]
fn run_resumes_after_write_failure() {
    assert_run_resumes_exactly(&[]);
}

#[test]
fn span_map_run_with_weight_averaging_resumes_after_write_failure() {
    assert_run_resumes_exactly(&[
        "model.head=span-map",
        "train.average=0.5",
        "train.weight_decay=0.1",
        "train.crop=0.5",
    ]);
}

fn assert_run_resumes_exactly(settings: &[&str]) {
    let fixture = TrainingFixture::new();
    fixture.train_run("uninterrupted", settings).unwrap();
    let last_model_path = fixture.resolve_path("run/last.safetensors");
    let inject_write_failure = |event: Event<'_>| {
        if matches!(event, Event::EpochEnded { .. }) {
            std::fs::remove_file(&last_model_path).unwrap();
            std::fs::create_dir(&last_model_path).unwrap();
        }
    };
    let error = fixture.train_run_with_callback("run", settings, inject_write_failure).unwrap_err();
    assert!(error.to_string().contains("last.safetensors"), "{error}");

    std::fs::remove_dir(&last_model_path).unwrap();
    let mut resumed_step_count = 0;
    let record_start_step = |event: Event<'_>| {
        if let Event::Started { completed_step_count, .. } = event {
            resumed_step_count = completed_step_count;
        }
    };
    fixture.train_run_with_callback("run", settings, record_start_step).unwrap();
    assert_eq!(resumed_step_count, 3);
    assert!(fixture.read_last_model_bytes("run") == fixture.read_last_model_bytes("uninterrupted"));
}

#[test]
fn existing_directories_are_never_overwritten() {
    let mut fixture = TrainingFixture::new();
    let first_outcome = fixture.train_run("run", &[]).unwrap();
    let second_outcome = fixture.train_run_with_callback("run", &[], |event| {
        assert!(matches!(event, Event::Note(note) if note.contains("finished")));
    });
    assert_eq!(second_outcome.unwrap(), first_outcome);

    let error = fixture.train_run("run", &["train.rate=0.5"]).unwrap_err();
    assert!(
        matches!(&error, Error::ConfigMismatch { differences, .. } if differences[0].key == "train.rate"),
        "{error}"
    );
    assert!(matches!(fixture.train_run("data", &[]), Err(Error::NotARunDirectory { .. })));

    synthetic::write(&fixture.resolve_path("data"), Layout::CharadesSta, 30, 1).unwrap();
    fixture.dataset = Dataset::open(fixture.resolve_path("data")).unwrap();
    assert!(matches!(fixture.train_run("run", &[]), Err(Error::DataMismatch { .. })));
}

#[test]
fn run_directory_is_locked_during_training() {
    let fixture = TrainingFixture::new();
    let mut concurrent_result = None;
    let start_second_trainer = |_: Event<'_>| {
        concurrent_result.get_or_insert_with(|| fixture.train_run("run", &[]));
    };
    fixture.train_run_with_callback("run", &[], start_second_trainer).unwrap();
    assert!(matches!(concurrent_result, Some(Err(Error::RunLocked { .. }))));
}

#[test]
fn divergence_in_first_validation_writes_no_model() {
    let fixture = TrainingFixture::new();
    let result = fixture.train_run("run", &DIVERGENT_SETTINGS);
    assert!(matches!(result, Err(Error::Diverged { .. })), "{result:?}");
    assert!(!RunManifest::read(&fixture.resolve_path("run")).unwrap().is_finished);
    assert_eq!(RunManifest::read_epoch_metrics(&fixture.resolve_path("run")).unwrap(), []);
    for file_stem in ["last", "best", "checkpoint"] {
        assert!(
            !fixture.resolve_path(&format!("run/{file_stem}.safetensors")).exists(),
            "{file_stem}.safetensors must not exist after divergence"
        );
    }
}

#[test]
fn divergence_preserves_completed_epochs() {
    // With 8 videos there is no validation split, so the first epoch is saved before its weights are used.
    let fixture = TrainingFixture::with_video_count(8);
    let result = fixture.train_run("run", &DIVERGENT_SETTINGS);
    let epoch_count = RunManifest::read_epoch_metrics(&fixture.resolve_path("run")).unwrap().len();
    assert!(epoch_count > 0);
    assert!(
        matches!(result, Err(Error::Diverged { epoch_number }) if epoch_number == epoch_count + 1),
        "{result:?}"
    );
    Model::load(fixture.resolve_path("run/last.safetensors"), &Device::flex()).unwrap();
    assert!(fixture.resolve_path("run/checkpoint.safetensors").exists());
}

#[test]
fn setting_without_effect_is_reported() {
    let mut notes = Vec::new();
    let record_note = |event: Event<'_>| {
        if let Event::Note(note) = event {
            notes.push(note.to_owned());
        }
    };
    TrainingFixture::new()
        .train_run_with_callback("run", &["model.scales=2", "train.epochs=1"], record_note)
        .unwrap();
    assert!(notes.iter().any(|note| note.starts_with("model.scales has no effect")), "{notes:?}");
}

#[test]
fn in_memory_training_reports_progress_and_can_be_canceled() {
    let fixture = TrainingFixture::new();
    let mut progress_fractions = Vec::new();
    let result = fixture.train_model_in_memory(&[], |fraction| {
        progress_fractions.push(fraction);
        ControlFlow::Continue(())
    });
    assert!(result.unwrap().is_some());
    assert!(progress_fractions.is_sorted());
    assert_eq!(progress_fractions.last(), Some(&1.0));

    assert!(fixture.train_model_in_memory(&[], |_| ControlFlow::Break(())).unwrap().is_none());
}

#[test]
fn in_memory_training_rejects_dataset_settings() {
    let result =
        TrainingFixture::new().train_model_in_memory(&["data.streams=rgb"], |_| ControlFlow::Continue(()));
    assert!(matches!(result, Err(Error::UnsupportedSetting { key: "data.streams" })));
}

/// Asserts that the first six rows of `source_tensor_name` and `target_tensor_name`, which have eight columns, are
/// approximately equal.
#[track_caller]
fn assert_weights_copied(
    source_model: &Model,
    source_tensor_name: &str,
    target_model: &Model,
    target_tensor_name: &str,
) {
    let read_first_rows = |model: &Model, tensor_name: &str| {
        let tensor = file::collect_tensors(&model.network)
            .into_iter()
            .find(|tensor| tensor.name == tensor_name)
            .unwrap();
        tensor.values.narrow(0, 0, 6 * 8).into_data()
    };
    let expected_rows = read_first_rows(source_model, source_tensor_name);
    read_first_rows(target_model, target_tensor_name)
        .assert_approx_eq::<f32>(&expected_rows, Default::default());
}

#[test]
fn warm_start_adds_streams_and_words() {
    let fixture = TrainingFixture::new();
    let (source_model, init_setting) = fixture.create_initial_model(&["data.streams=flow"]);
    let target_model = fixture.train_best_model("target", &[&init_setting, "train.rate=1e-12"]);
    assert_eq!(target_model.card.stream_names(), ["rgb", "flow", "depth"]);
    assert_eq!(target_model.card.vocabulary.words()[..3], ["door", "zebra", "a"]);
    assert_weights_copied(&source_model, "text.embedding", &target_model, "text.embedding");
    assert_weights_copied(
        &source_model,
        "streams.0.branches.2.mix.weight",
        &target_model,
        "streams.1.branches.2.mix.weight",
    );

    let error = fixture.train_run("mismatched_width", &[&init_setting, "model.width=16"]).unwrap_err();
    assert!(matches!(error, Error::InitialShapeMismatch { .. }), "{error}");
}

#[test]
fn warm_start_copies_matcher_weights_of_dense_head() {
    let fixture = TrainingFixture::new();
    let (source_model, init_setting) =
        fixture.create_initial_model(&["model.head=dense", "data.streams=flow", "train.epochs=1"]);
    let target_model =
        fixture.train_best_model("target", &["model.head=dense", &init_setting, "train.rate=1e-12"]);
    assert_weights_copied(&source_model, "matcher.words", &target_model, "matcher.words");
    assert_weights_copied(
        &source_model,
        "matcher.segments.0.weight",
        &target_model,
        "matcher.segments.1.weight",
    );
}

/// The expected counts come from `benches/pytorch/drft.py`.
#[test]
fn paper_configs_have_reference_parameter_counts() {
    for (config_name, feature_dim, vocabulary_size, expected_parameter_count) in
        [("paper-charades", 1024, 1200, 99_558_217), ("paper-activitynet", 500, 11_000, 152_831_401)]
    {
        let config = Config::load(config_name).unwrap();
        let card = ModelCard {
            config: config.model,
            preparation: config.features,
            streams: ["rgb", "flow", "depth"].map(|stream_name| Stream::new(stream_name, feature_dim)).into(),
            vocabulary: (Vocabulary::RESERVED_ID_COUNT..vocabulary_size)
                .map(|token_id| token_id.to_string())
                .collect::<Vec<_>>()
                .into(),
            ..ModelCard::default()
        };
        assert_eq!(
            Model::new(card, 0, &Device::flex()).unwrap().count_parameters(),
            expected_parameter_count
        );
    }
}
