//! Embeds `drft-core`: loads a model, encodes a video once, and runs queries on it from one thread per query.
//!
//! `cargo run --example embed -- MODEL.safetensors`. Without an argument, it uses an untrained model of width 32.

use drft_core::base::{Preparation, Stream, Vocabulary};
use drft_core::{Backend, Features, Grounder, Model, ModelCard, ModelConfig, Result, VideoFeatures};

const QUERIES: [&str; 2] = ["a person opens the door", "someone sits down"];
const FEATURE_ROW_COUNT: usize = 60;

fn main() -> Result<()> {
    let device = Backend::fastest().device()?;
    let grounder = match std::env::args_os().nth(1) {
        Some(model_path) => Grounder::load(model_path, &device)?,
        None => Grounder::new(&Model::new(create_untrained_card(), 0, &device)?),
    };

    println!("The video features are synthetic, so the predictions are arbitrary.");
    let mut video_features = VideoFeatures::new(30.0);
    for stream in &grounder.model().card.streams {
        let values =
            (0..FEATURE_ROW_COUNT * stream.dim).map(|value_index| (value_index as f32).sin()).collect();
        video_features = video_features.with_stream(&stream.name, Features::new(values, stream.dim)?);
    }

    let encoded_video = &grounder.encode(&video_features)?;
    std::thread::scope(|scope| {
        let query_threads = QUERIES.map(|query| scope.spawn(move || encoded_video.find(query)));
        for (query, query_thread) in QUERIES.iter().zip(query_threads) {
            let answer = query_thread.join().expect("`encoded_video.find` does not panic")?;
            println!("{query}: {}", answer.span());
            println!(
                "  unknown words {:?}, fusion weights {:.2?}",
                answer.tokens.unknown, answer.fusion_weights
            );
        }
        Ok(())
    })
}

fn create_untrained_card() -> ModelCard {
    ModelCard {
        config: ModelConfig {
            width: 32,
            output: drft_core::OutputActivation::Sigmoid,
            ..ModelConfig::default()
        },
        streams: vec![Stream::new("rgb", 16), Stream::new("flow", 16)],
        vocabulary: Vocabulary::default().extended([QUERIES[0]], &Preparation::default()),
        ..ModelCard::default()
    }
}
