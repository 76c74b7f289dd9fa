//! `drft index`: indexes videos, or lists or prunes the index.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use drft_search::{Library, LibrarySummary, Options, PruneOptions};
use indicatif::HumanBytes;
use serde_json::json;

use crate::flags::ShardFlag;
use crate::mpi_job::run_job_on_all_ranks;
use crate::output::{CommandOutput, OutputFormat, merge_objects};
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{SearchFlags, split_model_and_video_paths};

/// Index videos before searching them, or list or prune the index
#[derive(clap::Args)]
#[command(override_usage = "drft index [OPTIONS] [MODEL] <PATH>...\n       drft index --list\n       \
    drft index --prune [--dry-run] [--force]")]
#[command(after_help = "Examples:\n  drft index ~/videos\n  drft index --list")]
pub struct IndexArgs {
    /// Video files, and directories to search recursively. A model file or run directory before them replaces the pretrained model
    #[arg(id = "paths", required_unless_present_any = ["list", "prune"], value_name = "PATH")]
    input_paths: Vec<PathBuf>,
    /// List the contents of the index
    #[arg(id = "list", long = "list", conflicts_with_all = ["paths", "prune"])]
    should_list: bool,
    /// Remove the entries of videos that were deleted or replaced
    #[arg(id = "prune", long = "prune", conflicts_with = "paths")]
    should_prune: bool,
    /// With --prune, report what would be removed and modify no files
    #[arg(id = "dry_run", long = "dry-run", requires = "prune", conflicts_with_all = ["paths", "list"])]
    is_dry_run: bool,
    /// With --prune, also remove the entries of videos whose directory is missing, as on an unmounted drive
    #[arg(id = "force", long = "force", requires = "prune", conflicts_with_all = ["paths", "list"])]
    should_include_offline: bool,
    #[command(flatten)]
    shard_flag: ShardFlag,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    search_flags: SearchFlags,
}

impl IndexArgs {
    pub fn run(self, mut flag_checker: FlagChecker) -> Result<()> {
        if !self.should_list && !self.should_prune {
            return self.index_videos(flag_checker);
        }
        flag_checker.check_index_maintenance_flags();
        flag_checker.print_warning();
        let index = drft_search::Index::open(None)?;
        let output = if self.should_list {
            list_entries(&index)?
        } else {
            prune_entries(
                &index,
                PruneOptions {
                    is_dry_run: self.is_dry_run,
                    should_include_offline: self.should_include_offline,
                },
            )?
        };
        self.output_format.print_output(output)
    }

    fn index_videos(&self, mut flag_checker: FlagChecker) -> Result<()> {
        let (model_path, video_paths) = split_model_and_video_paths(&self.input_paths)?;
        let root_rank_summary = run_job_on_all_ranks(|world| {
            let shard = self.shard_flag.select_rank_shard(world);
            let options =
                Options { shard, ..self.search_flags.create_options(model_path, world.local_rank)? };
            if world.rank == 0 {
                flag_checker.check_video_search_flags(&options);
                flag_checker.print_warning();
            }
            let mut progress = VideoProgress::new_for_indexing();
            let library = Library::open_with(video_paths, options, &mut |event| progress.show_event(event))?;
            let summary: LibrarySummary = world.all_gather(library.summary()).into_iter().sum();
            Ok((world.rank == 0).then_some(summary))
        })?;
        let Some(summary) = root_rank_summary else { return Ok(()) };
        let summary_line = format!(
            "{} videos are indexed ({}), of which {} are new",
            summary.video_count,
            format_duration(summary.duration_seconds),
            summary.new_video_count
        );
        self.output_format.print_output(CommandOutput { json: json!(summary), lines: vec![summary_line] })?;
        ensure!(
            summary.failure_count == 0,
            "{} of the videos could not be read:\n- {}",
            summary.failure_count,
            summary.failures.join("\n- ")
        );
        Ok(())
    }
}

fn format_duration(duration_seconds: f64) -> String {
    match duration_seconds {
        ..120.0 => format!("{duration_seconds:.1} s"),
        ..7200.0 => format!("{:.1} minutes", duration_seconds / 60.0),
        _ => format!("{:.1} hours", duration_seconds / 3600.0),
    }
}

fn list_entries(index: &drft_search::Index) -> Result<CommandOutput> {
    let model_listings = index.list_models()?;
    let index_directory = index.directory().to_string_lossy();
    let mut lines = vec![format!("the index is in {index_directory}")];
    for model in &model_listings {
        // `sum` of no floats is -0.0, which would be printed with its sign.
        let total_duration_seconds =
            model.videos.iter().fold(0.0, |total_seconds, video| total_seconds + video.duration);
        lines.push(format!(
            "\n{}: {} videos, {}, {} in {}",
            model.name,
            model.videos.len(),
            format_duration(total_duration_seconds),
            HumanBytes(model.size_bytes),
            model.directory
        ));
        for video in &model.videos {
            let formatted_paths = if video.paths.is_empty() {
                "(moved, modified or deleted)".into()
            } else {
                video.paths.join(", ")
            };
            lines.push(format!("  {:>14}  {formatted_paths}", format_duration(video.duration)));
        }
    }
    Ok(CommandOutput { json: json!({"folder": index_directory, "models": model_listings}), lines })
}

fn prune_entries(index: &drft_search::Index, options: PruneOptions) -> Result<CommandOutput> {
    let report = index.prune_with_options(options)?;
    let mut lines: Vec<_> =
        report.deleted_video_paths.iter().map(|path| format!("deleted or replaced: {path}")).collect();
    let action_verb = if options.is_dry_run { "would remove" } else { "removed" };
    lines.push(format!(
        "{action_verb} {} entries, {}",
        report.removed_entry_count,
        HumanBytes(report.removed_byte_count)
    ));
    if !report.offline_video_paths.is_empty() {
        lines.push(format!(
            "retained {} offline videos, whose directory is missing or was replaced, as on an unmounted drive; \
             --force removes them:",
            report.offline_video_paths.len()
        ));
        lines.extend(report.offline_video_paths.iter().map(|path| format!("  {path}")));
    }
    if !report.read_error_messages.is_empty() {
        lines.push(format!("retained {} unreadable videos:", report.read_error_messages.len()));
        lines.extend(report.read_error_messages.iter().map(|message| format!("  {message}")));
    }
    Ok(CommandOutput { json: merge_objects(json!(report), json!({"dry_run": options.is_dry_run})), lines })
}
