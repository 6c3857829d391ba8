//! A wall clock that jumps both ways, during a run and between runs.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use weirmark_emulator::{Call, Cause, SubscriptionFault};
use weirmark_rig::{Feed, Job, TABLE};

const HOUR: i64 = 3600;
const YEAR: i64 = 366 * 24 * HOUR;
/// Offsets from the true time, in seconds. A year is longer than any retention.
const OFFSETS: [i64; 8] = [-HOUR, HOUR, -YEAR, 0, 2 * YEAR, -30, 30, 0];

pub(super) fn jumps(mut feed: Feed, mut job: Job) -> Result<String> {
    super::preload(&mut job, "clock")?;

    // Each source keeps something that has a deadline: a merge that waits, or unconfirmed ids.
    let table = feed.service.table(TABLE).ok();
    if let Some(messages) = feed.messages() {
        let refusal = SubscriptionFault::Refuse(Call::Acknowledge, Cause::Unavailable);
        messages.subscription.set_fault_rate(refusal, 1.0);
    }
    let (mut run, mut files) = (job.start()?, Vec::new());
    run.until_reading()?;
    for offset in OFFSETS {
        if let Some(table) = &table {
            run.until("a waiting merge", |_| {
                table.announce_merge("row-50");
                Ok(job.status()?.to_string().contains("waiting"))
            })?;
        }
        symlink(offset.to_string(), job.path("next"))?;
        fs::rename(job.path("next"), job.path("clock"))?;
        for restart in [false, true] {
            if restart {
                run.kill()?;
                run = job.start()?;
            }
            // Duplicates arrive only after a commit at the new time, which might have forgotten their ids.
            for _ in 0..2 {
                feed.write(15, 24)?;
                job.catch_up(&mut run, feed.written())?;
                feed.release();
            }
            let now = job.files("out")?;
            ensure!(
                now.starts_with(&files),
                "a file's name went back, at {offset} s"
            );
            files = now;
        }
    }
    if let Some(messages) = feed.messages() {
        messages.subscription.clear_faults();
    }
    feed.release();
    feed.finish(&job, run)?;

    let years = [files.first(), files.last()].map(|file| {
        let name = file?.file_name()?.to_str()?;
        name.strip_prefix("part-")?.get(..4)?.parse::<u32>().ok()
    });
    let moved = years[1].zip(years[0]).context("no files")?;
    ensure!(
        moved.0 >= moved.1 + 2,
        "the binary never saw the false clock"
    );
    Ok(format!(
        "{} jumps of up to 2 years; {} files in order; {} records, each once",
        OFFSETS.len(),
        files.len(),
        feed.written()
    ))
}
