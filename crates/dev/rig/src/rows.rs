use std::path::PathBuf;

use anyhow::Result;
use base64_simd::STANDARD;
use fastrand::Rng;
use serde_json::Value;
use weirmark_core::Timestamp;
use weirmark_emulator::{Emulator, Entry, Table};

use crate::{Expected, Job, audit};

/// The table that [`Rows`] writes to. Its one family is `cf`.
pub const TABLE: &str = "projects/acme/instances/main/tables/orders";

/// Writes to a table of four partitions, and remembers what it wrote.
#[derive(Debug)]
pub struct Rows {
    /// The table.
    pub table: Table,
    /// A time before the first change.
    pub start: Timestamp,
    /// The changes, in order.
    pub written: Vec<Expected>,
    address: String,
    rng: Rng,
}

impl Rows {
    /// The row keys at which the table's partitions meet at first.
    pub const BORDERS: [&str; 3] = ["row-25", "row-50", "row-75"];

    /// Creates the table.
    pub fn new(emulator: &Emulator, seed: u64) -> Result<Self> {
        let table = emulator.create_table(TABLE, ["cf"])?;
        for border in Self::BORDERS {
            table.split(border);
        }
        let (address, rng) = (emulator.address().to_string(), Rng::with_seed(seed));
        Ok(Self {
            table,
            start: Timestamp::now(),
            written: Vec::new(),
            address,
            rng,
        })
    }

    /// A job that reads the table from its start.
    pub fn job(&self, binary: impl Into<PathBuf>) -> Result<Job> {
        let mut job = Job::new(binary, &self.address, TABLE)?;
        job.set("start-time", self.start)
            .set("heartbeat-interval", "500ms");
        Ok(job)
    }

    /// A job that keeps a copy of the table's rows.
    pub fn copy_job(&self, binary: impl Into<PathBuf>) -> Result<Job> {
        let mut job = Job::new(binary, &self.address, TABLE)?;
        job.set("layout", "rows").set("heartbeat-interval", "100ms");
        Ok(job)
    }

    /// Gives each of the hundred rows a cell `cf:old` that the change stream does not show.
    pub fn load(&self) -> Result<()> {
        for number in 0..100 {
            let cell = Entry::set_cell("cf", "old", 1000, number.to_string());
            self.table.load(format!("row-{number:02}"), [cell])?;
        }
        Ok(())
    }

    /// Deletes a row. [`audit`](Self::audit) does not expect this change.
    pub fn delete(&self, key: &str) -> Result<()> {
        self.table.write(key, [Entry::delete_family("cf")])?;
        Ok(())
    }

    /// Makes this many small changes, over a hundred rows.
    pub fn write(&mut self, changes: usize) -> Result<()> {
        self.write_sized(changes, 24)
    }

    /// The same, with random values of this size.
    pub fn write_sized(&mut self, changes: usize, bytes: usize) -> Result<()> {
        for _ in 0..changes {
            let (key, mut value) = (format!("row-{:02}", self.rng.u8(..100)), vec![0; bytes]);
            self.rng.fill(&mut value);
            let change = self
                .table
                .write(&key, [Entry::set_cell("cf", "q", 1000, &value)])?;
            let base64 = |bytes: &[u8]| Value::from(STANDARD.encode_to_string(bytes));
            let fields = vec![
                ("/row_key", base64(key.as_bytes())),
                ("/entries/0/value", base64(&value)),
            ];
            self.written.push(Expected {
                id: change.tiebreaker().into(),
                key: key.into(),
                fields,
            });
        }
        Ok(())
    }

    /// Requires each change once, unchanged and in order within its row.
    pub fn audit(&self, records: &[Value]) -> Result<()> {
        audit(&self.written, records, "tiebreaker")
    }

    /// Runs the job until it has caught up, stops it, and audits `out`.
    pub fn finish(&self, job: &Job) -> Result<()> {
        job.run_until_records(self.written.len())?;
        self.audit(&job.records()?)
    }
}
