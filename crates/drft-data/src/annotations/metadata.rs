use std::collections::HashMap;
use std::path::Path;

use drft_base::{Span, normalize_unicode};
use serde_json::Value;

use super::json;
use super::record::QueryRecord;
use super::table::{CATEGORY_COLUMN, ColumnAliases, DURATION_COLUMN, DelimitedTable, VIDEO_COLUMN};
use super::time::TimeReader;
use crate::error::ErrorContext;
use crate::video_ids::VideoIdResolver;
use crate::{ErrorCause, Result, read_text};

const ACTIONS_COLUMN: ColumnAliases = &["actions"];
/// The tolerance, in seconds, for matching a span to a Charades action, whose times have two decimals.
const ACTION_TIME_TOLERANCE_SECONDS: f64 = 0.005;

/// Video durations and action categories from auxiliary files.
#[derive(Clone, Debug, Default)]
pub struct DatasetMetadata {
    /// The keys are video ids in Unicode NFC.
    metadata_by_video: HashMap<String, VideoMetadata>,
    id_resolver: VideoIdResolver,
}

#[derive(Clone, Debug, Default)]
struct VideoMetadata {
    duration: Option<f64>,
    category: Option<String>,
    actions: Vec<ActionAnnotation>,
}

#[derive(Clone, Debug)]
struct ActionAnnotation {
    category: String,
    span: Span,
}

impl DatasetMetadata {
    /// Reads and merges the files at `paths`. Each is a Charades CSV file, ActivityNet's label file, or a
    /// table with `video` and `duration` columns. Later files take precedence.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut metadata_by_video = HashMap::<String, VideoMetadata>::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let file_content = read_text(path)?;
            let entries = if file_content.trim_start().starts_with('{') {
                parse_activitynet_metadata(&file_content)
            } else {
                parse_metadata_table(&file_content)
            };
            for (video_id, VideoMetadata { duration, category, actions }) in entries.with_path(path)? {
                let merged_metadata = metadata_by_video.entry(normalize_unicode(&video_id)).or_default();
                merged_metadata.duration = duration.or(merged_metadata.duration);
                merged_metadata.category =
                    category.as_deref().map(normalize_unicode).or(merged_metadata.category.take());
                merged_metadata.actions.extend(actions);
            }
        }
        Ok(Self {
            id_resolver: VideoIdResolver::new(metadata_by_video.keys().map(String::as_str)),
            metadata_by_video,
        })
    }

    fn get_video_metadata(&self, video_id: &str) -> Option<&VideoMetadata> {
        self.id_resolver
            .resolve_id(&normalize_unicode(video_id), |video_id| self.metadata_by_video.get(video_id))
    }

    /// Returns the category of every action in `video_id`, including actions that no query describes.
    pub(crate) fn list_action_categories(&self, video_id: &str) -> impl Iterator<Item = &str> {
        self.get_video_metadata(video_id)
            .into_iter()
            .flat_map(|video_metadata| &video_metadata.actions)
            .map(|action| action.category.as_str())
    }

    /// Returns an error if `records` have durations that can be compared with the metadata, and none is within 10%
    /// plus one second. This detects durations that are in minutes.
    pub(super) fn validate_durations(&self, records: &[QueryRecord]) -> Result<()> {
        let mut first_mismatch = None;
        for record in records {
            let Some(actual) = record.duration else { continue };
            let Some(expected) =
                self.get_video_metadata(&record.video_id).and_then(|video_metadata| video_metadata.duration)
            else {
                continue;
            };
            if (actual - expected).abs() <= 0.1 * expected + 1.0 {
                return Ok(());
            }
            first_mismatch.get_or_insert_with(|| ErrorCause::MetadataDurationMismatch {
                video_id: record.video_id.clone(),
                expected,
                actual,
            });
        }
        match first_mismatch {
            Some(cause) => Err(cause.into()),
            None => Ok(()),
        }
    }

    /// Sets the duration and category of `record`, if it has none and the metadata does.
    pub(crate) fn fill_missing_fields(&self, record: &mut QueryRecord) {
        let Some(video_metadata) = self.get_video_metadata(&record.video_id) else { return };
        record.duration = record.duration.or(video_metadata.duration);
        if record.category.is_none() {
            let duration = record.duration.unwrap_or(f64::INFINITY);
            let action = record.spans.first().and_then(|&span| video_metadata.find_action(span, duration));
            record.category =
                action.map(|action| &action.category).or(video_metadata.category.as_ref()).cloned();
        }
    }
}

