//! Maps library errors to hints that name the flag or subcommand that resolves them.

use drft_data::{DatasetValidationError, ErrorCause};

const OUTPUT_DIRECTORY_HINT: &str = "choose another --out";

/// Returns the hint to append to the message of `error`, or `None` if no hint applies.
pub fn get_hint(error: &anyhow::Error) -> Option<String> {
    error
        .downcast_ref()
        .and_then(get_search_hint)
        .or_else(|| error.downcast_ref().and_then(get_training_hint))
        .or_else(|| error.downcast_ref().and_then(get_video_hint))
        .or_else(|| error.downcast_ref().and_then(get_data_hint))
}

fn get_search_hint(error: &drft_search::Error) -> Option<String> {
    use drft_search::Error;
    match error {
        Error::MissingRecipe => Some(
            "pass --features and --duration, train on features from `drft extract`, or see `drft attach-recipe`".into(),
        ),
        Error::TextEncoderUnavailable { .. } | Error::Model(drft_core::Error::MissingTextEncoder { .. }) => {
            Some("pass a local copy of the encoder with --text-encoder DIR".into())
        }
        Error::DirectoryInUse { .. } => Some(OUTPUT_DIRECTORY_HINT.into()),
        Error::Video(error) => get_video_hint(error),
        Error::Training(error) => get_training_hint(error),
        Error::Data(error) => get_data_hint(error),
        _ => None,
    }
}

fn get_training_hint(error: &drft_train::Error) -> Option<String> {
    use drft_train::Error;
    match error {
        Error::NotARunDirectory { .. } | Error::ConfigMismatch { .. } | Error::DataMismatch { .. } => {
            Some(OUTPUT_DIRECTORY_HINT.into())
        }
        Error::MissingCategories => Some("that is, add --set loss.contrastive=0".into()),
        Error::Data(error) => get_data_hint(error),
        _ => None,
    }
}

fn get_video_hint(error: &drft_video::Error) -> Option<String> {
    use drft_video::Error;
    match error {
        Error::WeightsMismatch { network_name, .. } if network_name == "siglip" => {
            Some("select the expected checkpoint with --pretrained".into())
        }
        Error::MissingWeights { network_name, .. } | Error::WeightsMismatch { network_name, .. } => {
            Some(format!("pass that file with --weights {network_name}=FILE"))
        }
        Error::Hub(_) => Some("a local copy of the checkpoint can be passed with --pretrained DIR".into()),
        _ => None,
    }
}

fn get_data_hint(error: &drft_data::Error) -> Option<String> {
    let is_skippable = |validation_error: &DatasetValidationError| {
        matches!(
            validation_error,
            DatasetValidationError::MissingFeatures { .. }
                | DatasetValidationError::UnreadableFeatures { .. }
        )
    };
    match &error.cause {
        ErrorCause::AmbiguousArray(_) => Some("or pass --key NAME".into()),
        ErrorCause::AmbiguousAxes(_) => Some("or pass --axes LETTERS".into()),
        ErrorCause::InvalidWordFeatures { .. } => {
            Some("to train without word features, add --set data.word_features=false".into())
        }
        ErrorCause::ValidationFailed(validation_errors) if validation_errors.iter().any(is_skippable) => {
            Some("--skip-missing skips these videos, and `drft inspect --json` lists all of them".into())
        }
        _ => None,
    }
}
