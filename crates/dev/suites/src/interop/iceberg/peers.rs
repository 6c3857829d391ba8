//! The other engines and the reference REST server, as child processes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, absolute};
use std::process::Command;

use anyhow::{Result, anyhow};
use serde_json::Value;
use tempfile::TempDir;
use weirmark_rig::{PATIENCE, Process, free_ports};
use weirmark_tools::spark_jar::OLDEST;
use weirmark_tools::{cmd, install};

use crate::interop::Installation;

const PEERS: &str = "crates/dev/peers/iceberg";
/// DuckDB downloads its extensions from its own site. These packages hold the same signed files.
const REQUIREMENTS: [&str; 7] = [
    "duckdb==1.5.5",
    "duckdb-extension-avro==1.5.5",
    "duckdb-extension-iceberg==1.5.5",
    "polars>=2.2,<3",
    "pyarrow",
    "pyiceberg>=0.12,<1",
    "pytz",
];
const SPARK_RUNTIME: (&str, &str) = ("iceberg-spark-runtime-3.5_2.12", "1.12.0");

pub(super) struct Catalog {
    pub(super) url: String,
    pub(super) process: Process,
    _folder: TempDir,
}

impl Catalog {
    pub(super) fn start() -> Result<Self> {
        let classpath = install::java(&Path::new(PEERS).join("rest"))?;
        let ([port], folder) = (free_ports()?, tempfile::tempdir()?);
        let mut java = Command::new("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &classpath,
            "RestServer",
            &port.to_string(),
        ]);
        let mut process = Process::spawn(java.arg(folder.path()))?;
        process.until_logged("listening")?;
        Ok(Self {
            url: format!("http://127.0.0.1:{port}"),
            process,
            _folder: folder,
        })
    }
}

/// One engine, which ends when this is dropped.
pub(super) struct Engine {
    pub(super) name: &'static str,
    socket: BufReader<UnixStream>,
    process: Process,
    _spark: Option<Installation>,
}

impl Engine {
    pub(super) fn python(name: &'static str) -> Result<Self> {
        let mut python = Command::new(install::python("iceberg", &REQUIREMENTS)?);
        python.env("NO_PROXY", "127.0.0.1");
        Self::start(name, python, None)
    }

    /// Spark, in which the catalog has the name `rest`.
    pub(super) fn spark(catalog: &Catalog) -> Result<Self> {
        let (artifact, version) = SPARK_RUNTIME;
        let jar = install::program(
            "iceberg-spark",
            &format!("{artifact}-{version}.jar"),
            |folder| {
                cmd!(
                    "mvn --batch-mode --quiet dependency:copy -Dartifact=org.apache.iceberg:{artifact}:{version} -DoutputDirectory={folder}"
                )
            },
        )?;
        let settings = format!(
            "spark.driver.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC\n\
             spark.sql.extensions org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions\n\
             spark.sql.catalog.rest org.apache.iceberg.spark.SparkCatalog\n\
             spark.sql.catalog.rest.type rest\n\
             spark.sql.catalog.rest.uri {}\n\
             spark.sql.catalog.rest.cache-enabled false\n",
            catalog.url
        );
        let spark = Installation::new(OLDEST, &jar, &settings)?;
        Self::start("spark", spark.submit("local[2]"), Some(spark))
    }

    fn start(
        name: &'static str,
        mut command: Command,
        spark: Option<Installation>,
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let address = folder.path().join("socket");
        let listener = UnixListener::bind(&address)?;
        listener.set_nonblocking(true)?;
        command
            .arg(absolute(PEERS)?.join("engines.py"))
            .arg(name)
            .arg(address);
        let (mut process, mut socket) = (Process::spawn_group(command.env("TZ", "UTC"))?, None);
        process.until(name, |_| {
            socket = listener.accept().ok();
            Ok(socket.is_some())
        })?;
        let (socket, _) = socket.ok_or_else(|| anyhow!("{name} has not connected"))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            name,
            socket: BufReader::new(socket),
            process,
            _spark: spark,
        })
    }

    pub(super) fn ask(&mut self, request: &Value) -> Result<Vec<Value>> {
        let (name, mut reply) = (self.name, String::new());
        writeln!(self.socket.get_mut(), "{request}")?;
        self.socket.read_line(&mut reply)?;
        match serde_json::from_str(&reply) {
            Ok(Value::Array(rows)) => Ok(rows),
            Ok(error) => Err(anyhow!("{name} failed on {request}: {error}")),
            Err(_) => Err(anyhow!("{name} has ended:\n{}", self.process.log_tail())),
        }
    }
}
