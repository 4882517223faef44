//! Accepting connections, and running HTTP on each.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

use super::admission::{Activity, Refusal};
use super::connection::{Connection, Port};
use super::last_value::LastValue;
use super::metered::Metered;
use super::socket::{Socket, Transport};
use super::tls::Certificate;
use super::{Server, StartError, service};

const LARGEST_HEAD: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// For a connection that comes while draining, or past the limits. If it says nothing, it must soon make room.
const SHORT_HEAD_TIMEOUT: Duration = Duration::from_secs(1);
const LARGEST_READ_BUFFER: usize = 64 << 10;

/// What a connection holds while its download is stalled, apart from the TLS queue. Measured on crowds of them.
const PLAIN_COST: usize = 17 << 10;
const TLS_COST: usize = 25 << 10;
/// The first TLS connections may queue several records for one system call, and the rest one.
const FEW_CONNECTIONS: usize = 64;
const TLS_QUEUES: [usize; 2] = [64 << 10, 8 << 10];

/// The kernel holds bytes that are not yet sent, and a container is charged for them. A new connection gets its share
/// of this. Bytes in flight do not count, so a long link stays full.
const UNSENT_BUDGET: usize = 8 << 20;
const UNSENT_RANGE: (usize, usize) = (4 << 10, 2 << 20);

pub(super) fn bind(port: Port, address: SocketAddr) -> Result<(Port, TcpListener), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let flag = match port {
        Port::Plain => "--listen",
        Port::Tls => "--tls-listen",
        Port::Operations => "--ops-listen",
    };
    Ok((port, listen().map_err(|source| StartError::Bind { address, flag, source })?))
}

pub(super) fn announce(port: Port, listener: &TcpListener) {
    let Ok(address) = listener.local_addr() else { return };
    match port {
        Port::Plain => tracing::info!("listening on http://{address}"),
        Port::Tls => tracing::info!("listening on https://{address}"),
        Port::Operations => tracing::info!("operations on http://{address}"),
    }
}

pub(super) async fn accept(server: Arc<Server>, port: Port, listener: TcpListener) {
    let mut failing = false;
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors. They come back as clients leave.
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept a connection: {error}; raise the limit on open files");
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        failing = false;
        // The stream leaves this runtime's poller for its worker's.
        let Ok(stream) = stream.into_std() else { continue };
        let (serving, draining) = (Arc::clone(&server), server.draining.subscribe());
        server.workers.spawn(admit(serving, port, stream, peer, draining));
    }
}

async fn admit(
    server: Arc<Server>,
    port: Port,
    stream: std::net::TcpStream,
    peer: SocketAddr,
    draining: watch::Receiver<bool>,
) {
    let open = server.connections.len();
    let tls_queue = TLS_QUEUES[usize::from(open >= FEW_CONNECTIONS)];
    let admitted = match port {
        Port::Plain => server.connections.admit(PLAIN_COST).await,
        Port::Tls => server.connections.admit(TLS_COST + tls_queue).await,
        Port::Operations => server.operations_connections.admit(0).await,
    };
    // One that is refused may still be a probe, and otherwise it is told why.
    let (admitted, refusal) = match admitted {
        Ok(admitted) => (Ok(admitted), None),
        Err(refusal) => (server.refused_connections.admit(0).await, Some(refusal)),
    };
    let (Ok(admitted), Ok(stream)) = (admitted, TcpStream::from_std(stream)) else { return };
    let unsent = (UNSENT_BUDGET / (open + 1)).clamp(UNSENT_RANGE.0, UNSENT_RANGE.1);
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(unsent.try_into().unwrap_or(u32::MAX));
    let terms = Terms { activity: Arc::clone(&admitted.activity), refusal, tls_queue };
    tokio::select! {
        biased;
        () = Box::pin(serve(server, port, stream, peer, draining, terms)) => {}
        () = admitted.activity.gives_way() => {}
    }
}

/// What admission has decided for a connection.
struct Terms {
    activity: Arc<Activity>,
    refusal: Option<Refusal>,
    tls_queue: usize,
}

async fn secure(certificate: &Certificate, stream: Metered, timeout: Duration, queue: usize) -> Option<Transport> {
    let handshake = certificate.acceptor().accept(stream);
    let mut stream = tokio::time::timeout(timeout, handshake).await.ok()?.ok()?;
    stream.get_mut().1.set_buffer_limit(Some(queue));
    Some(Transport::Tls(Box::new(stream), queue))
}

async fn serve(
    server: Arc<Server>,
    port: Port,
    stream: TcpStream,
    peer: SocketAddr,
    mut draining: watch::Receiver<bool>,
    Terms { activity, refusal, tls_queue }: Terms,
) {
    let _ = stream.set_nodelay(true);
    let (local, follower) = (stream.local_addr().ok(), Arc::default());
    let is_brief = *draining.borrow_and_update() || refusal.is_some();
    let head_timeout = if is_brief { SHORT_HEAD_TIMEOUT } else { HEAD_TIMEOUT };
    let stream = Metered::new(stream, &follower, draining.clone());
    let transport = match server.secrets.tls.as_ref().filter(|_| port == Port::Tls) {
        None => Transport::Plain(stream),
        // Boxed, so that no connection pays for the size of this future once it is over.
        Some(certificate) => tokio::select! {
            secured = Box::pin(secure(certificate, stream, head_timeout, tls_queue)) => match secured {
                Some(transport) => transport,
                None => return,
            },
            _ = draining.changed() => return,
        },
    };
    let socket = Socket::new(transport, Arc::clone(&server.cache.telemetry), Arc::clone(&activity));
    let connection = Arc::new(Connection {
        server,
        port,
        client: peer.ip().into(),
        local,
        activity,
        refusal,
        follower: Arc::clone(&follower),
        slot: Arc::clone(&socket.slot),
        last_path: LastValue::default(),
        last_file_headers: LastValue::default(),
        last_validators: LastValue::default(),
    });

    let service = service_fn(move |request| service::handle(Arc::clone(&connection), request));
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(head_timeout)
        .max_header_size(LARGEST_HEAD)
        .max_buf_size(LARGEST_READ_BUFFER)
        .keep_alive(!is_brief)
        .title_case_headers(true)
        // Without this hyper may copy a body's bytes, and the socket could not recognise them.
        .writev(true)
        .serve_connection(TokioIo::new(socket), service);
    // An error here is the client's own doing, or a cut that the transfer's log line reports.
    let ended = tokio::select! {
        biased;
        ended = &mut http => Some(ended),
        _ = draining.changed() => None,
    };
    if ended.is_none() {
        Pin::new(&mut http).graceful_shutdown();
        let _ = (&mut http).await;
    } else if matches!(ended, Some(Err(error)) if error.is_timeout()) && follower.is_following() {
        // hyper has given up on a next request, but a slow client may still be reading the last answer.
        let mut socket = Box::new(http.into_parts().io.into_inner());
        let _ = socket.shutdown().await;
    }
}
