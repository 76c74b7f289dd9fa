//! Trains and evaluates DRFT on the file layout of ActivityNet Captions. The data is synthetic unless
//! `-- --data DIR` is given.

mod support;

fn main() -> anyhow::Result<()> {
    support::run_example("activitynet", drft_data::synthetic::Layout::ActivityNetCaptions)
}
