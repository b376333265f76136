//! Reads the token file and the certificates again when they change.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use crate::text_file;

const POLL_PAUSE: Duration = Duration::from_secs(1);

/// Gives `apply` the files' texts, in order, whenever they have changed. If it fails, it must
/// leave everything as it was. `option` is for the log.
pub async fn watch<E: Display>(
    option: &'static str,
    paths: Vec<PathBuf>,
    in_use: Vec<String>,
    apply: impl Fn(&[String]) -> Result<(), E>,
) {
    // A pipe can be read only once.
    if !paths.iter().all(|path| path.is_file()) {
        return;
    }
    let mut handled = Ok(in_use);
    let mut previous = handled.clone();
    loop {
        tokio::time::sleep(POLL_PAUSE).await;
        let texts = read(paths.clone()).await;
        // Two equal reads in a row show that no one is in the middle of writing.
        if texts == previous && texts != handled {
            let applied = match &texts {
                Ok(texts) => apply(texts).map_err(|cause| cause.to_string()),
                Err(cause) => Err(cause.clone()),
            };
            match applied {
                Ok(()) => tracing::info!(option, "a changed file was read again"),
                Err(cause) => {
                    tracing::error!(
                        option,
                        cause,
                        "cannot use a changed file; the last good one stays in use"
                    )
                }
            }
            handled = texts.clone();
        }
        previous = texts;
    }
}

async fn read(paths: Vec<PathBuf>) -> Result<Vec<String>, String> {
    let read_all = move || {
        let texts = paths.iter().map(|path| text_file::read(path));
        texts
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string())
    };
    tokio::task::spawn_blocking(read_all)
        .await
        .map_err(|error| error.to_string())?
}
