//! Accepting connections, and running HTTP on each.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};

use super::connection::{Connection, Port};
use super::last_value::LastValue;
use super::socket::{Socket, Transport};
use super::{Server, StartError, service};

const LARGEST_HEAD: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that comes while draining and says nothing must not hold up the exit.
const HEAD_TIMEOUT_WHILE_DRAINING: Duration = Duration::from_secs(1);
/// The operations port has its own allowance, so that probes and scrapes get through when the main one is full.
const OPERATIONS_CONNECTIONS: usize = 256;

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
    let permits = match port {
        Port::Operations => Arc::new(Semaphore::new(OPERATIONS_CONNECTIONS)),
        Port::Plain | Port::Tls => Arc::clone(&server.connection_permits),
    };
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
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
            reject(stream, port);
            continue;
        };
        // The stream leaves this runtime's poller for its worker's.
        let Ok(stream) = stream.into_std() else { continue };
        let (serving, draining) = (Arc::clone(&server), server.draining.subscribe());
        server.workers.spawn(async move {
            if let Ok(stream) = TcpStream::from_std(stream) {
                serve(serving, port, stream, peer, draining).await;
            }
            drop(permit);
        });
    }
}

fn reject(mut stream: TcpStream, port: Port) {
    static REFUSALS: Semaphore = Semaphore::const_new(256);
    const MESSAGE: &str = "too many connections (--max-connections); try again shortly\n";
    let Some(permit) = REFUSALS.try_acquire().ok().filter(|_| port != Port::Tls) else { return };
    tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move {
        let _permit = permit;
        let head =
            "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\nContent-Type: text/plain";
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{MESSAGE}", MESSAGE.len()).as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and the client might never see the answer.
        while stream.read(&mut [0; 512]).await? > 0 {}
        std::io::Result::Ok(())
    }));
}

async fn serve(
    server: Arc<Server>,
    port: Port,
    stream: TcpStream,
    peer: SocketAddr,
    mut draining: watch::Receiver<bool>,
) {
    let _ = stream.set_nodelay(true);
    let local = stream.local_addr().ok();
    let came_late = *draining.borrow_and_update();
    let head_timeout = if came_late { HEAD_TIMEOUT_WHILE_DRAINING } else { HEAD_TIMEOUT };
    let transport = match server.secrets.tls.as_ref().filter(|_| port == Port::Tls) {
        None => Transport::Plain(stream),
        // Boxed, so that plain connections do not pay for the size of this future.
        Some(certificate) => tokio::select! {
            handshake = Box::pin(tokio::time::timeout(head_timeout, certificate.acceptor().accept(stream))) => {
                let Ok(Ok(stream)) = handshake else { return };
                Transport::Tls(Box::new(stream))
            }
            _ = draining.changed() => return,
        },
    };
    let socket = Socket::new(transport, Arc::clone(&server.cache.telemetry));
    let connection = Arc::new(Connection {
        server,
        port,
        client: peer.ip().into(),
        local,
        slot: Arc::clone(&socket.slot),
        last_path: LastValue::default(),
        last_disposition: LastValue::default(),
        last_validators: LastValue::default(),
    });

    let service = service_fn(move |request| service::handle(Arc::clone(&connection), request));
    let mut http = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(head_timeout)
            .max_header_size(LARGEST_HEAD)
            .keep_alive(!came_late)
            .title_case_headers(true)
            // Without this hyper may copy a body's bytes, and the socket could not recognise them.
            .writev(true)
            .serve_connection(TokioIo::new(socket), service)
    );
    // An error here is the client's own doing, or a cut that the transfer's log line reports.
    tokio::select! {
        biased;
        _ = http.as_mut() => return,
        _ = draining.changed() => http.as_mut().graceful_shutdown(),
    }
    let _ = http.await;
}
