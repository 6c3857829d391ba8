//! The sink's folder, which an operator moves, hides and restores, and whose files a consumer takes.

use bytes::Bytes;
use weirmark_storage::envelope;
use weirmark_storage::testing::MemoryStore;

use crate::simulation::world::{Files, count, note};

/// The sink of an unrelated job, which no run may touch.
pub(super) const FOREIGN: &str = "foreign";
/// Where dead letters are stored.
pub(super) const DEAD_LETTERS: &str = "dead-letters";
/// Where the sink's files are while it is not mounted.
const AWAY: &str = "away";
/// Where a consumer has put the visible files that it took.
const ARCHIVE: &str = "archive";

#[derive(Default)]
pub(super) struct SinkFolder {
    moves: u32,
    pub(super) is_hidden: bool,
    /// Whether a receipt was written in the place of the unmounted folder, and is gone.
    has_lost_receipt: bool,
}

impl SinkFolder {
    /// The folder that new runs are told to use.
    pub(super) fn configured(&self) -> String {
        format!("out-{}", self.moves)
    }

    /// The folder that really holds the sink's files.
    pub(super) fn actual(&self) -> String {
        if self.is_hidden {
            AWAY.to_owned()
        } else {
            self.configured()
        }
    }

    /// Every file that has been visible, wherever it is now, in the order of their names.
    pub(super) fn visible<'a>(&self, files: &'a Files) -> Vec<(&'a str, &'a Bytes)> {
        let folders = [ARCHIVE.to_owned(), self.actual()];
        let mut visible: Vec<_> = (folders.iter())
            .flat_map(|folder| within(files, folder))
            .filter(|(name, _)| !name.starts_with("_weirmark"))
            .collect();
        visible.sort();
        visible
    }

    /// Whether the sink's claim names the checkpoint in this folder.
    pub(super) fn is_claimed_by(&self, files: &Files, checkpoint: &str) -> bool {
        let claim = files.get(&format!("{}/_weirmark/owner", self.actual()));
        claim.is_some_and(|claim| {
            String::from_utf8_lossy(claim).contains(&format!("/{checkpoint}\""))
        })
    }

    /// Gives the folder another name. Runs that are alive go on using the old one.
    pub(super) fn relocate(&mut self, store: &MemoryStore) {
        self.change(store, "sink moves", |sink| sink.moves += 1);
    }

    /// Unmounts the folder, or mounts it again over whatever was written in its place.
    pub(super) fn set_hidden(&mut self, store: &MemoryStore, hidden: bool) {
        if self.is_hidden != hidden {
            let event = if hidden {
                "sink unmounts"
            } else {
                "sink remounts"
            };
            self.change(store, event, |sink| sink.is_hidden = hidden);
        }
    }

    fn change(&mut self, store: &MemoryStore, event: &str, change: impl FnOnce(&mut Self)) {
        let (files, from) = (store.files(), self.actual());
        change(self);
        let to = self.actual();
        note(format_args!("the sink goes from {from} to {to}"));
        count(event, 1);
        for (name, _) in within(&files, &to) {
            self.has_lost_receipt |= name.ends_with(".receipt");
            store.remove(&format!("{to}/{name}"));
        }
        for (name, _) in within(&files, &from) {
            rename(store, name, &from, &to);
        }
    }

    /// Takes the visible files away, as a consumer may. On a bucket, a file that is taken between
    /// its copy and its receipt appears again, so this waits while any file is staged. A file whose
    /// receipt was lost is the only evidence of its batch, and a run would rightly stop without it.
    pub(super) fn consume(&self, store: &MemoryStore) {
        let (files, sink) = (store.files(), self.actual());
        let holds_files = |area| within(&files, &format!("{sink}/_weirmark/{area}")).count() > 0;
        if self.has_lost_receipt || holds_files("staged") || holds_files("pieces") {
            return;
        }
        for (name, _) in within(&files, &sink).filter(|(name, _)| name.contains("part-")) {
            count("files consumed", 1);
            rename(store, name, &sink, ARCHIVE);
        }
    }
}

/// The one file of the unrelated job's sink.
pub(super) fn foreign_claim() -> (String, Bytes) {
    let owner = br#"{"id":"unrelated","location":"/another/checkpoint"}"#;
    (
        format!("{FOREIGN}/_weirmark/owner"),
        envelope::seal("owner", owner),
    )
}

/// The files below a folder, by their paths from there.
pub(super) fn within<'a>(
    files: &'a Files,
    folder: &str,
) -> impl Iterator<Item = (&'a str, &'a Bytes)> + use<'a> {
    let prefix = format!("{folder}/");
    let rest = files.range(prefix.clone()..);
    rest.map_while(move |(path, file)| Some((path.strip_prefix(&prefix)?, file)))
}

fn rename(store: &MemoryStore, name: &str, from: &str, to: &str) {
    if let Some(file) = store.remove(&format!("{from}/{name}")) {
        store.insert(&format!("{to}/{name}"), file);
    }
}
