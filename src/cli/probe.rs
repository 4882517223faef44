//! `probe`: whether a client standing here would get an image, and if not, at which step it fails.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::diagnostics::say;
use crate::failure::Failure;
use crate::report::units;
use crate::upstream::probe::{Fault, Probe, ProbeUrl};
use crate::upstream::tls;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache probe http://cache.lan/image/SCHEMATIC/v1.13.6/openstack-amd64.raw.xz
  talos-image-cache probe --retry 30 --timeout 10s --json \"$URL\"

Run it from where the client runs: a network policy applies to the pod that asks.";

const URL_FORM: &str = "http://cache.lan/image/SCHEMATIC/VERSION/ASSET";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Args {
    /// An image's URL on the cache, with USER:PASSWORD@ if the cache asks for them
    // Checked in `run`, because clap would repeat a refused value, password and all.
    url: String,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,

    /// Further attempts after a failure, a second apart
    #[arg(long, value_name = "N", default_value_t = 0, env = "TALOS_IMAGE_CACHE_RETRY")]
    retry: u32,

    /// The time allowed for each attempt
    #[arg(long, value_name = "DURATION", default_value = "45s", env = "TALOS_IMAGE_CACHE_TIMEOUT", value_parser = parse_timeout)]
    timeout: Duration,

    /// PEM certificates to trust beside the system's
    #[arg(long, value_name = "FILE", alias = "upstream-ca-file", env = "TALOS_IMAGE_CACHE_CA_FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("give a time above zero, such as 45s or 2m")]
struct NotATimeout;

/// A bare number is seconds, as it is for curl.
fn parse_timeout(text: &str) -> Result<Duration, NotATimeout> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let timeout = humantime::parse_duration(text).ok().or_else(seconds);
    timeout.filter(|timeout| !timeout.is_zero()).ok_or(NotATimeout)
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let Args { url, json, retry, timeout, ca_file } = args;
    let url = ProbeUrl::parse(&url)
        .map_err(|cause| Failure::usage(format_args!("cannot probe that URL: {cause}; give one like {URL_FORM}")))?;
    let tls = Arc::new(tls::client_config(ca_file.as_deref()).map_err(Failure::usage)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::failed(format_args!("cannot start the probe: {error}")))?;

    let mut attempts = 1_u64;
    let probe = runtime.block_on(async {
        loop {
            let probe = Probe::run(&url, &tls, timeout).await;
            let Some(fault) = &probe.fault else { break probe };
            if attempts > retry.into() {
                break probe;
            }
            say(format_args!("attempt {attempts}: {}; trying again", fault.cause(&url)));
            attempts += 1;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    });
    // A name lookup that timed out cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();

    let result = if json { as_json(&probe, &url, attempts) } else { as_line(&probe) };
    let printed = writeln!(io::stdout(), "{result}");
    // The fault is checked first: a closed pipe must not turn a failed probe into exit status 0.
    match probe.fault {
        Some(fault) => Err(Failure::failed(format_args!("{}; {}", fault.cause(&url), fault.next_step(&url)))),
        None => Ok(printed?),
    }
}

/// The fields of both outputs. `time` and `code` give each output's own spelling.
fn fields(probe: &Probe, time: fn(Duration) -> Value, code: fn(u16) -> Value) -> [(&'static str, Value); 10] {
    let fault = probe.fault.as_ref();
    [
        ("code", code(probe.status.map_or(0, |status| status.as_u16()))),
        ("failed", fault.map(|_| probe.step.into_str()).into()),
        ("reason", fault.map(Fault::into_str).into()),
        ("dns", probe.dns.map(time).into()),
        ("connect", probe.connect.map(time).into()),
        ("tls", probe.tls.map(time).into()),
        ("first_byte", probe.first_byte.map(time).into()),
        ("size", probe.size.into()),
        ("cache", probe.cache.clone().into()),
        ("address", json!(probe.address)),
    ]
}

fn as_line(probe: &Probe) -> String {
    let fields = fields(probe, |time| format!("{:.3}s", time.as_secs_f64()).into(), |code| format!("{code:03}").into());
    let known = fields.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(word) => Some(format!("{name}={word}")),
        number => Some(format!("{name}={number}")),
    });
    known.collect::<Vec<_>>().join(" ")
}

fn as_json(probe: &Probe, url: &ProbeUrl, attempts: u64) -> String {
    let mut result = Value::from_iter(fields(probe, |time| units::seconds(time).into(), Value::from));
    result["url"] = url.to_string().into();
    result["ok"] = probe.fault.is_none().into();
    result["cause"] = probe.fault.as_ref().map(|fault| fault.cause(url)).into();
    result["next_step"] = probe.fault.as_ref().map(|fault| fault.next_step(url)).into();
    result["attempts"] = attempts.into();
    result.to_string()
}
