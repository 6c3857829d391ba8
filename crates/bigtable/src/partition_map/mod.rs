//! The partition map, which records how far every row key has been read. It is a list of disjoint
//! key ranges that always cover the whole key space, each with a start time or resume tokens.

mod encoding;
mod plan;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weirmark_core::{KeyRange, Successor};

pub(crate) use self::encoding::{damaged, decode, encode, encode_all};
pub(crate) use self::plan::clip_successors;
use crate::record::Start;

/// One entry of the partition map: a key range and its position. The range is a Bigtable partition
/// or, during a merge, one parent's share of the partition that succeeds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    /// The index of the split whose mark stores this part.
    #[serde(skip)]
    pub(crate) split: usize,
    pub(crate) range: KeyRange,
    pub(crate) start: Start,
    pub(crate) state: State,
    pub(crate) watermark: Timestamp,
    /// The recent throughput in bytes per second.
    pub(crate) throughput: u64,
    /// How many times the range was reopened to complete a merge since its last change or
    /// heartbeat.
    pub(crate) reopened: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Reading,
    /// The service closed the stream and named these successors. The next plan will act on them.
    Closed(Vec<Successor>),
    /// The range has its resume token for a successor, and waits for the tokens of the successor's
    /// other parents. If they have not arrived by `until`, the range is reopened on its own. It
    /// is reopened earlier if the wait of a neighbour ends.
    Waiting {
        successor: KeyRange,
        until: Timestamp,
    },
    /// The range was read up to this end time.
    Ended(Timestamp),
    /// The range had ended, and was reopened because a neighbour is waiting to merge with it.
    Rechecking,
}

impl Part {
    pub(crate) fn new(range: KeyRange, start_time: Timestamp) -> Self {
        let start = Start::Time(start_time);
        Self {
            split: 0,
            range,
            start,
            state: State::Reading,
            watermark: start_time,
            throughput: 0,
            reopened: 0,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Reading | State::Rechecking)
    }

    /// Whether the stream is opened without the end time. This applies from the second recheck on,
    /// because with the end time the service would only answer again that the end was reached.
    pub(crate) fn ignores_end_time(&self) -> bool {
        self.state == State::Rechecking && self.reopened > 1
    }
}

/// Parts in key order that cover the key space exactly. Each is assigned to one of the splits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PartitionMap {
    parts: Vec<Part>,
    splits: usize,
}

impl PartitionMap {
    /// Returns `None` unless the parts cover the key space without gaps or overlaps.
    pub(crate) fn new(mut parts: Vec<Part>, splits: usize) -> Option<Self> {
        parts.sort_by(|a, b| a.range.start().cmp(b.range.start()));
        KeyRange::ALL
            .is_tiled_by(parts.iter().map(|part| &part.range))
            .then_some(Self { parts, splits })
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub(crate) fn into_parts(self) -> Vec<Part> {
        self.parts
    }

    /// Redistributes the parts over a new number of splits.
    pub(crate) fn resplit(mut self, splits: NonZeroU32) -> Self {
        self.splits = splits.get() as usize;
        for (index, part) in self.parts.iter_mut().enumerate() {
            part.split = index % self.splits;
        }
        self
    }

    /// The start time, if no range has received a resume token yet.
    pub(crate) fn unread_start_time(&self) -> Option<Timestamp> {
        let Start::Time(time) = self.parts[0].start else {
            return None;
        };
        self.parts
            .iter()
            .all(|part| part.start == Start::Time(time) && part.state == State::Reading)
            .then_some(time)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part.state, State::Ended(_)))
    }

    /// The earliest time at which a range stops waiting for a merge.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let deadlines = self.parts.iter().filter_map(|part| match part.state {
            State::Waiting { until, .. } => Some(until),
            _ => None,
        });
        deadlines.min()
    }

    pub(crate) fn watermark(&self) -> Option<Timestamp> {
        self.parts.iter().map(|part| part.watermark).min()
    }
}
