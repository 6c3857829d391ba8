//! The golden checkpoints of Spark queries with typed columns. Each ends in a batch that was read and
//! not committed, whose rows only its spool still has.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use weirmark_rig::golden::{COLUMNS, Gate, Source, Stage};
use weirmark_rig::{Job, SUBSCRIPTION, TABLE};
use weirmark_tools::{GOLDEN, cmd, install};

use super::jobs;
use super::spark::Spark;

pub(super) struct Query {
    /// Its folder in the golden files.
    pub(super) name: &'static str,
    source: Source,
    options: [(&'static str, &'static str); 2],
    schema: &'static str,
    /// The rows of the spool, and then the one that a later run gets from the service.
    rows: [&'static str; 4],
}

pub(super) const QUERIES: [Query; 2] = [
    Query {
        name: "2/rows-spark",
        source: Source::Rows,
        options: [("source", TABLE), ("layout", "rows")],
        schema: COLUMNS,
        rows: ["a", "b", "b", "c"],
    },
    Query {
        name: "2/payloads-spark",
        source: Source::Messages,
        options: [("source", SUBSCRIPTION), ("payload", "json")],
        schema: r#"[{"name": "n", "type": "STRING"}]"#,
        rows: ["1", "2", "3", "4"],
    },
];

impl Query {
    /// Requires these rows, and fails the batch of the last.
    fn run(&self, spark: &Spark, job: &Job, stage: Stage, rows: &[&str]) -> Result<()> {
        let (server, schema) = (self.source.serve(stage)?, job.path("schema.json"));
        fs::write(&schema, self.schema)?;
        let schema = schema.to_string_lossy();
        let options = [&self.options[..], &[("splits", "1"), ("schema", &schema)]].concat();
        let found = spark.rows_until(server.address, &options, job, rows[rows.len() - 1])?;
        ensure!(found == rows, "{}: Spark delivered {found:?}", self.name);
        Ok(())
    }

    pub(super) fn write(&self, spark: &Spark, target: &Path) -> Result<()> {
        let job = Job::new(install::weirmark()?, "", "")?;
        self.run(spark, &job, Stage::First, &self.rows[..3])?;
        jobs::keep(&job, target)
    }

    pub(super) fn replay(&self, spark: &Spark) -> Result<()> {
        let (job, name) = (Job::new(install::weirmark()?, "", "")?, self.name);
        let folder = job.path("");
        cmd!("cp -R {GOLDEN}/{name}/checkpoint {folder}").run()?;
        self.run(spark, &job, Stage::Second(Gate::new(().into())), &self.rows)?;
        println!("{name}: Spark delivered the golden checkpoint's last batch, and read on");
        Ok(())
    }
}
