//! The scenario for a table: up to three runs at once, first with faults and then without them until the
//! table is complete.

mod bigquery;
mod iceberg;
mod versions;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use weirmark::ErrorKind;

pub(super) use self::bigquery::BigQuery;
pub(super) use self::iceberg::Iceberg;
use super::pipeline::{Ending, Launch, MOST_RUNS, Run, checkpoint, has_begun};
use super::workload::{Events, Rows, Workload};
use super::world::{PATIENCE, State, World, count, fault_steps, note, pause, pick};

/// One kind of table.
pub(super) trait Destination<W: Written> {
    /// For how many more steps than usual faults are injected.
    const MORE_STEPS: u32 = 0;

    /// It also starts to check the table at each change to the store.
    fn new(world: &World) -> Self;

    fn start(&mut self, launch: Launch<'_>, source: W::Source) -> Result<Run>;

    /// Perhaps does something to the table.
    fn disturb(&mut self, world: &World) -> Result<()>;

    fn end_faults(&self) {}

    /// Whether a committed batch may be gone, so that a run is right to stop.
    fn may_lose_a_batch(&self) -> bool {
        false
    }

    /// What a query sees now, in the form of [`Workload::id_at`].
    fn rows(&self, world: &World) -> Result<Vec<Value>>;

    fn require_tidy(&self, _world: &World) -> Result<()> {
        Ok(())
    }
}

/// A workload whose result a table holds.
pub(super) trait Written: Workload<Source: Clone> {
    const IS_MIRROR: bool;

    /// What no two rows of the table may share.
    fn key_of(row: &Value) -> &Value;

    /// Reads a row in JSON, into the form of [`Workload::id_at`].
    fn of_json(row: Value) -> Result<Value>;

    /// Fails unless these rows are all that the table should hold.
    fn audit_rows(&self, rows: Vec<Value>) -> Result<()>;
}

impl Written for Rows {
    const IS_MIRROR: bool = true;

    fn key_of(row: &Value) -> &Value {
        &row["key"]
    }

    fn of_json(mut row: Value) -> Result<Value> {
        row["deleted"] = false.into();
        Ok(json!(Self::image_of(&row)?))
    }

    fn audit_rows(&self, rows: Vec<Value>) -> Result<()> {
        self.audit_served(rows)
    }
}

impl<W: Events<Source: Clone>> Written for W {
    const IS_MIRROR: bool = false;

    fn key_of(row: &Value) -> &Value {
        row
    }

    fn of_json(row: Value) -> Result<Value> {
        Ok(Self::id_of(&row))
    }

    /// A table has no order.
    fn audit_rows(&self, mut rows: Vec<Value>) -> Result<()> {
        rows.sort_by_cached_key(|id| self.written().iter().position(|it| it.id == *id));
        self.audit_served(rows)
    }
}

struct Scenario<'a, W, D> {
    world: &'a World,
    workload: W,
    table: D,
    /// Each with the generation that it was started with.
    runs: Vec<(Run, u32)>,
    /// Each checkpoint after the first resumes from the one before.
    generation: u32,
    /// Whether faults are being injected, so that a run may fail.
    faulty: bool,
    /// Whether a run has rightly reported a lost batch. Only an operator could go on from there.
    is_stuck: bool,
}

pub(super) async fn play<D: Destination<W>, W: Written>(world: &World, workload: W) -> Result<()> {
    let mut scenario = Scenario {
        world,
        workload,
        table: D::new(world),
        runs: Vec::new(),
        generation: 0,
        faulty: true,
        is_stuck: false,
    };
    scenario.inject_faults().await?;
    scenario.catch_up().await?;
    match scenario.is_stuck {
        true => scenario.rows().map(drop),
        false => scenario.finish().await,
    }
}

