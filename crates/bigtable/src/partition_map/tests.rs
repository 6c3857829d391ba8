//! Tests the plan against a model of a table whose partitions keep changing.

mod model;

use std::num::NonZeroU32;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use weirmark_core::{ErrorKind, Mark};

use self::model::{Model, range, successor};
use super::{Part, PartitionMap, State};
use crate::TableName;
use crate::record::Start;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn table() -> TableName {
    "projects/p/instances/i/tables/t".parse().unwrap()
}

fn at(second: i64) -> Timestamp {
    START + SignedDuration::from_secs(second)
}

fn halves() -> PartitionMap {
    PartitionMap::new(
        vec![
            Part::new(range(0, 8), START),
            Part::new(range(8, 16), START),
        ],
        1,
    )
    .unwrap()
}

/// Encodes and decodes the map, plans from the result, and checks the invariants of every plan.
fn plan(map: &PartitionMap, end: Option<Timestamp>, now: Timestamp) -> PartitionMap {
    let (_, mut next) = PartitionMap::decode(&map.encode(&table())).unwrap();
    assert_eq!(next, *map);
    next.plan(end, now).unwrap();
    assert!(
        PartitionMap::decode(&next.encode(&table())).is_ok(),
        "ranges or tokens do not tile"
    );
    let mut open = vec![0; next.splits];
    for part in &next.parts {
        assert!(!matches!(part.state, State::Closed(_)));
        open[part.split] += usize::from(part.is_open());
        let had_no_token = |old: &Part| old.range == part.range && old.start == part.start;
        assert!(matches!(part.start, Start::Tokens(_)) || map.parts.iter().any(had_no_token));
    }
    assert!(
        open.iter().max().unwrap() - open.iter().min().unwrap() <= 1,
        "{open:?}"
    );
    next
}

#[test]
fn any_history_of_partitions_gives_each_change_once_and_in_order() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (mut model, mut now) = (Model::new(rng.fork()), START);
        let mut map = halves().resplit(NonZeroU32::new(rng.u32(1..5)).unwrap());
        for _ in 0..60 {
            model.churn_and_write();
            map.parts
                .iter_mut()
                .filter(|part| part.is_open() && rng.u8(..4) > 0)
                .for_each(|part| model.read(part));
            // The clock also jumps, both ways.
            now += SignedDuration::from_secs(*rng.choice(&[0, 0, 1, 1, 3, 100, -100]).unwrap());
            map = plan(&map, None, now);
            if rng.u8(..20) == 0 {
                map = map.resplit(NonZeroU32::new(rng.u32(1..5)).unwrap());
            }
        }
        model.calm_down();
        for _ in 0..8 {
            map.parts
                .iter_mut()
                .filter(|part| part.is_open())
                .for_each(|part| model.read(part));
            now += SignedDuration::from_secs(61);
            map = plan(&map, None, now);
        }
        model.require_all_read();
        assert_eq!(
            map.parts
                .iter()
                .map(|part| part.range.clone())
                .collect::<Vec<_>>(),
            model.partitions()
        );
    }
}

#[test]
fn a_merge_opens_only_once_both_parents_have_closed() {
    let mut map = halves();
    map.parts[0].state = State::Closed(vec![successor(range(0, 8), 1, range(0, 16))]);
    map = plan(&map, None, at(0));
    assert_eq!(
        map.parts[0].state,
        State::Waiting {
            successor: range(0, 16),
            until: at(2)
        }
    );
    assert_eq!(map.wake_at(), Some(at(2)));

    // This token is labelled with the successor's range.
    map.parts[1].state = State::Closed(vec![successor(range(0, 16), 2, range(0, 16))]);
    map = plan(&map, None, at(1));
    let tokens = [(range(0, 8), 1), (range(8, 16), 2)]
        .map(|(label, next)| successor(label, next, range(0, 16)).token);
    assert_eq!(map.parts.len(), 1);
    assert_eq!(
        (&map.parts[0].state, &map.parts[0].start),
        (&State::Reading, &Start::Tokens(tokens.into()))
    );
}

#[test]
fn the_wait_for_a_merge_that_never_completes_backs_off() {
    let (mut map, mut now) = (halves(), 0);
    for wait in [2, 4, 8, 16, 32, 60, 60] {
        map.parts[0].state = State::Closed(vec![successor(range(0, 8), 1, range(0, 16))]);
        map = plan(&map, None, at(now));
        assert!(!plan(&map, None, at(now + wait - 1)).parts[0].is_open());
        now += wait;
        map = plan(&map, None, at(now));
        assert_eq!(
            (&map.parts[0].state, &map.parts[0].range),
            (&State::Reading, &range(0, 8))
        );
    }
}

#[test]
fn neighbours_that_wait_for_different_merges_are_reopened_together() {
    let ranges = [(0, 4), (4, 8), (8, 10), (10, 12), (12, 16)];
    let parts = ranges.map(|(start, end)| Part::new(range(start, end), START));
    let mut map = PartitionMap::new(parts.into(), 1).unwrap();
    for (second, index, merged) in [
        (0, 0, range(0, 8)),
        (1, 1, range(4, 10)),
        (1, 3, range(10, 16)),
    ] {
        let own = map.parts[index].range.clone();
        map.parts[index].state = State::Closed(vec![successor(own, 1, merged)]);
        map = plan(&map, None, at(second));
    }
    let open_at =
        |second| Vec::from_iter(plan(&map, None, at(second)).parts.iter().map(Part::is_open));
    assert_eq!(open_at(1), [false, false, true, false, true]);
    // Only the first wait has ended. The fourth range is no neighbour, so it goes on waiting.
    assert_eq!(open_at(2), [true, true, true, false, true]);
}

#[test]
fn an_ended_range_reopens_for_a_waiting_neighbour_or_a_later_end() {
    let mut map = halves();
    map.parts
        .iter_mut()
        .for_each(|part| part.state = State::Ended(at(10)));
    assert!(plan(&map, Some(at(10)), at(20)).is_finished());
    for end in [Some(at(11)), None] {
        assert!(plan(&map, end, at(20)).parts.iter().all(Part::is_open));
    }
    map.parts[0].state = State::Closed(vec![successor(range(0, 8), 1, range(0, 16))]);
    assert_eq!(
        plan(&map, Some(at(10)), at(20)).parts[1].state,
        State::Rechecking
    );
}

#[test]
fn marks_that_leave_a_hole_or_are_of_a_newer_format_are_refused() {
    let marks = halves()
        .resplit(NonZeroU32::new(2).unwrap())
        .encode(&table());
    let twice = [marks[0].clone(), marks[0].clone(), marks[1].clone()];
    for marks in [&marks[..1], &twice, &[], &[Mark::new("{")]] {
        assert_eq!(
            PartitionMap::decode(marks).unwrap_err().kind(),
            ErrorKind::Damaged
        );
    }
    let newer = PartitionMap::decode(&[Mark::new(r#"{"bigtable":3}"#)]).unwrap_err();
    assert!(newer.to_string().contains("upgrade"), "{newer}");
}
