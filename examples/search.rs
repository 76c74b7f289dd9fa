//! Searches a directory of videos with the pretrained model. The first run downloads the model and indexes the videos.
//!
//! `cargo run --example search -- DIRECTORY "a dog catches a frisbee"`

use anyhow::Context;
use drft_search::{Library, Options};

const USAGE_MESSAGE: &str = "expected two arguments: DIRECTORY QUERY";

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let video_directory = arguments.next().context(USAGE_MESSAGE)?;
    let query = arguments.next().context(USAGE_MESSAGE)?;

    let library = Library::open([video_directory], Options::default())?;
    let answer = library.find(&query)?;

    for failure_message in &library.summary().failures {
        eprintln!("{failure_message}");
    }
    if !answer.found {
        println!("no confident match; the highest-scoring moments are:");
    }
    for moment in &answer.moments {
        println!("{}: {}", moment.video.display(), moment.span);
    }
    Ok(())
}
