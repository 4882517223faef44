//! The Unix socket by which a command reaches a running server.
//!
//! The command sends one byte, with its file's descriptor if it has one, and then itself as a line of JSON. The server
//! answers with lines of JSON, and the command confirms the end of its input with one more byte.
//! Passing the descriptor lets a pipe, or a file that only the caller may read, work too.

use std::fs::File;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use super::execute::execute;
use super::request::{Command, Output};
use crate::cache::Cache;
use crate::command::{Event, Reporter};
use crate::failure::Failure;
use crate::store::Layout;
use crate::sys;

/// A socket's path must fit 104 to 108 bytes, depending on the system.
const LONGEST_PATH: usize = 100;
/// Past it, some systems refuse a command, which would then take the server for dead.
const BACKLOG: u32 = 4_096;

#[derive(Serialize, Deserialize)]
enum Message {
    Event(Event),
    Done(Result<Output, Failure>),
}

/// Reaches a long path through a descriptor of its directory.
fn at_socket<T>(layout: &Layout, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = layout.socket();
    if path.as_os_str().len() <= LONGEST_PATH {
        return act(path);
    }
    let directory = File::open(layout.root())?;
    act(PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd())).join(path.file_name().unwrap_or_default()))
}

/// The caller has the store's lock, so a socket that is there is a dead one.
pub(crate) fn bind(layout: &Layout) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(layout.socket());
    let socket = UnixSocket::new_stream()?;
    at_socket(layout, |path| socket.bind(path))?;
    // Nobody can connect before `listen`, so the mode is right in time.
    layout.give_to_owner(&layout.socket(), 0o600)?;
    std::fs::set_permissions(layout.socket(), std::fs::Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)
}

pub(crate) async fn serve(listener: UnixListener, cache: Arc<Cache>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(handle_command(stream, Arc::clone(&cache)))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn handle_command(mut stream: UnixStream, cache: Arc<Cache>) -> io::Result<()> {
    let file = stream.async_io(Interest::READABLE, || receive_file(&stream)).await?;
    let (requests, mut answers) = stream.split();
    let mut requests = BufReader::new(requests);
    let mut line = String::new();
    requests.read_line(&mut line).await?;

    let (reporter, mut events) = Reporter::new();
    let mut work = std::pin::pin!(async {
        let unknown = |_| Failure::failed("the running server is another release; use its own binary, or stop it");
        let command = serde_json::from_str(&line).map_err(unknown)?;
        execute(cache, command, file, reporter).await.map_err(Failure::from)
    });
    let mut confirmation = None;
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome,
            Some(mut event) = events.recv() => {
                if let Event::EndOfInput(sender) = &mut event {
                    confirmation = sender.take();
                }
                answers.write_all(&encode(&Message::Event(event))?).await?;
            }
            byte = requests.read_u8() => match (byte, confirmation.take()) {
                (Ok(_), Some(sender)) => drop(sender.send(())),
                // The command was interrupted, and takes its work with it.
                _ => return Ok(()),
            },
        }
    };
    while let Ok(event) = events.try_recv() {
        answers.write_all(&encode(&Message::Event(event))?).await?;
    }
    answers.write_all(&encode(&Message::Done(outcome))?).await
}

fn receive_file(stream: &UnixStream) -> io::Result<Option<File>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::empty())?;
    Ok(ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
        _ => None,
    }))
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// A connection to a running server. It blocks.
pub(crate) struct Remote(std::os::unix::net::UnixStream);

impl Remote {
    /// `None` if no server is listening.
    pub(crate) fn connect(layout: &Layout) -> Result<Option<Self>, Failure> {
        match at_socket(layout, std::os::unix::net::UnixStream::connect) {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Failure::failed(format_args!(
                "cannot use {}: {error}; run this as the directory's owner or as root",
                layout.socket().display()
            ))),
            Err(_) => Ok(None),
        }
    }

    /// Whether the server is process 1 here, as it is in its own container.
    pub(crate) fn is_first_process(&self) -> bool {
        sys::peer_process(&self.0) == Some(1)
    }

    pub(crate) fn run(
        mut self,
        command: &Command,
        file: Option<File>,
        mut show: impl FnMut(Event),
    ) -> Result<Output, Failure> {
        let lost = |cause: &dyn std::fmt::Display| {
            Failure::failed(format_args!("lost the server in mid-command ({cause}); run the command again"))
        };
        self.send(command, file.as_ref()).map_err(|error| lost(&error))?;
        // A pipe must end when the server's copy is closed.
        drop(file);
        for line in io::BufReader::new(&self.0).lines() {
            match serde_json::from_str(&line.map_err(|error| lost(&error))?).map_err(|error| lost(&error))? {
                Message::Event(Event::EndOfInput(_)) => (&self.0).write_all(&[1]).map_err(|error| lost(&error))?,
                Message::Event(event) => show(event),
                Message::Done(outcome) => return outcome,
            }
        }
        Err(lost(&"it has stopped"))
    }

    fn send(&mut self, command: &Command, file: Option<&File>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let descriptor = file.map(AsFd::as_fd);
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&[1])], &mut ancillary, SendFlags::empty())?;
        self.0.write_all(&encode(command)?)
    }
}
