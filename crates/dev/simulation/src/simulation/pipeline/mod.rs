//! The scenario on one machine: up to three runs of a pipeline into files, first with faults
//! and then without them until everything is delivered.

mod checker;
mod commits;
mod fleet;
mod layout;
mod rejecting;
mod run;
mod sink;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};
use weirmark::Timestamp;
use weirmark_rig::Expected;

use self::checker::{Checker, hour_folder};
pub(super) use self::commits::{Commits, lines};
use self::fleet::Fleet;
pub(super) use self::layout::Layout;
pub(super) use self::run::{Ending, Launch, Run, checkpoint, has_begun};
use self::sink::{foreign_claim, within};
use super::workload::{Events, ID};
use super::world::{
    PATIENCE, State, World, count, fault_steps, heap_bytes, lock, note, pause, pick,
};

pub(super) const MOST_RUNS: usize = 3;
const MOST_SPLITS: u32 = 3;
/// What a run that has caught up may hold.
const RUN_BYTES: usize = 2 << 20;
const HOUR: Duration = Duration::from_secs(3600);

struct Scenario<'a, W> {
    world: &'a World,
    fleet: Fleet<'a>,
    watched: Arc<Mutex<(W, Checker)>>,
}

pub(super) async fn play<W: Events>(world: &World, workload: W, layout: Layout) -> Result<()> {
    let watched = Arc::new(Mutex::new((workload, Checker::default())));
    let (shared, (path, claim)) = (watched.clone(), foreign_claim());
    world.store.insert(&path, claim);
    world.watch_store(move |files| {
        let (workload, checker) = &mut *lock(&shared);
        checker.check(files, workload)
    });
    let mut scenario = Scenario {
        world,
        fleet: Fleet::new(world, layout),
        watched,
    };
    scenario.inject_faults().await?;
    scenario.catch_up().await?;
    scenario.finish().await
}

