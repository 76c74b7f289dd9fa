//! `drft find`: searches videos or feature files for the moments that queries describe.

mod descriptions;
mod features;
mod page;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drft_search::{Answer, Library, Moment, MomentSelection, Options};
use serde_json::json;

use self::descriptions::{describe_copies, describe_unlisted_occurrences};
use self::features::FeatureFlags;
use crate::output::{self, CommandOutput, OutputFormat};
use crate::pages;
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{SearchFlags, split_model_and_video_paths};

/// Find the moments that sentences describe, in video files or directories
#[derive(clap::Args)]
#[command(override_usage = "drft find [OPTIONS] [MODEL] <PATH>... --query <QUERY>...")]
#[command(
    after_help = "Examples:\n  drft find ~/videos -q \"a dog catches a frisbee\" --html answer.html\n  \
    drft find garden.mp4 -q \"a bird lands on the feeder\" --all --clip birds\n  \
    drft find runs/mine kitchen.mp4 -q \"a person opens the door\" --top 5\n  \
    drft find runs/first --features rgb=clip.npy --duration 31.5 -q \"a person opens the door\""
)]
pub struct FindArgs {
    /// Video files, and directories to search recursively. A model file or run directory before them replaces the pretrained model
    #[arg(id = "paths", required = true, value_name = "PATH")]
    input_paths: Vec<PathBuf>,
    /// One or more sentences
    #[arg(short = 'q', long = "query", value_name = "QUERY", num_args = 1.., required = true)]
    queries: Vec<String>,
    /// The number of moments per query, best first; a model with the paper's head returns one per video
    #[arg(long = "top", value_name = "K", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top_k: u16,
    /// List every probable occurrence, by video and in time order, instead of the top K moments
    #[arg(id = "all", long = "all", conflicts_with_all = ["top_k", "features"])]
    should_list_all_occurrences: bool,
    /// Omit moments whose score is less than S, from 0 to 1
    #[arg(long, value_name = "S", default_value_t = 0.0, value_parser = parse_score)]
    min_score: f64,
    /// Export the moments as video clips to this directory
    #[arg(long = "clip", value_name = "DIR", conflicts_with = "features")]
    clip_directory: Option<PathBuf>,
    /// Write an HTML page with a player, the moments' thumbnails and the relevance curves
    #[arg(long = "html", value_name = "FILE", conflicts_with = "features")]
    page_path: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    search_flags: SearchFlags,
    #[command(flatten)]
    feature_flags: FeatureFlags,
}

fn parse_score(argument: &str) -> Result<f64> {
    let score: f64 = argument.parse()?;
    ensure!((0.0..=1.0).contains(&score), "expected a score from 0 to 1, got {score}");
    Ok(score)
}

