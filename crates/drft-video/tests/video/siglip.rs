//! Compares both SigLIP towers with `transformers`. `fixtures/siglip/generate_fixtures.py` generates the fixtures.

use std::fs;
use std::path::Path;

use burn::tensor::Device;
use drft_nn::{Backend, ComputePrecision};
use drft_video::WeightFiles;
use drft_video::siglip::{Siglip, TextTower};
use safetensors::SafeTensors;

use crate::{assert_error_contains, get_fixture_path};

/// Returns the same RGB bytes as `generate_images` in `generate_fixtures.py`.
fn generate_image(image_index: usize, image_size: usize) -> Vec<u8> {
    let compute_byte = |byte_offset: usize| {
        let y = byte_offset / 3 / image_size;
        let x = byte_offset / 3 % image_size;
        let channel_index = byte_offset % 3;
        (x * (3 + channel_index) + y * y / (7 + 20 * image_index) + 80 * image_index * channel_index) as u8
    };
    (0..image_size * image_size * 3).map(compute_byte).collect()
}

fn read_queries() -> Vec<String> {
    serde_json::from_slice(&fs::read(get_fixture_path("siglip/queries.json")).unwrap()).unwrap()
}

fn copy_fixture_checkpoint(checkpoint_directory: &Path) {
    for file_name in Siglip::REQUIRED_FILE_NAMES {
        fs::copy(get_fixture_path("siglip/tiny").join(file_name), checkpoint_directory.join(file_name))
            .unwrap();
    }
}

fn load_text_tower(checkpoint_directory: &Path) -> drft_video::Result<TextTower> {
    Siglip::open(checkpoint_directory)?.load_text_tower(&Device::flex())
}

/// Asserts that each of `actual` has at least `min_cosine` with its row of `tensor_name` in the fixture of
/// `model_name`.
#[track_caller]
fn assert_embeddings_match(actual: &[Vec<f32>], model_name: &str, tensor_name: &str, min_cosine: f32) {
    let bytes = fs::read(get_fixture_path(&format!("siglip/{model_name}.safetensors"))).unwrap();
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(
        SafeTensors::deserialize(&bytes).unwrap().tensor(tensor_name).unwrap().data(),
    );
    assert_eq!(actual.concat().len(), expected.len());
    for (actual_row, expected_row) in actual.iter().zip(expected.chunks(actual[0].len())) {
        let cosine: f32 =
            actual_row.iter().zip(expected_row).map(|(actual, expected)| actual * expected).sum();
        assert!(
            (min_cosine..1.001).contains(&cosine),
            "{model_name} {tensor_name}: cosine {cosine}, expected at least {min_cosine}"
        );
    }
}

fn assert_towers_match_reference(checkpoint_directory: &Path, model_name: &str, device: &Device) {
    let siglip = Siglip::open(checkpoint_directory).unwrap();
    let text_embeddings = siglip.load_text_tower(device).unwrap().embed_sentences(&read_queries()).unwrap();
    let text_vectors: Vec<_> = text_embeddings.into_iter().map(|embedding| embedding.vector).collect();
    assert_embeddings_match(&text_vectors, model_name, "texts", 0.99999);
    let images = [0, 1].map(|image_index| generate_image(image_index, siglip.image_size()));
    for (precision, min_cosine) in [(ComputePrecision::Float, 0.99999), (ComputePrecision::Int8, 0.997)] {
        let image_vectors = siglip.load_image_tower(device, precision).unwrap().embed_images(&images);
        assert_embeddings_match(&image_vectors, model_name, "images", min_cosine);
    }
}

#[test]
fn fixture_checkpoint_matches_reference_on_every_backend() {
    for backend in Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in()) {
        assert_towers_match_reference(&get_fixture_path("siglip/tiny"), "tiny", &backend.device().unwrap());
    }
}

#[cfg(feature = "hub-tests")]
#[test]
fn published_checkpoint_matches_reference() {
    let siglip_files = WeightFiles::default().resolve_siglip(&mut |_, _, _| {}).unwrap();
    assert_towers_match_reference(&siglip_files.directory, "published", &Device::flex());
}

#[test]
fn text_is_normalized_and_truncated_words_are_reported() {
    let text_tower = load_text_tower(&get_fixture_path("siglip/tiny")).unwrap();
    let long_sentence = format!("{}the very end", "a red wall ".repeat(100_000));
    let text_embeddings = text_tower
        .embed_sentences(&["a red wall", &long_sentence, "CAFE\u{301}\t wall ", "café wall", &"狗".repeat(9)])
        .unwrap();
    assert!(text_embeddings[0].truncated_words.is_empty());
    assert!(text_embeddings[1].truncated_words.len() > 299_980);
    assert!(text_embeddings[1].truncated_words.ends_with(&["very".into(), "end".into()]));
    assert_eq!(text_embeddings[2], text_embeddings[3]);
    // Each of these characters is 3 byte tokens, and the limit is 15 tokens.
    assert_eq!(text_embeddings[4].truncated_words, ["狗".repeat(4)]);
}

#[test]
fn tokenizer_file_is_parsed_once() {
    let checkpoint_directory = tempfile::tempdir().unwrap();
    copy_fixture_checkpoint(checkpoint_directory.path());
    let queries = read_queries();
    let expected = load_text_tower(checkpoint_directory.path()).unwrap().embed_sentences(&queries).unwrap();

    let text_tower = load_text_tower(checkpoint_directory.path()).unwrap();
    text_tower.embed_sentences(&["blue"]).unwrap();
    fs::remove_file(checkpoint_directory.path().join("tokenizer.json")).unwrap();
    for (query, expected_embedding) in queries.iter().zip(expected) {
        assert_eq!(text_tower.embed_sentences(&[query]).unwrap(), [expected_embedding]);
    }
}

#[test]
fn invalid_checkpoint_error_names_the_file() {
    let checkpoint_directory = tempfile::tempdir().unwrap();
    for (file_name, original_text, replacement_text, substrings) in [
        ("config.json", r#""siglip""#, r#""siglip2""#, ["config.json", "fixed resolution"]),
        ("config.json", r#"heads": 4"#, r#"heads": 0"#, ["config.json", "num_attention_heads"]),
        ("config.json", ": 48", ": 64", ["model.safetensors", "fc1.weight"]),
        ("tokenizer_config.json", "<eos>", "<end>", ["tokenizer.json", "no token <end>"]),
    ] {
        copy_fixture_checkpoint(checkpoint_directory.path());
        let corrupted_file_path = checkpoint_directory.path().join(file_name);
        fs::write(
            &corrupted_file_path,
            fs::read_to_string(&corrupted_file_path).unwrap().replace(original_text, replacement_text),
        )
        .unwrap();
        assert_error_contains(
            load_text_tower(checkpoint_directory.path())
                .and_then(|text_tower| text_tower.embed_sentences(&["red"])),
            &substrings,
        );
    }
}

#[test]
fn invalid_or_uncached_repository_name_is_rejected() {
    let cache_directory = tempfile::tempdir().unwrap();
    let resolve_repository_name = |repository_name: &str| {
        let weight_files = WeightFiles {
            pretrained: Some(repository_name.into()),
            is_offline: true,
            cache_directory: Some(cache_directory.path().into()),
            ..WeightFiles::default()
        };
        weight_files.resolve_siglip(&mut |_, _, _| {})
    };
    assert_error_contains(
        resolve_repository_name("../no/such directory"),
        &["neither a directory nor a name"],
    );
    assert_error_contains(resolve_repository_name("nobody/nothing"), &["nobody/nothing", "not in the cache"]);
}
