//! Checks the commits of a copy, and the records that reach its sinks.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};

use crate::simulation::pipeline::{Commits, lines};
use crate::simulation::workload::{Image, Latest, Rows, Timeline};
use crate::simulation::world::{Files, note};

/// The run that wrote a record. A later run compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    pub(super) generation: u32,
    pub(super) run: u64,
}

#[derive(Default)]
pub(super) struct Checker {
    commits: Commits,
    /// Whether the last commit says that the scan is over.
    pub(super) is_scanned: bool,
    /// The records in the files of all sinks, one sink after the other.
    timeline: Timeline,
    read_files: HashSet<String>,
    last_file: String,
    latest: BTreeMap<u32, Latest>,
    /// The lowest and the highest sequence number that each run has shown of each key.
    shown: BTreeMap<String, BTreeMap<Origin, (i64, i64)>>,
}

pub(super) fn folder(sink: u32) -> String {
    format!("out-{sink:03}")
}

impl Checker {
    pub(super) fn latest(&mut self, sink: u32) -> &mut Latest {
        self.latest.entry(sink).or_default()
    }

    pub(super) fn check(&mut self, files: &Files, rows: &Rows) -> Result<()> {
        for commit in self.commits.take_new(files)? {
            self.is_scanned = rows.is_scanned(&commit.marks).context(commit.path)?;
        }
        for (path, file) in files {
            let Some((sink, _)) =
                (path.strip_prefix("out-")).and_then(|it| it.split_once("/part-"))
            else {
                continue;
            };
            if !self.read_files.insert(path.clone()) {
                continue;
            }
            let last = std::mem::replace(&mut self.last_file, path.clone());
            ensure!(last < *path, "{path} has appeared after {last}");
            for record in lines(file)? {
                let image = Rows::image_of(&record)?;
                note(format_args!("{path} has {image:?}"));
                rows.follow(&mut self.timeline, &image)?;
                self.latest(sink.parse()?).add(image);
            }
        }
        Ok(())
    }

    /// An outdated run may write at any time, so a record must lie above all records of earlier runs
    /// and below all records of later ones, whenever they were written.
    pub(super) fn check_shown(&mut self, sink: u32, origin: Origin, image: Image) -> Result<()> {
        note(format_args!("{origin:?} shows {image:?}"));
        let (runs, sequence) = (
            self.shown.entry(image.key.clone()).or_default(),
            image.sequence,
        );
        for (other, (lowest, highest)) in &*runs {
            ensure!(
                *other == origin
                    || *other < origin && *highest < sequence
                    || *other > origin && *lowest > sequence,
                "{origin:?} shows {image:?}, where {other:?} has shown sequence numbers {lowest} to {highest}"
            );
        }
        runs.entry(origin).or_insert((sequence, sequence)).1 = sequence;
        self.latest(sink).add(image);
        Ok(())
    }
}
