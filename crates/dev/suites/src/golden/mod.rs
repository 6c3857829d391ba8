//! Writes golden checkpoints, resumes those of Spark on real Spark, and runs jobs on earlier releases.
//!
//! `crates/cli/tests/it/golden/` states what they hold, and resumes all of them with the binary.

mod jobs;
mod raw;
mod releases;
mod spark;
mod typed;

use std::path::PathBuf;

use anyhow::Result;
use weirmark_rig::Kind;
use weirmark_tools::install;

use self::spark::Spark;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Writes the golden checkpoints that this folder lacks instead. A released one is never rewritten.
    #[arg(long, value_name = "FOLDER")]
    write: Option<PathBuf>,
    /// Builds this earlier release. Jobs then move between it and today's binary, or it does the writing.
    #[arg(long, value_name = "REVISION")]
    since: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let released = args.since.as_deref().map(releases::binary_of).transpose()?;
    match (&args.write, released) {
        (Some(folder), Some(released)) => jobs::write(&released, folder),
        (Some(folder), None) => {
            jobs::write(&install::weirmark()?, folder)?;
            for query in &typed::QUERIES {
                if let Some(target) = jobs::lacking(folder, query.name) {
                    query.write(&Spark::install()?, &target)?;
                }
            }
            Ok(())
        }
        (None, Some(released)) => releases::run(&released),
        (None, None) => {
            let spark = Spark::install()?;
            (Kind::BOTH.into_iter()).try_for_each(|kind| raw::replay(&spark, kind))?;
            typed::QUERIES
                .iter()
                .try_for_each(|query| query.replay(&spark))
        }
    }
}
