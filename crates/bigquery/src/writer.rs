//! Turns the records of one batch into requests, and spreads them over several streams.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use weirmark_core::arrow_schema::Fields;
use weirmark_core::{ArrowRecord, Attempt, DeadLetter, Error, ErrorKind, Rejects, Result, Writer};

use crate::columns::Columns;
use crate::encode::encode;
use crate::lock;
use crate::pool::Pool;
use crate::stream::{Chunk, Returned, Stream};
use crate::table::Table;

/// Records are encoded this many bytes at a time, while they are still in the processor's cache.
const ENCODING_BYTES: usize = 256 << 10;
/// Google advises requests of at least this size. Only a single row makes a much larger one.
const REQUEST_BYTES: usize = 1 << 20;
/// Another stream is opened when each has this much unconfirmed. With all of them open, writing waits.
const STREAM_BYTES: usize = 8 << 20;
const MAX_STREAMS: usize = 8;

/// The columns of some records, once the table has all of them.
#[derive(Clone)]
pub(crate) struct Target {
    records: Fields,
    columns: Arc<Columns>,
    partitioned_by: Option<usize>,
}

/// The last target, since the columns seldom change.
#[derive(Default)]
pub(crate) struct Targets(Mutex<Option<Target>>);

pub(crate) fn columns_of<R: ArrowRecord>(records: &Fields) -> Result<Columns> {
    Columns::of(records, R::IS_WHOLE_ROW).map_err(|problem| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("BigQuery cannot hold these records: {problem}. Change the schema"),
        )
    })
}

impl Targets {
    /// It adds the columns that the table lacks.
    pub(crate) async fn get<R: ArrowRecord>(
        &self,
        table: &Table,
        records: &Fields,
    ) -> Result<Target> {
        if let Some(known) = lock(&self.0).as_ref().filter(|it| it.records == *records) {
            return Ok(known.clone());
        }
        let columns = columns_of::<R>(records)?;
        let target = Target {
            records: records.clone(),
            partitioned_by: table
                .add_columns(&columns, None)
                .await?
                .partitioned_by(&columns),
            columns: columns.into(),
        };
        Ok(lock(&self.0).insert(target).clone())
    }
}

/// Writes one batch of a [`BigQuerySink`](crate::BigQuerySink).
pub struct BigQueryWriter<R> {
    pool: Arc<Pool<R>>,
    targets: Arc<Targets>,
    rejects: Rejects<R>,
    /// The records that are not encoded yet, and their size.
    records: (Vec<R>, usize),
    /// The columns of all rows that are not confirmed yet.
    columns: Option<Arc<Columns>>,
    /// The request that is being filled.
    open: Option<Chunk<R>>,
    /// The requests that are ready to be sent.
    ready: VecDeque<Chunk<R>>,
    streams: Vec<Stream<R>>,
    /// The streams that hold rows of this batch, but take no more.
    spent: Vec<Stream<R>>,
}

impl<R: ArrowRecord> BigQueryWriter<R> {
    pub(crate) fn new(pool: &Arc<Pool<R>>, targets: &Arc<Targets>, attempt: &Attempt) -> Self {
        Self {
            pool: pool.clone(),
            targets: targets.clone(),
            rejects: Rejects::new(attempt),
            records: (Vec::new(), 0),
            columns: None,
            open: None,
            ready: VecDeque::new(),
            streams: Vec::new(),
            spent: Vec::new(),
        }
    }

    fn reject(&mut self, record: R, problem: &str) -> Result<()> {
        let message = format!(
            "the table {} cannot take {}: {problem}",
            self.pool.service.table.name,
            record.describe()
        );
        self.rejects
            .reject(record, &Error::new(ErrorKind::InvalidInput, message))
    }

