//! Runs a Spark query until it fails in the middle of a batch.

use std::net::SocketAddr;
use std::path::absolute;

use anyhow::Result;
use weirmark_rig::{Job, Process};
use weirmark_tools::install;
use weirmark_tools::spark_jar::{self, NEWEST};

use crate::interop::Installation;

pub(super) struct Spark(Installation);

impl Spark {
    pub(super) fn install() -> Result<Self> {
        let jar = install::folder("golden")?.join("weirmark-spark.jar");
        spark_jar::build(true, &jar)?;
        Installation::new(NEWEST, &jar, "").map(Self)
    }

    /// Runs a query until it fails at the row that is named `last`, and returns the rows that it printed.
    pub(super) fn rows_until(
        &self,
        server: SocketAddr,
        options: &[(&str, &str)],
        job: &Job,
        last: &str,
    ) -> Result<Vec<String>> {
        let mut command = self.0.submit("local[3]");
        command
            .arg(absolute("crates/dev/peers/spark/golden.py")?)
            .arg(job.path("checkpoint"))
            .args([last, &format!("emulatorHost={server}")])
            .args(options.iter().map(|(key, value)| format!("{key}={value}")));
        let mut run = Process::spawn(command)?;
        run.until("Spark to start", |run| Ok(run.stdout().contains("started")))?;
        let log = run.wait()?.success()?.stdout;
        let rows = log.lines().filter_map(|line| line.strip_prefix("row "));
        Ok(rows.map(str::to_owned).collect())
    }
}
