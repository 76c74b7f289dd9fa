//! Loads the text encoder through which a model that was trained on precomputed word features answers sentences.

use std::path::Path;
use std::sync::Arc;

use drft_core::Grounder;
use drft_core::text::SentenceEncoder;
use drft_nn::hub::{self, Repository};

use crate::error::{Error, Result};
use crate::event::{Observer, forward_downloads};
use crate::options::Options;

/// Returns `grounder` with the text encoder that computed its model's word features. A model without such features is
/// returned unchanged.
///
/// The encoder is [`Options::text_encoder`], or else the one that the model names. It is downloaded once, unless it is a
/// directory or `options` disables downloads.
pub fn attach_text_encoder(
    grounder: Grounder,
    options: &Options,
    observer: Observer<'_>,
) -> Result<Grounder> {
    let Some(card) = &grounder.model().card.word_features else { return Ok(grounder) };
    let Some(name_or_path) = options.text_encoder.as_deref().or(card.encoder_name.as_deref().map(Path::new))
    else {
        return Err(drft_core::Error::MissingTextEncoder { dim: card.dim, encoder_name: None }.into());
    };
    let encoder = if name_or_path.is_dir() {
        SentenceEncoder::load(name_or_path, grounder.device())?
    } else {
        let encoder_name = name_or_path.to_string_lossy();
        let convert_error = |cause: hub::Error| Error::TextEncoderUnavailable { cause: Box::new(cause) };
        let repository = Repository::new(&encoder_name)
            .map_err(convert_error)?
            .with_offline(options.weight_files.is_offline);
        let mut report_progress = forward_downloads(observer);
        SentenceEncoder::fetch(
            |file_names| repository.fetch_files(file_names, &mut report_progress).map_err(convert_error),
            grounder.device(),
        )?
    };
    Ok(grounder.with_text_encoder(Arc::new(encoder))?)
}
