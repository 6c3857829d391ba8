//! The sink against the emulator.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weirmark_bigquery::{BigQuerySink, Rest};
use weirmark_core::{ArrowRecord, Attempt, Error, ErrorKind, Sink, Timestamp, Writer};
use weirmark_emulator::{BigQueryFault, BigQueryTable, Cause, Emulator};
use weirmark_rig::iceberg::{Driver, Keyed};

const TABLE: &str = "projects/acme/datasets/lake/tables/orders";

type Event = Keyed<false>;

fn sink<R: ArrowRecord>(emulator: &Emulator) -> Result<BigQuerySink<R>> {
    let connection = emulator.connection();
    Ok(BigQuerySink::with_parts(
        TABLE.parse()?,
        R::schema,
        &connection,
        Rest::new(&connection)?,
    )?)
}

async fn start<R: ArrowRecord>() -> Result<(Emulator, BigQueryTable, Driver<BigQuerySink<R>>)> {
    let emulator = Emulator::builder()
        .seed(weirmark_rig::seed())
        .start()
        .await?;
    let run = Driver::start(sink(&emulator)?, None).await?;
    let table = emulator.bigquery_table(TABLE);
    Ok((emulator, table, run))
}

fn record<const WHOLE: bool>(key: impl ToString, bytes: usize) -> Keyed<WHOLE> {
    Keyed {
        key: key.to_string(),
        sequence: Timestamp::now().as_second(),
        value: Some(vec![1; bytes]),
    }
}

fn keys(table: &BigQueryTable) -> Vec<String> {
    let mut keys: Vec<_> = table
        .rows()
        .iter()
        .filter_map(|row| Some(row["row_key"].as_str()?.to_owned()))
        .collect();
    keys.sort();
    keys
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("{number:03}"))
}

fn assert_says(error: &Error, kind: ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}

#[tokio::test]
async fn rows_are_hidden_until_published_and_arrive_once_through_lost_replies() -> Result<()> {
    let (_emulator, table, mut run) = start::<Event>().await?;
    for fault in [
        BigQueryFault::LoseAppendReply,
        BigQueryFault::LoseFlushReply,
        BigQueryFault::Refuse(Cause::ResourceExhausted),
    ] {
        table.inject(fault);
        table.set_fault_rate(fault, 0.1);
    }
    run.commit(numbered(60).map(|key| record(key, 200_000)).collect(), None)
        .await?;
    assert!(table.rows().is_empty());
    run.sink.publish(&run.last).await?;
    run.sink.publish(&run.last).await?;
    assert_eq!(keys(&table), Vec::from_iter(numbered(60)));
    assert!(table.stats().largest_request_bytes < 3 << 20);
    Ok(())
}

#[tokio::test]
async fn a_stream_is_reused_only_after_its_rows_are_published() -> Result<()> {
    let (_emulator, table, mut run) = start::<Event>().await?;
    for key in numbered(5) {
        run.write(vec![record(key, 1)], None).await?;
    }
    assert_eq!(table.stats().streams_created, 1);
    run.commit(vec![record("abandoned", 1)], None).await?;
    run.write(vec![record("005", 1)], None).await?;
    // A stream that has expired in the pool has lost nothing.
    table.expire_streams();
    run.write(vec![record("006", 1)], None).await?;
    assert_eq!(
        (keys(&table), table.stats().streams_created),
        (numbered(7).collect(), 3)
    );
    Ok(())
}

#[tokio::test]
async fn a_batch_whose_stream_or_table_is_gone_is_lost() -> Result<()> {
    let (_emulator, table, mut run) = start::<Event>().await?;
    run.commit(vec![record("lost", 1)], None).await?;
    table.expire_streams();
    assert_says(
        &run.sink.publish(&run.last).await.unwrap_err(),
        ErrorKind::BatchLost,
        "streams/1 cannot be flushed up to row 0",
    );
    table.delete();
    assert_says(
        &run.sink.publish(&run.last).await.unwrap_err(),
        ErrorKind::BatchLost,
        "no longer exists",
    );
    Ok(())
}

/// Writes 40 records, of which BigQuery can take all but four, and returns the reasons for those.
async fn write_with_bad_rows<const WHOLE: bool>(
    run: &mut Driver<BigQuerySink<Keyed<WHOLE>>>,
) -> Result<Vec<String>> {
    let mut records: Vec<_> = numbered(36).map(|key| record(key, 300_000)).collect();
    for (at, key) in [(1, "refused-1"), (20, "refused-2"), (21, "refused-3")] {
        records.insert(at, record(key, 1));
    }
    records.insert(10, record("large", 19_000_000));
    let mut attempt = Attempt::new("test", 9, "1");
    attempt.stores_dead_letters = true;
    let mut writer = run.sink.begin(&attempt);
    writer.write(records).await?;
    writer.settle().await?;
    let reasons = writer
        .take_dead_letters()
        .into_iter()
        .map(|it| it.reason)
        .collect();
    run.last.staged = writer.finish().await?;
    run.sink.publish(&run.last).await?;
    Ok(reasons)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_bigquery_refuses_costs_only_itself() -> Result<()> {
    for loses_replies in [false, true] {
        let (_emulator, table, mut run) = start::<Event>().await?;
        table.refuse_rows_with("refused");
        table.set_fault_rate(
            BigQueryFault::LoseAppendReply,
            if loses_replies { 0.3 } else { 0.0 },
        );
        let reasons = write_with_bad_rows(&mut run).await?;
        assert_eq!((keys(&table), reasons.len()), (numbered(36).collect(), 4));
        assert!(
            reasons
                .iter()
                .any(|it| it.contains("cannot take large: it has 19000")),
            "{reasons:?}"
        );
    }
    let (_emulator, table, mut run) = start::<Keyed<true>>().await?;
    table.refuse_rows_with("refused");
    let reasons = write_with_bad_rows(&mut run).await?;
    assert_eq!((keys(&table), reasons.len()), (numbered(36).collect(), 4));
    Ok(())
}

#[tokio::test]
async fn without_dead_letters_a_bad_row_stops_the_run_with_its_name() -> Result<()> {
    let (_emulator, table, mut run) = start::<Event>().await?;
    let ancient = Keyed {
        sequence: 0,
        ..record("ancient", 1)
    };
    let error = run
        .commit(vec![record("fine", 1), ancient], None)
        .await
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::InvalidInput,
        "cannot take ancient: its time is outside the table's partitions",
    );
    assert!(error.to_string().contains("--dead-letter") && table.stats().appends == 0);
    Ok(())
}

