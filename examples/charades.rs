//! Trains and evaluates DRFT on the file layout of Charades-STA. The data is synthetic unless `-- --data DIR` is
//! given.

mod support;

fn main() -> anyhow::Result<()> {
    support::run_example("charades", drft_data::synthetic::Layout::CharadesSta)
}
