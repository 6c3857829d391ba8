//! Applies partition splits and merges to the map between epochs, from the stored CloseStreams.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use weirmark_core::{Error, ErrorKind, KeyRange, Result, Successor};

use super::{Part, PartitionMap, State};
use crate::record::Start;

const FIRST_WAIT: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(60);
/// The number of attempts to complete a merge at the end time. If one parent is still told of the
/// merge and the other is not, the merge must have happened after the end time.
const MAX_MERGE_ATTEMPTS_AT_END: u32 = 3;

/// What a plan did, for the metrics.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct PlanCounts {
    pub(crate) split: u64,
    pub(crate) merged: u64,
    pub(crate) reconciled: u64,
}

impl PartitionMap {
    /// Turns the end of one epoch into the work of the next.
    pub(crate) fn plan(&mut self, end: Option<Timestamp>, now: Timestamp) -> Result<PlanCounts> {
        let mut counts = PlanCounts::default();
        let just_closed = self.replace_closed(now, &mut counts)?;
        self.open_successors(&mut counts);
        self.reopen_overdue(now, &mut counts);
        for part in &mut self.parts {
            match part.state {
                State::Ended(at) if end.is_none_or(|end| end > at) => {
                    (part.state, part.reopened) = (State::Reading, 0)
                }
                State::Rechecking if end.is_none() => part.state = State::Reading,
                _ => {}
            }
            if let (State::Reading, Start::Time(start), Some(end)) = (&part.state, &part.start, end)
                && *start >= end
            {
                part.state = State::Ended(end);
            }
        }
        if let Some(end) = end {
            just_closed
                .iter()
                .for_each(|range| self.reopen_ended_neighbours(range, end));
        }
        self.balance();
        Ok(counts)
    }

    /// Replaces each closed part with one part for each of its resume tokens, and returns the
    /// ranges of the new parts.
    fn replace_closed(&mut self, now: Timestamp, counts: &mut PlanCounts) -> Result<Vec<KeyRange>> {
        let (mut parts, mut ranges) = (Vec::with_capacity(self.parts.len()), Vec::new());
        for parent in &self.parts {
            let State::Closed(successors) = &parent.state else {
                parts.push(parent.clone());
                continue;
            };
            let clipped = clip_successors(&parent.range, successors).ok_or_else(|| {
                Error::new(
                    ErrorKind::Damaged,
                    format!("the stored successors of {} do not cover it", parent.range),
                )
            })?;
            let is_split = clipped.len() > 1;
            counts.split += u64::from(is_split);
            let wait = (FIRST_WAIT * (1 << parent.reopened.min(8))).min(LONGEST_WAIT);
            let until = now.checked_add(wait).unwrap_or(now);
            for Successor {
                token, partition, ..
            } in clipped
            {
                let range = token.range().clone();
                // A partition that names itself as its successor waits too. Otherwise it would be
                // reopened in a busy loop.
                let ready = is_split && partition == range;
                let state = if ready {
                    State::Reading
                } else {
                    State::Waiting {
                        successor: partition,
                        until,
                    }
                };
                ranges.push(range.clone());
                parts.push(Part {
                    range,
                    start: Start::Tokens(vec![token]),
                    state,
                    throughput: 0,
                    ..*parent
                });
            }
        }
        self.parts = parts;
        Ok(ranges)
    }

    /// Completes merges: joins adjacent parts that wait for the same successor and cover it
    /// exactly.
    fn open_successors(&mut self, counts: &mut PlanCounts) {
        let runs = self
            .parts
            .chunk_by(|a, b| successor_of(a).is_some() && successor_of(a) == successor_of(b));
        let mut parts = Vec::with_capacity(self.parts.len());
        for run in runs {
            let tiled = |range: &&KeyRange| {
                run.len() > 1 && range.is_tiled_by(run.iter().map(|part| &part.range))
            };
            let (Some(range), Some(tokens)) = (successor_of(&run[0]).filter(tiled), tokens_of(run))
            else {
                parts.extend_from_slice(run);
                continue;
            };
            counts.merged += 1;
            parts.push(Part {
                range: range.clone(),
                start: Start::Tokens(tokens),
                state: State::Reading,
                watermark: run
                    .iter()
                    .fold(Timestamp::MAX, |least, part| least.min(part.watermark)),
                reopened: run.iter().fold(0, |most, part| most.max(part.reopened)),
                ..run[0]
            });
        }
        self.parts = parts;
    }

