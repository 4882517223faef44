//! The HTTP server. A request passes from `listener` through `service` to `routes`, which has the route list.
//! An object goes back through `respond`, `body` and `socket`.

mod admission;
mod auth;
mod body;
mod compression;
mod conditions;
mod connection;
mod context;
mod delivery;
mod error;
mod exchange;
mod guards;
mod header_maps;
mod last_value;
mod lifecycle;
mod listener;
mod metered;
mod pacing;
mod parsed_path;
mod ports;
mod respond;
mod routes;
mod secrets;
mod send_queue;
mod service;
mod settings;
mod socket;
mod state;
mod tls;
mod workers;

pub(crate) use ports::Listeners;
pub(crate) use secrets::Secrets;
pub(crate) use settings::{DEFAULT_CONNECTIONS, ServerSettings, TlsSettings};
pub(crate) use state::Server;
pub(crate) use workers::Workers;
