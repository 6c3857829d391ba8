//! The golden checkpoints of Spark queries with raw records, which release 0.1.0 wrote.

use anyhow::{Result, ensure};
use weirmark_rig::scripted::bigtable::{self, change};
use weirmark_rig::scripted::pubsub::{self, messages};
use weirmark_rig::scripted::{Call, Scripted};
use weirmark_rig::{Job, Kind, SUBSCRIPTION, TABLE};
use weirmark_tools::{GOLDEN, cmd, install};

use super::spark::Spark;

/// The record with which each checkpoint ends, and the one that the service then sends.
const LAST: &str = "x-last";
const NEW: &str = "x-news";

const PARTITIONS: &[&str] = &["..c", "c..f", "f..m", "m..t", "t..w", "w..x", "x..z", "z.."];

/// The last batch was read and not committed. Spark has to deliver it from its spool, although the
/// service will never send it again, and then read on.
pub(super) fn replay(spark: &Spark, kind: Kind) -> Result<()> {
    let server = continuation(kind)?;
    let job = Job::new(install::weirmark()?, server.address, "")?;
    let name = match kind {
        Kind::Bigtable => "bigtable-spark",
        Kind::Pubsub => "pubsub-spark",
    };
    let folder = job.path("");
    cmd!("cp -R {GOLDEN}/1/{name}/checkpoint {folder}").run()?;
    let rows = spark.rows_until(server.address, options(kind), &job, NEW)?;
    ensure!(rows == [LAST, NEW], "1/{name}: Spark delivered {rows:?}");
    println!("1/{name}: Spark delivered the golden checkpoint's last batch, and read on");
    Ok(())
}

fn options(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::Bigtable => &[
            ("source", TABLE),
            ("splits", "3"),
            ("startTime", "2026-01-05T10:00:00Z"),
            ("endTime", "2200-01-01T00:00:00Z"),
        ],
        Kind::Pubsub => &[
            (
                "source",
                "projects/acme/subscriptions/events,projects/acme/subscriptions/ordered",
            ),
            ("splits", "2"),
        ],
    }
}

/// A service that has only one new record, for a reader that asks from where the checkpoint ended.
fn continuation(kind: Kind) -> Result<Scripted> {
    match kind {
        Kind::Bigtable => bigtable::serve(PARTITIONS, |asked, call| {
            if asked == "x..y from x..y:x2" {
                call.send(&[change(NEW, "x3")])?;
            }
            call.hold()
        }),
        Kind::Pubsub => {
            let pull = |name: &str, call: Call| {
                if name == SUBSCRIPTION {
                    call.send(&[messages(&[NEW])])?;
                }
                call.hold()
            };
            pubsub::serve(pull, |_| true)
        }
    }
}
