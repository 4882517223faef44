//! Accepting connections, and running HTTP on each.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::admission::{Activity, Refusal};
use super::connection::Connection;
use super::last_value::LastValue;
use super::metered::Metered;
use super::ports::Port;
use super::service;
use super::socket::{Socket, Transport};
use super::state::Server;
use super::tls::Certificate;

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
const LONG_TLS_QUEUE: usize = 64 << 10;
const SHORT_TLS_QUEUE: usize = 8 << 10;

/// Runs on the accepting thread, so it only hands each connection to a worker.
pub(super) async fn accept(server: Arc<Server>, port: Port, listener: TcpListener) {
    let mut failing = false;
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors. They come back as clients leave.
                if !failing {
                    tracing::warn!("cannot accept a connection: {error}; raise the limit on open files");
                }
                failing = true;
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        failing = false;
        // The stream leaves this runtime's poller for its worker's.
        let Ok(stream) = stream.into_std() else { continue };
        let draining = server.draining.subscribe();
        server.workers.spawn(admit(Arc::clone(&server), port, stream, peer, draining));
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
    let tls_queue = if open < FEW_CONNECTIONS { LONG_TLS_QUEUE } else { SHORT_TLS_QUEUE };
    let admitted = match port {
        Port::Plain => server.connections.admit(PLAIN_COST).await,
        Port::Tls => server.connections.admit(TLS_COST + tls_queue).await,
        Port::Operations => server.operations_connections.admit(0).await,
    };
    // One that is refused may still be a probe, and otherwise it is told why.
    let refusal = admitted.as_ref().err().copied();
    let admitted = match admitted {
        Ok(admitted) => Ok(admitted),
        Err(_) => server.refused_connections.admit(0).await,
    };
    let Ok(admitted) = admitted else { return };
    let Ok(stream) = TcpStream::from_std(stream) else { return };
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
    let (_, session) = stream.get_mut();
    session.set_buffer_limit(Some(queue));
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
    let local = stream.local_addr().ok();
    let follower = Arc::default();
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
    let socket = Socket::new(transport, Arc::clone(server.cache.telemetry()), Arc::clone(&activity));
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
    let has_timed_out = tokio::select! {
        biased;
        ended = &mut http => ended.is_err_and(|error| error.is_timeout()),
        _ = draining.changed() => {
            std::pin::Pin::new(&mut http).graceful_shutdown();
            let _ = (&mut http).await;
            return;
        }
    };
    if has_timed_out && follower.is_following() {
        // hyper has given up on a next request, but a slow client may still be reading the last answer.
        let mut socket = Box::new(http.into_parts().io.into_inner());
        let _ = socket.shutdown().await;
    }
}
