//! Compiles and starts the contenders in Java.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use weirmark_rig::{Process, start_bttest};
use weirmark_tools::xshell::Cmd;
use weirmark_tools::{cmd, install};

use super::cases::{Case, Contender};
use crate::workload::Service;

/// A collector without background threads, and a heap that grows only as far as it must.
const CLIENT_OPTIONS: [&str; 3] = ["-XX:+UseSerialGC", "-Xms64m", "-Xmn32m"];
/// The same collector, with room for what Flink holds between two checkpoints.
const FLINK_OPTIONS: [&str; 5] = [
    "-XX:+UseSerialGC",
    "-Xms512m",
    "-Xmn256m",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

/// The classpath of each compiled project, by its folder.
pub(super) struct Java(BTreeMap<String, String>);

/// The servers that Beam's connector needs beside the change stream. Their CPU is not counted.
pub(super) struct BeamServers {
    _app_profiles: weirmark_rig::Service,
    _metadata_table: Process,
}

fn project(case: &Case) -> Option<String> {
    let service = case.service.word();
    match case.contender {
        Contender::Java => Some(format!("crates/dev/peers/bench/{service}")),
        Contender::Flink => Some(format!("crates/dev/peers/bench/flink/{service}")),
        _ => None,
    }
}

/// The seconds after which the JIT compiler has done its work.
pub(super) fn warm_up(contender: Contender) -> Option<u32> {
    match contender {
        Contender::Java => Some(10),
        Contender::Flink => Some(30),
        _ => None,
    }
}

impl Java {
    pub(super) fn compile(cases: &[Case]) -> Result<Self> {
        let mut classpaths = BTreeMap::new();
        for project in BTreeSet::from_iter(cases.iter().filter_map(project)) {
            let classpath = install::java(Path::new(&project))?;
            classpaths.insert(project, classpath);
        }
        Ok(Self(classpaths))
    }

    fn classpath(&self, case: &Case) -> Result<&String> {
        let classpath = project(case).and_then(|project| self.0.get(&project));
        classpath.context("it was not compiled")
    }

    /// Google's client.
    pub(super) fn client(&self, case: &Case, port: &str) -> Result<Cmd<'static>> {
        let classpath = self.classpath(case)?;
        Ok(cmd!(
            "java {CLIENT_OPTIONS...} -cp {classpath} Contender {port}"
        ))
    }

    /// The job on Flink, and the servers that must live as long as it does.
    pub(super) fn flink(
        &self,
        case: &Case,
        port: &str,
        [files, checkpoint]: [&str; 2],
    ) -> Result<(Cmd<'static>, Option<BeamServers>)> {
        let classpath = self.classpath(case)?;
        let job = |class: &str| {
            cmd!(
                "java {FLINK_OPTIONS...} -cp {classpath} {class} 127.0.0.1:{port} {files} {checkpoint}"
            )
        };
        if case.service == Service::Pubsub {
            return Ok((job("weirmark.bench.Job"), None));
        }
        let app_profiles = weirmark_rig::Service::start()?;
        let (metadata_table, metadata_address) = start_bttest(&install::bttest()?)?;
        let job = job("org.apache.beam.sdk.io.gcp.bigtable.Job").args([
            app_profiles.address().to_string(),
            metadata_address,
            format!("{:.3}", Timestamp::now()),
        ]);
        let servers = BeamServers {
            _app_profiles: app_profiles,
            _metadata_table: metadata_table,
        };
        Ok((job, Some(servers)))
    }
}
