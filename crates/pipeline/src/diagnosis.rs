//! Finds out whether a run has failed only because a newer one took over.

use std::time::Duration;

use weirmark_core::{Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_millis(500);
/// Whoever hears of a lost batch may give it up, so a slow checkpoint is worth waiting for.
const PATIENCE_AFTER_LOSS: Duration = Duration::from_secs(5);

/// Replaces an error with its root cause, if `require_current` finds a takeover or a missing checkpoint.
/// A newer run purges this run's files, so either cause can first appear as some other failure.
pub(crate) async fn diagnose(
    error: Error,
    require_current: impl Future<Output = Result<()>>,
) -> Error {
    let is_loss = error.kind() == ErrorKind::BatchLost;
    let patience = if is_loss {
        PATIENCE_AFTER_LOSS
    } else {
        PATIENCE
    };
    let cause = match tokio::time::timeout(patience, require_current).await {
        Ok(Ok(())) => return error,
        Ok(Err(cause)) if matches!(cause.kind(), ErrorKind::Superseded | ErrorKind::Damaged) => {
            return cause;
        }
        _ if !is_loss => return error,
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "it does not answer; check its store, and start again".to_owned(),
    };
    let message = format!(
        "a committed batch is missing from the sink. A newer run may have published it, but the \
         checkpoint cannot be read to find that out: {cause}"
    );
    Error::new(ErrorKind::Unavailable, message)
}

#[cfg(test)]
mod tests {
    use weirmark_core::ErrorKind::{BatchLost, InvalidInput, Superseded, Unavailable};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_batch_is_reported_as_lost_only_by_a_run_that_is_known_to_be_current() {
        for (failure, seconds, refusal, reported) in [
            (BatchLost, 2, None, BatchLost),
            (BatchLost, 2, Some(Superseded), Superseded),
            (BatchLost, 0, Some(Unavailable), Unavailable),
            (BatchLost, 60, None, Unavailable),
            (InvalidInput, 0, Some(Superseded), Superseded),
            (InvalidInput, 0, Some(Unavailable), InvalidInput),
            (InvalidInput, 60, Some(Superseded), InvalidInput),
        ] {
            let check = async {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                refusal.map_or(Ok(()), |kind| Err(Error::new(kind, "the check failed")))
            };
            let error = diagnose(Error::new(failure, "the run failed"), check).await;
            assert_eq!(error.kind(), reported, "{failure:?} {seconds} {refusal:?}");
        }
    }
}
