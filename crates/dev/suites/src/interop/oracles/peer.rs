//! Installs and starts the programs in `crates/dev/peers/oracles/`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use weirmark_rig::json_lines;
use weirmark_tools::{cargo, install};

const PEERS: &str = "crates/dev/peers/oracles";

/// A program that is ready to run.
pub(super) struct Peer {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Peer {
    pub(super) fn python(script: &str) -> Result<Self> {
        Ok(Self {
            program: install::google_python()?,
            arguments: vec![Path::new(PEERS).join(script).into()],
        })
    }

    /// A class among the sources beside a `pom.xml`.
    pub(super) fn java(folder: &str, class: &str) -> Result<Self> {
        let classpath = install::java(&Path::new(PEERS).join(folder))?;
        // With this file instead of DNS, no library can find a host of Google's.
        let hosts = install::folder("oracles")?.join("hosts");
        fs::write(&hosts, "127.0.0.1 localhost\n")?;
        let hosts = format!("-Djdk.net.hosts.file={}", hosts.display());
        let arguments = [&hosts, "-Xmx1g", "-cp", &classpath, class];
        Ok(Self {
            program: "java".into(),
            arguments: arguments.map(OsString::from).into(),
        })
    }

    pub(super) fn rust(package: &str) -> Result<Self> {
        cargo!("build --package {package}").run()?;
        Ok(Self {
            program: absolute(Path::new("target/debug").join(package))?,
            arguments: Vec::new(),
        })
    }

    /// It sees none of the user's credentials, proxies or telemetry settings.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([("LC_ALL", "C.UTF-8"), ("NO_GCE_CHECK", "true")]);
        command
    }
}

/// The JSON lines that a peer has finished printing.
pub(super) fn lines(output: &str) -> Result<Vec<Value>> {
    json_lines(&output[..output.rfind('\n').map_or(0, |end| end + 1)])
}
