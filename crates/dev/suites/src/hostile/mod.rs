//! Runs the binary with failing disks, pipes, clocks and connections. Each check ends by comparing
//! the output with what was written.

mod blocked;
mod clock;
mod disk;
mod network;
mod proxy;
mod size;
mod threads;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weirmark_emulator::Emulator;
use weirmark_rig::{Exit, Feed, Job, Kind, Process, seed};
use weirmark_tools::{cmd, install};

use crate::report::Report;

/// The command line promises to exit within this time after SIGTERM.
const STOP_LIMIT: Duration = Duration::from_secs(10);

/// A check returns what it observed.
type Check = fn(Feed, Job) -> Result<String>;

/// Each list runs in order. The lists run in parallel, because they spend most of their time waiting.
const CHECKS: [&[(&str, Check)]; 5] = [
    &[
        ("full-sink", disk::full_sink),
        ("full-checkpoint", disk::full_checkpoint),
        ("read-only-mount", disk::read_only_mount),
        ("read-only-folder", disk::read_only_folder),
    ],
    &[("blocked-stdout", blocked::stdout)],
    &[
        ("blocked-stderr", blocked::stderr_too),
        ("largest-record", size::largest_record),
    ],
    &[
        ("jumping-clock", clock::jumps),
        ("exiting-threads", threads::exit),
    ],
    &[("black-connection", network::black_hole)],
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Runs only the checks whose names hold this text.
    #[arg(default_value = "")]
    only: String,
    /// Says that this process has a mount namespace of its own.
    #[arg(long, hide = true)]
    unshared: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let binary = install::weirmark()?;
    if !args.unshared {
        return run_unshared(&binary, &args.only);
    }
    let (seed, report) = (seed(), Report::default());
    let run_list = |list: &[(&str, Check)], kind| {
        for (name, check) in list.iter().filter(|(name, _)| name.contains(&args.only)) {
            let outcome = Feed::new(kind, Emulator::builder(), seed).and_then(|feed| {
                let job = feed.job(&binary)?;
                check(feed, job)
            });
            report.add(&format!("{name}, {kind}"), outcome);
        }
    };
    thread::scope(|scope| {
        for list in CHECKS {
            for kind in Kind::BOTH {
                scope.spawn(move || run_list(list, kind));
            }
        }
    });
    report.finish()
}

/// Runs this program again in a namespace where it may mount file systems, which vanish with it.
fn run_unshared(binary: &Path, only: &str) -> Result<()> {
    let unshare = || cmd!("unshare --user --map-root-user --mount");
    unshare().arg("true").run().context(
        "these checks need Linux with user namespaces, which this machine does not allow",
    )?;
    let again = unshare()
        .arg(std::env::current_exe()?)
        .env("WEIRMARK_BINARY", binary);
    Ok(again.args(["hostile", "--unshared", only]).run()?)
}

/// Compiles the C file of this name, whose functions then replace the C library's in the job's runs.
fn preload(job: &mut Job, name: &str) -> Result<()> {
    let library = job.path(format!("{name}.so"));
    let source = format!("crates/dev/suites/src/hostile/{name}.c");
    cmd!("cc -shared -fPIC -Wall -Wextra -Werror {source} -o {library}").run()?;
    job.env("LD_PRELOAD", library.display());
    Ok(())
}

/// Sends SIGTERM, and requires an end within the promised time.
fn terminate(run: Process) -> Result<(Exit, Duration)> {
    run.signal("TERM")?;
    let (asked, mut run) = (Instant::now(), run);
    while run.is_running()? {
        ensure!(
            asked.elapsed() < STOP_LIMIT,
            "it outlived SIGTERM by {STOP_LIMIT:?}"
        );
        thread::sleep(Duration::from_millis(10));
    }
    Ok((run.wait()?, asked.elapsed()))
}

/// Waits until `/healthz` answers with this status, and returns how long that took.
fn await_health(run: &mut Process, status: u16) -> Result<Duration> {
    let start = Instant::now();
    run.until_health(status)?;
    Ok(start.elapsed())
}
