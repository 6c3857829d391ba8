//! One run of a pipeline, in a process of its own.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use weirmark::pipeline::Pipeline;
use weirmark::{Sink, Source};

use super::MOST_SPLITS;
use crate::simulation::world::{Process, State, World, note, pick};

pub(crate) fn checkpoint(generation: u32) -> String {
    format!("checkpoint-{generation}")
}

/// Whether a run has begun on this checkpoint, so that another checkpoint can resume from it.
pub(crate) fn has_begun(world: &World, generation: u32) -> bool {
    let runs = format!("{}/runs/", checkpoint(generation));
    (world.store.files().keys()).any(|path| path.starts_with(&runs))
}

/// How a run ends by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    UntilIdle(Duration),
    RunFor(Duration),
}

/// The settings of a run, besides its source and its sink.
pub(crate) struct Launch<'a> {
    pub(crate) world: &'a World,
    pub(crate) process: Arc<Process>,
    pub(crate) checkpoint: String,
    pub(crate) resume_from: Option<String>,
    pub(crate) ending: Option<Ending>,
}

impl Launch<'_> {
    pub(crate) fn start<S: Source>(self, source: S, sink: impl Sink<S::Record>) -> Run {
        let place = |folder: &str| self.world.place(&self.process, folder);
        note(format_args!(
            "{} starts on {}, into {}, to end by {:?}",
            self.process.name(),
            self.checkpoint,
            sink.id().place,
            self.ending
        ));
        let mut pipeline = Pipeline::new(source, sink, place(&self.checkpoint))
            .checkpoint_interval(Duration::from_millis(pick([200, 500, 2000])))
            .splits(NonZeroU32::MIN.saturating_add(fastrand::u32(..MOST_SPLITS)));
        if let Some(old) = &self.resume_from {
            pipeline = pipeline.resume_from(place(old));
        }
        pipeline = match self.ending {
            Some(Ending::UntilIdle(quiet)) => pipeline.until_idle(quiet),
            Some(Ending::RunFor(time)) => pipeline.run_for(time),
            None => pipeline,
        };
        let ((stop, stopped), owner) = (oneshot::channel(), self.process.clone());
        let task = tokio::spawn(async move {
            let outcome = owner
                .live(pipeline.run_until(async { drop(stopped.await) }))
                .await;
            owner.set(State::Dead);
            outcome
        });
        Run {
            process: self.process,
            found_checkpoint: has_begun(self.world, 0),
            stop: Some(stop),
            task,
        }
    }
}

pub(crate) struct Run {
    pub(crate) process: Arc<Process>,
    /// Whether the job had a checkpoint when this run started.
    found_checkpoint: bool,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Option<weirmark::Result<()>>>,
}

impl Run {
    /// Asks it to stop, as SIGTERM does.
    pub(crate) fn stop(&mut self) {
        note(format_args!("{} is asked to stop", self.process.name()));
        self.stop = None;
    }

    /// Spares a run that may yet make the job's first checkpoint, because that one checks the start time
    /// against its clock.
    pub(crate) fn jump_clock(&self) {
        if self.found_checkpoint {
            self.process.jump_clock();
        }
    }

    pub(crate) fn was_stopped(&self) -> bool {
        self.stop.is_none()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// How it has ended, or `None` if it was killed.
    pub(crate) async fn outcome(self) -> Result<Option<weirmark::Result<()>>> {
        let (name, outcome) = (self.process.name(), self.task.await?);
        note(format_args!("{name} has ended: {outcome:?}"));
        Ok(outcome)
    }
}