impl FindArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        if let Some(page_path) = &self.page_path {
            pages::check_page_path(page_path)?;
        }
        if let Some(blank_query) = self.queries.iter().find(|query| query.trim().is_empty()) {
            return Err(drft_core::Error::EmptyQuery(blank_query.clone()).into());
        }
        let library =
            if self.feature_flags.is_empty() { Some(self.open_library(&mut flag_checker)?) } else { None };
        let mut answers = match &library {
            Some(library) => self.search_library(library)?,
            None => self.search_features(&mut flag_checker)?,
        };
        if answers.iter().flat_map(|answer| &answer.moments).any(|moment| moment.score.is_none()) {
            flag_checker.check_unscored_model_flags();
        }
        flag_checker.print_warning();
        for answer in &mut answers {
            answer.retain_min_score(self.min_score);
        }

        // `page_path` and `clip_directory` are written even if standard output is a broken pipe.
        let print_result = answers.iter().try_for_each(|answer| self.print_answer(answer));
        if let (Some(page_path), Some(library)) = (&self.page_path, &library) {
            page::write_answer_page(page_path, &answers, self.get_moment_selection(), library)?;
        }
        if let Some(clip_directory) = &self.clip_directory {
            export_clips(&answers, clip_directory)?;
        }
        print_result
    }

    fn get_moment_selection(&self) -> MomentSelection {
        if self.should_list_all_occurrences {
            MomentSelection::AllOccurrences
        } else {
            MomentSelection::Top(self.top_k.into())
        }
    }

    fn open_library(&self, flag_checker: &mut FlagChecker) -> Result<Library> {
        let (model_path, video_paths) = split_model_and_video_paths(&self.input_paths)?;
        let options = Options {
            moment_selection: self.get_moment_selection(),
            ..self.search_flags.create_options(model_path, 0)?
        };
        flag_checker.check_find_video_flags(&options);
        let mut progress = VideoProgress::new_for_indexing();
        Ok(Library::open_with(video_paths, options, &mut |event| progress.show_event(event))?)
    }

    /// Searches `library`. If videos have changed since they were indexed, indexes them and retries once.
    fn search_library(&self, library: &Library) -> Result<Vec<Answer>> {
        let answers = library.find_all(&self.queries)?;
        let stale_video_paths = collect_stale_video_paths(&answers);
        if stale_video_paths.is_empty() {
            return Ok(answers);
        }
        let mut progress = VideoProgress::new_for_indexing();
        library.add(&stale_video_paths, &mut |event| progress.show_event(event))?;
        let answers = library.find_all(&self.queries)?;
        for video_path in collect_stale_video_paths(&answers) {
            output::print_warning(format_args!(
                "{} was not searched, because it was modified or deleted during the search",
                video_path.display()
            ));
        }
        Ok(answers)
    }

    fn search_features(&self, flag_checker: &mut FlagChecker) -> Result<Vec<Answer>> {
        ensure!(
            self.input_paths.len() == 1,
            "--features replaces the videos, so MODEL must be the only path"
        );
        let grounder =
            self.search_flags.device_flags.load_grounder(&self.input_paths[0])?.with_top(self.top_k.into());
        if grounder.model().card.word_features.is_some() {
            flag_checker.accept_text_encoder_flags();
        }
        flag_checker.check_stored_feature_flags(grounder.device());
        let grounder = self.search_flags.attach_text_encoder(grounder)?;
        self.feature_flags.answer_queries(&grounder, &self.queries)
    }

    fn print_answer(&self, answer: &Answer) -> Result<()> {
        let query = &answer.query;
        if !answer.unknown_words.is_empty() {
            let unknown_words = answer.unknown_words.join(" ");
            output::print_note(format_args!(
                "{query:?}: words that are not in the model's vocabulary: {unknown_words}"
            ));
        }
        if !answer.cut_off_words.is_empty() {
            let truncated_words = answer.cut_off_words.join(" ");
            output::print_note(format_args!(
                "{query:?}: ignored words that exceed the model's token limit: {truncated_words}"
            ));
        }
        let mut lines = vec![query.clone()];
        if answer.moments.is_empty() {
            lines.push(format!("  {}", self.describe_empty_answer()));
        } else if !answer.found {
            lines.push("  no confident match; the highest-scoring moments are:".into());
        }
        for (moment_number, moment) in (1..).zip(&answer.moments) {
            lines.push(self.format_moment(moment_number, moment));
            lines.extend(describe_copies(&moment.copy_paths).iter().map(|line| format!("     {line}")));
        }
        if let Some(description) = describe_unlisted_occurrences(answer, self.get_moment_selection()) {
            lines.push(format!("  {description}"));
        }
        self.output_format.print_output(CommandOutput { json: json!(answer), lines })
    }

    fn describe_empty_answer(&self) -> String {
        if !self.should_list_all_occurrences {
            format!("no moment scores {} or more", self.min_score)
        } else if self.min_score > 0.0 {
            format!("no occurrence scores {} or more", self.min_score)
        } else {
            "no occurrence found".into()
        }
    }

    fn format_moment(&self, moment_number: usize, moment: &Moment) -> String {
        let video_prefix = if self.feature_flags.is_empty() {
            format!("{}  ", moment.video.display())
        } else {
            String::new()
        };
        let score_suffix = moment.score.map_or(String::new(), |score| format!("  (score {score:.2})"));
        format!("  {moment_number}. {video_prefix}{}{score_suffix}", moment.span)
    }
}

/// Returns the paths of the stale videos of all `answers`, without duplicates.
fn collect_stale_video_paths(answers: &[Answer]) -> Vec<PathBuf> {
    let video_paths: BTreeSet<_> = answers.iter().flat_map(|answer| &answer.stale_video_paths).collect();
    video_paths.into_iter().cloned().collect()
}

fn export_clips(answers: &[Answer], clip_directory: &Path) -> Result<()> {
    for answer in answers {
        let clips = answer
            .export_clips(clip_directory)
            .with_context(|| format!("cannot export clips to {}", clip_directory.display()))?;
        for clip in clips {
            output::print_note(format_args!("wrote {}", clip.path.display()));
            clip.warnings.iter().for_each(output::print_warning);
        }
    }
    Ok(())
}
