//! Loopback servers that answer a probe with given bytes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    requests: mpsc::Receiver<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Then {
    Close,
    /// Keeps the connection open until the client leaves.
    Hang,
}

impl Peer {
    /// Gives the answers in turn, one to a connection.
    pub(crate) fn answering(answers: &[&str], then: Then) -> Self {
        Self::start(answers, then, |stream| stream)
    }

    /// Also returns its self-signed certificate, as PEM.
    pub(crate) fn answering_by_tls(name: &str, answers: &[&str]) -> (Self, String) {
        let identity = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the one provider that is built")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let secure = move |stream| StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
        (Self::start(answers, Then::Hang, secure), identity.cert.pem())
    }

    fn start<S: Read + Write>(answers: &[&str], then: Then, wrap: impl Fn(TcpStream) -> S + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let answers: Vec<_> = answers.iter().map(|answer| (*answer).to_owned()).collect();
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for answer in answers {
                let mut stream = wrap(listener.accept().unwrap().0);
                // A client that rejects the certificate leaves before it asks.
                let _ = serve(&mut stream, &answer, then, &sender);
            }
        });
        Self { address, requests }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/image/disk.raw.xz", self.address)
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn serve(
    stream: &mut (impl Read + Write),
    answer: &str,
    then: Then,
    requests: &mpsc::Sender<String>,
) -> io::Result<()> {
    // A probe's first write is its whole request.
    let mut request = [0; 4096];
    let length = stream.read(&mut request)?;
    let _ = requests.send(String::from_utf8_lossy(&request[..length]).into_owned());
    stream.write_all(answer.as_bytes())?;
    stream.flush()?;
    if let Then::Hang = then {
        io::copy(stream, &mut io::sink())?;
    }
    Ok(())
}
