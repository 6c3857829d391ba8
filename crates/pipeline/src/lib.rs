//! Moves records from a [`Source`](weirmark_core::Source) to a [`Sink`](weirmark_core::Sink). A
//! pipeline can be killed at any time, and a file sink still gets each record exactly once. If
//! several runs use one checkpoint, the newest takes over.
//!
//! ```no_run
//! use weirmark_core::{BytesEncoding, Result, Source};
//! use weirmark_pipeline::{FileSink, Pipeline};
//!
//! async fn copy(source: impl Source) -> Result<()> {
//!     let sink = FileSink::json_lines("out", BytesEncoding::Base64)?;
//!     Pipeline::new(source, sink, "checkpoint").run().await
//! }
//! ```

mod commit;
mod diagnosis;
mod driver;
mod dry_run;
mod epochs;
mod inspect;
mod monitor;
mod pace;
mod pipeline;
mod recovery;
mod restarts;
mod settings;
mod setup;
mod stop;

pub use inspect::{LastCommit, last_commit};
pub use monitor::{Monitor, Snapshot};
pub use pipeline::Pipeline;
pub use weirmark_files::{FileSink, FileWriter, StdoutSink, StdoutWriter};
#[cfg(feature = "topic")]
pub use weirmark_topic::{TopicSink, TopicWriter};
