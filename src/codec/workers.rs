//! Runs tasks on several threads, and hands back what they emit in the tasks' order.

use std::sync::mpsc::{Receiver, RecvError, sync_channel};
use std::{io, thread};

use super::CodecError;

/// Passes one output to the consumer. Fails once the consumer has left, which is how a worker learns to stop.
pub(super) type Emit<'a, T> = &'a dyn Fn(T) -> Result<(), CodecError>;

enum Message<T> {
    Output(T),
    TaskDone,
    TaskFailed(CodecError),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start a thread: {0}")]
struct NoThread(io::Error);

#[derive(Clone, Copy)]
pub(super) struct WorkerPool {
    pub threads: usize,
    /// How many outputs each thread may queue.
    pub backlog: usize,
}

impl WorkerPool {
    /// Hands `tasks` round-robin to workers made by `new_worker`, while `consume` runs on this thread.
    pub(super) fn run<Task: Sync, T: Send, Worker, R>(
        self,
        tasks: &[Task],
        new_worker: impl Fn() -> Worker + Sync,
        consume: impl FnOnce(&mut Outputs<T>) -> Result<R, CodecError>,
    ) -> Result<R, CodecError>
    where
        Worker: FnMut(&Task, Emit<T>) -> Result<(), CodecError>,
    {
        let threads = self.threads.min(tasks.len()).max(1);
        let new_worker = &new_worker;
        thread::scope(|scope| {
            let mut outputs = Outputs { queues: Vec::new(), task: 0 };
            for first in 0..threads {
                let (sender, queue) = sync_channel(self.backlog);
                outputs.queues.push(queue);
                let work = move || {
                    let mut worker = new_worker();
                    let emit = |output| sender.send(Message::Output(output)).map_err(|_| CodecError::Cancelled);
                    for task in tasks.iter().skip(first).step_by(threads) {
                        if let Err(error) = worker(task, &emit) {
                            let _ = sender.send(Message::TaskFailed(error));
                            break;
                        }
                        if sender.send(Message::TaskDone).is_err() {
                            break;
                        }
                    }
                };
                thread::Builder::new()
                    .name("codec".into())
                    .spawn_scoped(scope, work)
                    .map_err(|error| CodecError::Read(io::Error::new(error.kind(), NoThread(error))))?;
            }
            consume(&mut outputs)
        })
    }
}

pub(super) struct Outputs<T> {
    queues: Vec<Receiver<Message<T>>>,
    task: usize,
}

impl<T> Outputs<T> {
    /// Returns the current task's next output, or `None` once it has succeeded. The next call reads the next task.
    pub(super) fn next_of_task(&mut self) -> Result<Option<T>, CodecError> {
        let queue = &self.queues[self.task % self.queues.len()];
        match queue.recv() {
            Ok(Message::Output(output)) => Ok(Some(output)),
            Ok(Message::TaskDone) => {
                self.task += 1;
                Ok(None)
            }
            Ok(Message::TaskFailed(error)) => Err(error),
            Err(RecvError) => Err(CodecError::Cancelled),
        }
    }
}
