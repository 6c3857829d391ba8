//! Drives one run from recovery to shutdown, and enforces the time limits for stopping.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep_until;
use weirmark_checkpoint::engines::pipeline::Recovered;
use weirmark_core::{Error, ErrorKind, Reader, Result, Source};

use crate::commit::Run;
use crate::diagnosis::diagnose;
use crate::epochs::Epochs;
use crate::monitor::Monitor;
use crate::settings::Settings;
use crate::stop::{Grace, Stop};

/// How often a run checks for a takeover between commits. It stores a heartbeat no more often,
/// since GCS allows only one write per second to an object.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// An idle run checks only this often, or twice in each commit interval if that is more often.
const IDLE_WATCH_INTERVAL: Duration = Duration::from_secs(4);

pub(crate) struct Driver<'a, S: Source> {
    pub(crate) run: Arc<Run<S>>,
    pub(crate) settings: Settings,
    pub(crate) monitor: Monitor,
    pub(crate) stop: &'a Stop,
}

impl<S: Source> Driver<'_, S> {
    pub(crate) async fn run(&self) -> Result<()> {
        match self.recover_and_read().await {
            Ok(()) => Ok(()),
            Err(error) => Err(diagnose(error, self.run.log.require_current(&self.run.id)).await),
        }
    }

    async fn recover_and_read(&self) -> Result<()> {
        let Run { source, log, .. } = &*self.run;
        let open = async {
            let (recovered, plan) = self.run.take_charge().await?;
            let Recovered {
                entry,
                marks,
                history,
            } = recovered;
            self.run.sink.recover(&entry.commit()).await?;
            // Purge before staging anything, since the files of killed runs may have filled the
            // disk.
            self.run.clone().purge(entry.clone(), marks.clone()).await;
            let reader = source.open(&plan.work, Some(&history)).await?;
            Ok((entry, marks, plan, reader))
        };
        let (entry, marks, plan, mut reader) = tokio::select! {
            biased;
            opened = open => opened?,
            error = self.watch() => return Err(error),
            () = self.stop.after(Grace::RECOVERY) => return end_before_reading(self.stop),
        };
        tracing::info!(
            "reading {} from batch {} of {}",
            source.id(),
            entry.batch,
            log.location()
        );
        self.monitor.stands_at(&entry, plan.oldest_position);

        let epochs = Epochs::new(
            self.run.clone(),
            &mut reader,
            &self.settings,
            &self.monitor,
            (entry, marks),
            &plan,
        );
        let mut deadline = std::pin::pin!(self.stop.after(Grace::CLOSE));
        let outcome = tokio::select! {
            biased;
            () = &mut deadline => return Err(too_slow()),
            outcome = self.read(epochs) => outcome,
        };
        tokio::select! {
            biased;
            () = reader.close() => {}
            () = deadline => tracing::warn!("stopping before the source has released all that it holds"),
        }
        outcome
    }

    async fn read(&self, mut epochs: Epochs<'_, S>) -> Result<()> {
        let mut deadline = std::pin::pin!(self.stop.after(Grace::COMMIT));
        tokio::select! {
            biased;
            () = &mut deadline => return Err(too_slow()),
            error = self.watch() => return Err(error),
            outcome = epochs.read(self.stop) => outcome?,
        };
        let wind_down = async {
            epochs.wind_down().await?;
            match self.store_heartbeat().await {
                // Everything is committed, so a takeover is no reason to fail.
                Err(error) if error.kind() != ErrorKind::Damaged => Ok(()),
                outcome => outcome,
            }
        };
        tokio::select! {
            biased;
            outcome = wind_down => outcome?,
            () = deadline => tracing::warn!("all that was read is committed, but time ran out for acknowledging it"),
        }
        Ok(())
    }

    /// Stores heartbeats, and resolves once a newer run has begun or the checkpoint is gone. It
    /// keeps running while the sink blocks.
    async fn watch(&self) -> Error {
        let idle = IDLE_WATCH_INTERVAL.min(self.settings.interval / 2);
        loop {
            sleep_until(self.monitor.pace().next(WATCH_INTERVAL, idle)).await;
            let look = async {
                self.run.log.require_no_successor(&self.run.id).await?;
                self.store_heartbeat().await
            };
            match look.await {
                Ok(()) => {}
                Err(error)
                    if matches!(error.kind(), ErrorKind::Superseded | ErrorKind::Damaged) =>
                {
                    return error;
                }
                // If the problem lasts, the next commit reports it.
                Err(error) => tracing::debug!("cannot reach the checkpoint: {error}"),
            }
        }
    }

    async fn store_heartbeat(&self) -> Result<()> {
        let Some(heartbeat) = self.monitor.take_heartbeat() else {
            return Ok(());
        };
        self.run.log.require_current(&self.run.id).await?;
        self.run.log.write_heartbeat(heartbeat).await
    }
}

/// Ends a run that was told to end while it was still starting.
pub(crate) fn end_before_reading(stop: &Stop) -> Result<()> {
    if !stop.is_requested() {
        tracing::warn!(
            "the run's time ended before it could start reading, so it has read nothing"
        );
    }
    Ok(())
}

fn too_slow() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "stopped without a last commit, or before its acknowledgements were confirmed, because the \
         sink, the checkpoint or the service is blocked. Nothing is lost: the next run continues \
         from the last commit",
    )
}
