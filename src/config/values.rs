//! The kinds of value that a setting takes. Each has one parser, for flags, variables and the file alike.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use tracing::Level;

use super::error::ValueError;
use super::merge::Value;
use crate::model::{Digest, HostName, asset};
use crate::telemetry::LogFormat;

/// Longer than this is the same as never, and could overflow a clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

macro_rules! value {
    ($name:ident($inner:ty), $expected:literal, $parse:expr) => {
        value!($name($inner), $expected, $parse, flag: Self => Ok);
    };
    ($name:ident($inner:ty), $expected:literal, $parse:expr, flag: $flag:ty => $convert:expr) => {
        #[derive(Clone, Copy, serde_with::DeserializeFromStr)]
        pub(crate) struct $name(pub(crate) $inner);

        impl FromStr for $name {
            type Err = ValueError;

            fn from_str(given: &str) -> Result<Self, ValueError> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                let unexpected = || ValueError::Unexpected { given: given.to_owned(), expected: $expected };
                parse(given.trim()).map(Self).ok_or_else(unexpected)
            }
        }

        impl Value for $name {
            type Flag = $flag;

            fn from_flag(flag: $flag) -> Result<Self, ValueError> {
                $convert(flag)
            }
        }
    };
}

value!(Size(u64), "a size such as 500MB or 50GiB", |given| given.parse().ok().map(|size: bytesize::ByteSize| size.0));
value!(Rate(u64), "bytes a second, such as 1MiB", |given| given
    .trim_end_matches("/s")
    .parse()
    .ok()
    .map(|Size(rate)| rate)
    .filter(|rate| *rate > 0));
value!(Time(Duration), "a time such as 30s or 5m", duration);
value!(Timeout(Duration), "a time above zero, such as 30s or 5m", |given| duration(given).filter(|it| !it.is_zero()));
value!(Interval(Option<Duration>), "a time such as 7d, or off", |given| match given {
    "off" | "false" | "never" => Some(None),
    _ => duration(given).map(|time| Some(time).filter(|time| !time.is_zero())),
});
value!(Count(usize), "a whole number above zero", |given| given.parse().ok().filter(|count| *count > 0));
value!(Address(SocketAddr), "an address such as 127.0.0.1:8080 or [::]:8080", address);
value!(Format(LogFormat), "text, legacy or json", |given| clap::ValueEnum::from_str(given, true).ok(),
    flag: LogFormat => |format| Ok(Self(format)));
value!(LogLevel(Level), "error, warn, info or debug", |given| {
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG];
    levels.into_iter().find(|level| given.eq_ignore_ascii_case(level.as_str()))
});
value!(Switch(bool), "true or false", |given| match given.to_ascii_lowercase().as_str() {
    "true" | "yes" | "on" | "1" => Some(true),
    "false" | "no" | "off" | "0" => Some(false),
    _ => None,
});
value!(SchematicId(Digest), "a schematic ID of 64 hex digits", |id| Digest::from_hex(&asset::schematic_id(id).ok()?),
    flag: String => |id: String| id.parse());

fn duration(given: &str) -> Option<Duration> {
    humantime::parse_duration(given).ok().map(|time| time.min(LONGEST))
}

/// `:8080` is every address, as in Go. The only name taken is `localhost`, so that no typing error is looked up.
fn address(given: &str) -> Option<SocketAddr> {
    match given.split_once(':')? {
        ("", port) => Some(([0, 0, 0, 0], port.parse().ok()?).into()),
        ("localhost", port) => Some(([127, 0, 0, 1], port.parse().ok()?).into()),
        _ => given.parse().ok(),
    }
}

impl Value for HostName {
    type Flag = String;

    fn from_flag(flag: String) -> Result<Self, ValueError> {
        Ok(flag.parse()?)
    }
}
