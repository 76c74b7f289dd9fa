//! Loads a pretrained sentence encoder from a directory or from the Hugging Face hub.

use std::path::Path;

use drft_core::Device;
use drft_core::text::SentenceEncoder;
use drft_nn::hub::Repository;

use crate::{Error, Event, Result};

/// Loads the encoder `name_or_path`, which is a directory or a hub repository. Downloads are reported to `on_event`.
pub(crate) fn load_sentence_encoder(
    name_or_path: &str,
    device: &Device,
    on_event: &mut dyn FnMut(Event<'_>),
) -> Result<SentenceEncoder> {
    if Path::new(name_or_path).is_dir() {
        return Ok(SentenceEncoder::load(name_or_path.as_ref(), device)?);
    }
    let repository = Repository::new(name_or_path).map_err(|error| Error::InvalidEncoderName {
        encoder_name: name_or_path.into(),
        message: error.to_string(),
    })?;
    let mut report_progress = |file_name: &str, downloaded_byte_count: u64, total_byte_count: Option<u64>| {
        on_event(Event::Downloading { file_name, downloaded_byte_count, total_byte_count })
    };
    SentenceEncoder::fetch(
        |file_names| repository.fetch_files(file_names, &mut report_progress).map_err(Error::Hub),
        device,
    )
}