    async fn encode(&mut self) -> Result<()> {
        let (records, _) = std::mem::take(&mut self.records);
        if records.is_empty() {
            return Ok(());
        }
        let batch = R::to_arrow(&records)?;
        let Target {
            columns,
            partitioned_by,
            ..
        } = self
            .targets
            .get::<R>(&self.pool.service.table, batch.schema_ref().fields())
            .await?;
        if self
            .columns
            .as_ref()
            .is_some_and(|last| !Arc::ptr_eq(last, &columns))
        {
            self.confirm_all().await?;
        }
        self.columns = Some(columns.clone());
        let rows = encode(&columns, &batch, partitioned_by);
        drop(batch);
        for (record, row) in records.into_iter().zip(rows) {
            let row = match row {
                Ok(row) => row,
                Err(problem) => {
                    self.reject(record, &problem)?;
                    continue;
                }
            };
            self.ready.extend(
                self.open
                    .take_if(|open| open.bytes >= REQUEST_BYTES || row.len() >= REQUEST_BYTES),
            );
            let open = self.open.get_or_insert_with(|| Chunk {
                columns: columns.clone(),
                rows: Vec::new(),
                records: Vec::new(),
                bytes: 0,
            });
            open.bytes += row.len();
            open.rows.push(row);
            open.records.push(record);
        }
        self.ready
            .extend(self.open.take_if(|open| open.bytes >= REQUEST_BYTES));
        self.send_ready().await
    }

    async fn send_ready(&mut self) -> Result<()> {
        while !self.ready.is_empty() {
            if let Some(at) = self.streams.iter().position(Stream::has_reply) {
                self.advance(at).await?;
            } else if let Some(stream) =
                (self.streams.iter_mut()).find(|it| it.unconfirmed_bytes() < STREAM_BYTES)
                && let Some(chunk) = self.ready.pop_front()
            {
                stream.send(chunk).await?;
            } else if self.streams.len() < MAX_STREAMS {
                self.streams.push(self.pool.lease().await?);
            } else {
                self.advance(0).await?;
                self.streams.rotate_left(1);
            }
        }
        Ok(())
    }

    /// Waits for one reply of a stream.
    async fn advance(&mut self, at: usize) -> Result<()> {
        let Some(Returned {
            mut chunks,
            refused,
        }) = self.streams[at].advance().await?
        else {
            return Ok(());
        };
        if self.streams[at].is_spent {
            self.spent.push(self.streams.remove(at));
        }
        for (index, problem) in refused.into_iter().rev() {
            chunks[0].bytes -= chunks[0].rows.remove(index).len();
            self.reject(chunks[0].records.remove(index), &problem)?;
        }
        self.ready
            .extend(chunks.into_iter().filter(|chunk| !chunk.rows.is_empty()));
        Ok(())
    }

    async fn confirm_all(&mut self) -> Result<()> {
        self.ready.extend(self.open.take());
        loop {
            self.send_ready().await?;
            match self.streams.iter().position(Stream::is_waiting) {
                Some(at) => self.advance(at).await?,
                None => return Ok(()),
            }
        }
    }
}

impl<R: ArrowRecord> Writer<R> for BigQueryWriter<R> {
    async fn write(&mut self, records: Vec<R>) -> Result<()> {
        for record in records {
            self.records.1 += record.size().max(size_of::<R>());
            self.records.0.push(record);
            if self.records.1 >= ENCODING_BYTES {
                self.encode().await?;
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        self.encode().await?;
        self.confirm_all().await
    }

    fn take_dead_letters(&mut self) -> Vec<DeadLetter<R>> {
        self.rejects.take()
    }

    async fn finish(mut self) -> Result<Vec<String>> {
        self.settle().await?;
        self.rejects.finish()?;
        let streams = self.streams.into_iter().chain(self.spent);
        Ok(streams
            .filter_map(|stream| self.pool.stage(stream))
            .collect())
    }
}

impl<R> fmt::Debug for BigQueryWriter<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BigQueryWriter").finish_non_exhaustive()
    }
}