impl VideoMetadata {
    /// Returns the action whose span equals `span`. A dataset release may clamp its spans, so if there is no exact
    /// match, both spans are compared after clamping to `duration`.
    fn find_action(&self, span: Span, duration: f64) -> Option<&ActionAnnotation> {
        let is_same_span = |left: Span, right: Span| {
            (left.start - right.start).abs().max((left.end - right.end).abs()) < ACTION_TIME_TOLERANCE_SECONDS
        };
        let exact_match = self.actions.iter().find(|action| is_same_span(action.span, span));
        exact_match.or_else(|| {
            self.actions.iter().find(|action| {
                is_same_span(action.span.clamp_to_duration(duration), span.clamp_to_duration(duration))
            })
        })
    }
}

fn parse_metadata_table(file_content: &str) -> Result<Vec<(String, VideoMetadata)>> {
    let table = DelimitedTable::parse(file_content, &[VIDEO_COLUMN, DURATION_COLUMN])?;
    let time_reader = table.create_time_reader(&[DURATION_COLUMN]);
    table.map_rows(|row| {
        let actions = row.get_cell(ACTIONS_COLUMN).into_iter().flat_map(|cell| cell.split_terminator(';'));
        let video_metadata = VideoMetadata {
            duration: row
                .get_cell(DURATION_COLUMN)
                .map(|cell| time_reader.parse_seconds(cell))
                .transpose()?,
            category: row.get_cell(CATEGORY_COLUMN).map(str::to_lowercase),
            actions: actions.map(parse_charades_action).collect::<Result<_>>()?,
        };
        Ok((row.require_cell(VIDEO_COLUMN)?.into(), video_metadata))
    })
}

fn parse_charades_action(action_text: &str) -> Result<ActionAnnotation> {
    let [category, start_text, end_text] = action_text.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(ErrorCause::InvalidValue {
            expected: "an action `CLASS START END`",
            actual: format!("{action_text:?}"),
        }
        .into());
    };
    let span = Span::new(
        TimeReader::DEFAULT.parse_seconds(start_text)?,
        TimeReader::DEFAULT.parse_seconds(end_text)?,
    );
    Ok(ActionAnnotation { category: normalize_unicode(&category.to_lowercase()), span })
}

fn parse_activitynet_metadata(file_content: &str) -> Result<Vec<(String, VideoMetadata)>> {
    let document = Value::Object(json::parse_entries(file_content)?.into_iter().collect());
    let Value::Object(video_objects) = json::require_field(&document, "database")? else {
        return Err(
            ErrorCause::InvalidFieldType { field_name: "database".into(), expected: "an object" }.into()
        );
    };
    let mut entries = Vec::new();
    for (video_id, video_json) in video_objects {
        entries.push((
            video_id.clone(),
            parse_activitynet_video(video_json).with_location(format_args!("video {video_id}"))?,
        ));
    }
    Ok(entries)
}

fn parse_activitynet_video(video_json: &Value) -> Result<VideoMetadata> {
    let label_json = json::get_field(video_json, "annotations")
        .and_then(|annotations_json| json::get_field(annotations_json.get(0)?, "label"));
    Ok(VideoMetadata {
        category: label_json.map(json::parse_string).transpose()?,
        duration: json::get_optional_number(video_json, "duration")?,
        actions: Vec::new(),
    })
}
