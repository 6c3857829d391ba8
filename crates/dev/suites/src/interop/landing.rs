//! Other libraries encode payloads and read our typed Parquet, and `docs/land.md` runs as written.

use std::fs;
use std::path::{Path, absolute};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weirmark_core::Timestamp;
use weirmark_emulator::{Encoding, Message, SchemaType, SubscriptionSettings};
use weirmark_rig::{FirstSteps, Job, Service, answer, block, seed};
use weirmark_tools::{cmd, install, sh};

const PEER: &str = "crates/dev/peers/landing/landing.py";
const REQUIREMENTS: [&str; 5] = [
    "duckdb>=2,<3",
    "pytz",
    "polars>=1,<3",
    "fastavro>=1.12,<2",
    "grpcio-tools>=1.70,<2",
];
const PUBLISH: &str = "import sys; from google.cloud import pubsub_v1 as p; \
    p.PublisherClient().publish('projects/acme/topics/orders', sys.argv[1].encode()).result()";
const DAY: Duration = Duration::from_hours(24);

/// What the peer has encoded in one format.
#[derive(Deserialize)]
struct Encoded {
    schema: String,
    binary: Vec<Vec<u8>>,
    json: Vec<Vec<u8>>,
}

pub(super) fn run() -> Result<()> {
    let binary = install::weirmark()?;
    let python = install::python("landing", &REQUIREMENTS)?;
    let service = Service::start()?;
    formats(&binary, &python, &service)?;
    manual(&binary, &python)
}

fn formats(binary: &Path, python: &Path, service: &Service) -> Result<()> {
    let seed = seed().to_string();
    for (format, kind) in [
        ("avro", SchemaType::Avro),
        ("protobuf", SchemaType::Protobuf),
    ] {
        let encoded = cmd!("{python} {PEER} encode {format} {seed}").read()?;
        let encoded: Encoded = serde_json::from_str(&encoded)?;
        let name = |kind: &str| format!("projects/acme/{kind}/{format}");
        let schema = service.create_schema(&name("schemas"), kind, &encoded.schema)?;
        let topic = service.create_topic(&name("topics"))?;
        topic.create_subscription(&name("subscriptions"), SubscriptionSettings::default())?;
        // The peer expects the binary payloads in the older of two folders.
        let now = Timestamp::now();
        for (encoding, payloads, time) in [
            (Encoding::Binary, &encoded.binary, now - DAY),
            (Encoding::Json, &encoded.json, now),
        ] {
            topic.set_schema(&schema, encoding);
            for payload in payloads {
                topic.publish(Message::new(payload).with_publish_time(time))?;
            }
        }
        let mut job = Job::new(binary, service.address(), &name("subscriptions"))?;
        job.set("payload", format).set("format", "parquet");
        job.set("partition-by", "day").set("roll-interval", "1h");
        job.set("until-idle", "2s").succeeds()?;
        let out = job.path("out");
        cmd!("{python} {PEER} check {format} {seed} {out}").run()?;
    }
    Ok(())
}

/// Runs the blocks of the pages, each of which is named by the comment above it.
fn manual(binary: &Path, python: &Path) -> Result<()> {
    let page = fs::read_to_string("docs/land.md")?;
    let reference = fs::read_to_string("docs/reference/payloads.md")?;
    let (clients, peer) = (install::google_python()?, absolute(PEER)?);
    // The page queries today's folder, so the day must not end meanwhile.
    while Timestamp::now().as_second() % 86_400 > 86_400 - 60 {
        std::thread::sleep(Duration::from_secs(1));
    }
    let steps = FirstSteps::follow(binary, &page)?;
    let _in_the_folder = sh().push_dir(steps.job.path(""));
    let query = block(&page, "duckdb: revenue")?;
    let rows = cmd!("{python} {peer} query {query}").read()?;
    ensure!(
        rows == answer(&page)?.join("\n"),
        "today's orders are {rows}"
    );

    let sample = block(&page, "payload")?.trim();
    sh().write_file("samples.jsonl", sample)?;
    steps.job.follow(&reference, "infer")?;

    let _emulator = sh().push_env("PUBSUB_EMULATOR_HOST", &steps.address);
    let start = block(&page, "sh: start")?;
    let run = &start[start.find("weirmark run").context("the page has no run")?..];
    let misfit = sample.replace("5.37", "5,37");
    cmd!("{clients} -c {PUBLISH} {misfit}").run()?;
    steps.job.run_commands(run)?;
    let mend = block(&reference, "mend")?;
    cmd!("{clients} -c {mend}").run()?;
    steps.job.run_commands(run)?;
    let query = "SELECT count(*), sum(total) FROM 'orders/date=*/*.parquet' WHERE id = 1";
    let rows = cmd!("{python} {peer} query {query}").read()?;
    ensure!(rows == "2 10.74", "after mending, the orders are {rows}");
    println!("landing: the commands and the query of the manual run as written");
    Ok(())
}
