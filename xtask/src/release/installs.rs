//! Installs the binary, the crates and the Python package outside the checkout, as a user would, and
//! runs a mirror of a table with each.

use std::path::{Path, PathBuf, absolute};

use anyhow::Result;
use tempfile::TempDir;
use weirmark_tools::xshell::Cmd;
use weirmark_tools::{cargo, cmd, outside_package, sh, wheel};

use super::packages::{CLI, Packages};

const EXAMPLE: &str = "crates/weirmark/examples/mirror.rs";
const FEATURES: &str = "--features=emulator,iceberg";

/// A folder outside the checkout, with the unpacked crates of the release.
pub(super) struct Outside<'a> {
    folder: TempDir,
    packages: &'a Packages,
    checkout: PathBuf,
}

impl<'a> Outside<'a> {
    pub(super) fn new(packages: &'a Packages, dist: &Path) -> Result<Self> {
        let (folder, checkout) = (tempfile::tempdir()?, absolute(".")?);
        for name in packages.names() {
            let (archive, root) = (dist.join(packages.file(name)), folder.path());
            cmd!("tar -xzf {archive} -C {root}").run()?;
        }
        Ok(Self {
            folder,
            packages,
            checkout,
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn unpacked(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}-{}", self.packages.version))
    }

    fn git_url(&self) -> String {
        format!("file://{}", self.checkout.display())
    }

    /// The flags that make cargo find the unpacked crates in place of published ones.
    fn patches(&self) -> Vec<String> {
        let patch = |name: &String| {
            let path = self.unpacked(name);
            format!("--config=patch.crates-io.{name}.path={path:?}")
        };
        self.packages.libraries.iter().map(patch).collect()
    }

    /// Runs a command in a subfolder. It shares only the checkout's compiled dependencies.
    fn run(&self, subfolder: &str, command: Cmd<'_>) -> Result<()> {
        let _outside = sh().push_dir(sh().create_dir(self.path(subfolder))?);
        let command = outside_package(command)
            .env("CARGO_BUILD_BUILD_DIR", self.checkout.join("target"))
            .env("CARGO_TARGET_DIR", self.path("target"))
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        Ok(command.run()?)
    }

    /// The demo fails unless its mirror equals its table.
    pub(super) fn demo(&self, binary: &Path) -> Result<()> {
        let binary = absolute(binary)?;
        self.run("demo", cmd!("{binary} demo --folder ."))
    }

    /// These builds use the dev profile, because they only show that nothing is missing.
    pub(super) fn try_binary(&self) -> Result<()> {
        let (cli, url, patches) = (self.unpacked(CLI), self.git_url(), self.patches());
        let packaged = cargo!("install --debug --root . --path {cli} {patches...}");
        let from_git = cargo!("install --debug --root . --locked --git {url} {CLI}");
        for (name, install) in [("binary", packaged), ("git-binary", from_git)] {
            self.run(name, install)?;
            self.demo(&self.path(name).join("bin/weirmark"))?;
        }
        Ok(())
    }

    pub(super) fn try_crates(&self) -> Result<()> {
        let packaged = format!("--path={}", self.unpacked("weirmark").display());
        let from_git = vec!["weirmark".to_owned(), format!("--git={}", self.git_url())];
        for (name, source, patches) in [
            ("program", vec![packaged], &self.patches()),
            ("git-program", from_git, &Vec::new()),
        ] {
            self.run(name, cargo!("init --quiet --vcs=none --name=program"))?;
            sh().copy_file(EXAMPLE, self.path(name).join("src/main.rs"))?;
            self.run(
                name,
                cargo!("add --quiet {source...} {FEATURES} {patches...}"),
            )?;
            self.run(
                name,
                cargo!("add --quiet tempfile tokio --features=tokio/full {patches...}"),
            )?;
            self.run(name, cargo!("run --quiet {patches...}"))?;
        }
        Ok(())
    }

    pub(super) fn try_python(&self, wheel: &Path) -> Result<()> {
        let url = format!("git+{}#subdirectory=crates/python", self.git_url());
        for name in ["python", "git-python"] {
            self.run(name, cmd!("python3 -m venv ."))?;
            let python = self.path(name).join("bin/python");
            if name == "python" {
                wheel::install(&python, wheel)?;
            } else {
                let install =
                    cmd!("{python} -m pip install --quiet --disable-pip-version-check {url}");
                self.run(name, install.env("MATURIN_PEP517_ARGS", "--profile=dev"))?;
            }
            self.demo(&python.with_file_name("weirmark"))?;
        }
        Ok(())
    }
}
