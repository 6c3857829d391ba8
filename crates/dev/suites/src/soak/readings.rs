//! The measurements of a soak test, and how much they may grow.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use weirmark_rig::{Job, Process};

/// How far the last quarter may exceed the second. The first is the warm-up.
const MEMORY_GROWTH_MIB: f64 = 4.0;
const DESCRIPTOR_GROWTH: f64 = 8.0;

#[derive(Default)]
pub(super) struct Readings {
    memory: Vec<f64>,
    descriptors: Vec<f64>,
    /// Files and folders of the checkpoint and of the sink's own folder, except `runs/`.
    files: Vec<f64>,
    runs: usize,
}

impl Readings {
    pub(super) fn take(&mut self, run: &Process, job: &Job) -> Result<()> {
        self.memory.push(run.heap_mib()?);
        let descriptors = fs::read_dir(format!("/proc/{}/fd", run.id()))?;
        self.descriptors.push(descriptors.count() as f64);
        self.runs = count(&job.path("checkpoint/runs"));
        let all = count(&job.path("checkpoint")) + count(&job.path("out/_weirmark"));
        self.files.push(all.saturating_sub(self.runs) as f64);
        Ok(())
    }

    /// Requires that nothing keeps growing, and returns the figures of each quarter of the time.
    pub(super) fn judge(&self, spare_mib: f64, most_files: usize, starts: usize) -> Result<String> {
        // On a busy machine, tokio starts up to 512 threads while a run reads a long checkpoint, and the
        // allocator gives each a heap. How many there are, and how long the run lives to fill their heaps,
        // is chance. So restarts are judged by the median. A leak within a run shows without restarts.
        let (name, typical): (_, Statistic) = match starts {
            1 => ("peak", peak),
            _ => ("median", median),
        };
        let memory = by_quarter(&self.memory, typical);
        let [descriptors, files] = [&self.descriptors, &self.files].map(|it| by_quarter(it, peak));
        let figures = format!(
            "        by quarter: a {name} of {memory:.1?} MiB, at most {descriptors:.0?} descriptors \
             and {files:.0?} files and folders, and {} in runs/",
            self.runs
        );
        ensure!(
            memory[3] <= memory[1] + MEMORY_GROWTH_MIB + spare_mib,
            "memory grows\n{figures}"
        );
        ensure!(
            descriptors[3] <= descriptors[1] + DESCRIPTOR_GROWTH,
            "descriptors leak\n{figures}"
        );
        ensure!(
            files[3] <= most_files as f64 && self.runs <= starts,
            "files pile up\n{figures}"
        );
        Ok(figures)
    }
}

type Statistic = fn(&[f64]) -> f64;

fn by_quarter(readings: &[f64], statistic: Statistic) -> [f64; 4] {
    let border = |quarter| readings.len() * quarter / 4;
    [0, 1, 2, 3].map(|it| statistic(&readings[border(it)..border(it + 1)]))
}

fn peak(readings: &[f64]) -> f64 {
    readings.iter().copied().fold(0.0, f64::max)
}

fn median(readings: &[f64]) -> f64 {
    let mut sorted = readings.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Counts everything under a folder. A run may add and delete files meanwhile.
fn count(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => 1 + count(&entry.path()),
        _ => 1,
    };
    entries.map(size).sum()
}
