//! The binary, with its checkpoint and its sink in a bucket.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;
use weirmark_emulator::Emulator;
use weirmark_rig::{Job, Process, Rows, Service, iceberg, json_lines, seed};

use super::Server;

const KILLS: usize = 30;
const LARGE_VALUES: usize = 2000;
const LARGE_VALUE_BYTES: usize = 128 << 10;

pub(super) fn all(binary: &Path, server: &Server) -> Result<()> {
    type Check<'a> = fn(&mut Case<'a>) -> Result<String>;
    let checks: [(&str, Check<'_>); 5] = [
        ("kills", Case::kills),
        ("takeover", Case::takeover),
        ("dead-letter", Case::dead_letter),
        ("mirror", Case::mirror),
        ("large", Case::large_file),
    ];
    for (name, check) in checks {
        let report = check(&mut Case::new(binary, server, name)?).context(name)?;
        println!("{} {name}: {report}", server.location());
    }
    Ok(())
}

struct Case<'a> {
    server: &'a Server,
    /// Its folder in the bucket.
    name: &'static str,
    service: Service,
    rows: Rows,
    job: Job,
    rng: fastrand::Rng,
}

impl<'a> Case<'a> {
    fn new(binary: &Path, server: &'a Server, name: &'static str) -> Result<Self> {
        let seed = seed();
        let service = Service::with(Emulator::builder().seed(seed))?;
        let rows = Rows::new(&service, seed)?;
        let mut job = rows.job(binary)?;
        for option in server.options() {
            job.add("storage-option", option);
        }
        let rng = fastrand::Rng::with_seed(seed);
        let mut case = Self {
            server,
            name,
            service,
            rows,
            job,
            rng,
        };
        case.locate("checkpoint", "checkpoint")
            .locate("sink", "out");
        Ok(case)
    }

    fn locate(&mut self, flag: &str, folder: &str) -> &mut Self {
        let location = format!("{}/{}/{folder}", self.server.location(), self.name);
        self.job.set(flag, location);
        self
    }

    fn files(&self, folder: &str) -> Result<Vec<String>> {
        self.server.files(&format!("{}/{folder}", self.name))
    }

    fn read(&self, path: &str) -> Result<String> {
        self.server.read(&format!("{}/{path}", self.name))
    }

    fn records(&self, folder: &str) -> Result<Vec<Value>> {
        let mut records = Vec::new();
        for name in self.files(folder)? {
            let text = self.read(&format!("{folder}/{name}"))?;
            ensure!(!text.is_empty(), "{name} is empty");
            records.extend(json_lines(&text).context(name)?);
        }
        Ok(records)
    }

    /// Starts a run, and writes to the table until the run has published a file.
    fn start_and_feed(&mut self) -> Result<Process> {
        let (before, mut run) = (self.files("out")?.len(), self.job.start()?);
        run.until("a file", |_| {
            self.rows.write(10)?;
            Ok(self.files("out")?.len() > before)
        })?;
        Ok(run)
    }

    fn run_to_now(&mut self) -> Result<()> {
        self.job.set("end-time", "now").succeeds()?;
        self.job.unset("end-time");
        Ok(())
    }

    /// Requires that a clean stop has left no staged files, receipts or old batches.
    fn require_tidy(&self) -> Result<()> {
        let status = self.job.status()?;
        let entry = self.read(&format!("checkpoint/offsets/{}", status["batch"]))?;
        let entry: Value = serde_json::from_str(entry.lines().nth(1).unwrap_or_default())?;
        let id = entry["commit"]["checkpoint"]
            .as_str()
            .context("the commit has no id")?;
        let staged = self.files(&format!("out/_weirmark/staged/{id}"))?;
        ensure!(staged.is_empty(), "{staged:?} are still staged");
        let receipts = self.files(&format!("out/_weirmark/published/{id}"))?;
        ensure!(receipts.is_empty(), "the receipts {receipts:?} are kept");
        let offsets = self.files("checkpoint/offsets")?;
        ensure!(offsets.len() == 1, "the batches {offsets:?} are kept");
        Ok(())
    }

