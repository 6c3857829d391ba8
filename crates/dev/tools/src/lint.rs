//! Lints the code that `cargo clippy --workspace` does not see.

use anyhow::{Context, Result, ensure};

use crate::{cmd, fuzz, install, source_files};

/// Lints the Python, Go, Java and C, and the fuzz targets.
pub fn run() -> Result<()> {
    python()?;
    go()?;
    java()?;
    let files = source_files("*.c")?;
    cmd!("cc -fsyntax-only -Wall -Wextra -Werror {files...}").run()?;
    fuzz::lint()
}

fn python() -> Result<()> {
    let python = install::python("lint", &["mypy", "ruff"])?;
    let files = &[source_files("*.py")?, source_files("*.pyi")?].concat();
    cmd!("{python} -m ruff check --no-cache {files...}").run()?;
    cmd!("{python} -m ruff format --check --no-cache {files...}").run()?;
    let mypy = || cmd!("{python} -m mypy --cache-dir=target/interop/lint/mypy");
    mypy()
        .args([
            "--strict",
            "--python-version=3.10",
            "crates/python/python/weirmark",
        ])
        .run()?;
    let others = files
        .iter()
        .filter(|file| !file.starts_with("crates/python"));
    let mypy = mypy()
        .args(["--disallow-untyped-defs", "--disallow-any-generics"])
        .args(others);
    // The libraries that the peers import are not installed here.
    Ok(mypy.arg("--disable-error-code=import-not-found").run()?)
}

fn go() -> Result<()> {
    let unformatted = cmd!("gofmt -l").args(source_files("*.go")?).read()?;
    ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    for module in source_files("*/go.mod")? {
        let folder = module.with_file_name("");
        cmd!("go vet -C {folder} ./...").run()?;
    }
    Ok(())
}

/// The compiler is the linter. The classes of the Spark source are compiled with the jar instead.
fn java() -> Result<()> {
    for pom in source_files("*/pom.xml")? {
        install::java(pom.parent().context("a pom.xml has a folder")?)?;
    }
    Ok(())
}
