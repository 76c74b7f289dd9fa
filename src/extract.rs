//! `drft extract`: extracts training features from video files.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use drft_data::read_recipe;
use drft_search::Error;
use drft_train::World;

use crate::flags::{BackendFlag, ShardFlag};
use crate::mpi_job::run_job_on_all_ranks;
use crate::output;
use crate::progress::VideoProgress;
use crate::unused_flags::FlagChecker;
use crate::video_flags::{NetworkFlags, RecipeFlag};

/// Extract training features from video files; rerun to resume
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drft extract videos/ --out data/mine --recipe fast\n  \
    drft extract clip.mp4 --out data/mine --streams rgb --weights i3d-rgb=rgb_imagenet.pt")]
pub struct ExtractArgs {
    /// Video files, and directories to search recursively
    #[arg(required = true, value_name = "VIDEO|DIR")]
    video_paths: Vec<PathBuf>,
    /// The output directory, which receives STREAM/ID.npy and a dataset.toml
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    /// The streams to extract [default: the recipe's]
    #[arg(id = "streams", long = "streams", value_name = "STREAMS", value_delimiter = ',')]
    stream_names: Vec<String>,
    #[command(flatten)]
    shard_flag: ShardFlag,
    #[command(flatten)]
    recipe_flag: RecipeFlag,
    #[command(flatten)]
    backend_flag: BackendFlag,
    #[command(flatten)]
    network_flags: NetworkFlags,
}

impl ExtractArgs {
    pub fn run(self, flag_checker: FlagChecker) -> Result<()> {
        // Failed videos are reported after all ranks have finished, because an error inside the job aborts every rank.
        let error_messages = run_job_on_all_ranks(|world| {
            let error_messages = self.extract_shard(world, flag_checker)?;
            let is_success_on_all_ranks = !world.all_gather(error_messages.is_empty()).contains(&false);
            if world.rank == 0
                && is_success_on_all_ranks
                && !self.output_directory.join("labels.csv").exists()
            {
                let output_directory = self.output_directory.display();
                output::print_note(format_args!(
                    "to train, write {output_directory}/labels.csv (video,start,end,query), then run: drft train {output_directory}"
                ));
            }
            Ok(error_messages)
        })?;
        ensure!(
            error_messages.is_empty(),
            "{} of the videos could not be extracted:\n- {}",
            error_messages.len(),
            error_messages.join("\n- ")
        );
        Ok(())
    }

    /// Extracts the videos of this rank of `world`. Returns an error message for each video that failed.
    fn extract_shard(&self, world: World, mut flag_checker: FlagChecker) -> Result<Vec<String>> {
        let stored_recipe = read_recipe(&self.output_directory)?;
        let device = self.backend_flag.resolve_backend().get_device_by_index(world.local_rank)?;
        let mut extraction = self.recipe_flag.create_extraction(
            stored_recipe.clone(),
            &self.stream_names,
            &self.network_flags,
            device,
        )?;
        extraction.shard = self.shard_flag.select_rank_shard(world);
        if world.rank == 0 {
            flag_checker.check_extraction_flags(&extraction.recipe);
            flag_checker.print_warning();
        }
        let is_stored_recipe_overridden = stored_recipe.is_some_and(|recipe| recipe != extraction.recipe);
        let mut progress = VideoProgress::new_for_extraction();
        match extraction
            .run(&self.video_paths, &self.output_directory, &mut |event| progress.show_event(event))
        {
            Err(error @ Error::DirectoryInUse { .. }) if is_stored_recipe_overridden => {
                bail!("{error}; choose another --out, or omit --recipe, --streams and --weights")
            }
            result => Ok(result?),
        }
    }
}