impl<W: Events> Scenario<'_, W> {
    async fn inject_faults(&mut self) -> Result<()> {
        let (disturbance, hands_over) = (pick([0.1, 0.3, 0.6]), fastrand::u8(..4) == 0);
        // A hand-over has more to do if pieces may wait or folders may be closed.
        let hands_over = hands_over || !self.fleet.layout.is_plain() && fastrand::u8(..4) > 0;
        let sink_disturbance = pick([0.0, 0.0, 0.2, 0.6]);
        let mut leaps = if self.fleet.layout.period.is_some() {
            3
        } else {
            0
        };
        for step in 0..fault_steps() {
            if leaps > 0 && (step == 0 || fastrand::u8(..20) == 0) {
                leaps -= 1;
                self.leap().await?;
            }
            lock(&self.watched).0.step()?;
            self.fleet.reap().await?;
            if fastrand::f64() < sink_disturbance {
                self.disturb_sink()?;
            }
            let none_runs = self
                .fleet
                .runs
                .iter()
                .all(|member| member.run.process.state() != State::Running);
            if none_runs && self.fleet.runs.len() < MOST_RUNS {
                self.start()?;
            } else if none_runs || fastrand::f64() < disturbance {
                self.disturb(hands_over)?;
            }
            pause().await;
        }
        Ok(())
    }

    /// Kills every run and lets a backlog gather, until a few seconds before the end of an hour. Runs
    /// that read for hours would take too long to simulate.
    async fn leap(&mut self) -> Result<()> {
        (self.fleet.runs.iter()).for_each(|member| member.run.process.set(State::Dead));
        for _ in 0..pick([1, 1, 2, 6]) {
            lock(&self.watched).0.step()?;
            let second = Timestamp::now().as_second().unsigned_abs() + fastrand::u64(1..8);
            sleep(HOUR - Duration::from_secs(second % HOUR.as_secs())).await;
        }
        self.fleet.reap().await
    }

    fn start(&mut self) -> Result<()> {
        let may_end = !self.fleet.layout.is_plain() && !self.world.faults.have_ended();
        let ending = may_end.then(|| {
            let time = Duration::from_millis(pick([500, 2000]));
            pick([
                None,
                None,
                None,
                Some(Ending::UntilIdle(time)),
                Some(Ending::RunFor(time * 3)),
            ])
        });
        let (workload, checker) = &*lock(&self.watched);
        self.fleet.start(workload, checker, ending.flatten())
    }

    fn disturb_sink(&mut self) -> Result<()> {
        let ((workload, checker), store) = (&mut *lock(&self.watched), &self.world.store);
        checker.check(&store.files(), workload)?;
        if checker.sink.is_hidden {
            checker.sink.set_hidden(store, fastrand::u8(..4) == 0);
            return Ok(());
        }
        if !self.fleet.has_claimed_sink(checker) {
            return Ok(());
        }
        match fastrand::u8(..6) {
            0 | 1 => {
                self.fleet.expect_missing_sink();
                checker.sink.set_hidden(store, true);
            }
            2 => {
                self.fleet.expect_missing_sink();
                checker.sink.relocate(store);
            }
            3 if self.fleet.runs.len() < MOST_RUNS => {
                self.fleet.start_into_wrong_sink(workload, checker)?
            }
            _ => checker.sink.consume(store),
        }
        Ok(())
    }

    fn disturb(&mut self, hands_over: bool) -> Result<()> {
        let (runs, has_room) = (self.fleet.runs.len(), self.fleet.runs.len() < MOST_RUNS);
        // A hand-over would take the empty folder in the place of a hidden sink for a new sink.
        let hands_over = hands_over && !lock(&self.watched).1.sink.is_hidden;
        let is_plain = self.fleet.layout.is_plain();
        let run = &mut self.fleet.runs[fastrand::usize(..runs)].run;
        match fastrand::u8(..12) {
            0 => run.process.set(State::Dead),
            1 => run.process.set(State::Frozen),
            2 => run.stop(),
            3 => run.jump_clock(),
            4..6 if has_room => self.start()?,
            turn @ 6..9 if has_room && hands_over && (turn == 6 || !is_plain) => {
                if has_begun(self.world, self.fleet.generation()) {
                    self.fleet.hand_over();
                    self.start()?;
                }
            }
            _ => run.process.set(State::Running),
        }
        Ok(())
    }

    /// Ends the faults, and keeps a run going until all is delivered and no other run is left.
    async fn catch_up(&mut self) -> Result<()> {
        note("the faults end");
        self.world.faults.end_faults();
        self.is_delivered()?;
        lock(&self.watched).0.end_faults();
        lock(&self.watched)
            .1
            .sink
            .set_hidden(&self.world.store, false);
        let began = Instant::now();
        self.start()?;
        let mut wait = Duration::from_millis(200);
        while !(self.is_delivered()?
            && self.fleet.runs.len() == 1
            && self.fleet.runs[0].run.process.state() == State::Running)
        {
            ensure!(
                began.elapsed() < PATIENCE,
                "the run never got going again, or never got everything"
            );
            sleep(wait).await;
            wait = (wait + wait / 8).min(Duration::from_secs(5));
            self.fleet.reap().await?;
            match fastrand::choice(&self.fleet.runs) {
                Some(member) => member.run.process.set(State::Running),
                None => self.start()?,
            }
        }
        Ok(())
    }

    fn is_delivered(&self) -> Result<bool> {
        let (workload, checker) = &mut *lock(&self.watched);
        checker.check(&self.world.store.files(), workload)?;
        Ok(checker.stored_ids.len() >= workload.written().len() && workload.is_settled())
    }

    /// One more run, with nothing in its way, must carry on, stop cleanly and leave little behind.
    async fn finish(&mut self) -> Result<()> {
        let before = heap_bytes();
        self.fleet.runs[0].run.process.set(State::Dead);
        sleep(Duration::from_millis(1)).await;
        let held = before.saturating_sub(heap_bytes());
        ensure!(
            held < RUN_BYTES,
            "a run that had caught up held {held} bytes"
        );
        self.fleet.reap().await?;

        self.fleet.faulty = false;
        lock(&self.watched).0.step()?;
        self.catch_up().await?;
        self.fleet.runs[0].run.stop();
        sleep(Duration::from_secs(10)).await;
        self.fleet.reap().await?;
        ensure!(
            self.fleet.runs.is_empty(),
            "the run did not stop within 10 s"
        );

        if !self.fleet.layout.is_plain() {
            self.run_until_idle().await?;
        }
        self.is_delivered()?;
        let (workload, checker) = &*lock(&self.watched);
        audit(workload.written(), checker)?;
        workload.count_events();
        self.require_tidy(workload.referenced_epochs(), checker)
    }

    /// A run that ends by itself must show all that waits, and close the folders that are over.
    async fn run_until_idle(&mut self) -> Result<()> {
        if self.fleet.layout.period.is_some() && fastrand::bool() {
            sleep(HOUR).await;
        }
        let (began, began_at) = (Instant::now(), Timestamp::now());
        {
            let (workload, checker) = &*lock(&self.watched);
            let ending = Ending::UntilIdle(Duration::from_secs(1));
            self.fleet.start(workload, checker, Some(ending))?;
        }
        while !self.fleet.runs.is_empty() {
            ensure!(began.elapsed() < PATIENCE, "the run never became idle");
            sleep(Duration::from_secs(1)).await;
            self.fleet.reap().await?;
        }
        self.is_delivered()?;
        let (files, (_, checker)) = (self.world.store.files(), &*lock(&self.watched));
        let (id, state) = &checker.last_state;
        let pieces = format!("{}/_weirmark/pieces/{id}", checker.sink.actual());
        let left: Vec<_> = within(&files, &pieces).map(|(path, _)| path).collect();
        ensure!(
            left.is_empty() && state["files"]["groups"].is_null(),
            "the pieces {left:?} and the state {state} are left"
        );
        let (Some((_, lateness)), Some(first)) =
            (self.fleet.layout.period, checker.folders.keys().next())
        else {
            return Ok(());
        };
        let folder_of = |time: Timestamp| hour_folder(&time.to_string())[..first.len()].to_owned();
        // The margin is for a watermark, which is as old as the last heartbeat.
        let mut time = began_at - lateness - Duration::from_secs(10);
        let open = folder_of(time);
        while folder_of(time) >= *first {
            let name = folder_of(time);
            let is_closed = checker.folders.get(&name).is_some_and(|it| it.is_closed);
            ensure!(is_closed || name == open, "{name} was never closed");
            time -= HOUR;
        }
        Ok(())
    }

    fn require_tidy(&self, referenced: usize, checker: &Checker) -> Result<()> {
        let (files, sink) = (self.world.store.files(), checker.sink.actual());
        let left =
            (checker.abandoned.iter()).find(|path| files.contains_key(&format!("{sink}/{path}")));
        ensure!(left.is_none(), "a hand-over has left {left:?}");
        // A killed run leaves marks under an epoch that it did not commit, until the window has passed.
        let epochs = if referenced > 0 {
            1 + referenced + 12
        } else {
            4
        };
        let root = checkpoint(self.fleet.generation());
        let bounds = [
            (format!("{root}/offsets"), 1),
            (format!("{root}/commits"), 1),
            (
                format!("{root}/sources/0/marks"),
                MOST_SPLITS as usize * epochs,
            ),
        ];
        for (folder, most) in bounds {
            let left: Vec<_> = within(&files, &folder).map(|(path, _)| path).collect();
            ensure!(left.len() <= most, "files pile up in {folder}: {left:?}");
        }
        // An outdated run may write a batch after the last purge. A batch can have any number of files,
        // one for each dated folder and each roll size, so it is the batches that are counted.
        for area in ["staged", "published", "pieces"] {
            let area = format!("{sink}/_weirmark/{area}");
            let mut batches = BTreeMap::<_, BTreeSet<_>>::new();
            for (path, _) in within(&files, &area) {
                let (checkpoint, name) = (path.split('/').next(), path.rsplit('/').next());
                let batch = name.and_then(|name| name.split('-').next());
                batches.entry(checkpoint).or_default().insert(batch);
            }
            ensure!(
                batches.values().all(|left| left.len() <= MOST_RUNS),
                "batches pile up in {area}: {batches:?}"
            );
        }
        Ok(())
    }
}

/// Requires each record once, in the sink or among the dead letters, and those in the sink in order.
fn audit(written: &[Expected], checker: &Checker) -> Result<()> {
    let rejected: HashSet<_> = checker.dead_letters.iter().map(|it| &it[ID]).collect();
    let mut expected = written.to_vec();
    // Dead letters go to another folder, so they have no order among the records in the sink.
    for record in expected.iter_mut().filter(|it| rejected.contains(&it.id)) {
        record.key.clear();
    }
    let found = [checker.records(), checker.dead_letters.clone()].concat();
    count("records", found.len() as u64);
    weirmark_rig::audit(&expected, &found, ID)
}
