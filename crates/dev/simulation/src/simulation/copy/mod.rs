//! The scenario for a copy of rows on one machine: up to three runs at once, first with faults and
//! then without them until the copy equals the table.

mod at_least_once;
mod checker;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep};
use weirmark::pipeline::FileSink;
use weirmark::{BytesEncoding, ErrorKind};

use self::at_least_once::AtLeastOnce;
use self::checker::{Checker, Origin, folder};
use super::pipeline::{Launch, MOST_RUNS, Run, checkpoint, has_begun};
use super::workload::{Rows, Workload};
use super::world::{PATIENCE, State, World, count, fault_steps, lock, note, pause, pick};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    Files,
    AtLeastOnce,
}

struct Scenario<'a> {
    world: &'a World,
    output: Output,
    watched: Arc<Mutex<(Rows, Checker)>>,
    /// Each with the generation and the width that it was started with.
    runs: Vec<(Run, (u32, usize))>,
    /// Each checkpoint after the first resumes from the one before.
    generation: u32,
    sink: u32,
    /// Whether faults are being injected, so that a run may fail.
    faulty: bool,
}

pub(super) async fn play(world: &World, output: Output) -> Result<()> {
    let rows = Rows::new(world, output == Output::Files && fastrand::u8(..6) == 0)?;
    let watched = Arc::new(Mutex::new((rows, Checker::default())));
    let shared = watched.clone();
    world.watch_store(move |files| {
        let (rows, checker) = &mut *lock(&shared);
        checker.check(files, rows)
    });
    let mut scenario = Scenario {
        world,
        output,
        watched,
        runs: Vec::new(),
        generation: 0,
        sink: 0,
        faulty: true,
    };
    scenario.inject_faults().await?;
    scenario.catch_up().await?;
    scenario.finish().await
}

