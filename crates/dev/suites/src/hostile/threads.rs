//! A C library that crashes if a thread is detached while the process ends, as glibc sometimes does.

use std::fs;

use anyhow::Result;
use weirmark_rig::{Feed, Job};

pub(super) fn exit(mut feed: Feed, mut job: Job) -> Result<String> {
    super::preload(&mut job, "threads")?;
    let mut run = job.start()?;
    run.until_reading()?;
    feed.write(15, 24)?;
    job.catch_up(&mut run, feed.written())?;
    fs::write(job.path("ending"), "")?;
    run.stop()?;

    fs::remove_file(job.path("ending"))?;
    feed.release();
    feed.finish(&job, job.start()?)?;
    Ok(format!(
        "exit code 0; {} records, each once",
        feed.written()
    ))
}
