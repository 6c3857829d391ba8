//! Runs the examples of the manual as they are written there.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{Exit, Job, Process, free_ports};

/// The emulator's address on the pages. Tests run side by side, so each takes another port.
const EMULATOR: &str = "127.0.0.1:8086";
const METRICS: &str = "127.0.0.1:9090";
const DONE: &str = "the block has ended";

/// The code block of a manual page that stands under the comment with this name.
pub fn block<'a>(page: &'a str, name: &str) -> Result<&'a str> {
    let code = || {
        let (_, rest) = page.split_once(&format!("<!-- {name} -->\n```"))?;
        Some(rest.split_once('\n')?.1.split_once("```")?.0)
    };
    code().with_context(|| format!("the page has no block named {name:?}"))
}

/// The rows of a page's block `answer`, without its header and with one space between their values.
pub fn answer(page: &str) -> Result<Vec<String>> {
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    Ok(block(page, "answer")?.lines().skip(1).map(row).collect())
}

fn script(commands: &str) -> String {
    format!("set -e; binary=$1; weirmark() {{ \"$binary\" \"$@\"; }}\n{commands}")
}

impl Job {
    /// Runs a page's shell commands in the job's folder, and requires that each of them succeeds.
    pub fn run_commands(&self, commands: &str) -> Result<Exit> {
        self.run_script(&script(commands))?.success()
    }

    /// Runs the commands of a [block].
    pub fn follow(&self, page: &str, name: &str) -> Result<Exit> {
        self.run_commands(block(page, name)?)
    }
}

/// The first block of a page has run, and the emulator that it started is still there.
#[derive(Debug)]
pub struct FirstSteps {
    /// Has the block's folder, and runs further blocks against the same emulator.
    pub job: Job,
    /// The block's shell, with its output.
    pub shell: Process,
    /// The emulator's address.
    pub address: String,
}

impl FirstSteps {
    /// Runs the block `sh: start` in an empty folder.
    #[cfg(unix)]
    pub fn follow(binary: impl Into<PathBuf>, page: &str) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_ports::<1>()?[0]);
        let mut job = Job::new(binary, &address, "")?;
        job.env("METRICS_PORT", 0);
        let commands = block(page, "sh: start")?.replace(EMULATOR, &address);
        let commands = commands.replace(METRICS, "127.0.0.1:0");
        let mut command = job.script(&script(&format!("{commands}echo {DONE}; wait")));
        // The page has to set these itself.
        for service in ["BIGQUERY", "BIGTABLE", "PUBSUB"] {
            command.env(format!("{service}_EMULATOR_HOST"), "127.0.0.1:0");
        }
        let mut shell = Process::spawn_group(command.env("WEIRMARK_LISTEN", &address))?;
        shell.until(DONE, |shell| Ok(shell.stdout().contains(DONE)))?;
        Ok(Self {
            job,
            shell,
            address,
        })
    }
}
