//! The `weirmark` command, as a function that the binary and the Python package both call.
//!
//! This library is internal to Weirmark and makes no compatibility promise. The command itself does.

mod args;
mod check;
mod demo;
mod emulator;
mod limits;
mod observe;
mod run;
mod schema;
mod signals;
mod status;
mod stdout;

use std::ffi::OsString;
use std::path::PathBuf;

use weirmark::ErrorKind;
use weirmark_runner::Config;

use crate::args::{Command, Usage};
use crate::observe::Console;

/// The program that the command runs in.
#[derive(Clone, Debug)]
pub struct Host {
    /// The interpreter and the script that start the command again, unless it is a binary of its own.
    pub script: Option<(PathBuf, PathBuf)>,
    /// Whether the process was started without a standard output.
    pub is_stdout_closed: bool,
}

/// Runs the command, and returns its exit code. It takes over the process: it installs a logger and
/// signal handlers, and may exit.
pub fn main(arguments: Vec<OsString>, host: &Host) -> u8 {
    let args = args::parse(arguments);
    // A configuration file may set the log's format, so it is read first.
    let config = args.command.config().unwrap_or_default();
    let console = Console::install(&args.logging, &config);
    limits::report_instead_of_panicking(console.clone());
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(args.command, config, &console, host));
            // The threads end with the process. Waiting for them would hang on a blocked pipe or disk, and
            // `shutdown_background` detaches them as they exit, which can crash (glibc's bug 19951).
            std::mem::forget(runtime);
            outcome
        });
    outcome.map_err(limits::explain).map_or_else(
        |error| {
            console.report(&error);
            exit_code(&error)
        },
        |()| 0,
    )
}

async fn dispatch(
    command: Command,
    config: Config,
    console: &Console,
    host: &Host,
) -> anyhow::Result<()> {
    match command {
        Command::Run(_) => run::run(config, console, host).await,
        Command::Check(_) => check::run(&config, console).await,
        Command::Status(args) => status::run(&args, config, console).await,
        Command::Schema(args) => schema::run(&args).await,
        Command::Emulator(args) => emulator::run(&args).await,
        Command::Demo(args) => demo::run(&args, host).await,
        Command::ConfigSchema => {
            stdout::print(format!("{:#}", weirmark_runner::config::json_schema()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "weirmark", &mut script);
            stdout::print(String::from_utf8(script)?.trim_end())
        }
    }
}

fn exit_code(error: &anyhow::Error) -> u8 {
    match error
        .downcast_ref::<weirmark::Error>()
        .map(weirmark::Error::kind)
    {
        Some(ErrorKind::Superseded) => 3,
        _ if error.is::<Usage>() => 2,
        _ => 1,
    }
}
