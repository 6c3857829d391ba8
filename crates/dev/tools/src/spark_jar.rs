//! Builds the jar of the Spark source, which holds the Java classes and the native library.

use std::env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX, OS};
use std::path::{Path, PathBuf, absolute};

use anyhow::Result;

use crate::{cargo, cmd, install, sh, source_files};

/// The newest release of Spark that the jar supports.
pub const NEWEST: &str = "4.3.0";
/// The oldest release of Spark that the jar supports.
pub const OLDEST: &str = "3.5.10";

const JAVA: &str = "crates/spark/java";

/// An installed release of Spark.
pub struct Release {
    /// Its version.
    pub version: &'static str,
    /// A Python that has this release of PySpark.
    pub python: PathBuf,
    /// Its `SPARK_HOME`.
    pub home: PathBuf,
}

impl Release {
    /// Installs it from PyPI, unless that was done before.
    pub fn install(version: &'static str) -> Result<Self> {
        let requirement = format!("pyspark=={version}");
        let python = install::python(&format!("spark-{version}"), &[&requirement])?;
        let locate = "import importlib.util as u; print(u.find_spec('pyspark').submodule_search_locations[0])";
        let home = cmd!("{python} -c {locate}").read()?.into();
        Ok(Self {
            version,
            python,
            home,
        })
    }

    /// Compiles the Java files that lie directly in a folder, for Java 11.
    pub fn compile(&self, sources: &str, classes: &Path) -> Result<()> {
        let files = source_files(&format!(":(glob){sources}/*.java"))?;
        let jars = self.home.join("jars/*");
        let javac = cmd!("javac --release=11 -proc:none -Werror -cp {jars} -d {classes}");
        // The lints that are turned off would complain about Spark's own jars.
        Ok(javac.arg("-Xlint:all,-path,-classfile").args(files).run()?)
    }
}

/// Builds a jar around the library that `WEIRMARK_SPARK_LIBRARY` names, or else a fresh one.
pub fn build(dev: bool, jar: &Path) -> Result<()> {
    let name = format!("{DLL_PREFIX}weirmark_spark{DLL_SUFFIX}");
    let library = match std::env::var_os("WEIRMARK_SPARK_LIBRARY") {
        Some(library) => library.into(),
        None => cargo_build(dev, "--lib")?.join(&name),
    };
    let scratch = tempfile::tempdir()?;
    let contents = scratch.path();
    Release::install(NEWEST)?.compile(&format!("{JAVA}/weirmark/spark"), contents)?;
    let platform = sh().create_dir(contents.join(format!("weirmark/spark/{OS}-{ARCH}")))?;
    sh().copy_file(library, platform.join(name))?;

    let compression = dev.then_some("--no-compress");
    let pack = cmd!("jar --create --file {jar} {compression...} -C {JAVA} META-INF/services");
    Ok(pack
        .args(["-C", ".", "LICENSE", "-C"])
        .arg(contents)
        .arg("weirmark")
        .run()?)
}

/// Builds the library (`--lib`) or the command (`--bins`), and returns the folder that holds it.
///
/// Both packages are named either way, so that the two share the builds of their dependencies.
pub fn cargo_build(dev: bool, targets: &str) -> Result<PathBuf> {
    let release = (!dev).then_some("--release");
    cargo!("build -p weirmark-spark -p weirmark-cli {targets} {release...}").run()?;
    Ok(absolute("target")?.join(if dev { "debug" } else { "release" }))
}
