//! The runs of a pipeline: started, frozen, killed and stopped as a careless operator might.

use anyhow::{Result, bail, ensure};
use weirmark::files::{DeadLetterSink, FileSink};
use weirmark::{BytesEncoding, ErrorKind};

use super::checker::Checker;
use super::layout::Layout;
use super::rejecting::Rejecting;
use super::run::{Ending, Launch, Run, checkpoint};
use super::sink::{DEAD_LETTERS, FOREIGN};
use crate::simulation::workload::Workload;
use crate::simulation::world::{World, count};

/// The new checkpoint of a hand-over whose sink was mistyped.
pub(super) const STRAY: &str = "stray";

/// A run, with what it found when it started.
pub(super) struct Member {
    pub(super) run: Run,
    ending: Option<Ending>,
    /// Which checkpoint it uses.
    generation: u32,
    /// Whether its checkpoint had claimed the sink when it started.
    found_claim: bool,
    /// Whether its sink has been away at any time, or is the wrong one.
    misses_sink: bool,
}

pub(super) struct Fleet<'a> {
    world: &'a World,
    pub(super) runs: Vec<Member>,
    pub(super) layout: Layout,
    /// Each checkpoint after the first resumes from the one before.
    generation: u32,
    /// Whether faults are being injected, so that a run may fail.
    pub(super) faulty: bool,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(world: &'a World, layout: Layout) -> Self {
        Self {
            world,
            runs: Vec::new(),
            layout,
            generation: 0,
            faulty: true,
        }
    }

    pub(super) fn generation(&self) -> u32 {
        self.generation
    }

    /// Makes later runs use a new checkpoint.
    pub(super) fn hand_over(&mut self) {
        self.generation += 1;
        count("hand-overs", 1);
    }

    /// Whether the sink may be moved or hidden. A run that has yet to claim it would take an empty
    /// folder for a new sink, and rightly so.
    pub(super) fn has_claimed_sink(&self, checker: &Checker) -> bool {
        let files = self.world.store.files();
        let newest = checkpoint(self.generation);
        checker.sink.is_claimed_by(&files, &newest)
            && files.contains_key(&format!("{newest}/runs/1"))
            && self.runs.iter().all(|run| run.found_claim)
    }

    /// Allows the runs that are alive to fail, because their sink is about to vanish.
    pub(super) fn expect_missing_sink(&mut self) {
        self.runs.iter_mut().for_each(|run| run.misses_sink = true);
    }

    pub(super) fn start(
        &mut self,
        workload: &impl Workload,
        checker: &Checker,
        ending: Option<Ending>,
    ) -> Result<()> {
        let old = self.generation.checked_sub(1).map(checkpoint);
        let (sink, new) = (checker.sink.configured(), checkpoint(self.generation));
        self.launch(workload, checker, &sink, (new, old), ending)
    }

    /// Starts a hand-over whose `--sink` is that of an unrelated job.
    pub(super) fn start_into_wrong_sink(
        &mut self,
        workload: &impl Workload,
        checker: &Checker,
    ) -> Result<()> {
        count("hand-overs into the wrong sink", 1);
        self.launch(
            workload,
            checker,
            FOREIGN,
            (STRAY.to_owned(), Some(checkpoint(self.generation))),
            None,
        )
    }

    fn launch(
        &mut self,
        workload: &impl Workload,
        checker: &Checker,
        folder: &str,
        (checkpoint, resume_from): (String, Option<String>),
        ending: Option<Ending>,
    ) -> Result<()> {
        let (process, generation) = (self.world.new_process("run"), self.generation);
        let place = |folder: &str| self.world.place(&process, folder);
        let sink = FileSink::json_lines(place(folder), BytesEncoding::Base64)?;
        let (sink, source) = (
            self.layout.apply(sink),
            workload.source(process.connection())?,
        );
        let found_claim = (checker.sink).is_claimed_by(&self.world.store.files(), &checkpoint);
        let launch = Launch {
            world: self.world,
            process: process.clone(),
            checkpoint,
            resume_from,
            ending,
        };
        let chance = self.layout.rejection;
        let run = if chance > 0.0 {
            let sink = DeadLetterSink::new(Rejecting { sink, chance }, BytesEncoding::Base64);
            launch.start(source, sink.store_in(place(DEAD_LETTERS))?)
        } else {
            launch.start(source, sink)
        };
        self.runs.push(Member {
            run,
            ending,
            generation,
            found_claim,
            misses_sink: folder != checker.sink.actual(),
        });
        Ok(())
    }

    /// Removes the runs that have ended, and checks that each had a reason to.
    pub(super) async fn reap(&mut self) -> Result<()> {
        for member in self
            .runs
            .extract_if(.., |member| member.run.has_ended())
            .collect::<Vec<_>>()
        {
            let (name, was_stopped) = (
                member.run.process.name().to_owned(),
                member.run.was_stopped(),
            );
            match member.run.outcome().await? {
                None => {}
                Some(Ok(())) if member.ending.is_some() => {
                    count("runs that ended by themselves", 1)
                }
                Some(Ok(())) => ensure!(was_stopped, "{name} ended unasked"),
                Some(Err(error)) => match error.kind() {
                    ErrorKind::Superseded => count("takeovers", 1),
                    ErrorKind::Unavailable if self.faulty => {}
                    ErrorKind::Mismatch if member.generation < self.generation => {}
                    // A run whose sink was moved, hidden or mistyped is right to refuse it, or to miss its batch.
                    ErrorKind::Mismatch if member.misses_sink => count("refusals of a sink", 1),
                    ErrorKind::BatchLost if member.misses_sink => count("batches not found", 1),
                    // So is one whose sink moved during each of its two tests of create-if-absent.
                    ErrorKind::InvalidInput
                        if member.misses_sink && error.to_string().contains("create-if-absent") => {
                    }
                    _ => bail!("{name} failed: {error}"),
                },
            }
        }
        Ok(())
    }
}