impl<W: Written, D: Destination<W>> Scenario<'_, W, D> {
    async fn inject_faults(&mut self) -> Result<()> {
        let (disturbance, hands_over) = (pick([0.02, 0.1, 0.4]), fastrand::u8(..3) == 0);
        for _ in 0..D::MORE_STEPS + fault_steps() {
            self.workload.step()?;
            self.reap().await?;
            let none_runs = (self.runs.iter()).all(|run| run.0.process.state() != State::Running);
            if none_runs && self.runs.len() < MOST_RUNS {
                self.start(None)?;
            } else if none_runs || fastrand::f64() < disturbance {
                self.disturb(hands_over)?;
            }
            pause().await;
            self.table.disturb(self.world)?;
            if self.is_stuck {
                break;
            }
        }
        Ok(())
    }

    fn disturb(&mut self, hands_over: bool) -> Result<()> {
        let (runs, has_room) = (self.runs.len(), self.runs.len() < MOST_RUNS);
        let run = &mut self.runs[fastrand::usize(..runs)].0;
        match fastrand::u8(..10) {
            0 => run.process.set(State::Dead),
            1 => run.process.set(State::Frozen),
            2 => run.stop(),
            3 => run.jump_clock(),
            4..6 if has_room => self.start(None)?,
            6 if has_room && hands_over && has_begun(self.world, self.generation) => {
                self.generation += 1;
                count("hand-overs", 1);
                self.start(None)?;
            }
            _ => run.process.set(State::Running),
        }
        Ok(())
    }

    fn start(&mut self, ending: Option<Ending>) -> Result<()> {
        let (world, generation) = (self.world, self.generation);
        let process = world.new_process("run");
        let source = self.workload.source(process.connection())?;
        let launch = Launch {
            world,
            process,
            checkpoint: checkpoint(generation),
            resume_from: generation.checked_sub(1).map(checkpoint),
            ending,
        };
        self.runs
            .push((self.table.start(launch, source)?, generation));
        Ok(())
    }

    /// Removes the runs that have ended, and checks that each had a reason to.
    async fn reap(&mut self) -> Result<()> {
        let ended: Vec<_> = self.runs.extract_if(.., |run| run.0.has_ended()).collect();
        for (run, generation) in ended {
            let (name, was_stopped) = (run.process.name().to_owned(), run.was_stopped());
            match run.outcome().await? {
                None => {}
                Some(Ok(())) => ensure!(was_stopped || !self.faulty, "{name} ended unasked"),
                Some(Err(error)) => match error.kind() {
                    ErrorKind::Superseded => count("takeovers", 1),
                    ErrorKind::Unavailable if self.faulty => {}
                    ErrorKind::Mismatch if generation < self.generation => {}
                    ErrorKind::BatchLost if self.table.may_lose_a_batch() => {
                        count("batches not found", 1);
                        self.is_stuck = true;
                    }
                    _ => bail!("{name} failed: {error}"),
                },
            }
        }
        Ok(())
    }

    fn rows(&self) -> Result<Vec<Value>> {
        self.table.rows(self.world)
    }

    /// Ends the faults, and keeps a run going until the table is complete and no other run is left.
    async fn catch_up(&mut self) -> Result<()> {
        note("the faults end");
        self.world.faults.end_faults();
        self.workload.end_faults();
        self.table.end_faults();
        let began = Instant::now();
        self.start(None)?;
        loop {
            sleep(Duration::from_secs(1)).await;
            self.reap().await?;
            let lack = self.workload.lack_in(&self.rows()?)?;
            if self.is_stuck || lack.is_none() && self.runs.len() == 1 {
                return Ok(());
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "the table never became complete: {lack:?}"
            );
            match fastrand::choice(&self.runs) {
                Some(run) => run.0.process.set(State::Running),
                None => self.start(None)?,
            }
        }
    }

    async fn kill_all(&mut self) -> Result<()> {
        (self.runs.iter()).for_each(|run| run.0.process.set(State::Dead));
        sleep(Duration::from_millis(1)).await;
        self.reap().await
    }

    /// Two more runs, with nothing in their way, must carry on and leave the table tidy.
    async fn finish(&mut self) -> Result<()> {
        self.kill_all().await?;
        self.faulty = false;
        self.workload.step()?;
        self.catch_up().await?;
        if self.is_stuck {
            return self.rows().map(drop);
        }
        // If this run lived on, it could change the table after the last run's clean-up. The next
        // clean-up would see to that, but may be minutes away.
        self.kill_all().await?;
        let began = Instant::now();
        self.start(Some(Ending::RunFor(Duration::from_secs(10))))?;
        while !self.runs.is_empty() {
            ensure!(began.elapsed() < PATIENCE, "the last run never ended");
            sleep(Duration::from_secs(1)).await;
            self.reap().await?;
        }
        self.workload.audit_rows(self.rows()?)?;
        self.table.require_tidy(self.world)
    }
}
