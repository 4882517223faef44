//! How many commands do heavy work at once. One that waits for its turn holds no thread and next to no memory.
//!
//! A pipe may stay silent for ever, so its command takes turns only with its like. Readers and writers of pipes are
//! kept apart too, since one may be feeding the other.

use std::fs::File;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::request::Command;

static WITH_FILES: Semaphore = Semaphore::const_new(8);
static READING_PIPES: Semaphore = Semaphore::const_new(32);
static WRITING_PIPES: Semaphore = Semaphore::const_new(16);

/// `None` for a command that needs no thread of its own, and so no turn.
pub(super) async fn wait_for_turn(command: &Command, file: Option<&File>) -> Option<SemaphorePermit<'static>> {
    let pipe = file.filter(|file| is_pipe(file));
    let turns = match (command, pipe) {
        (Command::Add { .. } | Command::Import { .. }, Some(pipe)) => {
            wait_for_first_byte(pipe).await;
            &READING_PIPES
        }
        (Command::Export { .. }, Some(_)) => &WRITING_PIPES,
        (Command::Add { .. } | Command::Import { .. } | Command::Export { .. }, None)
        | (Command::Inventory | Command::Verify { .. }, _) => &WITH_FILES,
        _ => return None,
    };
    turns.acquire().await.ok()
}

/// A terminal or a socket counts as one.
fn is_pipe(file: &File) -> bool {
    !file.metadata().is_ok_and(|metadata| metadata.is_file())
}

/// Also returns at the end of the input, or if it is a device that cannot be watched.
async fn wait_for_first_byte(pipe: &File) {
    // The checked form would make it non-blocking, for the command's shell too.
    if let Ok(watched) = pipe.try_clone().and_then(Receiver::from_file_unchecked) {
        let _ = watched.readable().await;
    }
}
