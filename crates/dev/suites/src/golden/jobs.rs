//! Writes the folders of the [golden jobs](weirmark_rig::golden).

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use weirmark_emulator::Message;
use weirmark_rig::golden::{self, BIGQUERY_TABLE, Ending, Gate, Golden, HERE, Stage};
use weirmark_rig::{Job, Process, SUBSCRIPTION, Service};
use weirmark_tools::{cmd, sh};

/// Long enough for a commit that is in progress to finish.
const PAUSE: Duration = Duration::from_secs(3);

/// Where a golden job goes, if it belongs to this folder's release and is not there yet.
pub(super) fn lacking(folder: &Path, name: &str) -> Option<PathBuf> {
    let target = folder.with_file_name(name);
    (target.starts_with(folder) && !target.exists()).then_some(target)
}

/// Writes the jobs of this folder's release that it lacks.
pub(super) fn write(binary: &Path, folder: &Path) -> Result<()> {
    for golden in &golden::ALL {
        if let Some(target) = lacking(folder, golden.name) {
            keep(&run(golden, binary).context(golden.name)?, &target)?;
        }
    }
    if let Some(target) = lacking(folder, golden::TOPIC_SCHEMA) {
        let (_service, _, topic, job) = golden::topic_schema(binary)?;
        topic.publish(Message::new([2]))?;
        job.run_until_records(1)?;
        keep(&job, &target)?;
    }
    Ok(())
}

/// Copies what a job has stored.
pub(super) fn keep(job: &Job, target: &Path) -> Result<()> {
    sh().create_dir(target)?;
    let parts = ["checkpoint", "next", "out", "rejected", "table.json"].map(|it| job.path(it));
    let parts = parts.iter().filter(|it| it.exists());
    cmd!("cp -R {parts...} {target}").run()?;
    println!("wrote {}", target.display());
    Ok(())
}

/// Starts a run, and gives it time to commit what it is sent.
fn settle(job: &Job) -> Result<Process> {
    let mut run = job.start()?;
    run.until_reading()?;
    sleep(PAUSE);
    Ok(run)
}

/// Lets the last record through, and leaves the job as if it had been killed right after committing it.
fn fail_after_commit(job: &Job, run: Process, last_record: &Gate) -> Result<()> {
    let checkpoint = if job.path("next").exists() {
        "next"
    } else {
        "checkpoint"
    };
    let (commits, aside) = (job.path(checkpoint).join("commits"), job.path("commits"));
    fs::rename(&commits, &aside)?;
    fs::write(&commits, "")?;
    last_record.get_or_init(|| ());
    run.wait()?.refusal(1, &["commits"])?;
    fs::remove_file(&commits)?;
    Ok(fs::rename(aside, commits)?)
}

fn run(golden: &Golden, binary: &Path) -> Result<Job> {
    let (server, bigquery) = (golden.source.serve(Stage::First)?, Service::start()?);
    let mut job = golden.job(binary, &server)?;
    job.env("BIGQUERY_EMULATOR_HOST", bigquery.address());
    if golden.ending == Ending::None {
        let file = format!(
            "[pipelines.events]\nsource = '{SUBSCRIPTION}'\nsink = '{HERE}/out'\n\
             checkpoint = '{HERE}/checkpoint'\n"
        );
        fs::write(job.path("weirmark.toml"), file)?;
        job.unset("source").unset("sink").unset("checkpoint");
        job.set("config", "weirmark.toml");
    }
    settle(&job)?.stop()?;
    if golden.ending == Ending::None {
        return Ok(job);
    }

    let gate = Gate::default();
    let server = golden.source.serve(Stage::Second(gate.clone()))?;
    golden.advance(&mut job, &server);
    fail_after_commit(&job, settle(&job)?, &gate)?;
    if golden.ending == Ending::Skipped {
        fs::remove_dir_all(job.path("out/_weirmark/staged"))?;
        let batch = job.status()?["batch"].as_u64().context("no batch")?;
        settle(job.set("skip-lost-batch", batch))?.stop()?;
    }
    if let Some(table) = bigquery.bigquery_table(BIGQUERY_TABLE).resource() {
        fs::write(job.path("table.json"), format!("{table:#}\n"))?;
    }
    Ok(job)
}
