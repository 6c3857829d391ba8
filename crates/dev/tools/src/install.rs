//! Builds the binary, and installs other programs from their registries under `target/interop/`.

use std::io;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::Cmd;

use crate::{cargo, cmd, sh, source_files};

/// The binary that `WEIRMARK_BINARY` names, or else a fresh build in the dev profile.
pub fn weirmark() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("WEIRMARK_BINARY") {
        return Ok(absolute(path)?);
    }
    cargo!("build --package weirmark-cli").run()?;
    Ok(absolute("target/debug/weirmark")?)
}

/// Creates a folder of this name for something that is installed or built.
pub fn folder(name: &str) -> Result<PathBuf> {
    Ok(sh().create_dir(Path::new("target/interop").join(name))?)
}

/// The program at a path within a folder. If it is missing, `installer` is given the folder.
pub fn program<'a>(
    folder_name: &str,
    path: &str,
    installer: impl FnOnce(&Path) -> Cmd<'a>,
) -> Result<PathBuf> {
    let folder = absolute(Path::new("target/interop").join(folder_name))?;
    if !folder.join(path).exists() {
        println!("Installing {folder_name}");
        installer(&folder).run()?;
    }
    Ok(folder.join(path))
}

/// The program of a Go package.
pub fn go(package: &str, version: &str) -> Result<PathBuf> {
    let name = package.rsplit('/').next().unwrap_or(package);
    program(&format!("{name}-{version}"), name, |folder| {
        cmd!("go install {package}@{version}").env("GOBIN", folder)
    })
}

/// Google's Bigtable emulator, `bttest`.
pub fn bttest() -> Result<PathBuf> {
    go("cloud.google.com/go/bigtable/cmd/emulator", "v1.58.0")
}

/// The Python of a virtual environment that holds these pip requirements.
pub fn python(name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let folder = folder(name)?;
    let (python, stamp) = (folder.join("bin/python"), folder.join("installed.txt"));
    let wanted = requirements.join("\n");
    if sh().read_file(&stamp).ok().as_ref() != Some(&wanted) {
        cmd!("python3 -m venv {folder}").run()?;
        cmd!("{python} -m pip install --quiet --disable-pip-version-check {requirements...}")
            .run()?;
        sh().write_file(stamp, wanted)?;
    }
    Ok(python)
}

/// A Python with Google's clients.
pub fn google_python() -> Result<PathBuf> {
    let clients = [
        "google-cloud-bigquery>=3,<4",
        "google-cloud-bigquery-storage>=2.40,<3",
        "google-cloud-bigtable>=2.50,<3",
        "google-cloud-pubsub>=2.44,<3",
    ];
    python("google-python", &clients)
}

/// Compiles the Java sources in a project's folder and in the folder above it, against the libraries that
/// its `pom.xml` names. Returns the classpath.
pub fn java(project: &Path) -> Result<String> {
    let pom = project.join("pom.xml");
    let mut sources = source_files("crates/dev/peers/*.java")?;
    sources.retain(|file| [Some(project), project.parent()].contains(&file.parent()));
    let name = project.to_string_lossy().replace('/', "-");
    let folder = folder(&format!("{name}-java"))?;
    let (listing, classes) = (folder.join("classpath.txt"), folder.join("classes"));
    let maven = cmd!("mvn --batch-mode --quiet --file {pom} -Dmdep.outputFile={listing}");
    // Maven prints its errors on stdout, which a caller may need for its own output.
    let status = Command::from(maven.arg("dependency:build-classpath"))
        .stdout(io::stderr())
        .status();
    ensure!(
        status.context("cannot run mvn")?.success(),
        "mvn failed on {}",
        pom.display()
    );
    let libraries = sh().read_file(listing)?;
    // The lint `path` is off because some libraries' manifests name jars that they do not ship.
    cmd!("javac -Xlint:all,-path -Werror -proc:none -cp {libraries} -d {classes} {sources...}")
        .run()?;
    Ok(format!("{}:{libraries}", classes.display()))
}