impl Scenario<'_> {
    async fn inject_faults(&mut self) -> Result<()> {
        let (disturbance, hands_over) = (pick([0.1, 0.3, 0.6]), fastrand::u8(..4) > 0);
        for _ in 0..fault_steps() {
            lock(&self.watched).0.step()?;
            self.reap().await?;
            let none_runs = (self.runs.iter()).all(|run| run.0.process.state() != State::Running);
            if none_runs && self.runs.len() < MOST_RUNS {
                self.start()?;
            } else if none_runs || fastrand::f64() < disturbance {
                self.disturb(hands_over)?;
            }
            pause().await;
            if fastrand::u8(..12) == 0 {
                sleep(Duration::from_secs(4)).await;
            }
        }
        Ok(())
    }

    fn disturb(&mut self, hands_over: bool) -> Result<()> {
        let (runs, has_room) = (self.runs.len(), self.runs.len() < MOST_RUNS);
        let run = &mut self.runs[fastrand::usize(..runs)].0;
        match fastrand::u8(..12) {
            0 => run.process.set(State::Dead),
            1 => run.process.set(State::Frozen),
            2 => run.stop(),
            3 => run.jump_clock(),
            4..6 if has_room => self.start()?,
            6 if has_room => {
                lock(&self.watched).0.widen();
                self.start()?;
            }
            7..10 if has_room && hands_over && has_begun(self.world, self.generation) => {
                let is_new_sink = fastrand::bool();
                self.generation += 1;
                self.sink += u32::from(is_new_sink);
                count("hand-overs", 1);
                count("hand-overs of a copy into a new sink", is_new_sink.into());
                self.start()?;
            }
            _ => run.process.set(State::Running),
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let (world, generation) = (self.world, self.generation);
        let (process, rows) = (world.new_process("run"), &lock(&self.watched).0);
        let source = rows.source(process.connection())?;
        let launch = Launch {
            world,
            process: process.clone(),
            checkpoint: checkpoint(generation),
            resume_from: generation.checked_sub(1).map(checkpoint),
            ending: None,
        };
        let run = match self.output {
            Output::Files => {
                let place = world.place(&process, &folder(self.sink));
                launch.start(source, FileSink::json_lines(place, BytesEncoding::Base64)?)
            }
            Output::AtLeastOnce => {
                let sink = AtLeastOnce {
                    watched: self.watched.clone(),
                    process,
                    timeline: Arc::new(Mutex::new(rows.timeline_from_now())),
                    sink: self.sink,
                    origin: Origin { generation, run: 0 },
                };
                launch.start(source, sink)
            }
        };
        self.runs.push((run, (generation, rows.width)));
        Ok(())
    }

    /// Removes the runs that have ended, and checks that each had a reason to.
    async fn reap(&mut self) -> Result<()> {
        let ended: Vec<_> = self.runs.extract_if(.., |run| run.0.has_ended()).collect();
        for (run, settings) in ended {
            let (name, was_stopped) = (run.process.name().to_owned(), run.was_stopped());
            let (outcome, (rows, _)) = (run.outcome().await?, &*lock(&self.watched));
            match outcome {
                None => {}
                Some(Ok(())) => ensure!(was_stopped || rows.is_export, "{name} ended unasked"),
                Some(Err(error)) => match error.kind() {
                    ErrorKind::Superseded => count("takeovers", 1),
                    ErrorKind::Unavailable if self.faulty => {}
                    ErrorKind::Mismatch if settings != (self.generation, rows.width) => {}
                    _ => bail!("{name} failed: {error}"),
                },
            }
        }
        Ok(())
    }

    fn require_current(&self) -> Result<()> {
        let (rows, checker) = &mut *lock(&self.watched);
        ensure!(checker.is_scanned, "the scan is not over");
        rows.require_current(checker.latest(self.sink))
    }

    /// Ends the faults, and keeps a run going until the copy is current and no other run is left.
    async fn catch_up(&mut self) -> Result<()> {
        note("the faults end");
        self.world.faults.end_faults();
        lock(&self.watched).0.end_faults();
        let (began, mut wait) = (Instant::now(), Duration::from_millis(200));
        let is_export = lock(&self.watched).0.is_export;
        self.start()?;
        loop {
            sleep(wait).await;
            wait = (wait + wait / 8).min(Duration::from_secs(5));
            self.reap().await?;
            {
                let (rows, checker) = &mut *lock(&self.watched);
                checker.check(&self.world.store.files(), rows)?;
            }
            // A run that was frozen while it started may have taken over, with its older settings.
            if let [(run, settings)] = &self.runs[..]
                && *settings != (self.generation, lock(&self.watched).0.width)
            {
                run.process.set(State::Dead);
            }
            let current = self.require_current();
            // An export ends by itself.
            if current.is_ok() && self.runs.len() == usize::from(!is_export) {
                return Ok(());
            }
            if began.elapsed() > PATIENCE {
                current.context("the copy never became current")?;
                bail!("a run never ended");
            }
            match fastrand::choice(&self.runs) {
                Some(run) => run.0.process.set(State::Running),
                None => self.start()?,
            }
        }
    }

    /// One more run, with nothing in its way, must carry on, stop cleanly and leave the copy current.
    async fn finish(&mut self) -> Result<()> {
        (self.runs.iter()).for_each(|run| run.0.process.set(State::Dead));
        sleep(Duration::from_millis(1)).await;
        self.reap().await?;
        self.faulty = false;
        lock(&self.watched).0.step()?;
        self.catch_up().await?;
        sleep(Duration::from_secs(3)).await;
        self.runs.iter_mut().for_each(|run| run.0.stop());
        sleep(Duration::from_secs(10)).await;
        self.reap().await?;
        ensure!(self.runs.is_empty(), "the run did not stop within 10 s");
        let (rows, checker) = &mut *lock(&self.watched);
        checker.check(&self.world.store.files(), rows)?;
        rows.require_current(checker.latest(self.sink))
    }
}
