//! Runs and installs the programs that the development commands need.
//!
//! Relative paths start at the root of the repository, so call [`enter_repository`] first.

pub mod features;
pub mod fuzz;
pub mod install;
pub mod lint;
pub mod spark_jar;
pub mod wheel;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
pub use xshell;
use xshell::{Cmd, Shell};

/// The root of the repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");
/// The golden checkpoints, in a folder for each release's format.
pub const GOLDEN: &str = "crates/cli/tests/golden";
/// The files in `proto/` from which code is generated.
pub const PROTOS: [&str; 6] = [
    "google/bigtable/admin/v2/admin.proto",
    "google/bigtable/v2/bigtable.proto",
    "google/cloud/bigquery/storage/v1/storage.proto",
    "google/iam/v1/iam_policy.proto",
    "google/pubsub/v1/pubsub.proto",
    "google/rpc/status.proto",
];

/// Builds a command from a line in the syntax of [`xshell::cmd`]. No shell is involved.
#[macro_export]
macro_rules! cmd {
    ($line:tt) => {
        $crate::xshell::cmd!($crate::sh(), $line).quiet()
    };
}

/// Builds a command that runs cargo with the arguments in a line.
#[macro_export]
macro_rules! cargo {
    ($line:tt) => {
        $crate::with_cargo($crate::cmd!($line))
    };
}

/// Makes the root of the repository the current directory.
pub fn enter_repository() -> Result<()> {
    Ok(env::set_current_dir(ROOT)?)
}

/// This thread's shell. Its file operations name the path in their errors.
pub fn sh() -> &'static Shell {
    thread_local! {
        static SHELL: &'static Shell =
            Box::leak(Box::new(Shell::new().expect("the current directory exists")));
    }
    SHELL.with(|shell| *shell)
}

#[doc(hidden)]
pub fn with_cargo(arguments: Cmd<'_>) -> Cmd<'static> {
    let (cargo, arguments) = (env::var_os("CARGO"), Command::from(arguments));
    let command = sh().cmd(cargo.unwrap_or("cargo".into())).quiet();
    outside_package(
        command
            .arg(arguments.get_program())
            .args(arguments.get_args()),
    )
}

/// Removes the variables that describe the running package from a command that builds. Build scripts
/// watch some of them, and would run again.
pub fn outside_package(command: Cmd<'_>) -> Cmd<'_> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .fold(command, Cmd::env_remove)
}

/// The part of `cargo metadata`'s description of a package that we use.
#[derive(Deserialize)]
#[allow(missing_docs)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// `None` unless publishing is restricted.
    pub publish: Option<Vec<String>>,
    pub features: serde_json::Map<String, serde_json::Value>,
    pub dependencies: Vec<serde_json::Value>,
}

/// The packages of the workspace.
pub fn packages() -> Result<Vec<Package>> {
    let metadata = cargo!("metadata --no-deps --locked --format-version=1").read()?;
    let mut metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}

/// The files that match a pattern and that git does not ignore. There must be at least one.
pub fn source_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let names = cmd!("git ls-files --cached --others --exclude-standard {pattern}").read()?;
    let files = names.lines().map(PathBuf::from);
    let files: Vec<_> = files.filter(|file| file.exists()).collect();
    ensure!(!files.is_empty(), "no file matches {pattern}");
    Ok(files)
}

/// A copy of the source tree under `target/`, which can be edited without touching the checkout.
/// It shares the checkout's compiled dependencies.
pub struct SourceCopy {
    /// The root of the copy. Its programs and documentation are built into `target/` there.
    pub root: PathBuf,
}

impl SourceCopy {
    /// Copies a revision, or else the checkout as it is now. It replaces any copy of this name.
    pub fn new(name: &str, revision: Option<&str>) -> Result<Self> {
        let root = sh().current_dir().join("target/copies").join(name);
        sh().remove_path(&root)?;
        sh().create_dir(&root)?;
        if let Some(revision) = revision {
            let archive = cmd!("git archive {revision}").output()?.stdout;
            // With the times of the commit, cargo would take another revision's build for fresh.
            cmd!("tar -xmf - -C {root}").stdin(archive).run()?;
        } else {
            for file in source_files("*")? {
                sh().write_file(root.join(&file), sh().read_binary_file(file)?)?;
            }
        }
        // Cargo identifies a workspace's crate by its name, version and relative path. Without a
        // version of their own, the copy's crates would overwrite the checkout's builds.
        let (manifest, key) = (root.join("Cargo.toml"), "\nversion = \"");
        let mut text = sh().read_file(&manifest)?;
        let start = text.find(key).map(|start| start + key.len());
        let end = start.and_then(|start| Some(start + text[start..].find('"')?));
        text.insert_str(
            end.context("Cargo.toml has no version")?,
            &format!("+{name}"),
        );
        sh().write_file(manifest, text)?;
        // The files of a cdylib crate are named without a hash, so they would overwrite the
        // checkout's even so. No copy needs the dynamic library.
        for folder in sh().read_dir(root.join("crates"))? {
            let manifest = folder.join("Cargo.toml");
            if let Ok(text) = sh().read_file(&manifest) {
                sh().write_file(manifest, text.replace("\ncrate-type", "\n# crate-type"))?;
            }
        }
        Ok(Self { root })
    }

    /// Points a cargo command at the copy.
    pub fn select<'a>(&self, cargo: Cmd<'a>) -> Cmd<'a> {
        let shared = env::var_os("CARGO_BUILD_BUILD_DIR").map(PathBuf::from);
        let shared = shared.unwrap_or(sh().current_dir().join("target"));
        cargo
            .env("CARGO_BUILD_BUILD_DIR", shared)
            .env("CARGO_TARGET_DIR", self.root.join("target"))
            .arg("--manifest-path")
            .arg(self.root.join("Cargo.toml"))
    }
}