    /// Reopens each part that has waited too long for a merge, together with the waiting parts next
    /// to it. If neighbours asked at different times while the table keeps changing, they could be
    /// told of different successors for ever.
    fn reopen_overdue(&mut self, now: Timestamp, counts: &mut PlanCounts) {
        // A deadline that is further ahead than the longest wait means that the clock was set back.
        let is_overdue = |part: &Part| {
            matches!(part.state, State::Waiting { until, .. }
                if until <= now || until.duration_since(now) > LONGEST_WAIT)
        };
        let runs = self
            .parts
            .chunk_by_mut(|a, b| successor_of(a).is_some() && successor_of(b).is_some());
        for part in runs.filter(|run| run.iter().any(is_overdue)).flatten() {
            (part.state, part.reopened) = (State::Reading, part.reopened.saturating_add(1));
            counts.reconciled += 1;
        }
    }

    /// If this range is still waiting for a merge, reopens the other parents that have reached the
    /// end time, so that they can receive their resume tokens. After too many attempts, ends this
    /// range instead.
    fn reopen_ended_neighbours(&mut self, range: &KeyRange, end: Timestamp) {
        let index_of = |key: &[u8]| {
            self.parts
                .partition_point(|part| part.range.start()[..] <= *key)
                - 1
        };
        let index = index_of(range.start());
        let Some(successor) = successor_of(&self.parts[index]).cloned() else {
            return;
        };
        let first = index_of(successor.start());
        let ended: Vec<usize> = (first..self.parts.len())
            .take_while(|at| self.parts[*at].range.intersection(&successor).is_some())
            .filter(|at| matches!(self.parts[*at].state, State::Ended(_)))
            .collect();
        let tried_enough = |at: &usize| self.parts[*at].reopened >= MAX_MERGE_ATTEMPTS_AT_END;
        if tried_enough(&index) && ended.iter().any(tried_enough) {
            self.parts[index].state = State::Ended(end);
            return;
        }
        for at in ended {
            let part = &mut self.parts[at];
            (part.state, part.reopened) = (State::Rechecking, part.reopened.saturating_add(1));
        }
    }

    /// Spreads the open parts evenly over the splits, moving as few as possible.
    fn balance(&mut self) {
        let mut counts = vec![0; self.splits];
        self.parts
            .iter()
            .filter(|part| part.is_open())
            .for_each(|part| counts[part.split] += 1);
        let total: usize = counts.iter().sum();
        let mut fullest_first: Vec<usize> = (0..self.splits).collect();
        fullest_first.sort_by_key(|split| Reverse(counts[*split]));
        let mut room = vec![total / self.splits; self.splits];
        fullest_first
            .iter()
            .take(total % self.splits)
            .for_each(|split| room[*split] += 1);

        let mut to_move = Vec::new();
        for part in self.parts.iter_mut().filter(|part| part.is_open()) {
            match room[part.split].checked_sub(1) {
                Some(left) => room[part.split] = left,
                None => to_move.push(part),
            }
        }
        let free_slots = room
            .into_iter()
            .enumerate()
            .flat_map(|(split, left)| std::iter::repeat_n(split, left));
        to_move
            .into_iter()
            .zip(free_slots)
            .for_each(|(part, split)| part.split = split);
    }
}

fn successor_of(part: &Part) -> Option<&KeyRange> {
    match &part.state {
        State::Waiting { successor, .. } => Some(successor),
        _ => None,
    }
}

fn tokens_of(run: &[Part]) -> Option<Vec<weirmark_core::ContinuationToken>> {
    let lists = run.iter().map(|part| match &part.start {
        Start::Tokens(tokens) if successor_of(part).is_some() => Some(&tokens[..]),
        _ => None,
    });
    Some(lists.collect::<Option<Vec<_>>>()?.concat())
}

/// Returns a parent's successors in key order, with each token clipped to the range that the parent
/// and the successor share. This is needed because the service may label the token of a merge with
/// the successor's whole range. Returns `None` unless the clipped tokens cover the parent exactly.
pub(crate) fn clip_successors(
    parent: &KeyRange,
    successors: &[Successor],
) -> Option<Vec<Successor>> {
    let clip = |successor: &Successor| {
        let token = successor.token.clip(parent)?.clip(&successor.partition)?;
        Some(Successor::new(token, successor.partition.clone()))
    };
    let mut clipped = successors.iter().map(clip).collect::<Option<Vec<_>>>()?;
    clipped.sort_by(|a, b| a.token.range().start().cmp(b.token.range().start()));
    parent
        .is_tiled_by(clipped.iter().map(|successor| successor.token.range()))
        .then_some(clipped)
}
