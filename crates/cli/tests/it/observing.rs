//! Metrics, health, logs and status.

use anyhow::{Context, Result};
use serde_json::json;
use weirmark::emulator::Cause;
use weirmark_rig::{Job, Process, TABLE, json_lines};

use crate::table;

/// Starts a run that serves metrics.
pub(crate) fn serve(job: &mut Job) -> Result<Process> {
    let mut run = job.set("metrics-addr", "127.0.0.1:0").start()?;
    run.until_reading()?;
    Ok(run)
}

pub(crate) fn value(metrics: &str, name: &str) -> Option<f64> {
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn metrics_count_what_happened_under_conventional_names() -> Result<()> {
    let (_service, mut rows, mut job) = table()?;
    rows.write(100)?;
    let mut run = serve(&mut job)?;
    job.catch_up(&mut run, 100)?;
    rows.table.split("row-10");
    rows.table
        .inject(weirmark::emulator::TableFault::CutMidChange(Cause::Aborted));
    rows.write(100)?;
    let exact = [
        ("weirmark_records_total", 200.0),
        ("weirmark_bigtable_user_mutations_total", 200.0),
        ("weirmark_bigtable_partitions", 5.0),
        ("weirmark_bigtable_partitions_split_total", 1.0),
        ("weirmark_bigtable_waiting_merges", 0.0),
    ];
    let present = [
        "weirmark_record_bytes_total",
        "weirmark_checkpoint_duration_seconds_count",
        "weirmark_checkpoint_age_seconds",
        "weirmark_watermark_lag_seconds",
        "weirmark_oldest_position_age_seconds",
        "weirmark_bigtable_reconnects_total",
    ];
    let mut metrics = String::new();
    let outcome = run.until("the metrics", |run| {
        metrics = run.get("/metrics")?;
        let exact = exact
            .iter()
            .all(|(name, number)| value(&metrics, name) == Some(*number));
        Ok(exact && present.iter().all(|name| value(&metrics, name) > Some(0.0)))
    });
    outcome.with_context(|| metrics.clone())?;
    for (name, kind) in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
    {
        assert!(
            name.starts_with("weirmark_") && name.ends_with("_total") == (kind == "counter"),
            "{name}"
        );
        assert!(metrics.contains(&format!("# HELP {name} ")), "{name}");
        assert!(
            include_str!("../../../../docs/reference/monitoring.md").contains(&format!("`{name}`")),
            "{name} is not in the docs"
        );
    }
    Ok(())
}

#[test]
fn healthz_fails_while_commits_have_stopped_and_then_recovers() -> Result<()> {
    let (_service, rows, mut job) = table()?;
    let mut run = serve(&mut job)?;
    assert!(run.get("/healthz")?.starts_with("HTTP/1.0 200"));
    rows.table.refuse(Some(Cause::Unavailable));
    run.until_health(503)?;
    assert!(run.get("/livez")?.starts_with("HTTP/1.0 200"));
    run.until_logged("unhealthy")?;
    rows.table.refuse(None);
    run.until_health(200)
}

#[test]
fn logs_are_few_lines_and_json_on_request() -> Result<()> {
    let (_service, mut rows, mut job) = table()?;
    rows.write(100)?;
    let log = job.set("until-idle", "1s").succeeds()?.stderr;
    assert!(
        log.lines().count() <= 4 && log.contains("BIGTABLE_EMULATOR_HOST") && !log.contains('\x1b'),
        "{log}"
    );

    rows.table.refuse(Some(Cause::PermissionDenied));
    let log = job.set("log-format", "json").exits(1, &[])?.stderr;
    let lines = json_lines(&log)?;
    let last = lines.last().context("no log")?;
    assert_eq!(last["level"], "ERROR");
    assert_eq!(last["severity"], "ERROR");
    assert_eq!(lines[0]["severity"], "INFO");
    assert!(
        last["message"]
            .as_str()
            .is_some_and(|message| message.contains("permission denied")),
        "{last}"
    );
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_shows_the_rate_the_lag_and_the_last_checkpoint() -> Result<()> {
    let (_service, mut rows, job) = table()?;
    rows.write(100)?;
    let on_a_terminal = "stty cols 120; exec $*";
    // `script` can hang after its child has exited if its stdin is at its end, so that stays open.
    let script = format!("mkfifo keys; exec script -qefc \"{on_a_terminal}\" /dev/null <>keys");
    let mut run = Process::spawn(job.script(&script).env("TERM", "xterm"))?;
    run.until("the line", |run| {
        Ok(["records/s, lag ", ", checkpoint ", "100 in all"]
            .iter()
            .all(|it| run.stdout().contains(it)))
    })?;
    // A newer run ends it, and so must not be stopped before it has taken over.
    let newer = job.start()?;
    run.wait()?.refusal(3, &[])?;
    newer.stop()?;
    rows.finish(&job)
}

#[test]
fn status_shows_ranges_and_waiting_merges_and_changes_nothing() -> Result<()> {
    let (_service, mut rows, job) = table()?;
    rows.write(100)?;
    let mut run = job.start()?;
    job.catch_up(&mut run, 100)?;
    let text = || job.status_text("checkpoint");
    run.until("a waiting merge", |_| {
        rows.table.announce_merge("row-50");
        Ok(text()?.contains("to merge into [\"row-25\", \"row-75\")"))
    })?;
    run.stop()?;

    let (before, report) = (job.status()?, text()?);
    for part in [
        TABLE,
        "Last commit",
        &format!("batch {}", before["batch"]),
        "[start, \"row-25\")",
        "Lag",
    ] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    assert_eq!(before["sources"][0]["name"], json!("0"));
    assert_eq!(before, job.status()?);
    Ok(())
}

#[test]
fn status_of_a_mistyped_place_says_so_and_creates_nothing() -> Result<()> {
    let (_service, _rows, job) = table()?;
    job.run_with(&["status", "--checkpoint=nowhere"])?
        .refusal(1, &["nowhere", "not found"])?;
    assert!(!job.path("nowhere").exists());
    Ok(())
}