    fn kills(&mut self) -> Result<String> {
        self.job.set("splits", 3).set("checkpoint-interval", "10ms");
        for round in 0..KILLS {
            // A third of the kills come during the start and recovery, the others among commits.
            let run = if round % 3 == 0 {
                self.job.start()?
            } else {
                self.start_and_feed()?
            };
            self.rows.table.churn();
            for _ in 0..self.rng.u32(..60) {
                self.rows.write(2)?;
                sleep(Duration::from_millis(10));
            }
            run.kill()?;
        }
        self.run_to_now()?;
        self.rows.audit(&self.records("out")?)?;
        self.require_tidy()?;
        Ok(format!(
            "{} changes came out once each, through {KILLS} kills",
            self.rows.written.len()
        ))
    }

    fn takeover(&mut self) -> Result<String> {
        let frozen = self.start_and_feed()?;
        self.rows.write(100)?;
        frozen.signal("STOP")?;
        let second = self.start_and_feed()?;
        frozen.signal("CONT")?;
        frozen.wait()?.refusal(3, &["took over"])?;

        self.rows.write(100)?;
        self.locate("resume-from", "checkpoint")
            .locate("checkpoint", "next")
            .locate("sink", "more");
        self.run_to_now()?;
        second.wait()?.refusal(3, &["took over"])?;
        self.rows
            .audit(&[self.records("out")?, self.records("more")?].concat())?;
        Ok("a takeover and a hand-over stopped the old runs, without loss or duplicates".into())
    }

    fn dead_letter(&mut self) -> Result<String> {
        let topic = self.service.create_topic("projects/acme/topics/changes")?;
        self.locate("dead-letter", "dead")
            .job
            .set("sink", topic.name());
        self.rows.write_sized(1, 8 << 20)?;
        self.run_to_now()?;
        self.rows.audit(&self.records("dead")?)?;
        Ok("a record too large for a topic was stored whole".into())
    }

    fn mirror(&mut self) -> Result<String> {
        let table = format!("{}/{}/table", self.server.location(), self.name);
        self.job
            .set("sink", format!("iceberg:{table}"))
            .set("layout", "rows");
        self.job
            .unset("start-time")
            .set("heartbeat-interval", "100ms");
        self.rows.load()?;
        for _ in 0..KILLS / 6 {
            let mut run = self.job.start()?;
            run.until_reading()?;
            for _ in 0..self.rng.u32(10..40) {
                self.rows.write(2)?;
                self.rows
                    .delete(&format!("row-{:02}", self.rng.u8(..100)))?;
                sleep(Duration::from_millis(50));
            }
            run.kill()?;
        }
        self.job.set("until-idle", "2s").succeeds()?;
        let bucket = format!("{}/", self.server.location());
        let read = |file: &str| {
            Some(
                self.server
                    .read_bytes(file.strip_prefix(&bucket)?)
                    .ok()?
                    .into(),
            )
        };
        let version = self.read("table/metadata/version-hint.text")?.parse()?;
        iceberg::Table::open(&table, version, read)?.audit_mirror(&self.rows.table)?;
        Ok(format!(
            "an Iceberg mirror equals its table after {version} versions and {} kills",
            KILLS / 6
        ))
    }

    /// Requires that a file is uploaded as it is written, and never held in memory whole.
    fn large_file(&mut self) -> Result<String> {
        // A batch is committed when a partition ends. With only one, all changes go into one file.
        for border in Rows::BORDERS {
            ensure!(self.rows.table.merge(border), "{border} is no border");
        }
        self.job
            .set("start-time", Timestamp::now())
            .set("checkpoint-interval", "1h")
            .set("end-time", "now");
        self.rows.write_sized(LARGE_VALUES, LARGE_VALUE_BYTES)?;
        let (mut run, mut heap_mib) = (self.job.start()?, None);
        // This wait has no timeout, because a debug build signs only a few megabytes a second.
        while run.is_running()? {
            // The program's code is left out, because that of a debug build takes over 50 MiB.
            heap_mib = heap_mib.max(run.heap_mib().ok().map(|mib| mib as usize));
            sleep(Duration::from_millis(50));
        }
        run.wait()?.success()?;
        let heap_mib = heap_mib.context("the memory cannot be read; this check needs Linux")?;
        let files = self.files("out")?;
        let [file] = &files[..] else {
            bail!("expected one file, but found {files:?}");
        };
        let text = self.read(&format!("out/{file}"))?;
        let file_mib = text.len() >> 20;
        let report = format!("a file of {file_mib} MiB took {heap_mib} MiB of heap");
        ensure!(heap_mib < file_mib * 2 / 3, "{report}");
        self.rows.audit(&json_lines(&text)?)?;
        Ok(report)
    }
}
