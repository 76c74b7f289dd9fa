//! Runs a reader on mutated files, and fails with the seed of the first case that panics or hangs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mutation::mutate_bytes;
use crate::support::run_with_timeout;

const DEFAULT_CASE_COUNT: u64 = 300;
const DEFAULT_CASE_TIMEOUT: Duration = Duration::from_secs(20);

/// An unmodified input file.
struct CorpusFile {
    source_path: PathBuf,
    content: Vec<u8>,
    /// The path that mutated copies are written to.
    mutated_path: PathBuf,
}

pub struct Fuzzer {
    corpus: Vec<CorpusFile>,
    case_timeout: Duration,
    /// If set, the total duration of all cases, regardless of `DEFAULT_CASE_COUNT`.
    time_budget: Option<Duration>,
}

impl Fuzzer {
    /// Creates a fuzzer that writes mutations of each of `source_paths` to `get_mutated_path(source_path)`.
    pub fn new(source_paths: &[PathBuf], get_mutated_path: impl Fn(&Path) -> PathBuf) -> Self {
        assert!(!source_paths.is_empty(), "source_paths is empty");
        let read_corpus_file = |source_path: &PathBuf| CorpusFile {
            source_path: source_path.clone(),
            content: fs::read(source_path).unwrap(),
            mutated_path: get_mutated_path(source_path),
        };
        let budget_seconds = std::env::var("DRFT_FUZZ_SECONDS").ok();
        Self {
            corpus: source_paths.iter().map(read_corpus_file).collect(),
            case_timeout: DEFAULT_CASE_TIMEOUT,
            time_budget: budget_seconds
                .map(|seconds_text| Duration::from_secs(seconds_text.parse().unwrap())),
        }
    }

    /// Calls `read_file` with the path of each mutated file. Panics if a call panics or exceeds `case_timeout`.
    pub fn run_cases(&self, read_file: impl Fn(&Path) + Send + Sync + 'static) {
        let read_file = Arc::new(read_file);
        let start_time = Instant::now();
        let mut seed = 0;
        while self.time_budget.map_or(seed < DEFAULT_CASE_COUNT, |budget| start_time.elapsed() < budget) {
            let corpus_file = &self.corpus[seed as usize % self.corpus.len()];
            fs::write(&corpus_file.mutated_path, mutate_bytes(&corpus_file.content, seed)).unwrap();
            let read_file = Arc::clone(&read_file);
            let mutated_path = corpus_file.mutated_path.clone();
            if let Err(error) = run_with_timeout(self.case_timeout, move || read_file(&mutated_path)) {
                panic!(
                    "seed {seed}: the reader {error} on a mutation of {}",
                    corpus_file.source_path.display()
                );
            }
            seed += 1;
        }
        println!("ran {seed} fuzz cases");
    }
}

mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn create_fuzzer(directory: &Path) -> Fuzzer {
        let source_path = directory.join("input.txt");
        fs::write(&source_path, "0123456789").unwrap();
        Fuzzer { time_budget: None, ..Fuzzer::new(&[source_path], Path::to_path_buf) }
    }

    #[test]
    #[should_panic(expected = "seed 0: the reader timed out")]
    fn reader_that_never_returns_fails_with_its_seed() {
        let directory = tempfile::tempdir().unwrap();
        let fuzzer = Fuzzer { case_timeout: Duration::from_millis(50), ..create_fuzzer(directory.path()) };
        fuzzer.run_cases(|_| {
            loop {
                std::thread::park();
            }
        });
    }

    #[test]
    #[should_panic(expected = "seed 2: the reader panicked")]
    fn reader_that_panics_fails_with_its_seed() {
        let directory = tempfile::tempdir().unwrap();
        let call_count = AtomicUsize::new(0);
        create_fuzzer(directory.path()).run_cases(move |_| {
            assert!(call_count.fetch_add(1, Ordering::Relaxed) < 2, "simulated reader failure");
        });
    }
}