#[tokio::test]
async fn a_mirror_keeps_the_record_with_the_highest_sequence() -> Result<()> {
    let (_emulator, table, mut run) = start::<Keyed<true>>().await?;
    let row = |key, sequence, is_live: bool| Keyed::<true> {
        sequence,
        value: is_live.then(Vec::new),
        ..record(key, 0)
    };
    run.write(
        vec![
            row("a", 16, true),
            row("b", 1, true),
            row("c", 1, true),
            row("c", 2, false),
        ],
        None,
    )
    .await?;
    run.write(
        vec![
            row("a", 9, true),
            row("b", 1 << 32, true),
            row("c", 1, true),
        ],
        None,
    )
    .await?;
    let sequences: Vec<_> = table
        .rows()
        .iter()
        .map(|row| row["sequence"].clone())
        .collect();
    assert_eq!(sequences, [16_i64, 1 << 32]);
    let resource = table.resource().unwrap();
    assert_eq!(
        (
            &resource["clustering"]["fields"],
            &resource["timePartitioning"]
        ),
        (&json!(["row_key"]), &Value::Null)
    );
    assert!(!resource["schema"].to_string().contains("deleted") && run.last.staged.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_existing_table_gains_columns_and_keeps_its_own() -> Result<()> {
    let emulator = Emulator::start().await?;
    let table = emulator.bigquery_table(TABLE);
    let own = [
        json!({"name": "Row_Key", "type": "STRING", "description": "Ours"}),
        json!({"name": "note", "type": "STRING"}),
    ];
    table.create(json!({"schema": {"fields": own}, "labels": {"team": "data"}}));
    let mut run = Driver::start(sink::<Event>(&emulator)?, None).await?;
    table.inject(BigQueryFault::UnknownColumn);
    run.write(vec![record("a", 1)], None).await?;
    let resource = table.resource().unwrap();
    assert_eq!(resource["schema"]["fields"].as_array().unwrap()[..2], own);
    assert_eq!(
        resource["schema"]["fields"][2],
        json!({"name": "sequence", "type": "INTEGER", "mode": "NULLABLE"})
    );
    assert_eq!(
        (&resource["labels"]["team"], &table.rows()[0]["Row_Key"]),
        (&json!("data"), &json!("a"))
    );
    Ok(())
}

#[tokio::test]
async fn a_table_that_does_not_fit_is_refused_with_the_column() -> Result<()> {
    let emulator = Emulator::start().await?;
    let table = emulator.bigquery_table(TABLE);
    for (field, words) in [
        (
            json!({"name": "sequence", "type": "STRING"}),
            "sequence is STRING in the table, but INTEGER",
        ),
        (
            json!({"name": "sequence", "type": "INT64", "mode": "REPEATED"}),
            "sequence is REPEATED INT64",
        ),
        (
            json!({"name": "value", "type": "BYTES", "mode": "REQUIRED"}),
            "value is required in the table",
        ),
        (
            json!({"name": "other", "type": "BYTES", "mode": "REQUIRED"}),
            "requires the column other",
        ),
    ] {
        table.create(json!({"schema": {"fields": [field]}}));
        assert_says(
            &sink::<Event>(&emulator)?.check().await.unwrap_err(),
            ErrorKind::Mismatch,
            words,
        );
    }
    assert_says(
        &sink::<Keyed<true>>(&emulator)?.check().await.unwrap_err(),
        ErrorKind::Mismatch,
        "primary key (row_key)",
    );
    Ok(())
}

#[tokio::test]
async fn a_table_that_was_made_anew_has_no_owner_even_with_the_old_labels() -> Result<()> {
    let (emulator, table, _run) = start::<Event>().await?;
    assert_eq!(sink::<Event>(&emulator)?.owner().await?.unwrap().id, "test");
    let old = table.resource().unwrap();
    table.create(json!({"schema": old["schema"], "labels": old["labels"]}));
    assert_eq!(sink::<Event>(&emulator)?.owner().await?, None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn writing_waits_while_bigquery_is_silent() -> Result<()> {
    let (_emulator, table, run) = start::<Keyed<true>>().await?;
    table.set_silent(true);
    let (mut writer, mut written) = (run.sink.begin(&Attempt::new("test", 9, "1")), 0);
    while let Ok(outcome) = tokio::time::timeout(
        Duration::from_secs(1),
        writer.write(vec![record(written, 1 << 20)]),
    )
    .await
    {
        outcome?;
        written += 1;
        // Each of the 8 streams takes 8 MiB, and the request that crosses that limit.
        assert!(written <= 80, "{written} MiB are held");
    }
    assert!(written > 0 && table.rows().is_empty());
    Ok(())
}
